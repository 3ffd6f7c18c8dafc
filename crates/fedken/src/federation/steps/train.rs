//! A round: the drawn sites train, and send what their algorithm and their regularizer let out.

use std::collections::BTreeMap;

use super::histograms;
use crate::Result;
use crate::algorithm::Sharing;
use crate::algorithm::ensemble::Summands;
use crate::client::{Download, Route, RunPlan};
use crate::engine::algebra::{from_double, to_double};
use crate::engine::{Matrix, Shapes, Tensors, archive};
use crate::federation::server::Inbox;
use crate::federation::{Backend, Participant, Question, Server, Step};
use crate::model::Kind;
use crate::privacy::{Budget, Unit};
use crate::protocol::Gathering::{Collect, Sum};
use crate::protocol::{Declared, DeclaredStep, Message, Totals};
use crate::support::error::refuse;

/// No algorithm's own phases make more passes than this.
const MOST_EXTRA_EPOCHS: usize = 1000;
/// No weight or mean that training gives comes near this, and no variance near its square.
const LARGEST_WEIGHT: f32 = 1e6;

/// Of the tensors that are summed beside the weights.
pub fn summand_prefix(plan: &RunPlan) -> &'static str {
    if plan.settings.ensemble().is_some() { "sums" } else { "regularizer" }
}

pub fn declare(plan: &RunPlan) -> Option<DeclaredStep> {
    let (settings, mut groups) = (&plan.settings, BTreeMap::<_, Shapes>::new());
    for route in plan.routes.entries.iter().filter(|route| route.sharing != Sharing::Private) {
        let group =
            (if settings.ensemble().is_some() { 0 } else { route.model }, route.role, route.sharing, route.observed);
        groups.entry(group).or_default().insert(route.name.clone(), route.shape);
    }
    let mut parts = Vec::new();
    for ((model, role, sharing, observed), shapes) in groups {
        let kind = match role.kind {
            Kind::Linear => "weights",
            Kind::NormAffine => "batch-norm scales and shifts",
            Kind::NormStatistic => "batch-norm statistics",
        };
        let name = if settings.ensemble().is_some() { "each fold's network," } else { &plan.models[model].name };
        let what = format!("{name} {}: {kind}", role.section.name());
        // A median, a trimmed mean and the server's clipping need each site's own.
        let is_summed = sharing == Sharing::Averaged && settings.aggregator.is_plain() && !observed;
        let part = Declared::new(if is_summed { Sum } else { Collect }, &what, &format!("{sharing:?}").to_lowercase());
        parts.push(Declared { is_weighted: true, ..part.with_tensors(Some(shapes)) });
    }
    let regularizer = &settings.regularizer.method;
    let summands = |what: &str, shapes: Shapes| {
        let shapes = shapes.into_iter().map(|(name, shape)| (format!("{}/{name}", summand_prefix(plan)), shape));
        Declared::new(Sum, what, "averaged").with_tensors(Some(shapes.collect()))
    };
    parts.extend(regularizer.summed(&plan.initial).map(|(what, shapes)| summands(&what, shapes)));
    for (what, shapes) in settings
        .ensemble()
        .iter()
        .flat_map(|&ensemble| Summands::declared(ensemble, plan.initial.input().size(), plan.classes.len()))
    {
        parts.push(summands(what, shapes));
    }
    let effort = Declared::new(Sum, "its steps, its samples and its loss", "observed");
    parts.push(effort.with_fields(&["steps", "images", "loss"]).kept_at_home_if(settings.privacy.budget.is_some()));
    if regularizer.reads_clients() {
        parts
            .push(Declared::new(Collect, "its own steps, for the regularizer", "observed").with_fields(&["own_steps"]));
    }
    let noise = |budget: Budget| {
        let sites = plan.sites.unwrap_or(1).max(1);
        let turns = settings.training.rounds.saturating_mul(settings.clients_per_round(sites)).div_ceil(sites);
        (budget.unit == Unit::Site).then(|| budget.mechanism("weight changes", histograms::share_left(plan), turns))
    };
    (settings.training.rounds > 0).then(|| settings.privacy.cover(DeclaredStep::new("train", parts), noise))
}

/// The way from the weights that were sent to the trained ones, in units of `clip` and no longer than 1.
fn bounded_change(trained: &Tensors, sent: &Tensors, clip: f64) -> Result<Tensors> {
    let change = |(name, new): (&String, &Matrix)| match sent.get(name).filter(|old| old.shape() == new.shape()) {
        Some(old) => Ok((name.clone(), to_double(new) - to_double(old))),
        None => refuse!("the request lacks the tensor `{name}`"),
    };
    let changes = trained.iter().map(change).collect::<Result<Vec<_>>>()?;
    let length = changes.iter().map(|(_, change)| change.norm_squared()).sum::<f64>().sqrt();
    Ok(changes.into_iter().map(|(name, change)| (name, from_double(&(change / length.max(clip))))).collect())
}

pub fn answer(site: &Participant, download: &Download) -> Result<Message> {
    let mut message = Message::default();
    site.premises.train(site.plan()?, download.round, &mut |client| {
        let update = client.train(download, site.runtime)?;
        let (effort, mut tensors) = (update.effort, update.weights);
        tensors.extend(archive::nested(summand_prefix(site.plan()?), &update.summand));
        let clip = site.settings.update_clip();
        message.tensors = clip.map_or(Ok(tensors.clone()), |clip| bounded_change(&tensors, &download.tensors, clip))?;
        if clip.is_none() || !site.keeps_results() {
            let loss = effort.loss / effort.steps.max(1) as f64;
            message = std::mem::take(&mut message)
                .with("steps", effort.steps)
                .with("images", effort.images)
                .with("loss", loss);
        }
        if site.settings.regularizer.method.reads_clients() {
            message.fields.insert("own_steps".into(), effort.steps.into());
        }
        Ok(())
    })?;
    Ok(message)
}

fn screen(server: &Server, site: usize, message: &Message) -> Result<()> {
    let (plan, training, samples) = (&server.plan, &server.plan.settings.training, server.members[site].samples);
    // The server's own work follows these counts.
    let most =
        samples.saturating_mul(training.local_epochs.saturating_mul(training.repeats(samples)) + MOST_EXTRA_EPOCHS);
    let (steps, images): (usize, usize) = (message.field("steps")?, message.field("images")?);
    if steps.max(images).max(message.field::<Option<usize>>("own_steps")?.unwrap_or(0)) > most {
        refuse!("its upload claims {steps} steps on {images} samples, which is more than it has");
    }
    if message.field::<f64>("loss")?.abs() > 1e9 {
        refuse!("its loss is beyond 1e9");
    }
    for (name, matrix) in &message.tensors {
        let is_variance = Route::is_variance(name);
        let limit = LARGEST_WEIGHT
            * if is_variance { LARGEST_WEIGHT } else { 1.0 }
            * if name.starts_with(summand_prefix(plan)) { samples as f32 } else { 1.0 };
        if is_variance && matrix.read(|values| values.iter().any(|&value| value < 0.0)) {
            refuse!("its upload has a negative variance in `{name}`");
        }
        if matrix.read(|values| values.iter().any(|value| value.abs() > limit)) {
            refuse!("its tensor `{name}` holds values beyond {limit}");
        }
    }
    Ok(())
}

/// Gives what was summed, and what was collected.
pub fn run(backend: &mut dyn Backend, declared: &DeclaredStep, server: &Server) -> Result<(Totals, Inbox)> {
    let step = Step {
        plan: Some(&server.plan),
        question: Box::new(|site| server.download(site).map(Question::Train)),
        weight: Box::new(|site| server.weight(site)),
        screen: Box::new(|site, message| screen(server, site, message)),
        ..Step::new(declared, &format!("round {}", server.round + 1), server.draw_clients(), Question::Hello)
    };
    let mut inbox = Inbox::default();
    let totals = step
        .run(backend, |site, message| server.receive(&mut inbox, site, message.field("own_steps")?, message.tensors))?;
    Ok((totals, inbox))
}

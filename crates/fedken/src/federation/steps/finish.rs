//! Each site makes its model, keeps it, and tells how it does.

use std::sync::Arc;

use crate::client::{RunPlan, SharedState};
use crate::evaluation::ClientSummary;
use crate::federation::{Backend, Member, Participant, Question, Step};
use crate::protocol::Gathering::Collect;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;
use crate::{ErrorKind, Result, Runtime};

pub fn declare(settings: &Settings) -> DeclaredStep {
    let what = "its counts by class, its results, and a hash of its weights";
    let results = Declared::new(Collect, what, "observed").with_fields(&["results"]);
    DeclaredStep::new("finish", [results.kept_at_home_if(settings.privacy.is_on())])
}

/// Under a budget, whether a real site could make its model is one more thing that it keeps to itself.
pub fn answer(site: &Participant, shared: &SharedState) -> Result<Message> {
    match make_model(site, shared) {
        Ok(_) if site.keeps_results() => Ok(Message::default()),
        Err(error)
            if site.vault.is_real() && site.settings.privacy.budget.is_some() && error.kind() == ErrorKind::Input =>
        {
            site.runtime.tell(&[format!("this site has no model, and the coordinator is not told: {error}")]);
            Ok(Message::default())
        }
        results => Ok(Message::default().with("results", results?)),
    }
}

fn make_model(site: &Participant, shared: &SharedState) -> Result<ClientSummary> {
    let closing = site.closing(shared, false)?;
    let model = closing.model()?;
    let fit = Arc::unwrap_or_clone(closing.fit(&model)?);
    let (model, detectors) = closing.finishing.complete(model, fit)?;
    site.premises.settle(&model, &detectors, closing.finishing.own_weight()?)
}

/// `collect` gets no results of a site that keeps them.
pub fn run(
    backend: &mut dyn Backend,
    (plan, members): (&Arc<RunPlan>, &[Member]),
    shared: &SharedState,
    sites: Vec<usize>,
    mut collect: impl FnMut(usize, Option<ClientSummary>) + Send,
    runtime: &Runtime,
) -> Result<Vec<usize>> {
    let are_kept = plan.settings.privacy.is_on();
    let screen = |site: usize, message: &Message| match message.field::<Option<ClientSummary>>("results")? {
        Some(results) if results.info.name == members[site].name && results.correct <= results.info.test => Ok(()),
        None if are_kept => Ok(()),
        _ => refuse!("it holds no results of that site"),
    };
    runtime.monitor.stage("finishing", sites.len());
    let declared = declare(&plan.settings);
    let step = Step::new(&declared, "the last step", sites, Question::Finish(shared));
    let totals = step.under(plan).screened(screen).run(backend, |site, message| {
        collect(site, message.field("results")?);
        runtime.monitor.advance()
    });
    totals.map(|totals| totals.sites)
}

//! The exchanges from which detectors and the vote learn, after the rounds.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::client::{RunPlan, SharedState};
use crate::engine::{Matrix, Tensors};
use crate::federation::{Backend, Participant, Question, Step};
use crate::protocol::Gathering::{Collect, Sum};
use crate::protocol::{Declared, DeclaredStep, Message, add_by_name};
use crate::support::error::refuse;
use crate::unknown::detector::Exchange;
use crate::unknown::statistics::CLASS_STATISTICS;
use crate::{Result, Runtime};

/// By the description of each exchange. Under `gaussian` the class statistics are there already, and a budget covers no other.
pub fn declare(plan: &RunPlan) -> BTreeMap<String, DeclaredStep> {
    let mut exchanges = plan.settings.detection.exchanges();
    exchanges.retain(|description, _| plan.settings.gaussian().is_none() || description != CLASS_STATISTICS);
    if exchanges.is_empty() || plan.settings.privacy.budget.is_some() || !plan.shares_features() {
        return BTreeMap::new();
    }
    let layout = plan.layout();
    let declare = |(description, exchange): (String, Arc<dyn Exchange>)| {
        let shapes = exchange.shapes(&layout);
        let part = Declared::new(if shapes.is_some() { Sum } else { Collect }, &description, "averaged");
        (description, plan.settings.privacy.cover(DeclaredStep::new("share", [part.with_tensors(shapes)]), |_| None))
    };
    exchanges.into_iter().map(declare).collect()
}

pub fn answer(
    site: &Participant,
    declared: &DeclaredStep,
    shared: &SharedState,
    description: &str,
    round: usize,
) -> Result<Message> {
    let exchange = site.settings.detection.exchanges().remove(description);
    let Some(exchange) = exchange.filter(|exchange| round < exchange.rounds()) else {
        refuse!("this site does not share {description}")
    };
    let (closing, nothing) = (site.closing(shared, true)?, Tensors::new());
    let (model, last) = (closing.model()?, shared.results.get(description).unwrap_or(&nothing));
    let mut tensors =
        if model.common_features { closing.profiles(&model)?.share(&*exchange, round, last)? } else { Tensors::new() };
    // Shapes that followed the data would tell which classes the site has.
    for (name, &[rows, columns]) in declared.sends.iter().flat_map(Declared::shapes) {
        tensors.entry(name.clone()).or_insert_with(|| Matrix::filled(rows, columns, 0.0));
    }
    Ok(Message { tensors, ..Message::default() })
}

/// The round's result, unless no site had anything to give.
fn combine(exchange: &dyn Exchange, declared: &Declared, sums: Tensors) -> Result<Option<Tensors>> {
    let is_blank = |sum: &Matrix| declared.kind == Sum && sum.read(|values| values.iter().all(|&value| value == 0.0));
    if sums.values().all(is_blank) { Ok(None) } else { exchange.combine(sums).map(Some) }
}

/// Puts each result into `shared`, and gives the bytes that the sites sent.
pub fn run(backend: &mut dyn Backend, plan: &Arc<RunPlan>, shared: &mut SharedState, runtime: &Runtime) -> Result<u64> {
    let (exchanges, mut bytes) = (plan.settings.detection.exchanges(), 0);
    for (description, declared) in declare(plan) {
        let (exchange, part) = (&*exchanges[&description], &declared.sends[0]);
        let screen = |_, message: &Message| match combine(exchange, part, message.tensors.clone())? {
            Some(result) if !result.values().all(Matrix::is_finite) => refuse!("it gives no finite result"),
            _ => Ok(()),
        };
        runtime.monitor.stage("gathering statistics", backend.sites() * exchange.rounds());
        for round in 0..exchange.rounds() {
            let (label, question) =
                (format!("sharing {description}"), Question::Share { shared, exchange: &description, round });
            let step = Step::new(&declared, &label, (0..backend.sites()).collect(), question);
            let mut sums = Tensors::new();
            let totals = step
                .under(plan)
                .screened(screen)
                .run(backend, |_, message| add_by_name(&mut sums, message.tensors).and(runtime.monitor.advance()))
                .map_err(|error| error.within(&label))?;
            bytes += totals.bytes.iter().sum::<u64>();
            sums.extend(totals.tensors_of(part));
            let Some(result) = combine(exchange, part, sums)? else { break };
            shared.results.insert(description.clone(), result);
        }
    }
    Ok(bytes)
}

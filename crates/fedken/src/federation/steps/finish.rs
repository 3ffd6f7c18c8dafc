//! Each site makes its model, keeps it, and tells how it does.

use std::sync::Arc;

use crate::client::{RunPlan, SharedState};
use crate::evaluation::ClientSummary;
use crate::federation::{Backend, Member, Participant, Question, Step};
use crate::protocol::Gathering::Collect;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::support::error::refuse;
use crate::{Result, Runtime};

pub fn declare() -> DeclaredStep {
    let what = "its counts by class, its results, and a hash of its weights";
    DeclaredStep::new("finish", [Declared::new(Collect, what, "observed").with_fields(&["results"])])
}

pub fn answer(site: &Participant, shared: &SharedState) -> Result<Message> {
    let closing = site.closing(shared, false)?;
    let model = closing.model()?;
    let fit = Arc::unwrap_or_clone(closing.fit(&model)?);
    let (model, detectors) = closing.finishing.complete(model, fit);
    let results = site.premises.settle(&model, &detectors, closing.finishing.own_weight()?)?;
    Ok(Message::default().with("results", results))
}

pub fn run(
    backend: &mut dyn Backend,
    (plan, members): (&Arc<RunPlan>, &[Member]),
    shared: &SharedState,
    sites: Vec<usize>,
    mut collect: impl FnMut(usize, ClientSummary) + Send,
    runtime: &Runtime,
) -> Result<()> {
    let screen = |site: usize, message: &Message| match message.field::<ClientSummary>("results")? {
        results if results.info.name == members[site].name && results.correct <= results.info.test => Ok(()),
        _ => refuse!("it holds no results of that site"),
    };
    runtime.monitor.stage("finishing", sites.len());
    let declared = declare();
    let step = Step::new(&declared, "the last step", sites, Question::Finish(shared));
    let totals = step.under(plan).screened(screen).run(backend, |site, message| {
        collect(site, message.field("results")?);
        runtime.monitor.advance()
    });
    totals.map(drop)
}

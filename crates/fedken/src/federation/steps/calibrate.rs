//! Calibration scores, for the sites that have too few of their own.

use std::sync::Arc;

use crate::client::{RunPlan, SharedState};
use crate::federation::{Backend, Participant, Question, Step};
use crate::protocol::Gathering::Collect;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;
use crate::unknown::Pool;
use crate::{Result, Runtime};

/// By detector, then by group.
type Scores = Vec<Vec<Vec<f64>>>;

pub fn declare(settings: &Settings) -> Option<DeclaredStep> {
    let what = match settings.detection.leaves_out {
        true => "the scores of its calibration samples, and if those are few, of its training samples",
        false => "the scores of its calibration samples",
    };
    let part = Declared::new(Collect, what, "published").with_fields(&["scores"]);
    (settings.detection.pool_small_sites && !settings.privacy.is_on()).then(|| DeclaredStep::new("calibrate", [part]))
}

pub fn answer(site: &Participant, shared: &SharedState) -> Result<Message> {
    let closing = site.closing(shared, true)?;
    Ok(Message::default().with("scores", &closing.fit(&closing.model()?)?.scores))
}

/// Puts the pools into `shared`, and gives the bytes that the lenders sent.
pub fn run(
    backend: &mut dyn Backend,
    declared: &DeclaredStep,
    (plan, lenders): (&Arc<RunPlan>, &[usize]),
    shared: &mut SharedState,
    runtime: &Runtime,
) -> Result<u64> {
    let detectors = plan.settings.detection.detectors.len();
    let screen = |_, message: &Message| match message.field::<Scores>("scores")? {
        scores if scores.len() == detectors && scores.iter().flatten().flatten().all(|score| score.abs() < 1e100) => {
            Ok(())
        }
        _ => refuse!("it holds no scores for each detector"),
    };
    runtime.monitor.stage("calibrating", lenders.len());
    let mut pools = vec![Pool::default(); detectors];
    let step = Step::new(declared, "the calibration", lenders.to_vec(), Question::Calibrate(shared));
    let totals = step.under(plan).screened(screen).run(backend, |_, message| {
        pools.iter_mut().zip(message.field::<Scores>("scores")?).for_each(|(pool, groups)| pool.add(groups));
        runtime.monitor.advance()
    })?;
    shared.pools = pools;
    Ok(totals.bytes.iter().sum())
}

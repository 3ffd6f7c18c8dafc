//! The one exchange of `gaussian`, and under a budget that of `ensemble`.

use std::sync::Arc;

use super::histograms;
use crate::algorithm::gaussian::ClassSums;
use crate::client::RunPlan;
use crate::encoder::FURTHEST;
use crate::federation::{Backend, Member, Participant, Question, Step};
use crate::privacy::Budget;
use crate::protocol::Gathering::Sum;
use crate::protocol::{Declared, DeclaredStep, Message, Totals};
use crate::support::error::refuse;
use crate::{Result, Runtime};

pub fn declare(plan: &RunPlan) -> Option<DeclaredStep> {
    let (settings, shapes) = (&plan.settings, ClassSums::shapes(plan.classes.len(), plan.preprocessing.shape().size()));
    let part = Declared::new(Sum, &settings.detection.class_statistics, "averaged").with_doubles(shapes);
    let noise = |budget: Budget| Some(budget.mechanism("class statistics", histograms::share_left(plan), 1));
    settings.sums_classes().then(|| settings.privacy.cover(DeclaredStep::new("statistics", [part]), noise))
}

pub fn answer(site: &Participant) -> Result<Message> {
    let plan = site.plan()?;
    let sums = plan.shared_sums(site.premises.data(), site.runtime)?;
    let sums = if plan.settings.privacy.budget.is_some() { sums.normalized(plan.preprocessing.radius()) } else { sums };
    Ok(Message { doubles: sums.to_doubles(), ..Message::default() })
}

/// What the totals say of the samples.
pub fn class_sums(plan: &RunPlan, totals: &Totals) -> Option<ClassSums> {
    let (sums, radius) = (ClassSums::from_doubles(&totals.doubles)?, plan.preprocessing.radius());
    Some(if plan.settings.privacy.budget.is_some() {
        sums.denoised(radius, totals.noise_variance.sqrt())
    } else {
        sums
    })
}

fn screen(member: &Member, message: &Message) -> Result<()> {
    let largest = member.samples as f64 * f64::from(FURTHEST).powi(2);
    let is_sound = |sums: ClassSums| {
        sums.counts.iter().all(|&count| count >= 0.0 && count.fract() == 0.0)
            && sums.counts.sum() <= member.samples as f64
            && sums.products.diagonal().min() >= 0.0
            && sums.products.amax().max(sums.sums.amax()) <= largest
    };
    if !ClassSums::from_doubles(&message.doubles).is_some_and(is_sound) {
        refuse!("its sums cannot be those of its {} samples", member.samples);
    }
    Ok(())
}

pub fn run(
    backend: &mut dyn Backend,
    declared: &DeclaredStep,
    plan: &Arc<RunPlan>,
    members: &[Member],
    runtime: &Runtime,
) -> Result<Totals> {
    runtime.monitor.stage("summing class statistics", members.len());
    let step = Step {
        plan: Some(plan),
        screen: Box::new(|site, message| screen(&members[site], message)),
        ..Step::new(declared, "the class statistics", (0..members.len()).collect(), Question::Statistics)
    };
    step.run(backend, |_, _| runtime.monitor.advance())
}

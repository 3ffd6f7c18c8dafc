//! The one exchange of `gaussian`, and under a budget that of `ensemble`.

use std::sync::Arc;

use super::histograms;
use crate::algorithm::gaussian::{BIAS, ClassSums, WEIGHT};
use crate::client::RunPlan;
use crate::encoder::FURTHEST;
use crate::engine::Tensors;
use crate::federation::{Backend, Member, Participant, Question, Step};
use crate::privacy::Budget;
use crate::protocol::Gathering::Sum;
use crate::protocol::{Declared, DeclaredStep, Message, Totals};
use crate::support::error::refuse;
use crate::unknown::statistics::CLASS_STATISTICS;
use crate::{Result, Runtime};

pub fn declare(plan: &RunPlan) -> Option<DeclaredStep> {
    let (settings, width) = (&plan.settings, plan.preprocessing.shape().size());
    let shapes = ClassSums::shapes(plan.classes.len(), width, settings.privacy.budget.is_none());
    let part = Declared::new(Sum, CLASS_STATISTICS, "averaged").with_doubles(shapes);
    let noise = |budget: Budget| Some(budget.mechanism("class statistics", histograms::share_left(plan), 1));
    settings.sums_classes().then(|| settings.privacy.cover(DeclaredStep::new("statistics", [part]), noise))
}

pub fn answer(site: &Participant) -> Result<Message> {
    let plan = site.plan()?;
    let sums = plan.shared_sums(site.premises.data(), site.runtime)?;
    let doubles = match plan.settings.privacy.budget {
        Some(_) => sums.normalized(plan.preprocessing.radius()).to_doubles(),
        None => sums.to_doubles_with_support(),
    };
    Ok(Message { doubles, ..Message::default() })
}

/// The totals as the sites and the run's files may have them, and under `gaussian` the model of all.
pub fn absorb(plan: &RunPlan, totals: &Totals) -> Option<(ClassSums, Option<Tensors>)> {
    let (sums, rule) = (ClassSums::from_doubles(&totals.doubles)?, plan.settings.privacy.min_count);
    if plan.settings.privacy.budget.is_some() {
        let sums = sums.denoised(plan.preprocessing.radius(), totals.noise_variance.sqrt());
        let pooled = plan.gaussian().map(|gaussian| plan.pooled_statistics(gaussian, &sums));
        return Some((sums, pooled));
    }
    let disclosable = sums.clone().disclosable(rule, plan.preprocessing.units());
    let pooled = plan.gaussian().map(|gaussian| {
        // A classifier shows one number of a lone sample for each class, and so needs no rounding.
        let mut exact = plan.pooled_statistics(gaussian, &sums.in_few_directions(rule, plan.preprocessing.units()));
        let mut pooled = plan.pooled_statistics(gaussian, &disclosable);
        pooled.extend([WEIGHT, BIAS].into_iter().filter_map(|name| exact.remove_entry(name)));
        pooled
    });
    Some((disclosable, pooled))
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

//! The one message of `gaussian`: each class's count and sum, and the sum of the samples' outer products.

use super::fit::{BIAS, WEIGHT};
use super::site::{bounded_sums, class_sums};
use super::{ClassSums, Gaussian};
use crate::Result;
use crate::client::{ClientContext, RunPlan, SharedState};
use crate::encoder::FURTHEST;
use crate::engine::Tensors;
use crate::federation::requests::histograms;
use crate::federation::{Member, Query};
use crate::model::Shape;
use crate::privacy::Budget;
use crate::protocol::{Declared, Message, Release, Sensitivity, Totals};
use crate::settings::Settings;
use crate::unknown::statistics::CLASS_STATISTICS;

pub struct ClassTotals {
    /// The model that the coordinator fits to the totals, if it fits one.
    pub pooled: Option<Gaussian>,
}

pub fn check_width(settings: &Settings, shape: Shape) -> Result<()> {
    let (name, width, widest) = (&settings.algorithm.name, shape.size(), settings.detection.widest_features);
    if width > widest {
        refuse!(
            "`{name}` needs the covariance of {width} inputs, and `unknown.widest_features` is {widest}; raise \
             that, or give images an encoder with `model.weights` or a smaller `data.image_size`"
        );
    }
    Ok(())
}

/// The totals that the sites share, with room for any class that a newcomer brings.
pub fn totals<'a>(plan: &RunPlan, shared: &'a SharedState) -> Option<&'a ClassSums> {
    shared.decoded_sums(|sums| ClassSums::from_doubles(sums).map(|sums| sums.widened(plan.classes.len())))
}

impl Query for ClassTotals {
    fn name(&self) -> &str {
        "statistics"
    }

    fn key(&self) -> &str {
        CLASS_STATISTICS
    }

    fn declare(&self, plan: &RunPlan) -> Vec<Declared> {
        let support = "its people, and the sum of each input's cubes, which tells rare flags";
        let shapes = ClassSums::shapes(plan.classes.len(), plan.inputs());
        vec![
            Declared::doubles(CLASS_STATISTICS, shapes, Release::Required),
            Declared::doubles(support, ClassSums::support_shapes(plan.inputs()), Release::Optional),
        ]
    }

    fn answer(&self, client: &ClientContext, _: usize, _: &Tensors) -> Result<Message> {
        Ok(Message::of_doubles(class_sums(client, &client.plan.shareable(client.data))?.to_doubles_with_support()))
    }

    fn sensitivity(&self, plan: &RunPlan) -> Option<Sensitivity> {
        let share = histograms::share_left(plan);
        Some(Sensitivity { name: "class statistics", share, answers: 1, is_per_site: false })
    }

    fn bounded_answer(&self, client: &ClientContext, budget: Budget) -> Result<Message> {
        let sums = bounded_sums(client, &client.plan.shareable(client.data), budget.unit)?;
        Ok(Message::of_doubles(sums.normalized(client.plan.preprocessing.radius()).to_doubles()))
    }

    /// Keeps the totals in the form that the sites and the run's files may have them.
    fn absorb(&self, plan: &RunPlan, totals: &Totals, shared: &mut SharedState) -> Result<()> {
        let Some(sums) = ClassSums::from_doubles(&totals.doubles) else { return Ok(()) };
        let (rule, is_noisy) = (plan.settings.privacy.min_count, totals.noise_variance > 0.0);
        let kept = match is_noisy {
            true => sums.clone().denoised(plan.preprocessing.radius(), totals.noise_variance.sqrt()),
            false => sums.clone().disclosable(rule, plan.preprocessing.units()),
        };
        if let Some(gaussian) = self.pooled {
            let mut pooled = gaussian.pooled_statistics(plan, &kept);
            if !is_noisy {
                // A classifier shows one number of a lone sample for each class, and so needs no rounding.
                let unrounded = sums.in_few_directions(rule, plan.preprocessing.units());
                let mut exact = gaussian.pooled_statistics(plan, &unrounded);
                pooled.extend([WEIGHT, BIAS].into_iter().filter_map(|name| exact.remove_entry(name)));
            }
            shared.results.insert(CLASS_STATISTICS.to_owned(), pooled);
        }
        shared.set_sums(kept.to_doubles());
        Ok(())
    }

    fn screen(&self, _: &RunPlan, member: &Member, message: &Message) -> Result<()> {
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
}

//! A Gaussian for each class with one covariance, from one exchange of sums: linear discriminant analysis. The result
//! is the pooled model, however the samples are divided. Related work: Fed3R (Fanì et al., 2024).

mod fit;
mod noised;
mod own_weight;
mod query;
mod site;
mod sums;
#[cfg(test)]
mod tests;

use std::any::Any;

pub use query::{ClassTotals, check_width, totals};
use site::OwnGaussians;
pub use site::{class_sums, own_part, totals_for};
pub use sums::ClassSums;

use super::Strategy;
use crate::Result;
use crate::algorithm::Classes;
use crate::client::{ClientContext, OwnStatistics, RunPlan, SharedState};
use crate::config::Method;
use crate::encoder::Preprocessing;
use crate::engine::Tensors;
use crate::federation::Query;
use crate::model::Shape;
use crate::predictor::SiteModel;
use crate::settings::Settings;
use crate::unknown::statistics::{CLASS_STATISTICS, with_whitened_means};

pub fn method() -> Method<dyn Strategy> {
    Method::strategy("gaussian", "a linear model from one exchange of class statistics, with no rounds", |options| {
        Ok(Gaussian {
            shrinkage: options.optional("shrinkage", |key| options.number(key, 1e-9..))?,
            own_weight: options.optional("own_weight", |key| options.number(key, 1.0..=1e9))?,
        })
    })
    .key(
        "shrinkage",
        "",
        "the multiple of the mean variance that joins each variance; by default 1 for an encoder's features, and otherwise the inputs over the samples",
    )
    .key("own_weight", "", "how many times a site counts its own statistics; by default it chooses by leave-one-out")
    .implies("data.validation", "0")
    .implies("unknown.detector", "class-distance")
    .implies("unknown.small_sites", "leave-one-out")
    .implies("storage.compact", "true")
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Gaussian {
    pub shrinkage: Option<f64>,
    pub own_weight: Option<f64>,
}

impl Gaussian {
    /// These settings with the shrinkage that suits a run's inputs.
    fn suited_to(self, plan: &RunPlan) -> Self {
        let are_features = matches!(plan.preprocessing, Preprocessing::Features(_));
        Self { shrinkage: self.shrinkage.or(are_features.then_some(1.0)), ..self }
    }

    /// The classifier and the detectors' statistics that follow from the totals.
    fn pooled_statistics(self, plan: &RunPlan, totals: &ClassSums) -> Tensors {
        with_whitened_means(self.suited_to(plan).fit_unweighted(totals).to_tensors(&plan.classes))
    }
}

impl Strategy for Gaussian {
    fn queries(&self) -> Vec<Box<dyn Query>> {
        vec![Box::new(ClassTotals { pooled: Some(*self) })]
    }

    fn personalize(&self, client: &ClientContext) -> Result<SiteModel> {
        match client.statistics()?.and_then(|own| (own as &dyn Any).downcast_ref::<OwnGaussians>()) {
            Some(gaussians) => gaussians.model(client),
            None => refuse!("the site has no class statistics"),
        }
    }

    fn check_inputs(&self, settings: &Settings, shape: Shape) -> Result<()> {
        check_width(settings, shape)
    }

    fn standardizes_features(&self) -> bool {
        false
    }

    fn own_statistics(&self, client: &ClientContext) -> Result<Option<Box<dyn OwnStatistics>>> {
        Ok(Some(Box::new(OwnGaussians::new(self.suited_to(client.plan), client)?)))
    }

    fn can_leave_out(&self) -> bool {
        true
    }

    fn class_counts(&self, plan: &RunPlan, shared: &SharedState) -> Option<Vec<f64>> {
        totals(plan, shared).map(|totals| totals.counts.as_slice().to_vec())
    }

    fn limit_statistics(&self, plan: &RunPlan, shared: &mut SharedState, people: f64, rare_classes: &[String]) {
        let Some(sums) = totals(plan, shared).cloned() else { return };
        let rare: Vec<usize> = rare_classes.iter().filter_map(|class| plan.class_index(class)).collect();
        // No cubes were kept, so any input of a table may be a flag.
        let cubes = sums.products.diagonal() * f64::from(matches!(plan.preprocessing, Preprocessing::Columns(_)));
        let sums = ClassSums { people, cubes, ..sums }
            .disclosable(plan.settings.privacy.min_count, plan.preprocessing.units());
        let sums = sums.without_classes(&rare);
        shared.results.insert(CLASS_STATISTICS.to_owned(), self.pooled_statistics(plan, &sums));
        shared.set_sums(sums.to_doubles());
    }

    fn has_global_model(&self, plan: &RunPlan) -> bool {
        plan.settings.detection.share_statistics
    }

    fn global_model(&self, plan: &RunPlan, shared: &SharedState) -> Result<SiteModel> {
        let counts = self.class_counts(plan, shared).unwrap_or_default();
        let classes: Vec<usize> = (0..counts.len()).filter(|&class| counts[class] > 0.0).collect();
        if classes.is_empty() {
            refuse!("the sites have shared no class's statistics; `fedken join` trains a model for a new site");
        }
        let log_prior = site::log_prior(plan, &classes, |class| counts[class]);
        let network = site::linear_network(plan, &shared.result(CLASS_STATISTICS), &log_prior)?;
        plan.site_model(RunPlan::GLOBAL, &[network], &Classes::new(classes, counts.len(), true), 0)
    }
}

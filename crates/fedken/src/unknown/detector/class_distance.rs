//! The Mahalanobis distance to the nearest own class, and more where another site's class is nearer still.

use std::sync::Arc;

use super::Formula;
use super::interface::OfDistances;
use crate::Result;
use crate::method::{Detector, Evidence, Exchange, Fitting, Matrix, Method, Tensors};
use crate::unknown::statistics::{ClassStatistics, distances, gaussians, nearest_own, view};

pub fn method() -> Method<dyn Detector> {
    let description = "a large distance to the nearest own class, above all where another site's class is nearer";
    Method::detector("class-distance", description, |options| {
        let excess_weight = options.number("excess_weight", 0.0..)?;
        Ok(ClassDistance { statistics: ClassStatistics::read(options)?, excess_weight })
    })
    .key("excess_weight", "2", "how much it counts that some other class is nearer than the nearest own one")
}

struct ClassDistance {
    statistics: Arc<dyn Exchange>,
    excess_weight: f64,
}

impl ClassDistance {
    fn scores(&self, distances: &Matrix, own: usize) -> Vec<f64> {
        let [own, all] = [own, distances.columns()].map(|first| nearest_own(distances, first));
        own.into_iter().zip(all).map(|(own, all)| own + self.excess_weight * (own - all)).collect()
    }
}

impl Detector for ClassDistance {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        self.scores(&distances(evidence.state, evidence.descriptors), evidence.logits.columns())
    }

    fn of_distances(&self) -> Option<OfDistances<'_>> {
        Some(Box::new(|distances, own| self.scores(distances, own)))
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        Ok(gaussians(fitting.training, fitting.shared))
    }

    fn fit_to_statistics(&self, classes: &[String], statistics: &Tensors) -> Option<Tensors> {
        view(classes, statistics)
    }

    fn exchange(&self) -> Option<Arc<dyn Exchange>> {
        Some(self.statistics.clone())
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::ClassDistance { excess_weight: self.excess_weight })
    }
}

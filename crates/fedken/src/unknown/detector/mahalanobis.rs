//! Lee et al., "A Simple Unified Framework for Detecting Out-of-Distribution Samples and Adversarial
//! Attacks", 2018, and Ren et al., "A Simple Fix to Mahalanobis Distance for Improving Near-OOD
//! Detection", 2021, on the federation's statistics.

use std::sync::Arc;

use super::Formula;
use super::interface::OfDistances;
use crate::Result;
use crate::method::{Detector, Evidence, Exchange, Fitting, Method, Tensors};
use crate::unknown::statistics::{
    BACKGROUND, ClassStatistics, distances, gaussians, nearest_own, useful_statistics, view,
};

pub fn plain() -> Method<dyn Detector> {
    Method::detector("mahalanobis", "a large Mahalanobis distance to the nearest own class", |options| {
        Ok(Mahalanobis { statistics: ClassStatistics::read(options)?, relative: false })
    })
}

pub fn relative() -> Method<dyn Detector> {
    Method::detector("relative-mahalanobis", "that distance, less the one to all classes together", |options| {
        Ok(Mahalanobis { statistics: ClassStatistics::read(options)?, relative: true })
    })
}

struct Mahalanobis {
    statistics: Arc<dyn Exchange>,
    relative: bool,
}

impl Mahalanobis {
    fn with_background(&self, mut state: Tensors, statistics: &Tensors) -> Tensors {
        state.extend(self.relative.then(|| (BACKGROUND.to_owned(), statistics[BACKGROUND].clone())));
        state
    }
}

impl Detector for Mahalanobis {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let Evidence { state, descriptors, logits, .. } = *evidence;
        let mut distances = distances(state, descriptors);
        if self.relative {
            let whitened = (descriptors - &state["center"]).matmul(&state[BACKGROUND]);
            distances = distances - (&whitened * &whitened).row_sums();
        }
        nearest_own(&distances, logits.columns())
    }

    fn of_distances(&self) -> Option<OfDistances<'_>> {
        (!self.relative).then(|| Box::new(nearest_own) as OfDistances)
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        let statistics = useful_statistics(fitting, self.relative)?;
        Ok(self.with_background(gaussians(fitting.training, &statistics), &statistics))
    }

    fn fit_to_statistics(&self, classes: &[String], statistics: &Tensors) -> Option<Tensors> {
        Some(self.with_background(view(classes, statistics)?, statistics))
    }

    fn exchange(&self) -> Option<Arc<dyn Exchange>> {
        Some(self.statistics.clone())
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::Mahalanobis { relative: self.relative })
    }
}

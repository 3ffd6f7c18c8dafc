//! Lee et al., "A Simple Unified Framework for Detecting Out-of-Distribution Samples and Adversarial
//! Attacks", 2018, and Ren et al., "A Simple Fix to Mahalanobis Distance for Improving Near-OOD
//! Detection", 2021, on the federation's statistics.

use std::sync::Arc;

use super::Formula;
use super::interface::OfDistances;
use crate::Result;
use crate::method::{Detector, Evidence, Exchange, Fitting, Matrix, Method, Options, Tensors};
use crate::unknown::statistics::{
    BACKGROUND, ClassStatistics, distances, gaussians, nearest_own, useful_statistics, view,
};

pub fn plain() -> Method<dyn Detector> {
    Method::detector("mahalanobis", "a large Mahalanobis distance to the nearest own class", |options| {
        Mahalanobis::new(options, Formula::Mahalanobis { relative: false }, nearest_own)
    })
}

pub fn relative() -> Method<dyn Detector> {
    Method::detector("relative-mahalanobis", "that distance, less the one to all classes together", |options| {
        Mahalanobis::new(options, Formula::Mahalanobis { relative: true }, nearest_own)
    })
}

/// A detector that scores an input by its squared Mahalanobis distances to the federation's classes.
pub struct Mahalanobis<F> {
    statistics: Arc<dyn Exchange>,
    formula: Formula,
    score: F,
}

impl<F: Fn(&Matrix, usize) -> Vec<f64>> Mahalanobis<F> {
    /// `score` gets a row of distances for each input, and the number of own classes, whose columns come first.
    pub fn new(options: &Options, formula: Formula, score: F) -> Result<Self> {
        Ok(Self { statistics: ClassStatistics::read(options)?, formula, score })
    }

    fn is_relative(&self) -> bool {
        matches!(self.formula, Formula::Mahalanobis { relative: true })
    }

    fn with_background(&self, mut state: Tensors, statistics: &Tensors) -> Tensors {
        state.extend(self.is_relative().then(|| (BACKGROUND.to_owned(), statistics[BACKGROUND].clone())));
        state
    }
}

impl<F: Fn(&Matrix, usize) -> Vec<f64> + Send + Sync> Detector for Mahalanobis<F> {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let Evidence { state, descriptors, logits, .. } = *evidence;
        let mut distances = distances(state, descriptors);
        if self.is_relative() {
            let whitened = (descriptors - &state["center"]).matmul(&state[BACKGROUND]);
            distances = distances - (&whitened * &whitened).row_sums();
        }
        (self.score)(&distances, logits.columns())
    }

    fn of_distances(&self) -> Option<OfDistances<'_>> {
        (!self.is_relative()).then(|| Box::new(&self.score) as OfDistances)
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        if let Formula::ClassDistance { .. } = self.formula {
            return Ok(gaussians(fitting.training, fitting.shared));
        }
        let statistics = useful_statistics(fitting, self.is_relative())?;
        Ok(self.with_background(gaussians(fitting.training, &statistics), &statistics))
    }

    fn fit_to_statistics(&self, classes: &[String], statistics: &Tensors) -> Option<Tensors> {
        Some(self.with_background(view(classes, statistics)?, statistics))
    }

    fn exchange(&self) -> Option<Arc<dyn Exchange>> {
        Some(self.statistics.clone())
    }

    fn formula(&self) -> Option<Formula> {
        Some(self.formula)
    }
}

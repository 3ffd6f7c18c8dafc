//! How likely the best own class is among all of the federation's, under their shared Gaussians.
//! Other clients' classes tell a client what it does not know, as in FOSTER, but directly.

use std::sync::Arc;

use super::Formula;
use super::interface::OfDistances;
use crate::Result;
use crate::method::{Detector, Evidence, Exchange, Fitting, Matrix, Method, Tensors};
use crate::support::numbers::place_of_largest;
use crate::unknown::statistics::{ClassStatistics, distances, gaussians, useful_statistics, view};

pub fn method() -> Method<dyn Detector> {
    Method::detector("posterior", "a low posterior of the best own class among all of the federation's", |options| {
        Ok(Posterior(ClassStatistics::read(options)?))
    })
}

struct Posterior(Arc<dyn Exchange>);

/// ln((1 − p) / p) for the largest softmax probability p among the first `own` logits of each row.
/// It orders inputs as p does, and never rounds to a tie. With just one class it is zero.
pub fn odds_against_own(logits: &Matrix, own: usize) -> Vec<f64> {
    logits.map_rows(|row| {
        let best = place_of_largest(&row[..own]);
        let others = || (0..row.len()).filter(|&class| class != best).map(|class| f64::from(row[class]));
        let Some(largest) = others().reduce(f64::max) else { return 0.0 };
        largest + others().map(|logit| (logit - largest).exp()).sum::<f64>().ln() - f64::from(row[best])
    })
}

impl Detector for Posterior {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        odds_against_own(&(distances(evidence.state, evidence.descriptors) * -0.5), evidence.logits.columns())
    }

    fn of_distances(&self) -> Option<OfDistances<'_>> {
        Some(Box::new(|distances, own| odds_against_own(&(distances * -0.5), own)))
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        Ok(gaussians(fitting.training, &useful_statistics(fitting, false)?))
    }

    fn fit_to_statistics(&self, classes: &[String], statistics: &Tensors) -> Option<Tensors> {
        view(classes, statistics)
    }

    fn exchange(&self) -> Option<Arc<dyn Exchange>> {
        Some(self.0.clone())
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::Posterior)
    }
}

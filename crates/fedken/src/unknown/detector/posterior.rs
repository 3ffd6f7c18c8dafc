//! The posterior of the best own class among all of the federation's classes, under linear discriminant analysis. Other
//! clients' classes tell a client what it does not know, as in FOSTER, but without a generator.

use super::Formula;
use super::mahalanobis::Mahalanobis;
use crate::method::{Detector, Matrix, Method};
use crate::support::numbers::place_of_largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("posterior", "a low posterior of the best own class among all of the federation's", |options| {
        Mahalanobis::new(options, Formula::Posterior, |distances, own| odds_against_own(&(distances * -0.5), own))
    })
}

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

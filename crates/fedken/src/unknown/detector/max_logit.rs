//! Hendrycks et al., "Scaling Out-of-Distribution Detection for Real-World Settings", 2022.

use super::Formula;
use crate::method::{Detector, Evidence, Method};
use crate::support::numbers::largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("max-logit", "a low largest logit", |_| Ok(MaxLogit))
}

struct MaxLogit;

impl Detector for MaxLogit {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        evidence.logits.map_rows(|logits| -f64::from(largest(logits)))
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::MaxLogit)
    }
}

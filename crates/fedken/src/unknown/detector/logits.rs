//! What the detectors that read only logits have in common.

use super::{Detector, Evidence, Formula};

/// A detector that learns nothing, and scores each input by a function of its own classes' logits.
pub struct OfLogits<F> {
    formula: Option<Formula>,
    score: F,
}

impl<F: Fn(&[f32]) -> f64> OfLogits<F> {
    pub fn new(formula: Option<Formula>, score: F) -> Self {
        Self { formula, score }
    }
}

impl<F: Fn(&[f32]) -> f64 + Send + Sync> Detector for OfLogits<F> {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        evidence.logits.map_rows(&self.score)
    }

    fn formula(&self) -> Option<Formula> {
        self.formula
    }
}

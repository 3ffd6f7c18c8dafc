//! Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution Examples
//! in Neural Networks", 2017.

use super::Formula;
use crate::method::{Detector, Evidence, Method};
use crate::support::numbers::place_of_largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("msp", "a low largest softmax probability", |_| Ok(Msp))
}

struct Msp;

impl Detector for Msp {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        evidence.logits.map_rows(|logits| doubt(logits, 1.0))
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::Msp)
    }
}

/// −ln of the largest softmax probability. The probability itself rounds to 1 for confident inputs,
/// which would tie them all.
pub fn doubt(logits: &[f32], temperature: f64) -> f64 {
    let best = place_of_largest(logits);
    let others = logits.iter().enumerate().filter(|&(index, _)| index != best);
    others
        .fold(0.0, |sum, (_, &logit)| sum + ((f64::from(logit) - f64::from(logits[best])) / temperature).exp())
        .ln_1p()
}

#[cfg(test)]
mod tests {
    use super::doubt;

    #[test]
    fn doubt_is_minus_the_log_of_the_largest_probability_and_never_ties() {
        let logits = [1.0_f32, 6.0, 3.0].map(f32::ln);
        assert!(((-doubt(&logits, 1.0)).exp() - 0.6).abs() < 1e-6);
        assert!(doubt(&[0.0, 60.0], 1.0) > doubt(&[0.0, 61.0], 1.0));
    }
}

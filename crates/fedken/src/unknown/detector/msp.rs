//! Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution Examples
//! in Neural Networks", 2017.

use super::Formula;
use super::logits::OfLogits;
use crate::method::{Detector, Method};
use crate::support::numbers::place_of_largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("msp", "a low largest softmax probability", |_| {
        Ok(OfLogits::new(Some(Formula::Msp), |logits| neg_log_confidence(logits, 1.0)))
    })
}

/// −ln of the largest softmax probability. The probability itself rounds to 1 for confident inputs,
/// which would tie them all.
pub fn neg_log_confidence(logits: &[f32], temperature: f64) -> f64 {
    let best = place_of_largest(logits);
    let others = logits.iter().enumerate().filter(|&(index, _)| index != best);
    let ratio = |logit: f32| ((f64::from(logit) - f64::from(logits[best])) / temperature).exp();
    others.fold(0.0, |sum, (_, &logit)| sum + ratio(logit)).ln_1p()
}

#[cfg(test)]
mod tests {
    use super::neg_log_confidence;

    #[test]
    fn the_score_is_minus_the_log_of_the_largest_probability_and_never_ties() {
        let logits = [1.0_f32, 6.0, 3.0].map(f32::ln);
        assert!(((-neg_log_confidence(&logits, 1.0)).exp() - 0.6).abs() < 1e-6);
        assert!(neg_log_confidence(&[0.0, 60.0], 1.0) > neg_log_confidence(&[0.0, 61.0], 1.0));
    }
}

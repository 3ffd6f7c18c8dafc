//! GEN: Liu, Lochman and Zach, "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection", 2023.

use super::logits::OfLogits;
use crate::method::{Detector, Method};
use crate::support::numbers::largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("gen", "a high generalized entropy of the probabilities", |options| {
        let (gamma, classes) = (options.positive("gamma")?, options.count("classes", 1..)?);
        Ok(OfLogits::new(None, move |logits| entropy(logits, gamma, classes)))
    })
    .key("gamma", "0.1", "the power of each probability and of its complement")
    .key("classes", "100", "how many of the likeliest classes count")
}

fn entropy(logits: &[f32], gamma: f64, classes: usize) -> f64 {
    let top = largest(logits);
    let mut weights: Vec<f64> = logits.iter().map(|&logit| f64::from(logit - top).exp()).collect();
    weights.sort_by(|a, b| b.total_cmp(a));
    // The likeliest class's complement is summed by itself, or it would round to zero.
    let rest: f64 = weights[1..].iter().sum();
    let term = |(place, weight): (usize, &f64)| {
        (weight * if place == 0 { rest } else { 1.0 + rest - weight } / (1.0 + rest).powi(2)).powf(gamma)
    };
    weights.iter().take(classes).enumerate().map(term).sum()
}

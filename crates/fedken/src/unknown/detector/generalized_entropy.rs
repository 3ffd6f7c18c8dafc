//! GEN: Liu, Lochman and Zach, "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution Detection", 2023.

use crate::method::{Detector, Evidence, Method};
use crate::support::numbers::largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("gen", "a high generalized entropy of the probabilities", |options| {
        Ok(Gen { gamma: options.positive("gamma")?, classes: options.count("classes", 1..)? })
    })
    .key("gamma", "0.1", "the power of each probability and of its complement")
    .key("classes", "100", "how many of the likeliest classes count")
}

struct Gen {
    gamma: f64,
    classes: usize,
}

impl Detector for Gen {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        evidence.logits.map_rows(|logits| {
            let top = largest(logits);
            let mut weights: Vec<f64> = logits.iter().map(|&logit| f64::from(logit - top).exp()).collect();
            weights.sort_by(|a, b| b.total_cmp(a));
            // The likeliest class's complement is summed by itself, or it would round to zero.
            let rest: f64 = weights[1..].iter().sum();
            let term = |(place, weight): (usize, &f64)| {
                (weight * if place == 0 { rest } else { 1.0 + rest - weight } / (1.0 + rest).powi(2)).powf(self.gamma)
            };
            weights.iter().take(self.classes).enumerate().map(term).sum()
        })
    }
}

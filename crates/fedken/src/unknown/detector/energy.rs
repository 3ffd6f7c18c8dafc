//! Liu et al., "Energy-based Out-of-distribution Detection", 2020.

use super::Formula;
use super::msp::doubt;
use crate::method::{Detector, Evidence, Method};
use crate::support::numbers::largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("energy", "a low log-sum-exp of the logits", |options| {
        Ok(Energy { temperature: options.positive("temperature")? })
    })
    .key("temperature", "1", "what the logits are divided by")
}

struct Energy {
    temperature: f64,
}

impl Detector for Energy {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        evidence
            .logits
            .map_rows(|logits| -(f64::from(largest(logits)) + self.temperature * doubt(logits, self.temperature)))
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::Energy { temperature: self.temperature })
    }
}

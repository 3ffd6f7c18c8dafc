//! Liu et al., "Energy-based Out-of-distribution Detection", 2020.

use super::Formula;
use super::logits::OfLogits;
use super::msp::neg_log_confidence;
use crate::method::{Detector, Method};
use crate::support::numbers::largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("energy", "a low log-sum-exp of the logits", |options| {
        let temperature = options.positive("temperature")?;
        Ok(OfLogits::new(Some(Formula::Energy { temperature }), move |logits| {
            -(f64::from(largest(logits)) + temperature * neg_log_confidence(logits, temperature))
        }))
    })
    .key("temperature", "1", "what the logits are divided by")
}

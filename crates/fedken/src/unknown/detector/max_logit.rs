//! Hendrycks et al., "Scaling Out-of-Distribution Detection for Real-World Settings", 2022.

use super::Formula;
use super::logits::OfLogits;
use crate::method::{Detector, Method};
use crate::support::numbers::largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("max-logit", "a low largest logit", |_| {
        Ok(OfLogits::new(Some(Formula::MaxLogit), |logits| -f64::from(largest(logits))))
    })
}

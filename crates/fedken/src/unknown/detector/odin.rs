//! ODIN: Liang, Li and Srikant, "Enhancing the Reliability of Out-of-distribution Image Detection
//! in Neural Networks", 2018.

use super::msp::neg_log_confidence;
use crate::method::{Detector, Evidence, Matrix, Method};
use crate::support::numbers::place_of_largest;

pub fn method() -> Method<dyn Detector> {
    Method::detector("odin", "msp at a high temperature, after nudging the input towards its class", |options| {
        Ok(Odin {
            temperature: options.positive("temperature")?,
            epsilon: options.number("epsilon", 0.0..=1.0)? as f32,
        })
    })
    .key("temperature", "1000", "what the logits are divided by")
    .key("epsilon", "0.0014", "the nudge, as a share of the way from black to white")
}

struct Odin {
    temperature: f64,
    epsilon: f32,
}

impl Detector for Odin {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let Evidence { classifier, input, .. } = *evidence;
        let likeliest = evidence.logits.map_rows(|row| Some(place_of_largest(row)));
        let uphill = input
            .gradient_of(|input| -(classifier.own_logits(input) / self.temperature as f32).cross_entropy(likeliest));
        let signs = uphill.to_vec().iter().map(|&slope| if slope == 0.0 { 0.0 } else { slope.signum() }).collect();
        let nudge = Matrix::new(input.rows(), input.columns(), signs) * (evidence.input_range * self.epsilon);
        classifier.own_logits(&(input + nudge)).map_rows(|logits| neg_log_confidence(logits, self.temperature))
    }
}

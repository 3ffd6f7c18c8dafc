//! Activation shaping: the energy score of the last layer on clipped or pruned features.
//!
//! ReAct: Sun, Guo and Li, "ReAct: Out-of-distribution Detection With Rectified Activations", 2021.
//! ASH-S: Djurisic et al., "Extremely Simple Activation Shaping for Out-of-Distribution Detection", 2023.

use crate::Result;
use crate::method::{Detector, Evidence, Fitting, Matrix, Method, Tensors};
use crate::support::numbers::argsort;

const CEILING: &str = "ceiling";
/// ASH's factor is an exponential, which must stay finite.
const LARGEST_EXPONENT: f32 = 40.0;

pub fn react() -> Method<dyn Detector> {
    Method::detector("react", "energy, with the features cut off at a ceiling", |options| {
        Ok(React(options.number("percentile", 0.0..=1.0)?))
    })
    .key("percentile", "0.9", "the share of the training features' values that lie under the ceiling")
}

pub fn ash() -> Method<dyn Detector> {
    Method::detector("ash", "energy, with just the largest features, scaled up", |options| {
        Ok(Ash(options.number("percentile", 0.0..1.0)?))
    })
    .key("percentile", "0.65", "the share of an input's features that are set to zero")
}

fn energy(evidence: &Evidence, shape: impl Fn(&[f32]) -> Vec<f32>) -> Vec<f64> {
    let [rows, width] = evidence.features.shape();
    let features = Matrix::new(rows, width, evidence.features.map_rows(shape).concat());
    evidence.classifier.last_layer(&features).log_sum_exp().map_rows(|energy| -f64::from(energy[0]))
}

struct React(f64);

impl Detector for React {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let ceiling = evidence.state[CEILING].to_vec()[0];
        energy(evidence, |row| row.iter().map(|value| value.min(ceiling)).collect())
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        let mut values = fitting.training.features.to_vec();
        values.sort_unstable_by(f32::total_cmp);
        let place = self.0 * (values.len() - 1) as f64;
        let [low, high] = [place.floor(), place.ceil()].map(|place| values[place as usize]);
        Ok([(CEILING.to_owned(), Matrix::row(vec![low + (high - low) * place.fract() as f32]))].into())
    }
}

struct Ash(f64);

impl Detector for Ash {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        energy(evidence, |row| {
            let order = argsort(row.len(), |place| row[place].into());
            let mut kept = row.to_vec();
            order[..(self.0 * row.len() as f64).round_ties_even() as usize].iter().for_each(|&place| kept[place] = 0.0);
            let [before, after] = [row, &kept].map(|values| values.iter().sum::<f32>());
            let factor = if after == 0.0 { 1.0 } else { (before / after).min(LARGEST_EXPONENT).exp() };
            kept.into_iter().map(|value| value * factor).collect()
        })
    }
}

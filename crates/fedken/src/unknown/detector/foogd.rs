//! The score model of FOOGD: Liao et al., "FOOGD: Federated Collaboration for Both
//! Out-of-distribution Generalization and Detection", 2024, equations 4 to 9.
//!
//! The score model is trained by federated averaging on the finished network's features, and not alongside that
//! network, so that it can be fitted to any run.

use std::sync::Arc;

use crate::Result;
use crate::engine::algebra::{at_most, squared_distances};
use crate::method::{
    Architecture, Detector, Evidence, Exchange, Fitting, Layer, Layout, Learner, Matrix, Method, Network, Optimizer,
    Profile, Random, Shape, Shapes, Tensors,
};

const HIDDEN: usize = 128;
const BATCH: usize = 32;
const RATE: f32 = 3e-3;
const LANGEVIN_STEPS: usize = 10;
const LANGEVIN_STEP: f32 = 0.01;
const COUNT: &str = "count";

pub fn method() -> Method<dyn Detector> {
    Method::detector("foogd", "a steep slope of the features' density, from a federated score model", |options| {
        Ok(ScoreModel {
            sigma: options.positive("sigma")? as f32,
            mmd_weight: options.number("mmd_weight", 0.0..=1.0)? as f32,
            rounds: options.count("rounds", 1..)?,
            steps: options.count("steps", 1..)?,
        })
    })
    .key("sigma", "0.3", "the noise that the score model learns to remove")
    .key("mmd_weight", "0.1", "the share of its loss that matches its samples to the features")
    .key("rounds", "15", "its rounds of federated averaging")
    .key("steps", "10", "a client's steps in each")
}

#[derive(Clone, Copy)]
struct ScoreModel {
    sigma: f32,
    mmd_weight: f32,
    rounds: usize,
    steps: usize,
}

/// Scales each row of features to a mean square of 1. Unknown inputs tend to have short feature vectors, which would
/// otherwise lie in the midst of the density.
fn on_sphere(features: &Matrix) -> Matrix {
    features.unit_rows() * (features.columns() as f32).sqrt()
}

/// The score network, whose output is σ times the score and so has unit scale. Empty `tensors` give the initial
/// weights, which are the same for all clients.
fn network(width: usize, tensors: &Tensors) -> Result<Network> {
    let architecture =
        Architecture::new([], [Layer::dense(HIDDEN), Layer::relu(), Layer::dense(HIDDEN), Layer::relu()]);
    match tensors.is_empty() {
        true => Network::new(&architecture, Shape::vector(width), width, &mut Random::new(0)),
        false => Network::from_tensors(&architecture, Shape::vector(width), width, tensors),
    }
}

/// The squared maximum mean discrepancy, under a Gaussian kernel as wide as the real rows are apart.
fn squared_mmd(real: &Matrix, generated: &Matrix) -> Matrix {
    let bandwidth = squared_distances(real, real).mean() + 1e-6;
    let similarity = |a: &Matrix, b: &Matrix| (-(squared_distances(a, b) / &bandwidth)).exp().mean();
    similarity(real, real) - similarity(real, generated) * 2.0 + similarity(generated, generated)
}

impl ScoreModel {
    fn loss(&self, network: &Network, real: &Matrix, random: &mut Random) -> Matrix {
        let [rows, columns] = real.shape();
        let mut noise = || Matrix::new(rows, columns, (0..rows * columns).map(|_| random.normal()).collect());
        let added = noise();
        let error = network.forward(&(real + &added * self.sigma)).logits + added;
        let denoising = (&error * &error).row_sums().mean() / (2.0 * self.sigma * self.sigma);
        if self.mmd_weight == 0.0 {
            return denoising;
        }
        let generated = (0..LANGEVIN_STEPS).fold(noise(), |point, _| {
            network.forward(&point).logits * (LANGEVIN_STEP / 2.0 / self.sigma) + point + noise() * LANGEVIN_STEP.sqrt()
        });
        denoising * (1.0 - self.mmd_weight) + squared_mmd(real, &generated) * self.mmd_weight
    }
}

impl Exchange for ScoreModel {
    fn description(&self) -> String {
        format!("a score model of its features, in each of {} more rounds", self.rounds)
    }

    fn rounds(&self) -> usize {
        self.rounds
    }

    fn shapes(&self, layout: &Layout) -> Shapes {
        let width = at_most(layout.widest, &Matrix::filled(1, layout.features, 0.0)).columns();
        let tensors = network(width, &Tensors::new()).map(|network| network.to_tensors()).unwrap_or_default();
        let shapes = tensors.into_iter().map(|(name, matrix)| (name, matrix.shape()));
        shapes.chain([(COUNT.to_owned(), [1, 1])]).collect()
    }

    fn contribute(&self, profile: &Profile, last: &Tensors, privately: bool, mut random: Random) -> Result<Tensors> {
        let shareable = (0..profile.classes.len()).filter(|&class| privately || profile.may_share(class));
        let rows: Vec<usize> = shareable.flat_map(|class| profile.rows_of(class)).collect();
        if rows.is_empty() {
            return Ok(Tensors::new());
        }
        let features = on_sphere(&at_most(profile.widest, &profile.features));
        let mut learner = Learner::new(&network(features.columns(), last)?, Optimizer::adam(RATE, 0.0));
        for _ in 0..self.steps {
            let batch: Vec<usize> = (0..BATCH).map(|_| rows[random.below(rows.len())]).collect();
            learner.step(self.loss(learner.network(), &features.select_rows(&batch), &mut random));
        }
        let weighted =
            learner.network().to_tensors().into_iter().map(|(name, matrix)| (name, matrix * rows.len() as f32));
        Ok(weighted.chain([(COUNT.to_owned(), Matrix::filled(1, 1, rows.len() as f32))]).collect())
    }

    fn combine(&self, sums: Tensors) -> Result<Tensors> {
        let weights = sums.iter().filter(|(name, _)| *name != COUNT);
        Ok(weights.map(|(name, sum)| (name.clone(), sum / &sums[COUNT])).collect())
    }
}

impl Detector for ScoreModel {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let features = on_sphere(&evidence.classifier.within_limit(evidence.features));
        let length = |row: &[f32]| f64::from(row.iter().map(|value| value * value).sum::<f32>().sqrt() / self.sigma);
        let network = network(features.columns(), evidence.state);
        network.map(|network| network.forward(&features).logits.map_rows(length)).unwrap_or_default()
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        Ok(fitting.shared.clone())
    }

    fn exchange(&self) -> Option<Arc<dyn Exchange>> {
        Some(Arc::new(*self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, noise};

    #[test]
    fn the_discrepancy_matches_a_hand_calculation() {
        // The real points 0 and 2 are a mean squared distance of 2 apart, counting each with itself.
        let found = squared_mmd(&Matrix::new(2, 1, vec![0.0, 2.0]), &Matrix::new(1, 1, vec![1.0]));
        assert_close(&found.to_vec(), &[(1.0 + (-2.0_f32).exp()) / 2.0 - 2.0 * (-0.5_f32).exp() + 1.0], 1e-5);
    }

    #[test]
    fn the_score_of_a_gaussian_is_learned() {
        let model = ScoreModel { sigma: 1.0, mmd_weight: 0.1, rounds: 1, steps: 0 };
        let (random, mut learner) =
            (&mut Random::new(1), Learner::new(&network(2, &Tensors::new()).unwrap(), Optimizer::adam(3e-4, 0.0)));
        for _ in 0..400 {
            learner.step(model.loss(learner.network(), &(noise(random, 128, 2) + 3.0), random));
        }
        // With the noise, the density is N(3, 2), whose score is (3 − x) / 2.
        let scores = learner.network().forward(&Matrix::new(2, 2, vec![3.0, 3.0, 1.0, 4.0])).logits;
        assert_close(&scores.to_vec(), &[0.0, 0.0, 1.0, -0.5], 0.15);
    }
}

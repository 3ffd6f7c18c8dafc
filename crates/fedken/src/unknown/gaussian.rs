//! A Gaussian per class with one covariance, and draws from its far tail.

use statrs::function::gamma::gamma_ur;

use crate::engine::Matrix;
use crate::engine::algebra::{from_double, lower_factors, to_double};
use crate::support::random::Random;

/// Added to the covariance's diagonal, which keeps it positive definite.
const RIDGE: f64 = 1e-4;

/// Class means and a tied covariance of features.
#[derive(Clone, Debug)]
pub struct ClassGaussians {
    means: Matrix,
    /// The transpose of the covariance's Cholesky factor, so that it multiplies rows.
    factor: Matrix,
}

impl ClassGaussians {
    /// Fits the Gaussians to one matrix of features per class. There must be at least one class.
    pub fn fit(classes: impl IntoIterator<Item = Matrix>) -> Self {
        let (mut means, mut scatter, mut count, mut width) = (Vec::new(), Matrix::filled(1, 1, 0.0), 0, 0);
        for features in classes {
            let (features, rows) = (features.detach(), features.rows());
            let mean = Matrix::filled(1, rows, 1.0 / rows as f32).matmul(&features);
            let centered = features - &mean;
            scatter = scatter + centered.transpose().matmul(&centered);
            means.extend(mean.to_vec());
            (count, width) = (count + rows, mean.columns());
        }
        let mut covariance = to_double(&scatter) / count as f64;
        covariance.set_diagonal(&covariance.diagonal().add_scalar(RIDGE));
        let factor = from_double(&lower_factors(covariance)[0].transpose());
        Self { means: Matrix::new(means.len() / width, width, means), factor }
    }

    /// A row per class, distributed as the least likely of `draws` draws from its Gaussian.
    ///
    /// Likelihood falls with the whitened radius alone. The least likely draw is therefore a uniform direction at the
    /// largest of `draws` radii, which can be sampled directly.
    pub fn tail_sample(&self, draws: usize, random: &mut Random) -> Matrix {
        let [classes, width] = self.means.shape();
        let mut whitened = Vec::with_capacity(classes * width);
        for _ in 0..classes {
            let direction: Vec<f32> = (0..width).map(|_| random.normal()).collect();
            let length = direction.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            // 1 − u^(1/draws), written so that it does not round to zero.
            let tail = -(random.uniform().ln() / draws as f64).exp_m1();
            let radius = chi_squared_above(tail, width).sqrt() as f32;
            whitened.extend(direction.iter().map(|value| value / length * radius));
        }
        &self.means + Matrix::new(classes, width, whitened).matmul(&self.factor)
    }
}

/// The value that a χ² variable exceeds with probability `tail`, by bisection.
fn chi_squared_above(tail: f64, degrees: usize) -> f64 {
    let (mut low, mut high) = (0.0, 2.0 * degrees as f64 - 3.0 * tail.ln());
    for _ in 0..32 {
        let middle = f64::midpoint(low, high);
        *(if gamma_ur(degrees as f64 / 2.0, middle / 2.0) > tail { &mut low } else { &mut high }) = middle;
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, noise};

    #[test]
    fn the_fit_matches_a_hand_calculation() {
        // Centered, the rows are ±(2, 1) and ±(0, 3): the covariance is [[2, 1], [1, 5]].
        let classes = [vec![3.0, 2.0, -1.0, 0.0], vec![10.0, 3.0, 10.0, -3.0]];
        let fitted = ClassGaussians::fit(classes.map(|values| Matrix::new(2, 2, values)));
        assert_eq!(fitted.means.to_vec(), [1.0, 1.0, 10.0, 0.0]);
        assert_close(&fitted.factor.transpose().matmul(&fitted.factor).to_vec(), &[2.0001, 1.0, 1.0, 5.0001], 1e-6);
    }

    #[test]
    fn quantiles_match_scipy_far_into_the_tail() {
        let found =
            [(0.05, 1), (1e-4, 84), (1e-18, 128)].map(|(tail, degrees)| chi_squared_above(tail, degrees) as f32);
        assert_close(&found, &[3.841459, 140.9405, 322.1821], 1e-6);
    }

    #[test]
    fn one_tail_draw_is_distributed_as_the_least_likely_of_many() {
        let random = &mut Random::new(0);
        let mixing = Matrix::new(3, 3, vec![2.0, 1.0, 0.0, 0.0, 1.0, -1.0, 0.0, 0.0, 0.5]);
        let fitted = ClassGaussians::fit([noise(random, 5000, 3).matmul(&mixing) + 7.0]);
        let (mut direct, mut brute) = (Vec::new(), Vec::new());
        for _ in 0..3000 {
            direct.extend(fitted.tail_sample(50, random).to_vec());
            let draws = noise(random, 50, 3).map_rows(|row| (row.iter().map(|x| x * x).sum::<f32>(), row.to_vec()));
            let (_, furthest) = draws.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            brute.extend((Matrix::row(furthest).matmul(&mixing) + 7.0).to_vec());
        }
        let second_moments = |values| {
            let centered = Matrix::new(3000, 3, values) - 7.0;
            (centered.transpose().matmul(&centered) / 3000.0).to_vec()
        };
        assert_close(&second_moments(direct), &second_moments(brute), 0.06);
    }

    #[test]
    fn few_samples_of_large_wide_features_give_finite_draws() {
        let random = &mut Random::new(1);
        for (rows, scale) in [(1, 1.0), (5, 1.0), (5, 300.0), (40, 30.0)] {
            let draw = ClassGaussians::fit([noise(random, rows, 128) * scale]).tail_sample(10_000, random);
            assert!(draw.to_vec().iter().all(|value| value.abs() < 30.0 * scale), "{rows} rows at {scale}");
        }
    }
}

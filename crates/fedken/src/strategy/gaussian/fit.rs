//! From sums to class means, a covariance, and the linear classifier that they make.

use nalgebra::{DMatrix, DVector, RowDVector};

use super::{ClassSums, Gaussian};
use crate::engine::Tensors;
use crate::engine::algebra::{from_double, lower_factors};

/// The names of the classifier's tensors, with a column for every class. The bias lacks the prior, which is each site's own.
pub const WEIGHT: &str = "weight";
pub const BIAS: &str = "bias";
const LEAST_SHRINKAGE: f64 = 1e-3;
/// With one sample of each class nothing varies within a class, so this share of the overall variance stands in.
const LEAST_SPREAD: f64 = 1e-3;
const LEAST_OF_NOISY_MEAN: f64 = 0.2;

pub struct Gaussians {
    pub counts: DVector<f64>,
    center: RowDVector<f64>,
    /// A row for each class, less `center`; zeros for a class without samples.
    pub means: DMatrix<f64>,
    /// It takes rows to where the covariance is the identity.
    pub whiten: DMatrix<f64>,
    /// The covariance of all classes as one, before shrinkage.
    overall: DMatrix<f64>,
    ridge: f64,
}

impl Gaussian {
    /// The fit to sums in which each sample counts once.
    pub fn fit_unweighted(self, sums: &ClassSums) -> Gaussians {
        self.fit(sums, sums.counts.sum().max(1.0))
    }

    /// `samples` is what the sums are worth, which is less than their count if some weigh more than others.
    pub fn fit(self, sums: &ClassSums, samples: f64) -> Gaussians {
        let (total, width) = (sums.counts.sum().max(1.0), sums.products.ncols() as f64);
        let center = sums.sums.row_sum() / total;
        let mut means = sums.sums.clone();
        for (mut mean, &count) in means.row_iter_mut().zip(&sums.counts) {
            if count > 0.0 {
                mean /= count;
                mean -= &center;
            }
        }
        let overall = &sums.products / total - center.transpose() * &center;
        let weighted = DMatrix::from_fn(means.ncols(), means.nrows(), |row, class| {
            means[(class, row)] * sums.counts[class] / total
        });
        let within = &overall - weighted * &means;
        let spread = (within.trace().max(LEAST_SPREAD * overall.trace()) / width).max(1e-12);
        let ridge = spread * self.shrinkage.unwrap_or((width / samples).clamp(LEAST_SHRINKAGE, 1.0));
        // James and Stein's estimate. Noise lengthens a mean, and the more so the rarer its class is.
        for (class, mut mean) in means.row_iter_mut().enumerate().filter(|&(class, _)| sums.noise[class] > 0.0) {
            let noise = width * sums.noise[class] / sums.counts[class].powi(2);
            mean *= (1.0 - noise / mean.norm_squared()).max(LEAST_OF_NOISY_MEAN);
        }
        Gaussians { counts: sums.counts.clone(), center, means, whiten: whitening(within, ridge), overall, ridge }
    }
}

fn whitening(mut covariance: DMatrix<f64>, ridge: f64) -> DMatrix<f64> {
    covariance.set_diagonal(&covariance.diagonal().map(|variance| variance.max(0.0) + ridge));
    let [_, inverse] = lower_factors(covariance);
    inverse.transpose()
}

impl Gaussians {
    /// Rows, as seen from the center with the identity for a covariance.
    pub fn whitened(&self, samples: &DMatrix<f64>) -> DMatrix<f64> {
        let mut centered = samples.clone();
        centered.row_iter_mut().for_each(|mut row| row -= &self.center);
        centered * &self.whiten
    }

    /// The classifier without a prior: a column for each class, with the intercept in its last row. A class
    /// without samples gets zeros.
    pub fn coefficients(&self) -> DMatrix<f64> {
        let whitened = &self.means * &self.whiten;
        let weight = &self.whiten * whitened.transpose();
        let bias = -(&self.center * &weight) - whitened.component_mul(&whitened).column_sum().transpose() / 2.0;
        let (width, mut coefficients) = (weight.nrows(), weight.insert_row(self.whiten.nrows(), 0.0));
        coefficients.set_row(width, &bias);
        coefficients
    }

    /// The classifier, and the statistics under the names that detectors know them by.
    pub fn to_tensors(&self, classes: &[String]) -> Tensors {
        let (coefficients, width) = (self.coefficients(), self.whiten.nrows());
        let (weight, bias) = (coefficients.rows(0, width).into_owned(), coefficients.row(width).into_owned());
        let row = |row: RowDVector<f64>| DMatrix::from_row_slice(1, row.len(), row.as_slice());
        let present = classes.iter().enumerate().filter(|&(class, _)| self.counts[class] > 0.0);
        let means = present.map(|(class, name)| (format!("mean/{name}"), row(self.means.row(class) + &self.center)));
        let others = [
            (WEIGHT, weight),
            (BIAS, row(bias)),
            ("center", row(self.center.clone())),
            ("whiten", self.whiten.clone()),
            ("whiten-all", whitening(self.overall.clone(), self.ridge)),
        ];
        let all = means.chain(others.map(|(name, matrix)| (name.to_owned(), matrix)));
        all.map(|(name, matrix)| (name, from_double(&matrix))).collect()
    }
}

//! Class means and one covariance of the descriptors, over the whole federation.

use std::sync::Arc;

use nalgebra::DMatrix;

use crate::Result;
use crate::engine::archive::under;
use crate::method::{Exchange, Fitting, Matrix, Options, Profile, Random, Tensors};
use crate::unknown::linear::{from_wide, lower_factors, squared_distances, to_wide};

/// However many samples there are, the covariance is drawn this far towards its diagonal.
const LEAST_SHRINKAGE: f64 = 1e-3;
/// This share of the mean variance joins each, so that a feature that never moves does not count infinitely.
const FLOOR: f64 = 1e-3;

/// Shares each class's count and sum, and one scatter matrix.
pub struct ClassStatistics {
    fewest_samples: usize,
}

impl ClassStatistics {
    pub fn read(options: &Options) -> Result<Arc<dyn Exchange>> {
        Ok(Arc::new(Self { fewest_samples: fewest_shared(options)? }))
    }
}

pub fn fewest_shared(options: &Options) -> Result<usize> {
    options.all().count("unknown.min_shared_samples", 1..)
}

impl Exchange for ClassStatistics {
    fn description(&self) -> String {
        format!("feature counts, sums and scatter (classes of {} or more)", self.fewest_samples)
    }

    fn contribute(&self, profile: &Profile, _: &Tensors, privately: bool, _: Random) -> Result<Tensors> {
        let (mut share, mut included) = (Tensors::new(), Vec::new());
        for (class, name) in profile.classes.iter().enumerate() {
            let rows = profile.rows_of(class);
            if privately || profile.counts[class] >= self.fewest_samples {
                share.insert(format!("count/{name}"), Matrix::filled(1, 1, rows.len() as f32));
                share.insert(
                    format!("sum/{name}"),
                    Matrix::filled(1, rows.len(), 1.0).matmul(&profile.descriptors.select_rows(&rows)),
                );
                included.extend(rows);
            }
        }
        if !included.is_empty() {
            let descriptors = profile.descriptors.select_rows(&included);
            share.insert("scatter".into(), descriptors.transpose().matmul(&descriptors));
        }
        Ok(share)
    }

    fn combine(&self, sums: Tensors) -> Result<Tensors> {
        let scatter = to_wide(&sums["scatter"]);
        let (mut within, mut total, mut samples) = (scatter.clone(), DMatrix::zeros(1, scatter.ncols()), 0.0);
        let mut result = Tensors::new();
        for (name, sum) in under("sum", &sums) {
            let (count, sum) = (f64::from(sums[&format!("count/{name}")].to_vec()[0]), to_wide(&sum));
            within -= sum.transpose() * &sum / count;
            result.insert(format!("mean/{name}"), from_wide(&(&sum / count)));
            (total, samples) = (total + sum, samples + count);
        }
        let overall = scatter - total.transpose() * &total / samples;
        result.insert("center".into(), from_wide(&(total / samples)));
        result.insert("whiten".into(), whitening(within, samples));
        result.insert("whiten-all".into(), whitening(overall, samples));
        Ok(result)
    }
}

/// The matrix that takes rows to where this covariance is the identity. With few samples for its
/// width, a covariance's correlations are mostly noise, and are shrunk.
fn whitening(scatter: DMatrix<f64>, samples: f64) -> Matrix {
    let width = scatter.ncols();
    let variances = scatter.diagonal().map(|sum| sum.max(0.0) / samples);
    let shrinkage = (width as f64 / (width as f64 + 4.0 * samples)).max(LEAST_SHRINKAGE);
    let mut covariance = scatter * ((1.0 - shrinkage) / samples);
    covariance.set_diagonal(&variances.add_scalar((FLOOR * variances.mean()).max(1e-6)));
    let [_, inverse] = lower_factors(covariance);
    from_wide(&inverse.transpose())
}

/// The statistics of one client's own samples.
pub fn own_statistics(profile: &Profile) -> Result<Tensors> {
    let exchange = ClassStatistics { fewest_samples: 1 };
    exchange.combine(exchange.contribute(profile, &Tensors::new(), true, Random::new(0))?)
}

/// The federation's statistics where they add a class, and otherwise the client's own. Others'
/// samples of its own classes only blur what its images look like.
pub fn useful_statistics(fitting: &Fitting) -> Result<Tensors> {
    if adds_a_class(fitting) { Ok(fitting.shared.clone()) } else { own_statistics(fitting.training) }
}

pub fn adds_a_class(fitting: &Fitting) -> bool {
    under("mean", fitting.shared).keys().any(|name| !fitting.training.classes.contains(name))
}

/// A client's view of statistics, with its own classes first. A class that no client could share
/// gets the client's own mean.
pub fn gaussians(profile: &Profile, shared: &Tensors) -> Tensors {
    let mut means = under("mean", shared);
    let own_mean = |class: usize| {
        let rows = profile.rows_of(class);
        Matrix::filled(1, rows.len(), 1.0 / rows.len() as f32).matmul(&profile.descriptors.select_rows(&rows))
    };
    let own: Vec<Matrix> = profile
        .classes
        .iter()
        .enumerate()
        .map(|(class, name)| means.remove(name).unwrap_or_else(|| own_mean(class)))
        .collect();
    let values: Vec<f32> = own.iter().chain(means.values()).flat_map(Matrix::to_vec).collect();
    let means = Matrix::new(own.len() + means.len(), profile.descriptors.columns(), values);
    let mut state: Tensors =
        ["center", "whiten"].into_iter().map(|name| (name.to_owned(), shared[name].clone())).collect();
    state.insert("means".into(), (means - &shared["center"]).matmul(&shared["whiten"]));
    state
}

/// The squared Mahalanobis distance from each row to each class of [`gaussians`].
pub fn distances(state: &Tensors, descriptors: &Matrix) -> Matrix {
    squared_distances(&(descriptors - &state["center"]).matmul(&state["whiten"]), &state["means"])
}

/// The least of each row's first `own` values.
pub fn nearest_own(distances: &Matrix, own: usize) -> Vec<f64> {
    distances.map_rows(|row| row[..own].iter().copied().fold(f32::INFINITY, f32::min).into())
}

//! Class means and one covariance of the descriptors, over the whole federation.

use std::sync::Arc;

use nalgebra::DMatrix;

use crate::Result;
use crate::engine::algebra::{from_double, lower_factors, squared_distances, to_double};
use crate::engine::archive::under;
use crate::method::{Exchange, Fitting, Layout, Matrix, Options, Profile, Random, Shapes, Tensors};

/// However many samples there are, the covariance is drawn this far towards its diagonal.
const LEAST_SHRINKAGE: f64 = 1e-3;
/// This share of the mean variance joins each, so that a feature that never moves does not count infinitely.
const FLOOR: f64 = 1e-3;

/// Whitens all classes as one.
pub const BACKGROUND: &str = "whiten-all";
/// Whitened, with a row for each class.
pub const MEANS: &str = "means";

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

/// A mean of fewer samples than this all but shows them.
pub const FEWEST_BEHIND_A_MEAN: f64 = 3.0;

/// Those of `classes` that have samples, but fewer than that.
pub fn thin_classes(classes: &[String], counts: impl Iterator<Item = f64>) -> Vec<String> {
    classes
        .iter()
        .zip(counts)
        .filter(|(_, count)| (1.0..FEWEST_BEHIND_A_MEAN).contains(count))
        .map(|(class, _)| class.clone())
        .collect()
}

impl Exchange for ClassStatistics {
    fn description(&self) -> String {
        format!("feature counts, sums and scatter (classes of {} or more)", self.fewest_samples)
    }

    fn shapes(&self, layout: &Layout) -> Option<Shapes> {
        let mut shapes = layout.by_class("count", [1, 1]);
        shapes.extend(layout.by_class("sum", [1, layout.descriptors]));
        shapes.insert("scatter".into(), [layout.descriptors; 2]);
        Some(shapes)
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
        Ok(statistics(&sums, true))
    }
}

/// Few detectors need the `background`, which doubles the work.
fn statistics(sums: &Tensors, background: bool) -> Tensors {
    let scatter = to_double(&sums["scatter"]);
    let (mut within, mut total, mut samples) = (scatter.clone(), DMatrix::zeros(1, scatter.ncols()), 0.0);
    let mut result = Tensors::new();
    for (name, sum, count) in by_class(sums, "sum") {
        let (count, sum) = (f64::from(count), to_double(&sum));
        within -= sum.transpose() * &sum / count;
        result.insert(format!("mean/{name}"), from_double(&(&sum / count)));
        (total, samples) = (total + sum, samples + count);
    }
    if background {
        result.insert(BACKGROUND.into(), whitening(scatter - total.transpose() * &total / samples, samples));
    }
    result.insert("center".into(), from_double(&(total / samples)));
    result.insert("whiten".into(), whitening(within, samples));
    with_whitened_means(result)
}

/// The name, the total under `prefix` and the count of each class that some client shared.
pub fn by_class(sums: &Tensors, prefix: &str) -> impl Iterator<Item = (String, Matrix, f32)> {
    under(prefix, sums).into_iter().filter_map(|(name, sum)| {
        let count = sums[&format!("count/{name}")].to_vec()[0];
        (count > 0.0).then_some((name, sum, count))
    })
}

/// Does once what every client would, so that all hold the very same numbers.
pub fn with_whitened_means(mut statistics: Tensors) -> Tensors {
    let (means, center) = (under("mean", &statistics), &statistics["center"]);
    if !means.is_empty() {
        let means = Matrix::new(means.len(), center.columns(), means.values().flat_map(Matrix::to_vec).collect());
        statistics.insert(MEANS.into(), (means - center).matmul(&statistics["whiten"]));
    }
    statistics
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
    from_double(&inverse.transpose())
}

/// The statistics of one client's own samples.
pub fn own_statistics(profile: &Profile, background: bool) -> Result<Tensors> {
    let sums = ClassStatistics { fewest_samples: 1 }.contribute(profile, &Tensors::new(), true, Random::new(0))?;
    Ok(statistics(&sums, background))
}

/// The federation's statistics where they add a class, and otherwise the client's own. Others'
/// samples of its own classes only blur what its images look like.
pub fn useful_statistics(fitting: &Fitting, background: bool) -> Result<Tensors> {
    if adds_a_class(fitting) { Ok(fitting.shared.clone()) } else { own_statistics(fitting.training, background) }
}

pub fn adds_a_class(fitting: &Fitting) -> bool {
    under("mean", fitting.shared).keys().any(|name| !fitting.training.classes.contains(name))
}

/// A client's view of statistics, with its own `classes` first, if the statistics have all of those.
pub fn view(classes: &[String], statistics: &Tensors) -> Option<Tensors> {
    let names: Vec<&str> = statistics.keys().filter_map(|name| name.strip_prefix("mean/")).collect();
    let own: Vec<usize> =
        classes.iter().map(|class| names.binary_search(&class.as_str()).ok()).collect::<Option<_>>()?;
    let rows: Vec<usize> = own.iter().copied().chain((0..names.len()).filter(|row| !own.contains(row))).collect();
    // Statistics of format version 1 lack them.
    let means = statistics.get(MEANS).cloned().or_else(|| with_whitened_means(statistics.clone()).remove(MEANS))?;
    let common = ["center", "whiten"].map(|name| (name.to_owned(), statistics[name].clone()));
    Some(common.into_iter().chain([(MEANS.to_owned(), means.select_rows(&rows))]).collect())
}

/// [`view`], where a class that no client could share gets the client's own mean.
pub fn gaussians(profile: &Profile, shared: &Tensors) -> Tensors {
    let mut statistics = shared.clone();
    for (class, name) in profile.classes.iter().enumerate() {
        if !shared.contains_key(&format!("mean/{name}")) {
            let rows = profile.rows_of(class);
            let share = Matrix::filled(1, rows.len(), 1.0 / rows.len() as f32);
            statistics.insert(format!("mean/{name}"), share.matmul(&profile.descriptors.select_rows(&rows)));
            statistics.remove(MEANS);
        }
    }
    view(&profile.classes, &statistics).unwrap_or_default()
}

/// The squared Mahalanobis distance from each row to each class of [`gaussians`].
pub fn distances(state: &Tensors, descriptors: &Matrix) -> Matrix {
    squared_distances(&(descriptors - &state["center"]).matmul(&state["whiten"]), &state["means"])
}

/// The least of each row's first `own` values.
pub fn nearest_own(distances: &Matrix, own: usize) -> Vec<f64> {
    distances.map_rows(|row| row[..own].iter().copied().fold(f32::INFINITY, f32::min).into())
}

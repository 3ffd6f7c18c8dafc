//! How much more than the others' a site counts its own statistics. It needs no exchange and no validation data.

use std::borrow::Cow;

use nalgebra::DMatrix;

use super::fit::Gaussians;
use super::{ClassSums, Gaussian};
use crate::privacy::MinCount;

/// Leave-one-out on fewer samples than this is mostly noise, so a smaller site takes the totals as they are.
pub const FEWEST_TO_WEIGH: usize = 20;
/// A seeded choice of a larger site's samples is left out in turn.
pub const MOST_LEFT_OUT: usize = 1000;
/// The weights that are tried are powers of this. They give the site from 1/64 to 64 times the others' weight.
const FACTOR: f64 = 4.0;
const REACH: f64 = 64.0;

/// A row for each sample, and their classes.
type Samples<'a> = (&'a DMatrix<f64>, &'a [usize]);

/// The totals and a site's own sums.
pub struct Mixture<'a> {
    pub totals: Cow<'a, ClassSums>,
    /// The sums of the samples that its model may show apart from the totals.
    pub own: ClassSums,
    /// Whether those are in the totals too.
    pub is_counted: bool,
    pub rule: MinCount,
}

impl Mixture<'_> {
    /// The numbers of the site's samples and of the others'.
    fn sizes(&self) -> [f64; 2] {
        let own = self.own.counts.sum();
        [own, (self.totals.counts.sum() - if self.is_counted { own } else { 0.0 }).max(0.0)]
    }

    /// Kish's effective sample size.
    fn samples(&self, weight: f64) -> f64 {
        let [own, others] = self.sizes();
        ((others + weight * own).powi(2) / (others + weight * weight * own)).max(1.0)
    }

    pub fn sums(&self, weight: f64) -> ClassSums {
        self.totals.plus(weight - f64::from(self.is_counted), &self.own)
    }

    pub fn fit(&self, gaussian: Gaussian, weight: f64) -> Gaussians {
        gaussian.fit(&self.sums(weight), self.samples(weight))
    }

    /// The share of the covariance's directions in which one sample moves it.
    pub fn resolution(&self, weight: f64) -> f64 {
        (self.rule.directions(self.samples(weight)) as f64 / self.own.products.ncols() as f64).min(1.0)
    }

    /// The weight with the lowest Brier score on samples that are each left out. That score is bounded, unlike the
    /// log loss, and steadier than accuracy. `log_prior` has each class that the site can answer.
    pub fn best_weight(&self, gaussian: Gaussian, samples: Samples, log_prior: &[(usize, f64)]) -> f64 {
        let [own, others] = self.sizes();
        let powers = std::iter::successors(Some(FACTOR), |weight| Some(weight * FACTOR));
        let larger =
            powers.take_while(|weight| weight * own <= REACH * others).filter(|weight| weight * own * REACH >= others);
        let score = |weight| {
            let fitted = self.fit(gaussian, weight);
            (weight, brier_left_out(&fitted, [weight, self.resolution(weight)], samples, log_prior))
        };
        let scores = std::iter::once(1.0).chain(larger).map(score);
        scores.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(1.0, |(weight, _)| weight)
    }
}

/// Samples and class means as columns, where the covariance is the identity.
pub struct LeftOut {
    pub points: DMatrix<f64>,
    pub means: DMatrix<f64>,
    /// The sum of all classes' counts.
    pub total: f64,
    /// See [`Mixture::resolution`]. The formula is exact at 1.
    pub resolution: f64,
}

impl LeftOut {
    /// A sample's squared distances to `classes` as if it had not been counted `weight` times, by Sherman and Morrison's formula. The
    /// ridge stays as it is. `count` is that of its own class, and there are no distances for the only sample of one.
    pub fn distances(
        &self,
        sample: usize,
        (label, count): (usize, f64),
        weight: f64,
        classes: impl Iterator<Item = usize>,
    ) -> Option<Vec<f64>> {
        let Self { points, means, total, resolution } = self;
        let stretch = (count > weight + 0.5).then(|| count / (count - weight))?;
        let own = points.column(sample) - means.column(label);
        let removed = resolution * weight * stretch / total;
        let gain = removed / (1.0 - removed * own.norm_squared()).max(1e-9);
        let distance = |class: usize| {
            let away = if class == label { &own * stretch } else { points.column(sample) - means.column(class) };
            (away.norm_squared() + gain * away.dot(&own).powi(2)) * (total - weight) / total
        };
        Some(classes.map(distance).collect())
    }
}

pub(super) fn logits_left_out(
    fitted: &Gaussians,
    [weight, resolution]: [f64; 2],
    (samples, labels): Samples,
    log_prior: &[(usize, f64)],
) -> Vec<Option<Vec<f64>>> {
    let (points, means) = (fitted.whitened(samples).transpose(), (&fitted.means * &fitted.whiten).transpose());
    let left_out = LeftOut { points, means, total: fitted.counts.sum(), resolution };
    let of_sample = |(sample, &label): (usize, &usize)| {
        let classes = log_prior.iter().map(|&(class, _)| class);
        let distances = left_out.distances(sample, (label, fitted.counts[label]), weight, classes)?;
        Some(distances.iter().zip(log_prior).map(|(distance, (_, log_prior))| log_prior - distance / 2.0).collect())
    };
    labels.iter().enumerate().map(of_sample).collect()
}

fn brier_left_out(fitted: &Gaussians, weight: [f64; 2], samples: Samples, log_prior: &[(usize, f64)]) -> f64 {
    let brier = |(logits, &label): (Option<Vec<f64>>, &usize)| {
        let logits = logits?;
        let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = logits.iter().map(|logit| (logit - largest).exp()).sum();
        let error =
            |(logit, &(class, _)): (&f64, &(usize, f64))| (logit - largest).exp() / total - f64::from(class == label);
        Some(logits.iter().zip(log_prior).map(|pair| error(pair).powi(2)).sum::<f64>())
    };
    logits_left_out(fitted, weight, samples, log_prior).into_iter().zip(samples.1).filter_map(brier).sum()
}

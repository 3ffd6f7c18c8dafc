//! How good a classifier's labels and probabilities are, beyond its accuracy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::predictor::Tally;
use crate::support::numbers::mean;
use crate::support::parallel::helped;
use crate::support::random::Random;

const BINS: usize = 10;
const RESAMPLES: usize = 200;
const RESAMPLES_AT_ONCE: usize = 20;
/// More probabilities than this are not resampled.
const MOST_RESAMPLED: usize = 200_000;

/// Measures of the classifier, on the samples of `predictions.csv`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Quality {
    /// The mean of −ln of the true class's probability.
    pub log_loss: Option<f64>,
    /// The mean squared error of the probabilities, summed over classes, and halved if there are two.
    pub brier: Option<f64>,
    /// The mean gap between confidence and accuracy, over ten equal ranges of confidence.
    pub calibration_error: Option<f64>,
    /// The area under the ROC curve of each class against the rest, as a mean over classes.
    pub class_auroc: Option<f64>,
    /// The mean F1 over the classes that occur or are answered.
    pub macro_f1: Option<f64>,
    /// The accuracy of always answering the commonest class.
    pub majority_accuracy: Option<f64>,
}

impl Quality {
    pub(crate) const NAMES: [&str; 6] =
        ["log_loss", "brier", "calibration_error", "class_auroc", "macro_f1", "majority_accuracy"];

    pub(crate) fn values(self) -> [Option<f64>; 6] {
        [self.log_loss, self.brier, self.calibration_error, self.class_auroc, self.macro_f1, self.majority_accuracy]
    }

    pub(crate) fn from_values(
        [log_loss, brier, calibration_error, class_auroc, macro_f1, majority_accuracy]: [Option<f64>; 6],
    ) -> Self {
        Self { log_loss, brier, calibration_error, class_auroc, macro_f1, majority_accuracy }
    }
}

/// [`Quality`] with its uncertainty, and class by class.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Classification {
    /// The samples that it is measured on.
    pub tested: usize,
    /// The share of them that got their label.
    pub accuracy: Option<f64>,
    /// The other measures.
    #[serde(flatten)]
    pub quality: Quality,
    /// The 95% interval of each, by its name, as if the samples were independent.
    pub intervals: BTreeMap<String, [f64; 2]>,
    /// Each class against the rest.
    pub by_class: BTreeMap<String, ClassRates>,
    /// For each range of confidence that has samples: their number, mean confidence and accuracy.
    pub reliability: Vec<(usize, f64, f64)>,
}

/// One class against the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassRates {
    /// The share of its samples that got its label.
    pub sensitivity: Option<f64>,
    /// Wilson's 95% interval of that.
    pub sensitivity_interval: Option<[f64; 2]>,
    /// The share of the other samples that did not.
    pub specificity: Option<f64>,
    /// Wilson's 95% interval of that.
    pub specificity_interval: Option<[f64; 2]>,
}

#[derive(Default)]
pub struct Scored {
    pub classes: Vec<String>,
    /// Whether the data has just two classes.
    pub is_binary: bool,
    /// Each sample's true class and its label.
    pub pairs: Vec<[usize; 2]>,
    /// Row by row.
    pub probabilities: Vec<f32>,
}

impl Scored {
    fn share(&self, row: usize, class: usize) -> f64 {
        self.probabilities[row * self.classes.len() + class].into()
    }

    /// For each class, the rows by their probability of it.
    fn orders(&self) -> Vec<Vec<usize>> {
        let order = |class| {
            let mut rows: Vec<usize> = (0..self.pairs.len()).collect();
            rows.sort_by(|&a, &b| self.share(a, class).total_cmp(&self.share(b, class)));
            rows
        };
        (0..self.classes.len()).map(order).collect()
    }

    /// For each class: its samples, those with its label, and those with both. Each row counts so many `times`.
    fn counts(&self, times: &[usize]) -> Vec<[usize; 3]> {
        let mut counts = vec![[0; 3]; self.classes.len()];
        for (&[truth, label], times) in self.pairs.iter().zip(times) {
            counts[truth][0] += times;
            counts[label][1] += times;
            counts[truth][2] += times * usize::from(truth == label);
        }
        counts
    }

    /// For each range: its samples, their confidence and those that are right.
    fn bins(&self, times: &[usize]) -> [[f64; 3]; BINS] {
        let mut bins = [[0.0; 3]; BINS];
        for (row, (&[truth, label], &times)) in self.pairs.iter().zip(times).enumerate() {
            let confidence = self.share(row, label);
            let bin = &mut bins[((confidence * BINS as f64) as usize).min(BINS - 1)];
            bin.iter_mut()
                .zip([1.0, confidence, f64::from(truth == label)])
                .for_each(|(sum, value)| *sum += times as f64 * value);
        }
        bins
    }

    fn auroc(&self, class: usize, order: &[usize], times: &[usize]) -> Option<f64> {
        let (mut own, mut others, mut wins) = (0.0, 0.0, 0.0);
        for tied in order.chunk_by(|&a, &b| self.share(a, class) == self.share(b, class)) {
            let [here, rest] = [true, false].map(|is_own| {
                tied.iter()
                    .filter(|&&row| (self.pairs[row][0] == class) == is_own)
                    .map(|&row| times[row])
                    .sum::<usize>() as f64
            });
            wins += here * (others + rest / 2.0);
            (own, others) = (own + here, others + rest);
        }
        (own * others > 0.0).then(|| wins / own / others)
    }

    fn weighted(&self, orders: &[Vec<usize>], times: &[usize]) -> Quality {
        let (counts, rows) = (self.counts(times), self.pairs.len());
        let per_row = |total: f64| (rows > 0).then(|| total / rows as f64);
        let over_rows = |value: &dyn Fn(usize, usize) -> f64| {
            per_row((0..rows).map(|row| times[row] as f64 * value(row, self.pairs[row][0])).sum())
        };
        let squares = |row, truth| {
            (0..self.classes.len()).map(|class| (self.share(row, class) - f64::from(class == truth)).powi(2)).sum()
        };
        let f1 = counts
            .iter()
            .filter(|[own, labelled, _]| own + labelled > 0)
            .map(|[own, labelled, both]| 2.0 * *both as f64 / (own + labelled) as f64);
        Quality {
            log_loss: over_rows(&|row, truth| -self.share(row, truth).max(f64::EPSILON).ln()),
            brier: over_rows(&squares).map(|sum| if self.is_binary { sum / 2.0 } else { sum }),
            calibration_error: per_row(
                self.bins(times).iter().map(|[_, confidence, right]| (confidence - right).abs()).sum(),
            ),
            class_auroc: mean(orders.iter().enumerate().filter_map(|(class, order)| self.auroc(class, order, times))),
            macro_f1: mean(f1),
            majority_accuracy: per_row(counts.iter().map(|count| count[0]).max().unwrap_or(0) as f64),
        }
    }

    pub fn quality(&self) -> Quality {
        self.weighted(&self.orders(), &vec![1; self.pairs.len()])
    }

    /// Intervals of shares are Wilson's, and the others percentiles of a bootstrap.
    pub fn classification(&self) -> Option<Classification> {
        let (rows, orders, mut random) =
            (Some(self.pairs.len()).filter(|&rows| rows > 0)?, self.orders(), Random::new(0));
        let (once, resamples) = (vec![1; rows], if self.probabilities.len() <= MOST_RESAMPLED { RESAMPLES } else { 0 });
        let mut resample = |_| {
            let mut times = vec![0; rows];
            (0..rows).for_each(|_| times[random.below(rows)] += 1);
            times
        };
        let some =
            |_| helped((0..RESAMPLES_AT_ONCE).map(&mut resample), |times| self.weighted(&orders, &times).values());
        let (resampled, counts): (Vec<_>, _) =
            ((0..resamples / RESAMPLES_AT_ONCE).flat_map(some).collect(), self.counts(&once));
        let interval = |(measure, name): (usize, &str)| {
            let mut values: Vec<f64> = resampled.iter().filter_map(|values| values[measure]).collect();
            values.sort_by(f64::total_cmp);
            Some((name.to_owned(), [*values.get(values.len() / 40)?, values[values.len() - 1 - values.len() / 40]]))
        };
        let mut intervals: BTreeMap<_, _> = Quality::NAMES.into_iter().enumerate().filter_map(interval).collect();
        let right = Tally { correct: counts.iter().map(|count| count[2]).sum(), total: rows };
        intervals.extend(right.interval().map(|interval| ("accuracy".to_owned(), interval)));
        let rates = |(name, &[own, labelled, both]): (&String, &[usize; 3])| {
            let (found, spared) = (
                Tally { correct: both, total: own },
                Tally { correct: rows + both - own - labelled, total: rows - own },
            );
            let rates = ClassRates {
                sensitivity: found.share(),
                sensitivity_interval: found.interval(),
                specificity: spared.share(),
                specificity_interval: spared.interval(),
            };
            (name.clone(), rates)
        };
        let bins = self.bins(&once).into_iter().filter(|bin| bin[0] > 0.0);
        Some(Classification {
            tested: rows,
            accuracy: right.share(),
            quality: self.weighted(&orders, &once),
            intervals,
            by_class: self.classes.iter().zip(&counts).map(rates).collect(),
            reliability: bins
                .map(|[count, confidence, right]| (count as usize, confidence / count, right / count))
                .collect(),
        })
    }
}

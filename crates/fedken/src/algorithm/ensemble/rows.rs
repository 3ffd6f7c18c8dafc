//! A site's training rows with their folds, and logits for some of them.

use crate::data::units;
use crate::support::numbers::{largest, place_of_largest, thinned};
use crate::support::random::Random;

pub const FOLDS: usize = 5;
/// A fold is scored on at most this many of its rows.
const MOST_HELD_OUT: usize = 2000;
/// A site's intercepts are held near zero as if by this much curvature.
const INTERCEPT_PENALTY: f32 = 4.0;

pub struct Rows {
    pub width: usize,
    /// Row by row.
    pub inputs: Vec<f32>,
    /// The site's classes, among the federation's.
    pub classes: Vec<usize>,
    /// Places in `classes`.
    pub labels: Vec<usize>,
    pub folds: Vec<usize>,
    /// By row, its group if it has one.
    pub groups: Vec<Option<usize>>,
    /// By class, whether enough people here have it for the site's own models to learn from them.
    pub is_common: Vec<bool>,
}

impl Rows {
    /// Deals units to folds, class by class. A unit is a group, or a row without one.
    pub fn deal(labels: &[usize], groups: impl Iterator<Item = Option<usize>>, random: &mut Random) -> Vec<usize> {
        let mut units = units(groups.enumerate());
        // One group alone would leave its fold's models nothing to learn from.
        if units.len() == 1 {
            units = (0..labels.len()).map(|row| vec![row]).collect();
        }
        random.shuffle(&mut units);
        units.sort_by_key(|unit| labels[unit[0]]);
        let mut folds = vec![0; labels.len()];
        for (unit, fold) in units.into_iter().zip((0..FOLDS).cycle().skip(random.below(FOLDS))) {
            unit.into_iter().for_each(|row| folds[row] = fold);
        }
        folds
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn person(&self, row: usize) -> usize {
        self.groups[row].map_or(row, |group| usize::MAX - group)
    }

    /// Whether so many people are behind them. Every round asks, so it counts no further.
    pub fn has_people(&self, fewest: usize) -> bool {
        let mut people = std::collections::BTreeSet::new();
        (0..self.len()).filter(|&row| people.insert(self.person(row))).take(fewest).count() == fewest
    }

    /// Whether the site's own linear models and networks have two classes to tell apart.
    pub fn can_learn_alone(&self) -> bool {
        self.is_common.iter().filter(|&&is_common| is_common).count() > 1
    }

    pub fn row(&self, row: usize) -> &[f32] {
        &self.inputs[row * self.width..][..self.width]
    }

    /// The rows that the models of this fold learn from.
    pub fn training(&self, fold: usize) -> Vec<usize> {
        (0..self.len()).filter(|&row| self.folds[row] != fold).collect()
    }

    /// The rows that they are scored on.
    pub fn held_out(&self, fold: usize) -> Vec<usize> {
        thinned(&(0..self.len()).filter(|&row| self.folds[row] == fold).collect::<Vec<_>>(), MOST_HELD_OUT)
    }

    pub fn inputs_of(&self, chosen: &[usize]) -> Vec<f32> {
        let mut inputs = Vec::with_capacity(chosen.len() * self.width);
        chosen.iter().for_each(|&row| inputs.extend_from_slice(self.row(row)));
        inputs
    }

    /// Zeros.
    pub fn logits(&self, chosen: &[usize]) -> Logits {
        let classes = self.classes.len();
        Logits {
            classes,
            values: vec![0.0; chosen.len() * classes],
            labels: chosen.iter().map(|&row| self.labels[row]).collect(),
        }
    }
}

/// A row of logits for each of some rows, with their labels.
#[derive(Clone, Debug, Default)]
pub struct Logits {
    pub classes: usize,
    pub values: Vec<f32>,
    pub labels: Vec<usize>,
}

/// Turns logits into probabilities.
pub fn softmax(logits: &mut [f32]) {
    let top = largest(logits);
    logits.iter_mut().for_each(|logit| *logit = if *logit == top { 1.0 } else { (*logit - top).exp() });
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|share| *share /= total);
}

impl Logits {
    /// One below another.
    pub fn stacked(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::default(), |mut all, part| {
            all.values.extend(part.values);
            all.labels.extend(part.labels);
            Self { classes: part.classes, ..all }
        })
    }

    pub fn each(&self) -> impl Iterator<Item = (&[f32], usize)> {
        self.values.chunks_exact(self.classes).zip(self.labels.iter().copied())
    }

    pub fn shifted(mut self, intercepts: &[f32]) -> Self {
        self.values.iter_mut().zip(intercepts.iter().cycle()).for_each(|(logit, intercept)| *logit += intercept);
        self
    }

    /// The cross-entropy, summed over rows.
    pub fn loss(&self) -> f64 {
        let of_row = |(logits, label): (&[f32], usize)| {
            let top = largest(logits);
            f64::from(logits.iter().map(|logit| (logit - top).exp()).sum::<f32>().ln() + top - logits[label])
        };
        self.each().map(of_row).sum()
    }

    pub fn correct(&self) -> usize {
        self.each().filter(|&(logits, label)| place_of_largest(logits) == label).count()
    }

    /// What to add to each class's logit to fit these rows best. A shared model cannot know how common a class is here.
    pub fn intercepts(&self) -> Vec<f32> {
        let (mut intercepts, mut shares) = (vec![0.0; self.classes], vec![0.0; self.classes]);
        for _ in 0..8 {
            let mut slopes: Vec<[f32; 2]> =
                intercepts.iter().map(|intercept| [intercept * INTERCEPT_PENALTY, INTERCEPT_PENALTY]).collect();
            for (logits, label) in self.each() {
                shares
                    .iter_mut()
                    .zip(logits.iter().zip(&intercepts))
                    .for_each(|(share, (logit, more))| *share = logit + more);
                softmax(&mut shares);
                for (class, ([slope, curvature], share)) in slopes.iter_mut().zip(&shares).enumerate() {
                    // All classes move at once, which at most doubles the curvature.
                    (*slope, *curvature) =
                        (*slope + share - f32::from(class == label), *curvature + 2.0 * share * (1.0 - share));
                }
            }
            let steps = slopes.iter().map(|[slope, curvature]| (slope / curvature).clamp(-1.0, 1.0));
            intercepts.iter_mut().zip(steps.clone()).for_each(|(intercept, step)| *intercept -= step);
            if steps.into_iter().all(|step| step.abs() < 0.01) {
                break;
            }
        }
        intercepts
    }
}

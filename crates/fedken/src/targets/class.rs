//! A class as the target: logits, the softmax, cross-entropy and accuracy.

use super::Target;
use crate::support::numbers::{largest, place_of_largest};

#[derive(Clone, Debug, Default)]
pub struct ClassLabels {
    pub classes: usize,
    pub labels: Vec<usize>,
}

impl ClassLabels {
    fn each<'a>(&'a self, logits: &'a [f32]) -> impl Iterator<Item = (&'a [f32], &'a usize)> {
        logits.chunks_exact(self.classes).zip(&self.labels)
    }
}

impl Target for ClassLabels {
    fn width(&self) -> usize {
        self.classes
    }

    fn append(&mut self, more: Self) {
        self.classes = more.classes;
        self.labels.extend(more.labels);
    }

    fn observed(&self, row: usize, class: usize) -> f32 {
        f32::from(self.labels[row] == class)
    }

    fn expect(&self, logits: &mut [f32]) {
        for logits in logits.chunks_exact_mut(self.classes) {
            let top = largest(logits);
            logits.iter_mut().for_each(|logit| *logit = if *logit == top { 1.0 } else { (*logit - top).exp() });
            let total: f32 = logits.iter().sum();
            logits.iter_mut().for_each(|share| *share /= total);
        }
    }

    fn curvature(probability: f32) -> f32 {
        probability * (1.0 - probability)
    }

    fn curvature_along(probabilities: &[f32], direction: &[f32]) -> f64 {
        let pairs = || probabilities.iter().zip(direction).map(|(&share, &step)| (f64::from(share), f64::from(step)));
        let mean: f64 = pairs().map(|(share, step)| share * step).sum();
        pairs().map(|(share, step)| share * (step - mean).powi(2)).sum()
    }

    fn loss(&self, logits: &[f32]) -> f64 {
        let of_row = |(logits, &label): (&[f32], &usize)| {
            let top = largest(logits);
            f64::from(logits.iter().map(|logit| (logit - top).exp()).sum::<f32>().ln() + top - logits[label])
        };
        self.each(logits).map(of_row).sum()
    }

    fn measure(&self, logits: &[f32]) -> f64 {
        let correct = self.each(logits).filter(|&(logits, &label)| place_of_largest(logits) == label).count();
        correct as f64 / self.labels.len() as f64
    }
}

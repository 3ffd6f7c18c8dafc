//! The weights by which a site adds up its models' logits. They need not sum to one, and so also calibrate.

use super::Logits;
use super::rows::softmax;

/// The weight of half the squared distance from the expected weights, in the units of one row's loss.
const PULL: f64 = 20.0;
/// A model of less weight is not worth keeping.
const SMALLEST: f64 = 0.01;

/// The weights, none under zero, with the least cross-entropy on held-out rows plus a pull towards `expected`. So a
/// site with few rows goes by what the federation found.
pub fn weigh(candidates: &[&Logits], expected: &[f64]) -> (Vec<f64>, Logits) {
    let (mut weights, mut sum) = (vec![0.0; candidates.len()], candidates[0].clone());
    let add = |sum: &mut Logits, more: &Logits, factor: f64| {
        sum.values.iter_mut().zip(&more.values).for_each(|(sum, more)| *sum += factor as f32 * more);
    };
    sum.values.fill(0.0);
    let mut shares = vec![0.0; sum.classes];
    for _ in 0..200 {
        let mut largest_change: f64 = 0.0;
        for ((candidate, weight), expected) in candidates.iter().zip(&mut weights).zip(expected) {
            let (mut slope, mut curvature) = (PULL * (*weight - expected), PULL);
            for ((logits, label), (own, _)) in sum.each().zip(candidate.each()) {
                shares.copy_from_slice(logits);
                softmax(&mut shares);
                let weighted = || shares.iter().zip(own).map(|(&share, &logit)| (f64::from(share), f64::from(logit)));
                let mean: f64 = weighted().map(|(share, logit)| share * logit).sum();
                slope += mean - f64::from(own[label]);
                curvature += weighted().map(|(share, logit)| share * (logit - mean).powi(2)).sum::<f64>();
            }
            let change = (-slope / curvature).clamp(-0.25, 0.25).max(-*weight);
            add(&mut sum, candidate, change);
            (*weight, largest_change) = (*weight + change, largest_change.max(change.abs()));
        }
        if largest_change < 5e-4 {
            break;
        }
    }
    for (candidate, weight) in candidates.iter().zip(&mut weights).filter(|(_, weight)| **weight < SMALLEST) {
        add(&mut sum, candidate, -std::mem::take(weight));
    }
    (weights, sum)
}

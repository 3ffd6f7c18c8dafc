//! The weights by which a site adds up its models' outputs. They need not sum to one, and so also calibrate.

use super::{Outputs, Target};

/// The weight of half the squared distance from the expected weights, in the units of one row's loss.
const PULL: f64 = 20.0;
/// A model of less weight is not worth keeping.
const SMALLEST: f64 = 0.01;

/// The weights, none under zero, with the least loss on held-out rows plus a pull towards `expected`. So a
/// site with few rows goes by what the federation found.
pub fn weigh<T: Target>(candidates: &[&Outputs<T>], expected: &[f64]) -> (Vec<f64>, Outputs<T>) {
    let (mut weights, mut sum) = (vec![0.0; candidates.len()], candidates[0].clone());
    let add = |sum: &mut Outputs<T>, more: &Outputs<T>, factor: f64| {
        sum.values.iter_mut().zip(&more.values).for_each(|(sum, more)| *sum += factor as f32 * more);
    };
    sum.values.fill(0.0);
    let width = sum.target.width();
    for _ in 0..200 {
        let mut largest_change: f64 = 0.0;
        for ((candidate, weight), expected) in candidates.iter().zip(&mut weights).zip(expected) {
            let (mut slope, mut curvature) = (PULL * (*weight - expected), PULL);
            for (row, (means, own)) in
                sum.expected().chunks_exact(width).zip(candidate.values.chunks_exact(width)).enumerate()
            {
                let times_own = |(at, value): (usize, f32)| f64::from(value) * f64::from(own[at]);
                let observed: f64 = (0..width).map(|at| (at, sum.target.observed(row, at))).map(times_own).sum();
                slope += means.iter().copied().enumerate().map(times_own).sum::<f64>() - observed;
                curvature += T::curvature_along(means, own);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// A number under squared error, which shows that nothing here needs classes.
    #[derive(Clone, Default)]
    struct Numbers(Vec<f32>);

    impl Target for Numbers {
        fn width(&self) -> usize {
            1
        }
        fn append(&mut self, more: Self) {
            self.0.extend(more.0);
        }
        fn observed(&self, row: usize, _: usize) -> f32 {
            self.0[row]
        }
        fn expect(&self, _: &mut [f32]) {}
        fn curvature(_: f32) -> f32 {
            1.0
        }
        fn curvature_along(_: &[f32], direction: &[f32]) -> f64 {
            f64::from(direction[0]).powi(2)
        }
        fn loss(&self, outputs: &[f32]) -> f64 {
            outputs.iter().zip(&self.0).map(|(output, label)| f64::from(output - label).powi(2) / 2.0).sum()
        }
        fn measure(&self, outputs: &[f32]) -> f64 {
            -self.loss(outputs)
        }
    }

    #[test]
    fn a_number_as_the_target_gives_ridge_regression() {
        let model = Outputs { values: vec![1.0, -2.0, 3.0, 4.0], target: Numbers(vec![2.0, -3.0, 7.0, 8.0]) };
        // (Σxy + 20 · 1) / (Σx² + 20), and Σ(y − x) / (4 + 4).
        assert!((weigh(&[&model], &[1.0]).0[0] - 81.0 / 50.0).abs() < 1e-6);
        assert!((model.intercepts()[0] - 1.0).abs() < 0.01);
    }
}

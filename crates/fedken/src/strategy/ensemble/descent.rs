//! L-BFGS for a convex loss, one gradient at a time, so that each can be an exchange.

use nalgebra::DMatrix;

use crate::engine::Tensors;
use crate::engine::algebra::{from_double, lower_factors, to_double};

const MEMORY: usize = 8;
/// A step has overshot if the loss then rises by more than this share of how it fell before.
const OVERSHOOT: f64 = 0.5;

/// What gradients are multiplied by: the inverse of a curvature, which is square, or a column that holds a diagonal.
pub struct Preconditioner(DMatrix<f64>);

impl Preconditioner {
    pub fn of(curvature: DMatrix<f64>) -> Self {
        if !curvature.is_square() {
            return Self(curvature.map(f64::recip));
        }
        let [_, inverse] = lower_factors(curvature);
        Self(inverse.transpose() * inverse)
    }

    pub fn inverse(&self) -> &DMatrix<f64> {
        &self.0
    }

    fn apply(&self, gradient: &DMatrix<f64>) -> DMatrix<f64> {
        match self.0.is_square() {
            true => &self.0 * gradient,
            false => gradient.map_with_location(|row, _, slope| slope * self.0[row]),
        }
    }
}

pub struct Descent {
    /// Where the gradient is wanted next.
    pub point: DMatrix<f64>,
    /// The last point that was accepted, and its gradient.
    last: Option<[DMatrix<f64>; 2]>,
    /// Recent steps, each with how it changed the gradient.
    pairs: Vec<[DMatrix<f64>; 2]>,
}

impl Descent {
    pub fn from(point: DMatrix<f64>) -> Self {
        Self { point, last: None, pairs: Vec::new() }
    }

    /// Moves on, given the gradient at [`Self::point`], and gives the largest change of a value.
    pub fn step(&mut self, gradient: DMatrix<f64>, preconditioner: &Preconditioner) -> f64 {
        if let Some([point, earlier]) = &self.last {
            let (step, change) = (&self.point - point, &gradient - earlier);
            let (before, after, length) = (earlier.dot(&step), gradient.dot(&step), step.amax());
            if after > -OVERSHOOT * before && length > 0.0 {
                self.point = point + step * (before / (before - after)).clamp(0.1, 0.9);
                return length;
            }
            if step.dot(&change) > 0.0 {
                self.pairs.push([step, change]);
                self.pairs.drain(..self.pairs.len().saturating_sub(MEMORY));
            }
        }
        let direction = self.direction(&gradient, preconditioner);
        self.last = Some([self.point.clone(), gradient]);
        self.point -= &direction;
        direction.amax()
    }

    fn direction(&self, gradient: &DMatrix<f64>, preconditioner: &Preconditioner) -> DMatrix<f64> {
        let add = |to: &mut DMatrix<f64>, factor: f64, more: &DMatrix<f64>| {
            to.zip_apply(more, |sum, more| *sum += factor * more)
        };
        let (mut rest, mut shares) = (gradient.clone(), Vec::new());
        for [step, change] in self.pairs.iter().rev() {
            shares.push(step.dot(&rest) / step.dot(change));
            add(&mut rest, -shares[shares.len() - 1], change);
        }
        let newest = self.pairs.last();
        let scale = newest.map_or(1.0, |[step, change]| step.dot(change) / change.dot(&preconditioner.apply(change)));
        let mut direction = preconditioner.apply(&rest) * scale;
        for ([step, change], share) in self.pairs.iter().zip(shares.into_iter().rev()) {
            let factor = share - change.dot(&direction) / step.dot(change);
            add(&mut direction, factor, step);
        }
        direction
    }

    /// All of the descent but its point.
    pub fn memory(&self) -> Tensors {
        let all = self.last.iter().chain(&self.pairs).flatten().enumerate();
        all.map(|(index, matrix)| (format!("{index:02}"), from_double(matrix))).collect()
    }

    pub fn with_memory(self, memory: &Tensors) -> Self {
        let all: Vec<DMatrix<f64>> = memory.values().map(to_double).collect();
        let mut pairs = all.as_chunks().0.iter().cloned();
        Self { last: pairs.next(), pairs: pairs.collect(), ..self }
    }
}

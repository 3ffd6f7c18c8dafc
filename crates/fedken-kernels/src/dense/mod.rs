//! A fully connected layer and its gradients.
//!
//! Large weights come from main memory, so each pass visits them once, in blocks, and fetches the
//! next block while it multiplies. How a row's sums are cut into blocks does not depend on the batch.

mod forward;
mod input_gradient;
mod panels;
#[cfg(test)]
mod tests;
mod weight_gradient;

use crate::filling::map_rows;
use crate::statistics::channel_sums;
use crate::threads::{PRODUCTS_PER_VALUE, threads_for};
use crate::{InstructionSet, Sgd};
use forward::Forward;
use input_gradient::InputGradient;
pub(crate) use panels::transpose;
use weight_gradient::{Destination, WeightGradient};

/// A fully connected layer. Weights are row-major `[inputs, outputs]`.
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    /// The instruction set that the kernel uses.
    pub set: InstructionSet,
    /// Values in one input row.
    pub inputs: usize,
    /// Values in one output row.
    pub outputs: usize,
}

impl Dense {
    /// The threads that are worth using for one pass over a batch.
    pub fn threads(&self, rows: usize) -> usize {
        threads_for(rows * self.inputs * self.outputs / PRODUCTS_PER_VALUE)
    }

    /// The output for a batch of rows. A row's result does not depend on the rest of the batch.
    pub fn forward(&self, input: &[f32], weight: &[f32], bias: &[f32]) -> Vec<f32> {
        assert_eq!((weight.len(), bias.len()), (self.inputs * self.outputs, self.outputs));
        let parts = |rows| self.threads(rows);
        map_rows(input, [self.inputs, self.outputs], parts, |input, output| {
            output.extend(&self.set.run(Forward { dense: self, input, weight, bias }));
        })
    }

    /// The gradient at the input. A row's result does not depend on the rest of the batch.
    pub fn input_gradient(&self, weight: &[f32], gradient: &[f32]) -> Vec<f32> {
        assert_eq!(weight.len(), self.inputs * self.outputs);
        let parts = |rows| self.threads(rows);
        map_rows(gradient, [self.outputs, self.inputs], parts, |gradient, result| {
            result.extend(&self.set.run(InputGradient { dense: self, weight, gradient }));
        })
    }

    /// The gradient at the weights, given the one at the output.
    pub fn weight_gradient(&self, input: &[f32], gradient: &[f32]) -> Vec<f32> {
        let mut result = vec![0.0; self.inputs * self.outputs];
        self.send_weight_gradient((input, gradient), 0, Destination::Store(&mut result));
        result
    }

    /// The gradient at the bias.
    pub fn bias_gradient(&self, gradient: &[f32]) -> Vec<f32> {
        channel_sums(self.set, gradient, self.outputs)
    }

    /// [`Sgd::apply`] with the gradient inputᵀ·gradient of `factors`, which is never stored: one pass
    /// over the weights.
    ///
    /// `weights` and `velocity` hold only the weight rows `first_row..`, as many as fit `weights`, so
    /// that callers can share rows among threads; a weight's result does not depend on how rows are
    /// divided. `velocity` is empty without momentum.
    pub fn update(
        &self,
        rule: Sgd,
        factors: (&[f32], &[f32]),
        first_row: usize,
        weights: &mut [f32],
        velocity: &mut [f32],
    ) {
        assert!(weights.len().is_multiple_of(self.outputs) && first_row + weights.len() / self.outputs <= self.inputs);
        assert!(rule.momentum == 0.0 || velocity.len() == weights.len());
        self.send_weight_gradient(factors, first_row, Destination::Step { rule, weights, velocity });
    }

    fn send_weight_gradient(&self, (input, gradient): (&[f32], &[f32]), first_row: usize, destination: Destination) {
        assert!(input.len().is_multiple_of(self.inputs));
        assert_eq!(input.len() / self.inputs * self.outputs, gradient.len());
        self.set.run(WeightGradient { dense: self, input, gradient, first_row, destination });
    }
}

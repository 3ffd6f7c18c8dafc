//! Batch normalization, ReLU and max pooling in one pass over the activations.

mod activation;
mod backward;
mod forward;
#[cfg(test)]
mod tests;
mod windows;

use crate::filling::{by_rows, rows_of};
use crate::threads::parts_for;
use crate::{InstructionSet, Statistics, Window};
use activation::Affine;
use forward::Forward;

/// Normalization, then optionally ReLU, then optionally max pooling.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// The instruction set that the kernel uses.
    pub set: InstructionSet,
    /// Rows of an input image; 1 for a dense layer.
    pub height: usize,
    /// Columns of an input image; 1 for a dense layer.
    pub width: usize,
    /// The number of channels.
    pub channels: usize,
    /// Whether negative values become zero.
    pub relu: bool,
    /// The pooling window.
    pub pool: Option<Window>,
}

/// What [`Norm::forward`] gives.
#[derive(Debug)]
pub struct NormOutput {
    /// The activations.
    pub values: Vec<f32>,
    /// The input that won each pooling window, for the backward pass. Empty without pooling.
    pub winners: Vec<f32>,
}

/// What [`Norm::backward`] gives.
#[derive(Debug)]
pub struct NormGradients {
    /// The gradient at the input.
    pub input: Vec<f32>,
    /// The gradient at the learned scale.
    pub gamma: Vec<f32>,
    /// The gradient at the learned shift.
    pub beta: Vec<f32>,
}

impl Norm {
    /// What is added to a variance before its root is taken.
    pub const EPSILON: f32 = 1e-5;

    /// Values in one input image.
    pub fn input_len(&self) -> usize {
        self.height * self.width * self.channels
    }

    /// Values in one output image.
    pub fn output_len(&self) -> usize {
        let side = |extent| self.pool.map_or(extent, |pool| pool.positions(extent));
        side(self.height) * side(self.width) * self.channels
    }

    /// Normalizes by `statistics`, which are the batch's own in training.
    pub fn forward(&self, input: &[f32], statistics: &Statistics, gamma: &[f32], beta: &[f32]) -> NormOutput {
        let affine = Affine::new(statistics, gamma, beta);
        let windows = self.windows();
        let widths = [self.output_len(), windows.as_ref().map_or(0, |_| self.output_len())];
        let [values, winners] =
            by_rows(input.len() / self.input_len(), widths, parts_for(input.len()), |rows, [values, winners]| {
                let input = rows_of(input, self.input_len(), &rows);
                self.set.run(Forward {
                    norm: self,
                    windows: windows.as_ref(),
                    input,
                    affine: &affine,
                    values,
                    winners,
                });
            });
        NormOutput { values, winners }
    }

    /// The gradients, given the one at the output. `from_batch` says that the statistics were the
    /// batch's own, and so depend on the input.
    pub fn backward(
        &self,
        (input, winners): (&[f32], &[f32]),
        (statistics, from_batch): (&Statistics, bool),
        (gamma, beta): (&[f32], &[f32]),
        gradient: &[f32],
    ) -> NormGradients {
        let affine = Affine::new(statistics, gamma, beta);
        let winners = if self.pool.is_some() { winners } else { input };
        assert_eq!(winners.len(), gradient.len());
        self.gradients(&affine, from_batch, [input, winners, gradient])
    }
}

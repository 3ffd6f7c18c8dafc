//! Convolution and its gradients, and the choice of algorithm.

mod direct;
mod product;
#[cfg(test)]
mod tests;
mod winograd;

use crate::statistics::channel_sums;
use crate::{InstructionSet, Window};

/// A convolution. Weights are `[window row, window column, input channel, output channel]`.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    /// The instructions to compute it with.
    pub set: InstructionSet,
    /// Rows of an input image.
    pub height: usize,
    /// Columns of an input image.
    pub width: usize,
    /// Input channels.
    pub inputs: usize,
    /// Output channels.
    pub outputs: usize,
    /// The filter's geometry.
    pub window: Window,
}

impl Conv {
    /// Values in one input image.
    pub fn input_len(&self) -> usize {
        self.height * self.width * self.inputs
    }

    /// Values in one output image.
    pub fn output_len(&self) -> usize {
        self.pixels() * self.outputs
    }

    /// The output for a batch of images.
    pub fn forward(&self, input: &[f32], weight: &[f32], bias: &[f32]) -> Vec<f32> {
        assert!(input.len().is_multiple_of(self.input_len()));
        assert_eq!((weight.len(), bias.len()), (self.weight_len(), self.outputs));
        if self.suits_winograd() {
            self.set.run(winograd::Convolution::forward(self, input, weight, bias))
        } else {
            self.direct_forward(input, weight, bias)
        }
    }

    /// The gradient at the weights, given the one at the output.
    pub fn weight_gradient(&self, input: &[f32], gradient: &[f32]) -> Vec<f32> {
        assert!(input.len().is_multiple_of(self.input_len()));
        assert_eq!(input.len() / self.input_len() * self.output_len(), gradient.len());
        if self.suits_winograd() {
            self.set.run(winograd::WeightGradient { conv: self, input, gradient })
        } else {
            self.direct_weight_gradient(input, gradient)
        }
    }

    /// The gradient at the bias.
    pub fn bias_gradient(&self, gradient: &[f32]) -> Vec<f32> {
        channel_sums(self.set, gradient, self.outputs)
    }

    /// The gradient at the input.
    pub fn input_gradient(&self, weight: &[f32], gradient: &[f32]) -> Vec<f32> {
        assert!(gradient.len().is_multiple_of(self.output_len()));
        assert_eq!(weight.len(), self.weight_len());
        if self.suits_winograd() {
            self.set.run(winograd::Convolution::backward(self, weight, gradient))
        } else {
            self.direct_input_gradient(weight, gradient)
        }
    }

    /// The two algorithms round differently, so the batch must have no say in this.
    fn suits_winograd(&self) -> bool {
        let Window { size, stride, padding } = self.window;
        let tiled = |extent| self.window.positions(extent).next_multiple_of(winograd::TILE);
        // With fewer channels or emptier tiles, the transforms cost about what they save.
        let pays = self.inputs.min(self.outputs) >= 16 && 2 * self.pixels() >= tiled(self.height) * tiled(self.width);
        size == 3 && stride == 1 && padding <= 2 && pays
    }

    fn pixels(&self) -> usize {
        self.window.positions(self.height) * self.window.positions(self.width)
    }

    fn weight_len(&self) -> usize {
        self.window.size * self.window.size * self.inputs * self.outputs
    }
}

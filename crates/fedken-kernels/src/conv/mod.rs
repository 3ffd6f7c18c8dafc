//! Convolution and its gradients, and the choice of algorithm.

mod direct;
mod product;
mod stacking;
#[cfg(test)]
mod tests;
mod winograd;

use crate::filling::{map_rows, rows_of};
use crate::lanes::pieces;
use crate::statistics::channel_sums;
use crate::threads::{PRODUCTS_PER_VALUE, parts_for, shared, threads_for};
use crate::{InstructionSet, Window};

/// A batch's weight gradient is summed in pieces that threads can share, each with this many outputs for a weight.
const OUTPUTS_PER_WEIGHT: usize = 32;
const MOST_PIECES: usize = 4;

/// A convolution. Weights are `[window row, window column, input channel, output channel]`.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    /// The instruction set that the kernel uses.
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
        assert_eq!((weight.len(), bias.len()), (self.weight_len(), self.outputs));
        let parts = |images| self.parts(images);
        map_rows(input, [self.input_len(), self.output_len()], parts, |input, output| {
            if self.suits_winograd() {
                self.set.run(winograd::Convolution::forward(self, input, weight, bias, output));
            } else if self.suits_stacking() {
                let (input, weight) = (self.stacked_input(input), self.stacked_weight(weight));
                self.set.run(winograd::Convolution::forward(&self.stacked(), &input, &weight, bias, output));
            } else {
                self.direct_forward(input, weight, bias, output);
            }
        })
    }

    /// The gradient at the weights, given the one at the output.
    pub fn weight_gradient(&self, input: &[f32], gradient: &[f32]) -> Vec<f32> {
        let images = input.len() / self.input_len();
        assert_eq!([images * self.input_len(), images * self.output_len()], [input.len(), gradient.len()]);
        // Each piece has a sum of its own to set up, which is worth it where the weights are few.
        let count = (images * self.output_len() / (OUTPUTS_PER_WEIGHT * self.weight_len())).clamp(1, MOST_PIECES);
        let pieces = pieces(0..images, images.div_ceil(1 << count.ilog2()).max(1)).collect();
        let sums = shared(pieces, parts_for(images * self.cost()), |images| {
            let input = rows_of(input, self.input_len(), &images);
            let gradient = rows_of(gradient, self.output_len(), &images);
            if self.suits_winograd() {
                self.set.run(winograd::WeightGradient { conv: self, input, gradient })
            } else if self.suits_stacking() {
                let (conv, input) = (&self.stacked(), &self.stacked_input(input));
                self.unstacked_weight(&self.set.run(winograd::WeightGradient { conv, input, gradient }))
            } else {
                self.direct_weight_gradient(input, gradient)
            }
        });
        let add =
            |total: Vec<f32>, more: Vec<f32>| total.into_iter().zip(more).map(|(total, more)| total + more).collect();
        sums.into_iter().reduce(add).unwrap_or_else(|| vec![0.0; self.weight_len()])
    }

    /// The gradient at the bias.
    pub fn bias_gradient(&self, gradient: &[f32]) -> Vec<f32> {
        channel_sums(self.set, gradient, self.outputs)
    }

    /// The gradient at the input.
    pub fn input_gradient(&self, weight: &[f32], gradient: &[f32]) -> Vec<f32> {
        assert_eq!(weight.len(), self.weight_len());
        let parts = |images| self.parts(images);
        map_rows(gradient, [self.output_len(), self.input_len()], parts, |gradient, result| {
            if self.suits_winograd() {
                self.set.run(winograd::Convolution::backward(self, weight, gradient, result));
            } else {
                self.direct_input_gradient(weight, gradient, result);
            }
        })
    }

    /// The number of parts to cut a batch into. Winograd transforms the weights for each, so it gets one per thread.
    fn parts(&self, images: usize) -> usize {
        let values = images * self.cost();
        if self.suits_winograd() || self.suits_stacking() { threads_for(values) } else { parts_for(values) }
    }

    /// The cost of convolving one image, in values visited.
    fn cost(&self) -> usize {
        self.pixels() * self.weight_len() / PRODUCTS_PER_VALUE
    }

    /// Whether to use Winograd's algorithm. It rounds differently, so the choice must not depend on the batch.
    fn suits_winograd(&self) -> bool {
        let Window { size, stride, padding } = self.window;
        let tiled = |extent| self.window.positions(extent).next_multiple_of(winograd::TILE);
        // With fewer channels or emptier tiles, the transforms cost about what they save.
        let pays = self.inputs.min(self.outputs) >= 16 && 2 * self.pixels() >= tiled(self.height) * tiled(self.width);
        matches!(size, 3 | 5) && stride == 1 && padding < size && pays
    }

    fn suits_stacking(&self) -> bool {
        self.window.stride > 1 && self.stacked().suits_winograd()
    }

    fn pixels(&self) -> usize {
        self.window.positions(self.height) * self.window.positions(self.width)
    }

    fn weight_len(&self) -> usize {
        self.window.size * self.window.size * self.inputs * self.outputs
    }
}

//! Convolutions and dense layers on slices, with idle cores taking a share.
//!
//! A row's output and input gradient do not depend on the other rows, so rows can be dealt out in any way.
//! Sums over rows are cut by the layer's shape alone. The number of threads thus changes no result.

use fedken_kernels::{Conv, Dense};
use rayon::prelude::*;

use crate::support::parallel::spare_threads;

/// Less work than this is done before another thread would wake.
const FEWEST_OPERATIONS: usize = 1 << 23;
/// The pieces of a first layer's weight gradient, which has no input gradient to run beside.
const PIECES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Linear {
    Conv(Conv),
    Dense(Dense),
}

macro_rules! either {
    ($linear:expr, $kernel:ident => $call:expr) => {
        match $linear {
            Linear::Conv($kernel) => $call,
            Linear::Dense($kernel) => $call,
        }
    };
}

impl Linear {
    pub fn dense([inputs, outputs]: [usize; 2]) -> Self {
        Self::Dense(Dense { set: super::instruction_set(), inputs, outputs })
    }

    /// The values in one row of input and of output.
    pub fn widths(self) -> [usize; 2] {
        match self {
            Self::Conv(conv) => [conv.input_len(), conv.output_len()],
            Self::Dense(dense) => [dense.inputs, dense.outputs],
        }
    }

    /// The rows and columns of its weight.
    pub fn weight_shape(self) -> [usize; 2] {
        match self {
            Self::Conv(conv) => [conv.window.size.pow(2) * conv.inputs, conv.outputs],
            Self::Dense(dense) => [dense.inputs, dense.outputs],
        }
    }

    /// Of one pass, counted as a direct product takes them.
    pub fn operations(self, rows: usize) -> usize {
        2 * rows * self.widths()[1] * self.weight_shape()[0]
    }

    fn helpers(self, rows: usize) -> usize {
        (self.operations(rows) / FEWEST_OPERATIONS).min(spare_threads())
    }

    pub fn forward(self, input: &[f32], weight: &[f32], bias: &[f32]) -> Vec<f32> {
        let width = self.widths()[0];
        by_rows(
            input,
            width,
            self.helpers(input.len() / width),
            |input| either!(self, kernel => kernel.forward(input, weight, bias)),
        )
    }

    /// The gradients at the input, the weight and the bias, each only if it is `wanted`.
    pub fn backward(self, wanted: [bool; 3], input: &[f32], weight: &[f32], gradient: &[f32]) -> [Option<Vec<f32>>; 3] {
        let [input_width, width] = self.widths();
        let (rows, helpers) = (gradient.len() / width, self.helpers(gradient.len() / width));
        let at_input = |helpers| {
            by_rows(
                gradient,
                width,
                helpers,
                |gradient| either!(self, kernel => kernel.input_gradient(weight, gradient)),
            )
        };
        let at_weight = |(input, gradient)| either!(self, kernel => kernel.weight_gradient(input, gradient));
        let (at_input, at_weight) = match (wanted[0], wanted[1], self) {
            (true, true, _) if helpers > 0 => {
                rayon::join(|| Some(at_input(helpers - 1)), || Some(at_weight((input, gradient))))
            }
            (false, true, Self::Conv(_)) => {
                let piece = rows.div_ceil(PIECES);
                let pieces: Vec<_> = input.chunks(piece * input_width).zip(gradient.chunks(piece * width)).collect();
                let sums: Vec<Vec<f32>> = if helpers > 0 {
                    pieces.into_par_iter().map(at_weight).collect()
                } else {
                    pieces.into_iter().map(at_weight).collect()
                };
                (
                    None,
                    sums.into_iter()
                        .reduce(|total, more| total.iter().zip(more).map(|(total, more)| total + more).collect()),
                )
            }
            _ => (wanted[0].then(|| at_input(helpers)), wanted[1].then(|| at_weight((input, gradient)))),
        };
        [at_input, at_weight, wanted[2].then(|| either!(self, kernel => kernel.bias_gradient(gradient)))]
    }
}

fn by_rows(values: &[f32], width: usize, helpers: usize, work: impl Fn(&[f32]) -> Vec<f32> + Send + Sync) -> Vec<f32> {
    if helpers == 0 {
        return work(values);
    }
    values.par_chunks((values.len() / width).div_ceil(helpers + 1) * width).map(work).collect::<Vec<_>>().concat()
}

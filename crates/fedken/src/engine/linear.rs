//! Convolutions and dense layers on slices, behind one interface.

use fedken_kernels::{Conv, Dense, both};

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

    /// The rows and columns of the layer's weight matrix.
    pub fn weight_shape(self) -> [usize; 2] {
        match self {
            Self::Conv(conv) => [conv.window.size.pow(2) * conv.inputs, conv.outputs],
            Self::Dense(dense) => [dense.inputs, dense.outputs],
        }
    }

    /// The floating-point operations of one pass over `rows` samples, counted as for a direct product.
    pub fn operations(self, rows: usize) -> usize {
        2 * rows * self.widths()[1] * self.weight_shape()[0]
    }

    pub fn forward(self, input: &[f32], weight: &[f32], bias: &[f32]) -> Vec<f32> {
        either!(self, kernel => kernel.forward(input, weight, bias))
    }

    /// The gradients at the input, the weight and the bias, each only if it is `wanted`.
    pub fn backward(self, wanted: [bool; 3], input: &[f32], weight: &[f32], gradient: &[f32]) -> [Option<Vec<f32>>; 3] {
        let rows = if wanted[0] && wanted[1] { gradient.len() / self.widths()[1] } else { 0 };
        let (at_input, at_weight) = both(
            self.operations(rows) / 2,
            || wanted[0].then(|| either!(self, kernel => kernel.input_gradient(weight, gradient))),
            || wanted[1].then(|| either!(self, kernel => kernel.weight_gradient(input, gradient))),
        );
        [at_input, at_weight, wanted[2].then(|| either!(self, kernel => kernel.bias_gradient(gradient)))]
    }
}

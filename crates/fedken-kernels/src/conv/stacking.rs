//! A strided convolution as one without a stride.
//!
//! Each square of `stride` pixels a side becomes one pixel of more channels. A wide window with a long
//! stride, as in AlexNet's first layer, then spans 3×3 of those, which suits Winograd's transform.

use super::Conv;
use crate::Window;

impl Conv {
    /// The convolution that gives this one's output from [`Self::stacked_input`] and [`Self::stacked_weight`].
    pub(super) fn stacked(&self) -> Self {
        let (stride, size) = (self.window.stride, self.window.size.div_ceil(self.window.stride));
        let [height, width] = [self.height, self.width].map(|extent| self.window.positions(extent) + size - 1);
        let window = Window { size, stride: 1, padding: 0 };
        Self { height, width, inputs: stride * stride * self.inputs, window, ..*self }
    }

    pub(super) fn stacked_input(&self, input: &[f32]) -> Vec<f32> {
        let (stacked, Window { stride, padding, .. }) = (self.stacked(), self.window);
        let (run, row_len) = (stride * self.inputs, self.width * self.inputs);
        let mut padded = vec![0.0; (stacked.width * run).max(padding * self.inputs + row_len)];
        let mut result = Vec::with_capacity(input.len() / self.input_len() * stacked.input_len());
        for image in input.chunks_exact(self.input_len()) {
            let start = result.len();
            result.resize(start + stacked.input_len(), 0.0);
            for (row, y) in image.chunks_exact(row_len).zip(padding..stacked.height * stride) {
                padded[padding * self.inputs..][..row_len].copy_from_slice(row);
                let pixels = result[start + y / stride * stacked.width * stacked.inputs..].chunks_mut(stacked.inputs);
                for (pixel, values) in pixels.zip(padded.chunks_exact(run)).take(stacked.width) {
                    pixel[y % stride * run..][..run].copy_from_slice(values);
                }
            }
        }
        result
    }

    pub(super) fn stacked_weight(&self, weight: &[f32]) -> Vec<f32> {
        let mut result = vec![0.0; self.stacked().weight_len()];
        for (tap, place) in weight.chunks_exact(self.inputs * self.outputs).zip(self.tap_places()) {
            result[place..][..tap.len()].copy_from_slice(tap);
        }
        result
    }

    pub(super) fn unstacked_weight(&self, stacked: &[f32]) -> Vec<f32> {
        self.tap_places().flat_map(|place| &stacked[place..][..self.inputs * self.outputs]).copied().collect()
    }

    /// Where the weights of each of the window's pixels lie among the stacked ones.
    fn tap_places(&self) -> impl Iterator<Item = usize> {
        let (Window { size, stride, .. }, squares) = (self.window, self.stacked().window.size);
        (0..size * size).map(move |tap| {
            let (y, x) = (tap / size, tap % size);
            let square = y / stride * squares + x / stride;
            ((square * stride + y % stride) * stride + x % stride) * self.inputs * self.outputs
        })
    }
}

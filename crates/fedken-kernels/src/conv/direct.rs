//! Direct convolution and its gradients.

use super::Conv;
use super::product::{Panels, Product};
use crate::filling::Filling;

/// Small images are taken several at a time, so that a product has about this many pixels.
const PIXELS_PER_GROUP: usize = 256;

impl Conv {
    pub(super) fn direct_forward(&self, input: &[f32], weight: &[f32], bias: &[f32], output: &mut Filling) {
        let (corners, patch) = (self.corners(), self.patch());
        let output_rows = offsets(&[(corners.len(), self.outputs)]);
        let mut right = Panels::new(self.set, patch.len(), self.outputs);
        right.fill(weight);
        let blank = bias.repeat(corners.len());

        let mut padded = self.padding_buffer();
        for images in input.chunks(self.group() * self.input_len()) {
            let pixels = images.len() / self.input_len() * self.pixels();
            let start = output.len();
            output.extend(&blank[..pixels * self.outputs]);
            self.set.run(Product {
                source: self.pad(images, &mut padded),
                rows: &corners[..pixels],
                taps: &patch,
                right: &right,
                target: output.since(start),
                target_rows: &output_rows[..pixels],
            });
        }
    }

    pub(super) fn direct_weight_gradient(&self, input: &[f32], gradient: &[f32]) -> Vec<f32> {
        let (corners, patch) = (self.corners(), self.patch());
        let weight_rows = offsets(&[(patch.len(), self.outputs)]);
        let mut right = Panels::new(self.set, corners.len(), self.outputs);

        let mut result = vec![0.0; patch.len() * self.outputs];
        let mut padded = self.padding_buffer();
        let groups = input.chunks(self.group() * self.input_len());
        for (images, gradient) in groups.zip(gradient.chunks(self.group() * self.output_len())) {
            right.fill(gradient);
            self.set.run(Product {
                source: self.pad(images, &mut padded),
                rows: &patch,
                taps: &corners[..gradient.len() / self.outputs],
                right: &right,
                target: &mut result,
                target_rows: &weight_rows,
            });
        }
        result
    }

    /// Each output pixel adds its share to the patch that it read, one window row at a time, so
    /// neither strides nor borders cost any multiplications by zero.
    pub(super) fn direct_input_gradient(&self, weight: &[f32], gradient: &[f32], result: &mut Filling) {
        let corners = self.corners();
        let output_rows = offsets(&[(corners.len(), self.outputs)]);
        let channels = offsets(&[(self.outputs, 1)]);
        let run = self.window.size * self.inputs;
        let window_rows: Vec<Panels> = weight
            .chunks_exact(run * self.outputs)
            .map(|weights| {
                let mut panels = Panels::new(self.set, self.outputs, run);
                panels.fill_transposed(weights);
                panels
            })
            .collect();

        let mut padded = vec![0.0; self.group() * self.padded_len()];
        for gradient in gradient.chunks(self.group() * self.output_len()) {
            let pixels = gradient.len() / self.outputs;
            padded.fill(0.0);
            for (row, right) in window_rows.iter().enumerate() {
                self.set.run(Product {
                    source: gradient,
                    rows: &output_rows[..pixels],
                    taps: &channels,
                    right,
                    target: &mut padded[row * self.padded_row()..],
                    target_rows: &corners[..pixels],
                });
            }
            for start in self.unpadded_rows(pixels / self.pixels()) {
                result.extend(&padded[start..][..self.width * self.inputs]);
            }
        }
    }

    fn group(&self) -> usize {
        PIXELS_PER_GROUP.div_ceil(self.pixels())
    }

    fn padded_row(&self) -> usize {
        (self.width + 2 * self.window.padding) * self.inputs
    }

    fn padded_len(&self) -> usize {
        (self.height + 2 * self.window.padding) * self.padded_row()
    }

    /// Where each output pixel's patch begins, in a group of padded images.
    fn corners(&self) -> Vec<u32> {
        let stride = self.window.stride;
        offsets(&[
            (self.group(), self.padded_len()),
            (self.window.positions(self.height), stride * self.padded_row()),
            (self.window.positions(self.width), stride * self.inputs),
        ])
    }

    /// Where each value of a patch lies, from its corner.
    fn patch(&self) -> Vec<u32> {
        let size = self.window.size;
        offsets(&[(size, self.padded_row()), (size * self.inputs, 1)])
    }

    fn padding_buffer(&self) -> Vec<f32> {
        let images = if self.window.padding == 0 { 0 } else { self.group() };
        vec![0.0; images * self.padded_len()]
    }

    fn pad<'a>(&self, images: &'a [f32], buffer: &'a mut [f32]) -> &'a [f32] {
        if self.window.padding == 0 {
            return images;
        }
        let rows = images.chunks_exact(self.width * self.inputs);
        for (row, start) in rows.zip(self.unpadded_rows(images.len() / self.input_len())) {
            buffer[start..][..row.len()].copy_from_slice(row);
        }
        buffer
    }

    /// Where each real row begins, in a group of padded images.
    fn unpadded_rows(&self, images: usize) -> impl Iterator<Item = usize> {
        let first = self.window.padding * (self.padded_row() + self.inputs);
        (0..images * self.height)
            .map(move |row| first + row / self.height * self.padded_len() + row % self.height * self.padded_row())
    }
}

/// The offsets that nested loops of (count, step) visit, outermost first.
fn offsets(loops: &[(usize, usize)]) -> Vec<u32> {
    let furthest: usize = loops.iter().map(|(count, step)| (count - 1) * step).sum();
    assert!(u32::try_from(furthest).is_ok());
    loops.iter().fold(vec![0], |outer, &(count, step)| {
        let mut inner = Vec::with_capacity(outer.len() * count);
        for base in outer {
            inner.extend((0..count).map(|index| base + (index * step) as u32));
        }
        inner
    })
}

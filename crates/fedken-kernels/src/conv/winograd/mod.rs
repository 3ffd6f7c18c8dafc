//! 3×3 and 5×5 convolution by F(4×4, 3×3) and F(4×4, 5×5): Lavin and Gray, "Fast Algorithms for Convolutional Neural
//! Networks", 2016.
//!
//! The output is cut into tiles of 4×4 pixels. A tile's 6×6 inputs and the weights are each
//! transformed to 36 points, where convolving is one matrix product per point: 36 multiplications
//! in place of 144. A 5×5 window has 8×8 inputs, and 64 in place of 400.
//! Tiles are taken in groups that stay in the cache from one transform to the next.

mod filters;
mod formulas;
mod sweep;
mod tiles;

use pulp::{Simd, WithSimd};

use super::Conv;
use crate::Window;
use crate::filling::Filling;
use crate::lanes::pieces;
use crate::multiply::{Multiply, Paneled, Strided, panel_width};
use filters::{Filters, Weights};
use formulas::{InputToPoints, OUTPUT_TO_POINTS};
use tiles::{Shape, Tiles};

/// The side of a tile of outputs.
pub const TILE: usize = 4;

/// The number of tiles in a group: few, so that their points stay in the second-level cache.
const GROUP: usize = 24;
/// The number of tiles in a group for the weight gradient: more, since its sums run over a group's tiles.
const GRADIENT_GROUP: usize = 48;
/// The number of tiles in a group where weights are held in slabs: many, since each group transforms them again.
const SLAB_GROUP: usize = 128;

/// The forward pass, or the gradient at the input, which is a convolution too.
pub struct Convolution<'a, 'to> {
    images: &'a [f32],
    from: Shape,
    to: Shape,
    size: usize,
    padding: usize,
    weights: Weights<'a>,
    bias_row: Vec<f32>,
    result: &'a mut Filling<'to>,
}

impl<'a, 'to> Convolution<'a, 'to> {
    pub fn forward(
        conv: &Conv,
        input: &'a [f32],
        weight: &'a [f32],
        bias: &[f32],
        result: &'a mut Filling<'to>,
    ) -> Self {
        let (from, to) = shapes(conv);
        let Window { size, padding, .. } = conv.window;
        Self {
            images: input,
            from,
            to,
            size,
            padding,
            weights: Weights::Plain(weight),
            bias_row: bias.repeat(to.width),
            result,
        }
    }

    pub fn backward(conv: &Conv, weight: &'a [f32], gradient: &'a [f32], result: &'a mut Filling<'to>) -> Self {
        let (to, from) = shapes(conv);
        let (size, padding) = (conv.window.size, conv.window.size - 1 - conv.window.padding);
        Self {
            images: gradient,
            from,
            to,
            size,
            padding,
            weights: Weights::Reversed(weight),
            bias_row: vec![0.0; to.row_len()],
            result,
        }
    }
}

impl WithSimd for Convolution<'_, '_> {
    type Output = ();

    fn with_simd<S: Simd>(self, simd: S) {
        if self.size == 3 { self.run::<S, 3, 6>(simd) } else { self.run::<S, 5, 8>(simd) }
    }
}

impl Convolution<'_, '_> {
    /// Runs the convolution. `SIDE` is the side of a tile's inputs, and of its points.
    fn run<S: Simd, const WINDOW: usize, const SIDE: usize>(self, simd: S) {
        let Self { images, from, to, padding, weights, bias_row, result, .. } = self;
        let (batch, width) = (images.len() / from.len(), panel_width::<S>());
        let mut filters = Filters::<S, WINDOW, SIDE>::new(simd, from.channels, to.channels);
        let group = bands_per_group(to, batch, if filters.is_whole() { GROUP } else { SLAB_GROUP });
        let mut inputs = Tiles::<S, SIDE>::new(simd, from, to, group);
        let mut outputs = Tiles::<S, SIDE>::new(simd, to, to, group);

        for bands in pieces(0..batch * to.bands(), group) {
            inputs.load(InputToPoints, images, padding, bands.clone());
            for slab in filters.slabs() {
                if bands.start == 0 || !filters.is_whole() {
                    filters.load(weights, slab.clone());
                }
                for point in 0..SIDE * SIDE {
                    simd.vectorize(Multiply {
                        left: Strided { values: inputs.points.at(point), row_step: inputs.row_step, column_step: 1 },
                        right: Paneled {
                            values: filters.points.at(point),
                            row_step: width,
                            panel_step: from.channels * width,
                        },
                        target: Paneled {
                            values: &mut outputs.points.at_mut(point)[slab.start..],
                            row_step: outputs.row_step,
                            panel_step: width,
                        },
                        rows: bands.len() * to.tiles_across(),
                        depth: from.channels,
                        columns: slab.len(),
                        prefetch: (),
                        accumulate: false,
                    });
                }
            }
            outputs.append_to(result, &bias_row, bands);
        }
    }
}

/// The gradient at the weights: at each point, inputs times output gradients, summed over tiles.
pub struct WeightGradient<'a> {
    pub conv: &'a Conv,
    pub input: &'a [f32],
    pub gradient: &'a [f32],
}

impl WithSimd for WeightGradient<'_> {
    type Output = Vec<f32>;

    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        if self.conv.window.size == 3 { self.run::<S, 3, 6>(simd) } else { self.run::<S, 5, 8>(simd) }
    }
}

impl WeightGradient<'_> {
    fn run<S: Simd, const WINDOW: usize, const SIDE: usize>(self, simd: S) -> Vec<f32> {
        let Self { conv, input, gradient } = self;
        let (from, to) = shapes(conv);
        let (batch, width) = (input.len() / from.len(), panel_width::<S>());
        let mut filters = Filters::<S, WINDOW, SIDE>::new(simd, from.channels, to.channels);
        let group = bands_per_group(to, batch, if filters.is_whole() { GRADIENT_GROUP } else { SLAB_GROUP });
        let mut inputs = Tiles::<S, SIDE>::new(simd, from, to, group);
        let mut outputs = Tiles::<S, SIDE>::new(simd, to, to, group);

        let mut result = vec![0.0; conv.weight_len()];
        for bands in pieces(0..batch * to.bands(), group) {
            inputs.load(InputToPoints, input, conv.window.padding, bands.clone());
            outputs.load::<_, TILE>(OUTPUT_TO_POINTS, gradient, 0, bands.clone());
            for slab in filters.slabs() {
                for point in 0..SIDE * SIDE {
                    simd.vectorize(Multiply {
                        accumulate: filters.is_whole(),
                        left: Strided { values: inputs.points.at(point), row_step: 1, column_step: inputs.row_step },
                        right: Paneled {
                            values: &outputs.points.at(point)[slab.start..],
                            row_step: outputs.row_step,
                            panel_step: width,
                        },
                        target: Paneled {
                            values: filters.points.at_mut(point),
                            row_step: width,
                            panel_step: from.channels * width,
                        },
                        rows: from.channels,
                        depth: bands.len() * to.tiles_across(),
                        columns: slab.len(),
                        prefetch: (),
                    });
                }
                if bands.end == batch * to.bands() || !filters.is_whole() {
                    filters.add_to(&mut result, slab);
                }
            }
        }
        result
    }
}

/// The shapes of the input and of the output.
fn shapes(conv: &Conv) -> (Shape, Shape) {
    let Conv { height, width, inputs, outputs, window, .. } = *conv;
    let output = Shape { height: window.positions(height), width: window.positions(width), channels: outputs };
    (Shape { height, width, channels: inputs }, output)
}

/// Cuts a batch into even groups of about `tiles` tiles.
fn bands_per_group(grid: Shape, batch: usize, tiles: usize) -> usize {
    let bands = (batch * grid.bands()).max(1);
    bands.div_ceil(bands.div_ceil(tiles.div_ceil(grid.tiles_across())))
}

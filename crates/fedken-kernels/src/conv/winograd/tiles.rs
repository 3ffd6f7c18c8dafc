//! Winograd's transform of images to points, and its inverse.
//!
//! A band is one row of tiles of one image. It is transformed down its columns in one sweep over
//! whole rows of pixels, which neighbouring tiles share, and along its rows in another.

use std::ops::Range;

use pulp::Simd;

use super::TILE;
use super::formulas::{Formula, POINTS_ONTO_BIAS, POINTS_TO_OUTPUT};
use super::sweep::{Repeat, Sweep, spaced};
use crate::filling::Filling;
use crate::multiply::panel_width;
use crate::planes::{Planes, staggered};

/// The shape of each image of a batch.
#[derive(Clone, Copy)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub fn len(self) -> usize {
        self.height * self.row_len()
    }

    pub fn row_len(self) -> usize {
        self.width * self.channels
    }

    /// The number of bands in an output image of this shape.
    pub fn bands(self) -> usize {
        self.height.div_ceil(TILE)
    }

    /// The number of tiles in a band.
    pub fn tiles_across(self) -> usize {
        self.width.div_ceil(TILE)
    }
}

/// The transformed tiles of a group of bands: for each point, a matrix of tiles by channels.
pub struct Tiles<S, const SIDE: usize> {
    simd: S,
    shape: Shape,
    /// The shape of the output, which decides where the tiles lie.
    grid: Shape,
    pub points: Planes,
    /// The distance from one tile to the next, within a point's matrix.
    pub row_step: usize,
    /// One band, transformed down its columns only.
    halfway: Planes,
    zeros: Vec<f32>,
    overhang: Vec<f32>,
}

impl<S: Simd, const SIDE: usize> Tiles<S, SIDE> {
    pub fn new(simd: S, shape: Shape, grid: Shape, bands: usize) -> Self {
        let columns = shape.channels.next_multiple_of(panel_width::<S>());
        // The weight gradient walks down these matrices, and long rows would share few cache sets.
        let row_step = if columns >= 256 { staggered(columns) } else { columns };
        Self {
            simd,
            shape,
            grid,
            points: Planes::new(SIDE * SIDE, bands * grid.tiles_across() * row_step),
            row_step,
            halfway: Planes::new(SIDE, (grid.tiles_across() * TILE + SIDE - TILE) * shape.channels),
            zeros: vec![0.0; shape.row_len()],
            overhang: Vec::new(),
        }
    }

    /// Transforms the squares of `FROM` pixels a side that begin `padding` above and left of each tile.
    pub fn load<F: Formula<FROM, SIDE>, const FROM: usize>(
        &mut self,
        formula: F,
        images: &[f32],
        padding: usize,
        bands: Range<usize>,
    ) {
        let Self { simd, shape, grid, points, row_step, halfway, zeros, .. } = self;
        for (place, band) in bands.enumerate() {
            let image = &images[band / grid.bands() * shape.len()..][..shape.len()];
            let top = band % grid.bands() * TILE;
            let rows = std::array::from_fn(|row| match (top + row).checked_sub(padding) {
                Some(y) if y < shape.height => &image[y * shape.row_len()..],
                _ => &zeros[..],
            });
            // The margins of `halfway` are never written, and so are the padding.
            simd.vectorize(Sweep {
                formula,
                sources: rows,
                spacing: halfway.spacing,
                target: &mut halfway.at_mut(0)[padding * shape.channels..],
                len: shape.row_len(),
                repeats: [Repeat::ONCE; 2],
            });
            simd.vectorize(Sweep {
                formula,
                sources: spaced(halfway.at(0), shape.channels),
                spacing: points.spacing,
                len: shape.channels,
                repeats: [
                    Repeat { count: SIDE, source_step: halfway.spacing, target_step: SIDE * points.spacing },
                    Repeat { count: grid.tiles_across(), source_step: TILE * shape.channels, target_step: *row_step },
                ],
                target: &mut points.at_mut(0)[place * grid.tiles_across() * *row_step..],
            });
        }
    }

    /// Transforms back, and appends the bands to `images`. `bias` is as long as a row of pixels.
    pub fn append_to(&mut self, images: &mut Filling, bias: &[f32], bands: Range<usize>) {
        let Self { simd, shape, grid, points, row_step, halfway, overhang, .. } = self;
        for (place, band) in bands.enumerate() {
            simd.vectorize(Sweep::<_, SIDE, TILE> {
                formula: POINTS_TO_OUTPUT,
                sources: spaced(&points.at(0)[place * grid.tiles_across() * *row_step..], points.spacing),
                spacing: shape.channels,
                len: shape.channels,
                repeats: [
                    Repeat { count: SIDE, source_step: SIDE * points.spacing, target_step: halfway.spacing },
                    Repeat { count: grid.tiles_across(), source_step: *row_step, target_step: TILE * shape.channels },
                ],
                target: halfway.at_mut(0),
            });
            let (start, real_rows) = (images.len(), TILE.min(shape.height - band % grid.bands() * TILE));
            // A band that reaches below the image is computed in a separate buffer.
            let target = if real_rows == TILE {
                (0..TILE).for_each(|_| images.extend(bias));
                images.since(start)
            } else {
                overhang.clear();
                (0..TILE).for_each(|_| overhang.extend_from_slice(bias));
                &mut overhang[..]
            };
            simd.vectorize(Sweep::<_, SIDE, TILE> {
                formula: POINTS_ONTO_BIAS,
                sources: spaced(halfway.at(0), halfway.spacing),
                target,
                spacing: shape.row_len(),
                len: shape.row_len(),
                repeats: [Repeat::ONCE; 2],
            });
            if real_rows < TILE {
                images.extend(&overhang[..real_rows * shape.row_len()]);
            }
        }
    }
}

//! Winograd's transform of weights to points, and its transpose.
//!
//! Transformed weights are up to four times as large, so those of a wide layer are held one slab of
//! output channels at a time.

use std::ops::Range;

use pulp::Simd;

use super::formulas::{POINTS_TO_WEIGHTS, WEIGHTS_TO_POINTS};
use super::sweep::{Repeat, Sweep, spaced};
use crate::dense::transpose;
use crate::lanes::pieces;
use crate::multiply::panel_width;
use crate::planes::Planes;

/// The most pairs of channels whose points, 2.4 MB, are cheaper to keep than to compute again.
const MOST_HELD_WHOLE: usize = 128 * 128;
const SLAB_WIDTH: usize = 64;

/// Input channels that are transformed together, within the first-level cache.
const CHUNK: usize = 16;

/// Weights as a layer stores them, and how to read them.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Plain(&'a [f32]),
    /// The weights rotated by 180°, with inputs and outputs swapped, as the input gradient needs them.
    Reversed(&'a [f32]),
}

/// One slab of transformed weights: for each point, panels of input by output channels.
pub struct Filters<S, const WINDOW: usize, const SIDE: usize> {
    simd: S,
    inputs: usize,
    outputs: usize,
    slab_width: usize,
    pub points: Planes,
    /// One chunk of one panel's weights. `halfway` holds that chunk transformed down its columns only.
    taps: Planes,
    halfway: Planes,
}

impl<S: Simd, const WINDOW: usize, const SIDE: usize> Filters<S, WINDOW, SIDE> {
    const TAPS: usize = WINDOW * WINDOW;

    pub fn new(simd: S, inputs: usize, outputs: usize) -> Self {
        let width = panel_width::<S>();
        let slab_width = if inputs * outputs <= MOST_HELD_WHOLE { outputs } else { outputs.min(SLAB_WIDTH) };
        let slab_width = slab_width.next_multiple_of(width);
        Self {
            simd,
            inputs,
            outputs,
            slab_width,
            points: Planes::new(SIDE * SIDE, inputs * slab_width),
            taps: Planes::new(Self::TAPS, CHUNK * width),
            halfway: Planes::new(SIDE * WINDOW, CHUNK * width),
        }
    }

    /// Whether one slab holds all output channels.
    pub fn is_whole(&self) -> bool {
        self.outputs <= self.slab_width
    }

    /// The output channels of each slab.
    pub fn slabs(&self) -> impl Iterator<Item = Range<usize>> + use<S, WINDOW, SIDE> {
        pieces(0..self.outputs, self.slab_width)
    }

    /// Transforms the weights of one slab.
    pub fn load(&mut self, weights: Weights, slab: Range<usize>) {
        let width = panel_width::<S>();
        for (rows, columns, place) in self.chunks(slab) {
            self.gather(weights, rows.clone(), columns);
            let Self { simd, points, taps, halfway, .. } = self;
            let len = rows.len() * width;
            simd.vectorize(Sweep::<_, WINDOW, SIDE> {
                formula: WEIGHTS_TO_POINTS,
                sources: spaced(taps.at(0), WINDOW * taps.spacing),
                spacing: WINDOW * halfway.spacing,
                len,
                repeats: [
                    Repeat::ONCE,
                    Repeat { count: WINDOW, source_step: taps.spacing, target_step: halfway.spacing },
                ],
                target: halfway.at_mut(0),
            });
            simd.vectorize(Sweep::<_, WINDOW, SIDE> {
                formula: WEIGHTS_TO_POINTS,
                sources: spaced(halfway.at(0), halfway.spacing),
                spacing: points.spacing,
                len,
                repeats: [
                    Repeat::ONCE,
                    Repeat { count: SIDE, source_step: WINDOW * halfway.spacing, target_step: SIDE * points.spacing },
                ],
                target: &mut points.at_mut(0)[place..],
            });
        }
    }

    /// Transforms the points back as a gradient, and adds that to the weight `gradient`.
    pub fn add_to(&mut self, gradient: &mut [f32], slab: Range<usize>) {
        let width = panel_width::<S>();
        for (rows, columns, place) in self.chunks(slab) {
            let Self { simd, points, taps, halfway, .. } = self;
            let len = rows.len() * width;
            simd.vectorize(Sweep::<_, SIDE, WINDOW> {
                formula: POINTS_TO_WEIGHTS,
                sources: spaced(&points.at(0)[place..], points.spacing),
                spacing: halfway.spacing,
                len,
                repeats: [
                    Repeat::ONCE,
                    Repeat { count: SIDE, source_step: SIDE * points.spacing, target_step: WINDOW * halfway.spacing },
                ],
                target: halfway.at_mut(0),
            });
            simd.vectorize(Sweep::<_, SIDE, WINDOW> {
                formula: POINTS_TO_WEIGHTS,
                sources: spaced(halfway.at(0), WINDOW * halfway.spacing),
                spacing: WINDOW * taps.spacing,
                len,
                repeats: [
                    Repeat::ONCE,
                    Repeat { count: WINDOW, source_step: halfway.spacing, target_step: taps.spacing },
                ],
                target: taps.at_mut(0),
            });
            for tap in 0..Self::TAPS {
                for (line, row) in taps.at(tap).chunks_exact(width).zip(rows.clone()) {
                    let totals = &mut gradient[(tap * self.inputs + row) * self.outputs..][columns.clone()];
                    for (total, value) in totals.iter_mut().zip(line) {
                        *total += value;
                    }
                }
            }
        }
    }

    /// Copies one chunk into `taps`. The stale values that a short chunk leaves only reach columns that are never read.
    fn gather(&mut self, weights: Weights, rows: Range<usize>, columns: Range<usize>) {
        let width = panel_width::<S>();
        for tap in 0..Self::TAPS {
            let chunk = &mut self.taps.at_mut(tap)[..CHUNK * width];
            match weights {
                Weights::Plain(values) => {
                    for (line, row) in chunk.chunks_exact_mut(width).zip(rows.clone()) {
                        let from = &values[(tap * self.inputs + row) * self.outputs..][columns.start..];
                        // A copy of known length is inlined.
                        match from.get(..width) {
                            Some(from) => line.copy_from_slice(from),
                            None => line[..from.len()].copy_from_slice(from),
                        }
                    }
                }
                Weights::Reversed(values) => {
                    let from = &values[((Self::TAPS - 1 - tap) * self.outputs + columns.start) * self.inputs..];
                    transpose(&from[rows.start..], self.inputs, chunk, width, [columns.len(), rows.len()]);
                }
            }
        }
    }

    /// The input and output channels of each chunk of a slab, and its place in a point's panels.
    fn chunks(
        &self,
        slab: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Range<usize>, usize)> + use<S, WINDOW, SIDE> {
        let (inputs, width) = (self.inputs, panel_width::<S>());
        pieces(0..inputs, CHUNK).flat_map(move |rows| {
            let panels = pieces(slab.clone(), width).enumerate();
            panels.map(move |(panel, columns)| (rows.clone(), columns, (panel * inputs + rows.start) * width))
        })
    }
}

//! Weights to points and back.
//!
//! Transformed weights are four times as large, so those of a wide layer are held one slab of
//! output channels at a time.

use std::ops::Range;

use pulp::Simd;

use super::formulas::{PointsToWeights, WeightsToPoints};
use super::sweep::{Repeat, Sweep, spaced};
use super::{POINTS, SIDE, WINDOW, pieces};
use crate::multiply::panel_width;
use crate::planes::Planes;

const TAPS: usize = WINDOW * WINDOW;

/// Pairs of channels whose points, 2.4 MB, are still cheaper to keep than to compute again.
const MOST_HELD_WHOLE: usize = 128 * 128;
const SLAB_WIDTH: usize = 64;

/// Input channels that are transformed together, within the first-level cache.
const CHUNK: usize = 16;

/// Weights as a layer stores them, and how to read them.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    Plain(&'a [f32]),
    /// Turned by half a circle, with inputs and outputs swapped.
    Reversed(&'a [f32]),
}

/// One slab of transformed weights: for each point, panels of input by output channels.
pub struct Filters<S> {
    simd: S,
    inputs: usize,
    outputs: usize,
    slab_width: usize,
    pub points: Planes,
    /// One chunk of one panel, as it is and transformed down its columns only.
    taps: Planes,
    halfway: Planes,
}

impl<S: Simd> Filters<S> {
    pub fn new(simd: S, inputs: usize, outputs: usize) -> Self {
        let width = panel_width::<S>();
        let slab_width = if inputs * outputs <= MOST_HELD_WHOLE { outputs } else { outputs.min(SLAB_WIDTH) };
        let slab_width = slab_width.next_multiple_of(width);
        Self {
            simd,
            inputs,
            outputs,
            slab_width,
            points: Planes::new(POINTS, inputs * slab_width),
            taps: Planes::new(TAPS, CHUNK * width),
            halfway: Planes::new(SIDE * WINDOW, CHUNK * width),
        }
    }

    /// Whether one slab holds all of them.
    pub fn is_whole(&self) -> bool {
        self.outputs <= self.slab_width
    }

    /// The output channels of each slab.
    pub fn slabs(&self) -> impl Iterator<Item = Range<usize>> + use<S> {
        pieces(0..self.outputs, self.slab_width)
    }

    /// Transforms the weights of one slab.
    pub fn load(&mut self, weights: Weights, slab: Range<usize>) {
        let width = panel_width::<S>();
        for (rows, columns, place) in self.chunks(slab) {
            self.gather(weights, rows.clone(), columns);
            let Self { simd, points, taps, halfway, .. } = self;
            let len = rows.len() * width;
            simd.vectorize(Sweep {
                formula: WeightsToPoints,
                sources: spaced(taps.at(0), WINDOW * taps.spacing),
                spacing: WINDOW * halfway.spacing,
                len,
                repeats: [
                    Repeat::ONCE,
                    Repeat { count: WINDOW, source_step: taps.spacing, target_step: halfway.spacing },
                ],
                target: halfway.at_mut(0),
            });
            simd.vectorize(Sweep {
                formula: WeightsToPoints,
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

    /// Takes the points as a gradient, and adds it to the one at the weights.
    pub fn add_to(&mut self, gradient: &mut [f32], slab: Range<usize>) {
        let width = panel_width::<S>();
        for (rows, columns, place) in self.chunks(slab) {
            let Self { simd, points, taps, halfway, .. } = self;
            let len = rows.len() * width;
            simd.vectorize(Sweep {
                formula: PointsToWeights,
                sources: spaced(&points.at(0)[place..], points.spacing),
                spacing: halfway.spacing,
                len,
                repeats: [
                    Repeat::ONCE,
                    Repeat { count: SIDE, source_step: SIDE * points.spacing, target_step: WINDOW * halfway.spacing },
                ],
                target: halfway.at_mut(0),
            });
            simd.vectorize(Sweep {
                formula: PointsToWeights,
                sources: spaced(halfway.at(0), WINDOW * halfway.spacing),
                spacing: WINDOW * taps.spacing,
                len,
                repeats: [
                    Repeat::ONCE,
                    Repeat { count: WINDOW, source_step: halfway.spacing, target_step: taps.spacing },
                ],
                target: taps.at_mut(0),
            });
            for tap in 0..TAPS {
                for (line, row) in taps.at(tap).chunks_exact(width).zip(rows.clone()) {
                    let totals = &mut gradient[(tap * self.inputs + row) * self.outputs..][columns.clone()];
                    for (total, value) in totals.iter_mut().zip(line) {
                        *total += value;
                    }
                }
            }
        }
    }

    /// Copies one chunk into `taps`. What a short one leaves there only reaches columns that nobody reads.
    fn gather(&mut self, weights: Weights, rows: Range<usize>, columns: Range<usize>) {
        let width = panel_width::<S>();
        for tap in 0..TAPS {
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
                    for (index, column) in columns.clone().enumerate() {
                        let from = &values[((TAPS - 1 - tap) * self.outputs + column) * self.inputs..][rows.clone()];
                        for (line, &value) in chunk.chunks_exact_mut(width).zip(from) {
                            line[index] = value;
                        }
                    }
                }
            }
        }
    }

    /// The input and output channels of each chunk of a slab, and its place in a point's panels.
    fn chunks(&self, slab: Range<usize>) -> impl Iterator<Item = (Range<usize>, Range<usize>, usize)> + use<S> {
        let (inputs, width) = (self.inputs, panel_width::<S>());
        pieces(0..inputs, CHUNK).flat_map(move |rows| {
            let panels = pieces(slab.clone(), width).enumerate();
            panels.map(move |(panel, columns)| (rows.clone(), columns, (panel * inputs + rows.start) * width))
        })
    }
}

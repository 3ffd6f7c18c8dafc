//! The gradient at the weights, one small block at a time.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use super::Dense;
use super::panels::{Panels, copy_block};
use crate::lanes::pieces;
use crate::multiply::{Multiply, Paneled, Strided, panel_width};
use crate::planes::Planes;
use crate::prefetch::Upcoming;
use crate::{InstructionSet, Sgd};

/// The size of a block of the gradient, which is used while cached. It is wide because memory is fastest in long runs.
const ROWS: usize = 12;
const COLUMNS: usize = 2048;

/// What becomes of the gradient.
pub enum Destination<'a> {
    Store(&'a mut [f32]),
    Step { rule: Sgd, weights: &'a mut [f32], velocity: &'a mut [f32] },
}

impl Destination<'_> {
    /// The matrices that are written. A single one is named twice, which costs next to nothing.
    fn matrices(&self) -> [&[f32]; 2] {
        match self {
            Self::Store(result) => [result, result],
            Self::Step { rule, weights, .. } if rule.momentum == 0.0 => [weights, weights],
            Self::Step { weights, velocity, .. } => [weights, velocity],
        }
    }

    fn take(&mut self, set: InstructionSet, place: Range<usize>, gradient: &[f32]) {
        match self {
            Self::Store(result) => result[place].copy_from_slice(gradient),
            Self::Step { rule, weights, velocity } => {
                rule.apply(set, &mut weights[place.clone()], gradient, velocity.get_mut(place).unwrap_or_default());
            }
        }
    }
}

/// Computes the weight gradient's rows from `first_row` on, as many as fit the destination.
pub struct WeightGradient<'a, 'to> {
    pub dense: &'a Dense,
    pub input: &'a [f32],
    pub gradient: &'a [f32],
    pub first_row: usize,
    pub destination: Destination<'to>,
}

impl WithSimd for WeightGradient<'_, '_> {
    type Output = ();

    fn with_simd<S: Simd>(self, simd: S) {
        let Self { dense: &Dense { set, inputs, outputs }, input, gradient, first_row, mut destination } = self;
        let (batch, width) = (input.len() / inputs, panel_width::<S>());
        let height = destination.matrices()[0].len() / outputs;
        let (mut left, mut right) = (Planes::new(batch, ROWS), Panels::<S>::new(batch, outputs));
        right.fill(simd, gradient, outputs, [batch, outputs]);
        let mut sums = Planes::new(height.min(ROWS), outputs.min(COLUMNS).next_multiple_of(width));
        let (left_step, sum_step) = (left.spacing, sums.spacing);

        let mut blocks = pieces(0..height, ROWS)
            .flat_map(|rows| pieces(0..outputs, COLUMNS).map(move |columns| [rows.clone(), columns]))
            .peekable();
        while let Some([rows, columns]) = blocks.next() {
            // An empty batch leaves the gradient zero, but weight decay and momentum still apply.
            if batch > 0 {
                if columns.start == 0 {
                    // Input rows may lie a power of two apart, and would then evict each other.
                    copy_block(
                        &input[first_row + rows.start..],
                        inputs,
                        left.at_mut(0),
                        left_step,
                        [batch, rows.len()],
                    );
                }
                simd.vectorize(Multiply {
                    left: Strided { values: left.at(0), row_step: 1, column_step: left_step },
                    right: right.corner(0, columns.start),
                    target: Paneled { values: sums.at_mut(0), row_step: sum_step, panel_step: width },
                    rows: rows.len(),
                    depth: batch,
                    columns: columns.len(),
                    accumulate: false,
                    prefetch: Upcoming::new(destination.matrices(), outputs, blocks.peek()),
                });
            }
            for (index, row) in rows.enumerate() {
                let place = row * outputs + columns.start..row * outputs + columns.end;
                destination.take(set, place, &sums.at(index)[..columns.len()]);
            }
        }
    }
}

//! The gradient at the input, computed transposed so that the weights are read where they lie.

use pulp::{Simd, WithSimd};

use super::Dense;
use super::panels::{Panels, transpose};
use crate::lanes::pieces;
use crate::multiply::{Multiply, Paneled, Strided, panel_width};
use crate::planes::Planes;
use crate::prefetch::Upcoming;

/// The size of a block of weights. A panel of gradients as deep as the block is wide fits the first-level cache.
const ROWS: usize = 48;
const COLUMNS: usize = 256;

pub struct InputGradient<'a> {
    pub dense: &'a Dense,
    pub weight: &'a [f32],
    pub gradient: &'a [f32],
}

impl WithSimd for InputGradient<'_> {
    type Output = Vec<f32>;

    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        let Self { dense: &Dense { inputs, outputs, .. }, weight, gradient } = self;
        let (batch, width) = (gradient.len() / outputs, panel_width::<S>());
        if batch == 0 {
            return Vec::new();
        }
        let mut right = Panels::<S>::new(outputs, batch);
        right.fill_transposed(gradient, outputs);
        let mut sums = Planes::new(inputs.min(ROWS), batch.next_multiple_of(width));
        let sum_step = sums.spacing;

        let mut result = vec![0.0; batch * inputs];
        let mut blocks = pieces(0..inputs, ROWS)
            .flat_map(|rows| pieces(0..outputs, COLUMNS).map(move |columns| [rows.clone(), columns]))
            .peekable();
        while let Some([rows, columns]) = blocks.next() {
            let values = &weight[rows.start * outputs + columns.start..];
            simd.vectorize(Multiply {
                left: Strided { values, row_step: outputs, column_step: 1 },
                right: right.corner(columns.start, 0),
                target: Paneled { values: sums.at_mut(0), row_step: sum_step, panel_step: width },
                rows: rows.len(),
                depth: columns.len(),
                columns: batch,
                accumulate: columns.start > 0,
                prefetch: Upcoming::new([weight], outputs, blocks.peek()),
            });
            if columns.end == outputs {
                transpose(sums.at(0), sum_step, &mut result[rows.start..], inputs, [rows.len(), batch]);
            }
        }
        result
    }
}

//! The matrix product behind dense layers and Winograd convolution.
//!
//! The product's sums can be as short as 16 terms, too few to pay for the offset tables of a direct convolution.

use pulp::{Simd, WithSimd};

use crate::lanes::read;
use crate::prefetch::Prefetch;

/// The number of rows that are computed together. Six fill AVX2's registers.
const BLOCK_ROWS: usize = 6;

/// The number of columns that are computed together.
pub fn panel_width<S: Simd>() -> usize {
    (2 * S::F32_LANES).max(16)
}

/// A matrix whose element (m, k) is `values[m · row_step + k · column_step]`.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub values: &'a [f32],
    pub row_step: usize,
    pub column_step: usize,
}

/// A matrix in which row `m` of panel `p` begins at `values[m · row_step + p · panel_step]`.
pub struct Paneled<V> {
    pub values: V,
    pub row_step: usize,
    pub panel_step: usize,
}

/// `target = left · right`, or `+=` if `accumulate`. A row's result does not depend on its place.
pub struct Multiply<'a, P> {
    pub left: Strided<'a>,
    pub right: Paneled<&'a [f32]>,
    pub target: Paneled<&'a mut [f32]>,
    pub rows: usize,
    pub depth: usize,
    /// The product's columns, rounded up to half a panel, for which `right` and `target` must have room.
    pub columns: usize,
    pub accumulate: bool,
    pub prefetch: P,
}

impl<P: Prefetch> WithSimd for Multiply<'_, P> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match S::F32_LANES {
            16 | 8 => self.run::<S, 2, 1>(simd),
            4 => self.run::<S, 4, 2>(simd),
            _ => self.run::<S, 16, 8>(simd),
        }
    }
}

impl<P: Prefetch> Multiply<'_, P> {
    #[inline(always)]
    fn run<S: Simd, const VECTORS: usize, const HALF: usize>(mut self, simd: S) {
        let width = panel_width::<S>();
        assert!(VECTORS * S::F32_LANES == width && 2 * HALF == VECTORS && self.depth > 0);
        let panels = self.columns.div_ceil(width);
        self.prefetch.spread_over(panels * self.rows.div_ceil(BLOCK_ROWS) * self.depth.div_ceil(P::INTERVAL));
        for panel in 0..panels {
            if self.columns - panel * width > width / 2 {
                self.panel::<S, VECTORS>(simd, panel);
            } else {
                self.panel::<S, HALF>(simd, panel);
            }
        }
    }

    #[inline(always)]
    fn panel<S: Simd, const VECTORS: usize>(&mut self, simd: S, panel: usize) {
        let mut row = 0;
        while row < self.rows {
            // Fewer than four rows leave the FMA units waiting, so a remainder is spread over the last blocks.
            row += match self.rows - row {
                1 | 2 => self.block::<S, 1, VECTORS>(simd, row, panel),
                3 => self.block::<S, 3, VECTORS>(simd, row, panel),
                4 | 7 | 8 | 9 => self.block::<S, 4, VECTORS>(simd, row, panel),
                5 | 13 => self.block::<S, 5, VECTORS>(simd, row, panel),
                _ => self.block::<S, BLOCK_ROWS, VECTORS>(simd, row, panel),
            };
        }
    }

    /// Computes `ROWS` rows of one panel in registers, and returns their number.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn block<S: Simd, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S, row: usize, panel: usize) -> usize {
        let Self { left, right, target, depth, prefetch, .. } = self;
        let width = VECTORS * S::F32_LANES;
        let factors =
            &left.values[row * left.row_step..][..=(ROWS - 1) * left.row_step + (*depth - 1) * left.column_step];
        let lines = &right.values[panel * right.panel_step..][..(*depth - 1) * right.row_step + width];

        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        let mut start = 0;
        while start < *depth {
            let end = start + P::INTERVAL.min(*depth - start);
            prefetch.advance();
            for k in start..end {
                // SAFETY: `lines` was cut to end with the line of the last `k`. Checking this read and
                // the next slows a whole convolution by a third.
                let line = unsafe { lines.get_unchecked(k * right.row_step..k * right.row_step + width) };
                let line: [S::f32s; VECTORS] = read::<S, VECTORS>(line);
                for (m, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: `factors` was cut to end with the factor of the last `m` and `k`.
                    let factor = unsafe { *factors.get_unchecked(m * left.row_step + k * left.column_step) };
                    for (sum, value) in sums.iter_mut().zip(line) {
                        *sum = simd.mul_add_e_f32s(simd.splat_f32s(factor), value, *sum);
                    }
                }
            }
            start = end;
        }
        for (m, mut totals) in sums.into_iter().enumerate() {
            let at = (row + m) * target.row_step + panel * target.panel_step;
            let to = &mut target.values[at..at + width];
            if self.accumulate {
                for (total, earlier) in totals.iter_mut().zip(read::<S, VECTORS>(to)) {
                    *total = simd.add_f32s(*total, earlier);
                }
            }
            to.copy_from_slice(bytemuck::cast_slice(&totals));
        }
        ROWS
    }
}

//! The one matrix product behind a direct convolution and both of its gradients.
//!
//! The left matrix is never built: its element (m, k) is `source[rows[m] + taps[k]]`. With pixels
//! as rows and a patch as taps that is a convolution; swapped, it is the weight gradient.

use pulp::{Simd, WithSimd};

use crate::InstructionSet;
use crate::lanes::{CACHE_LINE, read};

/// The right matrix, cut into panels of one tile's width, each contiguous and zero-padded.
pub(crate) struct Panels {
    buffer: Vec<f32>,
    start: usize,
    depth: usize,
    columns: usize,
    width: usize,
}

impl Panels {
    pub fn new(set: InstructionSet, depth: usize, columns: usize) -> Self {
        let width = if set.lanes() == 16 && columns > 16 { 32 } else { 16 };
        let buffer = vec![0.0; columns.next_multiple_of(width) * depth + CACHE_LINE];
        let start = buffer.as_ptr().align_offset(4 * CACHE_LINE).min(CACHE_LINE);
        Self { buffer, start, depth, columns, width }
    }

    /// Fills the panels' first rows from a row-major matrix.
    pub fn fill(&mut self, matrix: &[f32]) {
        let (columns, width) = (self.columns, self.width);
        for (first, panel) in self.panels_mut() {
            for (to, from) in panel.chunks_exact_mut(width).zip(matrix.chunks_exact(columns)) {
                // A copy of known length is inlined; this loop is on the hot path.
                match (to.first_chunk_mut::<16>(), from[first..].first_chunk::<16>()) {
                    (Some(to), Some(from)) if width == 16 => *to = *from,
                    _ => {
                        let len = width.min(columns - first);
                        to[..len].copy_from_slice(&from[first..first + len]);
                    }
                }
            }
        }
    }

    /// Fills the panels with the transpose of a row-major matrix.
    pub fn fill_transposed(&mut self, matrix: &[f32]) {
        let (depth, width) = (self.depth, self.width);
        for (first, panel) in self.panels_mut() {
            for (column, from) in matrix.chunks_exact(depth).skip(first).take(width).enumerate() {
                for (to, &value) in panel.chunks_exact_mut(width).zip(from) {
                    to[column] = value;
                }
            }
        }
    }

    fn panels_mut(&mut self) -> impl Iterator<Item = (usize, &mut [f32])> {
        let panels = self.buffer[self.start..].chunks_exact_mut(self.depth * self.width);
        (0..self.columns).step_by(self.width).zip(panels)
    }
}

/// `target[target_rows[m] + n] += Σₖ source[rows[m] + taps[k]] · right[k, n]`.
///
/// Target rows may overlap.
pub(crate) struct Product<'a> {
    pub source: &'a [f32],
    pub rows: &'a [u32],
    pub taps: &'a [u32],
    pub right: &'a Panels,
    pub target: &'a mut [f32],
    pub target_rows: &'a [u32],
}

impl WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // Six rows by two vectors fill twelve of AVX2's sixteen registers. Fewer than eight sums leave the FMA units waiting.
        match (S::F32_LANES, self.right.width) {
            (16, 16) => self.accumulate::<S, 10, 1>(simd),
            (16 | 8, _) => self.accumulate::<S, 6, 2>(simd),
            (4, _) => self.accumulate::<S, 6, 4>(simd),
            _ => self.accumulate::<S, 6, 16>(simd),
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    #[allow(unsafe_code)]
    fn accumulate<S: Simd, const TILE_ROWS: usize, const VECTORS: usize>(self, simd: S) {
        let Self { source, rows, taps, right, target, target_rows } = self;
        let width = VECTORS * S::F32_LANES;
        let furthest = |offsets: &[u32]| offsets.iter().fold(0, |a, &b| a.max(b)) as usize;
        assert!(furthest(rows) + furthest(taps) < source.len());
        assert!(width == right.width && taps.len() <= right.depth);
        assert_eq!(rows.len(), target_rows.len());

        let panels = right.buffer[right.start..].chunks_exact(right.depth * width);
        for (first, panel) in (0..right.columns).step_by(width).zip(panels) {
            let columns = width.min(right.columns - first);
            for (rows, target_rows) in rows.chunks(TILE_ROWS).zip(target_rows.chunks(TILE_ROWS)) {
                // A short last tile repeats its final row, and the repeats are not stored.
                let starts: [*const f32; TILE_ROWS] =
                    std::array::from_fn(|m| source.as_ptr().wrapping_add(rows[m.min(rows.len() - 1)] as usize));
                let mut sums = [[simd.splat_f32s(0.0); VECTORS]; TILE_ROWS];
                for (&tap, line) in taps.iter().zip(panel.chunks_exact(width)) {
                    let line: [S::f32s; VECTORS] = read::<S, VECTORS>(line);
                    for (sums, start) in sums.iter_mut().zip(starts) {
                        // SAFETY: the first assertion above bounds every row + tap by the length of
                        // `source`. Checking each read instead would cost as much as the arithmetic.
                        let value = simd.splat_f32s(unsafe { *start.add(tap as usize) });
                        for (sum, weight) in sums.iter_mut().zip(line) {
                            *sum = simd.mul_add_e_f32s(value, weight, *sum);
                        }
                    }
                }
                if columns == width && rows.len() == TILE_ROWS {
                    for m in 0..TILE_ROWS {
                        let to = &mut target[target_rows[m] as usize + first..][..width];
                        let mut total = read::<S, VECTORS>(to);
                        for (total, sum) in total.iter_mut().zip(sums[m]) {
                            *total = simd.add_f32s(*total, sum);
                        }
                        to.copy_from_slice(bytemuck::cast_slice(&total));
                    }
                } else {
                    for (sums, &row) in sums.into_iter().zip(target_rows) {
                        let to = &mut target[row as usize + first..][..columns];
                        for (to, sum) in to.iter_mut().zip(bytemuck::cast_slice::<_, f32>(&sums)) {
                            *to += sum;
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Covers every vector width, also those that this processor lacks, through pulp's emulation.
    #[test]
    fn every_tile_shape_matches_a_triple_loop() {
        fn check<S: Simd>(simd: S, width: usize) {
            let (depth, columns) = (5, 37);
            let source: Vec<f32> = (0..40).map(|i| (i % 7) as f32 - 3.0).collect();
            let matrix: Vec<f32> = (0..depth * columns).map(|i| (i % 5) as f32 - 1.0).collect();
            let rows = [0, 3, 4, 5, 7, 9, 11, 12, 15, 18, 20, 21];
            let taps = [0, 1, 2, 10, 11];
            let target_rows = rows.map(|row| row * 2);
            let mut expected = vec![1.0; 80];
            for (row, to) in rows.iter().zip(target_rows) {
                for n in 0..columns {
                    for (k, tap) in taps.iter().enumerate() {
                        expected[to as usize + n] += source[(row + tap) as usize] * matrix[k * columns + n];
                    }
                }
            }
            let buffer = vec![0.0; 64 * depth];
            let mut right = Panels { buffer, start: 0, depth, columns, width };
            right.fill(&matrix);
            let mut target = vec![1.0; 80];
            Product {
                source: &source,
                rows: &rows,
                taps: &taps,
                right: &right,
                target: &mut target,
                target_rows: &target_rows,
            }
            .with_simd(simd);
            assert_eq!(target, expected);
        }
        check(pulp::Scalar, 16);
        check(pulp::Scalar128b, 16);
        check(pulp::Scalar256b, 16);
        check(pulp::Scalar512b, 16);
        check(pulp::Scalar512b, 32);
    }
}

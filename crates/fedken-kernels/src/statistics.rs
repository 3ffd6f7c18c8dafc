//! Sums over the rows of a batch, channel by channel.

use std::ops::Range;

use pulp::{Simd, WithSimd};

use crate::InstructionSet;
use crate::lanes::{Strip, block_len, pieces, rows};
use crate::threads::{parts_for, shared};

/// The number of blocks in a piece, which one thread sums.
const BLOCKS_PER_PIECE: usize = 16;

/// The mean and the biased variance of each channel.
#[derive(Clone, Debug)]
pub struct Statistics {
    /// Each channel's mean.
    pub mean: Vec<f32>,
    /// Each channel's variance, with the count as its denominator.
    pub variance: Vec<f32>,
}

/// Two sums for each channel.
pub(crate) type Sums = [Vec<f64>; 2];

/// Adds up what `sum` gives for pieces of `len` values. The pieces are the same on any number of threads.
pub(crate) fn in_pieces(len: usize, channels: usize, sum: impl Fn(Range<usize>) -> Sums + Send + Sync) -> Sums {
    let mut totals = [vec![0.0; channels], vec![0.0; channels]];
    for sums in shared(pieces(0..len, BLOCKS_PER_PIECE * block_len(channels)).collect(), parts_for(len), sum) {
        totals.iter_mut().flatten().zip(sums.iter().flatten()).for_each(|(total, sum)| *total += sum);
    }
    totals
}

/// Sums of `x - origin` and of its square, per channel.
fn moments(set: InstructionSet, values: &[f32], origin: &[f32]) -> Sums {
    in_pieces(values.len(), origin.len(), |piece| set.run(Moments { values: &values[piece], origin }))
}

struct Moments<'a> {
    values: &'a [f32],
    origin: &'a [f32],
}

impl WithSimd for Moments<'_> {
    type Output = Sums;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let channels = self.origin.len();
        let (mut sums, mut squares) = (vec![0.0; channels], vec![0.0; channels]);
        for block in self.values.chunks(block_len(channels)) {
            for strip in Strip::across(simd, channels) {
                let origin = strip.load(self.origin, 0);
                let (mut sum, mut square) = (simd.splat_f32s(0.0), simd.splat_f32s(0.0));
                for row in rows(block, channels) {
                    let x = simd.sub_f32s(strip.load(block, row), origin);
                    sum = simd.add_f32s(sum, x);
                    square = simd.mul_add_e_f32s(x, x, square);
                }
                strip.tally(&mut sums, sum);
                strip.tally(&mut squares, square);
            }
        }
        [sums, squares]
    }
}

/// The statistics of a batch.
pub fn channel_statistics(set: InstructionSet, values: &[f32], channels: usize) -> Statistics {
    // Values are measured from the first row, so that a large mean cannot cancel a small variance.
    let origin = &values[..channels];
    let [sums, squares] = moments(set, values, origin);
    let count = (values.len() / channels) as f64;
    let (mean, variance) = (0..channels)
        .map(|c| {
            let shift = sums[c] / count;
            let variance = squares[c] / count - shift * shift;
            ((f64::from(origin[c]) + shift) as f32, variance.abs() as f32)
        })
        .unzip();
    Statistics { mean, variance }
}

pub(crate) fn channel_sums(set: InstructionSet, values: &[f32], channels: usize) -> Vec<f32> {
    let [sums, _] = moments(set, values, &vec![0.0; channels]);
    sums.into_iter().map(|sum| sum as f32).collect()
}

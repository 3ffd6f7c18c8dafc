//! Results that several threads write in place, without a pass to clear them and another to join them.

use std::mem::MaybeUninit;
use std::ops::Range;

use crate::lanes::pieces;
use crate::threads::shared;

/// One thread's part of a result, of which the first `len` values are initialized.
pub(crate) struct Filling<'a> {
    room: &'a mut [MaybeUninit<f32>],
    len: usize,
}

#[allow(unsafe_code)]
impl Filling<'_> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn extend(&mut self, values: &[f32]) {
        self.room[self.len..][..values.len()].write_copy_of_slice(values);
        self.len += values.len();
    }

    /// Adds `len` zeros and lends them. Done block by block, the zeros never leave the cache.
    #[inline(always)]
    pub fn grow(&mut self, len: usize) -> &mut [f32] {
        self.room[self.len..][..len].fill(MaybeUninit::new(0.0));
        self.len += len;
        self.since(self.len - len)
    }

    /// The values that were added after the first `start`.
    #[inline(always)]
    pub fn since(&mut self, start: usize) -> &mut [f32] {
        // SAFETY: `len` only grows by what has just been written.
        unsafe { self.room[start..self.len].assume_init_mut() }
    }
}

/// Builds matrices of `rows` rows and the given widths. `work` fills one of at most `count` ranges of rows in each.
#[allow(unsafe_code)]
pub(crate) fn by_rows<const COUNT: usize>(
    rows: usize,
    widths: [usize; COUNT],
    count: usize,
    work: impl Fn(Range<usize>, &mut [Filling; COUNT]) + Send + Sync,
) -> [Vec<f32>; COUNT] {
    let mut results = widths.map(|width| Vec::with_capacity(rows * width));
    let mut rooms = results.each_mut().map(Vec::spare_capacity_mut);
    let parts = pieces(0..rows, rows.div_ceil(count).max(1)).map(|range| {
        let part = |index: usize| rooms[index].split_off_mut(..range.len() * widths[index]).expect("there is room");
        (std::array::from_fn(part).map(|room| Filling { room, len: 0 }), range)
    });
    shared(parts.collect(), count, |(mut parts, range)| {
        work(range, &mut parts);
        assert!(parts.iter().all(|part| part.len == part.room.len()));
    });
    for (result, width) in results.iter_mut().zip(widths) {
        // SAFETY: the parts cover these values, and each is asserted above to be written in full.
        unsafe { result.set_len(rows * width) };
    }
    results
}

/// Some rows of a matrix.
pub(crate) fn rows_of<'a>(values: &'a [f32], width: usize, rows: &Range<usize>) -> &'a [f32] {
    &values[rows.start * width..rows.end * width]
}

/// [`by_rows`] with one matrix in and one out. `parts` maps the number of rows to the number of ranges.
pub(crate) fn map_rows(
    input: &[f32],
    [from, to]: [usize; 2],
    parts: impl FnOnce(usize) -> usize,
    work: impl Fn(&[f32], &mut Filling) + Send + Sync,
) -> Vec<f32> {
    assert!(input.len().is_multiple_of(from));
    let rows = input.len() / from;
    let [result] = by_rows(rows, [to], parts(rows), |rows, [part]| work(rows_of(input, from, &rows), part));
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "assertion failed")]
    fn a_result_with_a_gap_is_never_given_out() {
        by_rows(2, [3], 1, |_, [part]| part.extend(&[1.0; 5]));
    }
}

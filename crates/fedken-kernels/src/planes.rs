//! Working memory, laid out for the cache.

use crate::lanes::CACHE_LINE;

/// Equally long arrays, at first zero, each of which begins on a cache line.
pub struct Planes {
    buffer: Vec<f32>,
    start: usize,
    /// The distance from the beginning of one plane to that of the next.
    pub spacing: usize,
}

impl Planes {
    pub fn new(count: usize, len: usize) -> Self {
        let spacing = staggered(len);
        let buffer = vec![0.0; count * spacing + CACHE_LINE];
        let start = buffer.as_ptr().align_offset(4 * CACHE_LINE).min(CACHE_LINE);
        Self { buffer, start, spacing }
    }

    /// Everything from the beginning of one plane on.
    #[inline(always)]
    pub fn at(&self, plane: usize) -> &[f32] {
        &self.buffer[self.start + plane * self.spacing..]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, plane: usize) -> &mut [f32] {
        &mut self.buffer[self.start + plane * self.spacing..]
    }
}

/// Rounds up to an odd number of cache lines. Arrays that lie a power of two apart evict each other.
pub fn staggered(len: usize) -> usize {
    (len.div_ceil(CACHE_LINE) | 1) * CACHE_LINE
}

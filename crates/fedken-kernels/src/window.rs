//! The geometry that convolution and pooling have in common.

use std::ops::Range;

/// A square window that slides over an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The window's side, in pixels.
    pub size: usize,
    /// The window's step, in pixels.
    pub stride: usize,
    /// How many pixels the window may reach past each edge.
    pub padding: usize,
}

impl Window {
    /// The number of the window's positions along a side of `extent` pixels; zero if it does not fit.
    pub fn positions(self, extent: usize) -> usize {
        (extent + 2 * self.padding).checked_sub(self.size).map_or(0, |room| room / self.stride + 1)
    }

    /// The pixels that the window covers at one position, without the padding.
    pub(crate) fn covered(self, position: usize, extent: usize) -> Range<usize> {
        let start = position * self.stride;
        start.saturating_sub(self.padding)..(start + self.size - self.padding).min(extent)
    }
}

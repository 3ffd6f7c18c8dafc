//! The pixels of each pooling window.

use pulp::Simd;

use super::Norm;
use crate::lanes::Strip;

impl Norm {
    pub(super) fn windows(&self) -> Option<Windows> {
        let pool = self.pool?;
        assert!(u32::try_from(self.input_len()).is_ok());
        let mut windows = Windows { pixels: Vec::new(), ends: Vec::new() };
        for y in 0..pool.positions(self.height) {
            for x in 0..pool.positions(self.width) {
                for row in pool.covered(y, self.height) {
                    let columns = pool.covered(x, self.width);
                    windows.pixels.extend(columns.map(|column| ((row * self.width + column) * self.channels) as u32));
                }
                windows.ends.push(windows.pixels.len());
            }
        }
        Some(windows)
    }
}

/// The offsets in an image of the pixels of each pooling window.
pub struct Windows {
    pixels: Vec<u32>,
    ends: Vec<usize>,
}

impl Windows {
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.pixels[std::mem::replace(&mut start, end)..end])
    }
}

/// Visits the strips of one window. The two usual sizes get loops of known length, which are unrolled.
#[inline(always)]
pub fn along_window<S: Simd, T>(
    simd: S,
    channels: usize,
    window: &[u32],
    states: &mut [T],
    mut visit: impl FnMut(Strip<S>, &[u32], &mut T),
) {
    if let Ok(window) = <[u32; 4]>::try_from(window) {
        Strip::along_row(
            simd,
            channels,
            states,
            #[inline(always)]
            |strip, state| visit(strip, &window, state),
        );
    } else if let Ok(window) = <[u32; 9]>::try_from(window) {
        Strip::along_row(
            simd,
            channels,
            states,
            #[inline(always)]
            |strip, state| visit(strip, &window, state),
        );
    } else {
        Strip::along_row(
            simd,
            channels,
            states,
            #[inline(always)]
            |strip, state| visit(strip, window, state),
        );
    }
}

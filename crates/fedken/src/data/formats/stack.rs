//! Images of one size in a block of bytes, in whatever order of axes their format has.

use image::RgbImage;

use super::Collected;
use super::picture::on_white;
use crate::Result;
use crate::data::limits;

/// A thread frames about this many pixels at a time.
const BATCH_PIXELS: usize = 1 << 18;

pub struct Stack<'a> {
    pub bytes: &'a [u8],
    pub count: usize,
    pub height: usize,
    pub width: usize,
    /// The channels of a pixel: 1 for gray, 3 for RGB, 4 for RGBA.
    pub channels: usize,
    /// The steps in `bytes` to the next image, row, column and channel.
    pub strides: [usize; 4],
}

pub fn check_size(count: usize, height: usize, width: usize) -> Result<()> {
    if !(1..=limits::PIXELS).contains(&(height as u64).saturating_mul(width as u64)) {
        refuse!("its images are {height} × {width} pixels, and must have from 1 to {} in all", limits::PIXELS);
    }
    limits::check_samples(count as u64)
}

impl Stack<'_> {
    pub fn append_to(&self, collected: &mut Collected) -> Result<()> {
        check_size(self.count, self.height, self.width)?;
        let batch_size = (BATCH_PIXELS / collected.settings.framing.image_size.pow(2)).max(1);
        collected.add_images(0..self.count, batch_size, |index| (Some(self.image(index)), ()), |_, ()| Ok(()))?;
        collected.end_piece()
    }

    fn image(&self, index: usize) -> RgbImage {
        let [to_image, to_row, to_column, to_channel] = self.strides;
        RgbImage::from_fn(self.width as u32, self.height as u32, |x, y| {
            let pixel = index * to_image + y as usize * to_row + x as usize * to_column;
            let channel = |channel: usize| self.bytes[pixel + channel * to_channel];
            image::Rgb(match self.channels {
                1 => [channel(0); 3],
                3 => std::array::from_fn(channel),
                _ => on_white(std::array::from_fn(channel)),
            })
        })
    }
}

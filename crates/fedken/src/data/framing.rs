//! From a picture of any size to a square of the model's.

use image::RgbImage;
use image::imageops::{self, FilterType};
use serde::{Deserialize, Serialize};

use super::resampling::scaled_square;

pub const LARGEST_SIDE: usize = 1024;
/// A longer picture is thinned first, since the filter holds floats for all of its columns and all rows of the square.
const LONGEST_FILTERED: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Framing {
    pub image_size: usize,
    /// The share of the shorter side that a central square covers. Without it the whole picture is stretched.
    pub crop: Option<f64>,
    pub bicubic: bool,
    /// The library whose scaling is matched to the byte, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub like: Option<Resizing>,
}

/// Libraries that scale as Pillow does, and round the corner of a crop differently.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resizing {
    Torchvision,
    Transformers,
}

impl Framing {
    pub fn stretched(image_size: usize) -> Self {
        Self { image_size, crop: None, bicubic: false, like: None }
    }

    pub fn is_sound(self) -> bool {
        (1..=LARGEST_SIDE).contains(&self.image_size) && self.crop.is_none_or(|crop| (0.25..=1.0).contains(&crop))
    }

    pub fn apply(self, image: RgbImage) -> Vec<u8> {
        if let Some(library) = self.like {
            return self.exactly(&image, library);
        }
        let side = self.image_size as u32;
        let Some(crop) = self.crop else { return self.resize(image, side, side).into_raw() };
        // As in timm and torchvision: scale the shorter side, and then cut out the middle.
        let (short, image) = ((f64::from(side) / crop) as u32, without_far_ends(image));
        let shortest = u64::from(image.width().min(image.height()));
        let [width, height] =
            [image.width(), image.height()].map(|own| (u64::from(short) * u64::from(own) / shortest) as u32);
        let [left, top] = [width, height].map(|all| (f64::from(all - side) / 2.0).round_ties_even() as u32);
        imageops::crop_imm(&self.resize(image, width, height), left, top, side, side).to_image().into_raw()
    }

    fn exactly(self, image: &RgbImage, library: Resizing) -> Vec<u8> {
        let (side, own) = (self.image_size, [image.width(), image.height()].map(|extent| extent as usize));
        let size = self.crop.map_or([side; 2], |crop| {
            own.map(|extent| (side as f64 / crop + 1e-9) as usize * extent / own[0].min(own[1]))
        });
        let corner = size.map(|all| match library {
            Resizing::Torchvision => ((all - side) as f64 / 2.0).round_ties_even() as usize,
            Resizing::Transformers => (all - side) / 2,
        });
        scaled_square(image, size, corner, side, self.bicubic)
    }

    fn resize(self, mut image: RgbImage, width: u32, height: u32) -> RgbImage {
        if image.width().max(image.height()) > LONGEST_FILTERED {
            image = imageops::thumbnail(&image, image.width().min(4 * width), image.height().min(4 * height));
        }
        if image.width() > 8 * width && image.height() > 8 * height {
            // Averaging boxes first gives nearly the same picture of a photo, many times sooner.
            image = imageops::thumbnail(&image, 4 * width, 4 * height);
        }
        if image.dimensions() == (width, height) {
            return image;
        }
        let filter = if self.bicubic { FilterType::CatmullRom } else { FilterType::Triangle };
        imageops::resize(&image, width, height, filter)
    }
}

/// Scaling all of a long thin strip could take any amount of memory, and only its middle is used.
fn without_far_ends(image: RgbImage) -> RgbImage {
    let longest = 4 * image.width().min(image.height());
    let (width, height) = (image.width().min(longest), image.height().min(longest));
    if image.dimensions() == (width, height) {
        return image;
    }
    imageops::crop_imm(&image, (image.width() - width) / 2, (image.height() - height) / 2, width, height).to_image()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crop_keeps_the_middle_of_any_shape() {
        let framing = Framing { image_size: 4, crop: Some(0.5), bicubic: true, like: None };
        let exact = Framing { like: Some(Resizing::Torchvision), ..framing };
        let numbered = RgbImage::from_fn(12, 8, |x, y| image::Rgb([x as u8, y as u8, 0]));
        let pixels = framing.apply(numbered.clone());
        assert_eq!(exact.apply(numbered), pixels);
        assert_eq!((&pixels[..3], &pixels[45..]), (&[4, 2, 0][..], &[7, 5, 0][..]));
        let strip = RgbImage::from_fn(1, 60_000, |_, y| image::Rgb([u8::from(y.abs_diff(30_000) < 9) * 200; 3]));
        assert_eq!([framing.apply(strip.clone()), exact.apply(strip)], [[200; 48]; 2]);
    }
}

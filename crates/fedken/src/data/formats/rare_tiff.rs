//! The kinds of TIFF that the image library leaves out: palettes, YCbCr, gray with alpha, and 32-bit gray.

use std::io::Cursor;

use image::{DynamicImage, GrayAlphaImage, ImageBuffer, Luma, RgbImage};
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;

use crate::data::limits::PIXELS;

/// Nothing if it is damaged, too large or of yet another kind.
pub fn decode(bytes: &[u8]) -> Option<DynamicImage> {
    let as_gray = palette_as_gray(bytes);
    let mut limits = Limits::default();
    limits.decoding_buffer_size = 4 * PIXELS as usize;
    let mut decoder = Decoder::new(Cursor::new(as_gray.as_deref().unwrap_or(bytes))).ok()?.with_limits(limits);
    let (width, height) =
        decoder.dimensions().ok().filter(|&(width, height)| u64::from(width) * u64::from(height) <= PIXELS)?;
    let deep = |values: Option<Vec<u16>>| Some(ImageBuffer::<Luma<u16>, _>::from_raw(width, height, values?)?.into());
    match (decoder.colortype().ok()?, decoder.read_image().ok()?) {
        (ColorType::Gray(8), DecodingResult::U8(indices)) if as_gray.is_some() => {
            let palette = decoder.get_tag_u16_vec(Tag::ColorMap).ok().filter(|palette| palette.len() == 3 * 256)?;
            let color = |index: u8| [0, 256, 512].map(|channel| (palette[channel + usize::from(index)] >> 8) as u8);
            Some(RgbImage::from_raw(width, height, indices.into_iter().flat_map(color).collect())?.into())
        }
        (ColorType::YCbCr(8), DecodingResult::U8(values)) => {
            Some(RgbImage::from_raw(width, height, values.as_chunks().0.iter().flat_map(to_rgb).collect())?.into())
        }
        (ColorType::Multiband { bit_depth: 8, num_samples: 2 }, DecodingResult::U8(values)) => {
            Some(GrayAlphaImage::from_raw(width, height, values)?.into())
        }
        (ColorType::Gray(32), DecodingResult::F32(values)) => {
            let scale = if values.iter().all(|&value| value <= 1.0) { 65_535.0 } else { 1.0 };
            deep(
                values
                    .iter()
                    .map(|value| {
                        Some(value * scale)
                            .filter(|value| (0.0..=65_535.0).contains(value))
                            .map(|value| value.round() as u16)
                    })
                    .collect(),
            )
        }
        (ColorType::Gray(32), DecodingResult::I32(values)) => {
            deep(values.into_iter().map(|value| value.try_into().ok()).collect())
        }
        (ColorType::Gray(32), DecodingResult::U32(values)) => {
            deep(values.into_iter().map(|value| value.try_into().ok()).collect())
        }
        _ => None,
    }
}

/// By ITU-R BT.601, at full range.
fn to_rgb(&[luma, blue, red]: &[u8; 3]) -> [u8; 3] {
    let (luma, blue, red) = (f32::from(luma), f32::from(blue) - 128.0, f32::from(red) - 128.0);
    [luma + 1.402 * red, luma - 0.344_136 * blue - 0.714_136 * red, luma + 1.772 * blue]
        .map(|value| value.round() as u8)
}

/// The decoder refuses palettes, but reads their indices once the directory's entry says that they are gray.
fn palette_as_gray(bytes: &[u8]) -> Option<Vec<u8>> {
    let (entry, value_at, directory) = match *bytes.first_chunk::<8>()? {
        [b'I', b'I', 42, 0, at @ ..] => ([6, 1, 3, 0, 1, 0, 0, 0, 3, 0], 8, u32::from_le_bytes(at)),
        [b'M', b'M', 0, 42, at @ ..] => ([1, 6, 0, 3, 0, 0, 0, 1, 0, 3], 9, u32::from_be_bytes(at)),
        _ => return None,
    };
    let first = directory as usize + 2;
    let index = bytes.get(first..)?.chunks(12).take(16).position(|found| found.starts_with(&entry))?;
    let mut changed = bytes.to_vec();
    changed[first + 12 * index + value_at] = 1;
    Some(changed)
}

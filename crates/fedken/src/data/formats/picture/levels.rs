//! From any depth, range and transparency to three bytes a pixel.

use image::{DynamicImage, ImageBuffer, Luma, LumaA, Rgb, RgbImage, Rgba};

use super::About;

/// An image that is nowhere further than this from black, or from white, shows next to nothing.
const FAINT: u8 = 20;

pub fn to_bytes(mut image: DynamicImage, bit_depth: Option<u32>, about: &mut About) -> RgbImage {
    let (size, channels) = ((image.width(), image.height()), usize::from(image.color().channel_count()));
    let floats = image.as_flat_samples_f32().map(|flat| flat.samples);
    if let Some(deep) = floats.and_then(|values| of_numbers(size, channels, values, about)) {
        image = deep;
    }
    let values: &mut [u16] = match &mut image {
        DynamicImage::ImageLuma16(values) => values,
        DynamicImage::ImageLumaA16(values) => values,
        DynamicImage::ImageRgb16(values) => values,
        DynamicImage::ImageRgba16(values) => values,
        _ => &mut [],
    };
    if !values.is_empty() {
        about.depth = Some(stretch(values, channels, false, bit_depth));
        stretch(values, channels, true, None);
    }
    let image = opaque(image);
    let (darkest, brightest) = image.iter().fold((255, 0), |(low, high), &value| (value.min(low), value.max(high)));
    if brightest <= FAINT || darkest >= 255 - FAINT {
        let color = if brightest <= FAINT { "black" } else { "white" };
        about.remarks.push(format!(
            "nearly all {color} as read; check the transparency and the range, which `data.bit_depth` sets for 16 bits"
        ));
    }
    image
}

fn is_alpha(place: usize, channels: usize) -> bool {
    channels.is_multiple_of(2) && place % channels == channels - 1
}

/// Numbers from 0 to 1 span black to white, and those that fit 16 bits are taken as such. Others span their own range.
pub fn of_numbers(
    (width, height): (u32, u32),
    channels: usize,
    values: &[f32],
    about: &mut About,
) -> Option<DynamicImage> {
    let mut deep = vec![0; values.len()];
    for of_alpha in [false, true] {
        let places = || (0..values.len()).filter(|&place| is_alpha(place, channels) == of_alpha);
        let finite = || places().map(|place| values[place]).filter(|value| value.is_finite());
        let (low, high) = finite().fold((f32::MAX, f32::MIN), |(low, high), value| (low.min(value), high.max(value)));
        let (zero, scale) = match (low, high) {
            (0.0.., ..=1.0) => (0.0, 65_535.0),
            (0.0.., ..=65_535.0) if high > 16.0 || finite().all(|value| value.fract() == 0.0) => (0.0, 1.0),
            _ => {
                let remark =
                    "the values are in no usual range, so each image's lowest became black and its highest white";
                about.remarks.push(remark.into());
                (low, 65_535.0 / (high - low))
            }
        };
        places().for_each(|place| deep[place] = ((values[place] - zero) * scale).round() as u16);
    }
    Some(match channels {
        1 => ImageBuffer::<Luma<u16>, _>::from_raw(width, height, deep)?.into(),
        2 => ImageBuffer::<LumaA<u16>, _>::from_raw(width, height, deep)?.into(),
        3 => ImageBuffer::<Rgb<u16>, _>::from_raw(width, height, deep)?.into(),
        4 => ImageBuffer::<Rgba<u16>, _>::from_raw(width, height, deep)?.into(),
        _ => return None,
    })
}

/// Scanners and cameras put 8 or 12 bits into 16-bit files, which would otherwise be read as nearly black.
fn stretch(values: &mut [u16], channels: usize, of_alpha: bool, bit_depth: Option<u32>) -> u32 {
    let places = (0..values.len()).filter(|&place| is_alpha(place, channels) == of_alpha);
    let depth = bit_depth.unwrap_or_else(|| {
        // Eight bits that were widened properly are multiples of 257, however dark.
        let own = || places.clone().map(|place| values[place]);
        let (largest, is_widened) = (own().max().unwrap_or(0), own().all(|value| value % 257 == 0));
        [8, 12].into_iter().find(|depth| largest >> depth == 0 && !is_widened).unwrap_or(16)
    });
    places
        .for_each(|place| values[place] = (u32::from(values[place]) * 65_535 / ((1 << depth) - 1)).min(65_535) as u16);
    depth
}

/// Shows transparency as a viewer does. The colors that it hides are arbitrary.
pub fn on_white([red, green, blue, alpha]: [u8; 4]) -> [u8; 3] {
    [red, green, blue].map(|value| 255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8)
}

fn opaque(image: DynamicImage) -> RgbImage {
    if !image.has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| Rgb(on_white(image.get_pixel(x, y).0)))
}

/// Converts YCbCr to RGB by ITU-R BT.601, at full range.
pub fn from_luma_and_chroma(&[luma, blue, red]: &[u8; 3]) -> [u8; 3] {
    let (luma, blue, red) = (f32::from(luma), f32::from(blue) - 128.0, f32::from(red) - 128.0);
    [luma + 1.402 * red, luma - 0.344_136 * blue - 0.714_136 * red, luma + 1.772 * blue]
        .map(|value| value.round() as u8)
}

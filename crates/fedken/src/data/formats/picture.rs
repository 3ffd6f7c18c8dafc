//! One image file. Its content decides its format, whatever its name.

use std::io::{Cursor, Read};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};

use super::rare_tiff;
use crate::data::limits::{IMAGE_FILE_BYTES, PIXELS};
use crate::support::error::contained;
use crate::support::files;

/// A file with one of these is meant as an image, so that failing to read it is worth a word.
const EXTENSIONS: [&str; 14] =
    ["jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "tif", "tiff", "gif", "dcm", "heic", "heif", "avif"];

pub fn has_image_extension(file: &Path) -> bool {
    EXTENSIONS.contains(&files::extension(file).as_str())
}

pub fn is_meant_as_image(file: &Path) -> bool {
    if has_image_extension(file) {
        return true;
    }
    let mut start = Vec::new();
    let readable = file.is_file() && files::open(file).is_ok_and(|file| file.take(132).read_to_end(&mut start).is_ok());
    // BMP's mark is just two letters, with which a text may begin too.
    let known = |format: ImageFormat| format.reading_enabled() && (format != ImageFormat::Bmp || start.contains(&0));
    readable && (is_dicom(&start) || image::guess_format(&start).is_ok_and(known))
}

/// The upright image, with the bits that it was taken to use if it has 16; or why it cannot be read.
pub fn decode(file: &Path, bit_depth: Option<u32>) -> Result<(RgbImage, Option<u32>), String> {
    let about = file.metadata().map_err(|error| error.to_string())?;
    if !about.is_file() || about.len() > IMAGE_FILE_BYTES {
        return Err(format!("it is not a plain file of at most {IMAGE_FILE_BYTES} bytes"));
    }
    let bytes = std::fs::read(file).map_err(|error| error.to_string())?;
    let mut image = contained(|| decode_bytes(&bytes)).unwrap_or_else(|| Err("it is damaged".into()))?;
    let depth = match &mut image {
        DynamicImage::ImageLuma16(gray) => Some(stretch(gray, bit_depth)),
        DynamicImage::ImageRgb16(color) => Some(stretch(color, bit_depth)),
        _ => None,
    };
    Ok((opaque(image), depth))
}

fn decode_bytes(bytes: &[u8]) -> Result<DynamicImage, String> {
    if is_dicom(bytes) {
        return Err("it is DICOM; convert it to PNG first, as with `dcmj2pnm --write-png IN OUT.png`".into());
    }
    let format = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled);
    let format = format.ok_or("it is not a JPEG, PNG, WebP, BMP, TIFF or GIF image")?;
    if format == ImageFormat::Jpeg && !jpeg_is_whole(bytes) {
        return Err("it is cut short".into());
    }
    let damaged = |error| match error {
        image::ImageError::Unsupported(kind) => {
            format!("it is a kind of image that is not read ({kind}); convert it to PNG")
        }
        error => format!("it is damaged or cut short ({error})"),
    };
    let mut limits = Limits::default();
    limits.max_alloc = Some(8 * PIXELS);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let mut decoder = match reader.into_decoder() {
        Err(error @ image::ImageError::Unsupported(_)) if format == ImageFormat::Tiff => {
            return rare_tiff::decode(bytes).ok_or_else(|| damaged(error));
        }
        decoder => decoder.map_err(damaged)?,
    };
    let (width, height) = decoder.dimensions();
    if !(1..=PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!("it claims {width} × {height} pixels, and the limit is {PIXELS} in all"));
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Scanners and cameras put 8 or 12 bits into 16-bit files, which would otherwise be read as nearly black.
fn stretch(values: &mut [u16], bit_depth: Option<u32>) -> u32 {
    let depth = bit_depth.unwrap_or_else(|| {
        // Eight bits that were widened properly are multiples of 257, however dark.
        let (largest, is_widened) =
            (values.iter().copied().max().unwrap_or(0), values.iter().all(|value| value % 257 == 0));
        [8, 12].into_iter().find(|depth| largest >> depth == 0 && !is_widened).unwrap_or(16)
    });
    values.iter_mut().for_each(|value| *value = (u32::from(*value) * 65_535 / ((1 << depth) - 1)).min(65_535) as u16);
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
    RgbImage::from_fn(image.width(), image.height(), |x, y| image::Rgb(on_white(image.get_pixel(x, y).0)))
}

fn is_dicom(bytes: &[u8]) -> bool {
    bytes.get(128..132) == Some(b"DICM")
}

/// The decoder fills a missing end with gray and says nothing, so look for the end marker. Segments
/// before the first scan are stepped over, since a thumbnail in one has an end marker of its own.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    let mut rest = bytes.get(2..).unwrap_or_default();
    loop {
        rest = match *rest {
            [0xFF, 0xDA, ..] => return rest.windows(2).any(|pair| pair == [0xFF, 0xD9]),
            [0xFF, 0xC0..=0xFE, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        };
    }
}

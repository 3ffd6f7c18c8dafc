//! A DICOM image as a viewer shows it. Of its tags only a hash of the patient's ID leaves this file.

use dicom_dictionary_std::{tags, uids};
use dicom_object::{DefaultDicomObject, Tag};
use dicom_pixeldata::{DecodedPixelData, PixelDecoder, PixelRepresentation, PlanarConfiguration, WindowLevelTransform};
use image::{DynamicImage, GrayImage, RgbImage};

use super::dicom_file::{self, CONVERT, DAMAGED};
use super::levels::from_luma_and_chroma;
use super::{About, check_size, first_of};
use crate::support::text::short_hash;

const BIG_ENDIAN: &str = "1.2.840.10008.1.2.2";
/// The start of a JPEG, and the segment which says that its colors are stored as they are.
const AS_RGB: &[u8] = b"\xff\xd8\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0";

pub fn decode(bytes: &[u8], about: &mut About) -> Result<DynamicImage, String> {
    let mut object = dicom_file::open(bytes)?;
    mark_plain_colors(&mut object);
    let text = |tag: Tag| Some(object.get(tag)?.to_str().ok()?.trim().to_owned()).filter(|text| !text.is_empty());
    let number = |tag: Tag| object.get(tag).and_then(|element| element.to_int::<u32>().ok());
    let (Some(pixels), Some(width), Some(height)) =
        (object.get(tags::PIXEL_DATA), number(tags::COLUMNS), number(tags::ROWS))
    else {
        return Err("it is DICOM without an image, such as a report or a plan".into());
    };
    check_size(width, height)?;
    let (colors, bits) = (text(tags::PHOTOMETRIC_INTERPRETATION).unwrap_or_default(), number(tags::BITS_ALLOCATED));
    let is_read = matches!((number(tags::SAMPLES_PER_PIXEL), bits), (Some(1 | 3), Some(8 | 16 | 32)));
    // Programs disagree on the order of a big-endian value's two halves.
    let is_ambiguous = bits == Some(32) && object.meta().transfer_syntax() == BIG_ENDIAN;
    if !is_read || is_ambiguous || object.get(tags::MODALITY_LUT_SEQUENCE).is_some() {
        return Err(format!("it is DICOM with a depth or a table of values that is not read; {CONVERT}"));
    }
    let stream = pixels.fragments().and_then(|fragments| fragments.first());
    let is_jpeg = stream.is_some() && object.meta().transfer_syntax() != uids::RLE_LOSSLESS;
    // Runs unpack to at most 64 times their size.
    let is_sound = match stream {
        Some(stream) if is_jpeg => dicom_file::stated_size(stream) == Some((width, height)),
        Some(stream) => 64 * stream.len() as u64 >= u64::from(width) * u64::from(height),
        None => true,
    };
    let decoded = is_sound.then(|| object.decode_pixel_data_frame(0).ok()).flatten();
    let decoded = decoded.ok_or_else(|| format!("it is DICOM whose pixels cannot be decoded; {CONVERT}"))?;
    about.patient = text(tags::PATIENT_ID).map(|id| short_hash(&id));
    about.remarks.extend(number(tags::NUMBER_OF_FRAMES).filter(|&frames| frames > 1).map(|_| first_of("its")));

    let (count, stored) = (width as usize * height as usize, stored_values(&decoded).ok_or(DAMAGED)?);
    let image: Option<DynamicImage> = match (colors.as_str(), decoded.samples_per_pixel()) {
        ("MONOCHROME1" | "MONOCHROME2", 1) => {
            let level = |share: f64| (255.0 * if colors == "MONOCHROME1" { 1.0 - share } else { share }).round() as u8;
            let brightness = brightness(&decoded, &stored);
            GrayImage::from_raw(width, height, stored.iter().map(|&value| level(brightness(value))).collect())
                .map(Into::into)
        }
        ("PALETTE COLOR", 1) => {
            from_palette(&object, &stored).and_then(|bytes| RgbImage::from_raw(width, height, bytes)).map(Into::into)
        }
        (_, 3) if stored.len() >= 3 * count && (is_jpeg || ["RGB", "YBR_FULL"].contains(&colors.as_str())) => {
            let [to_pixel, to_channel] =
                if decoded.planar_configuration() == PlanarConfiguration::Standard { [3, 1] } else { [1, count] };
            let white = 2_f64.powi(decoded.bits_stored().into()) - 1.0;
            let pixel = |pixel: usize| {
                let bytes = [0, 1, 2].map(|channel| {
                    (f64::from(stored[pixel * to_pixel + channel * to_channel]) * 255.0 / white).round() as u8
                });
                if colors == "YBR_FULL" && !is_jpeg { from_luma_and_chroma(&bytes) } else { bytes }
            };
            RgbImage::from_raw(width, height, (0..count).flat_map(pixel).collect()).map(Into::into)
        }
        _ => None,
    };
    image.ok_or_else(|| format!("it is DICOM with colors that are not read; {CONVERT}"))
}

/// A JPEG that does not name its colors is taken for luma and chroma, whatever the file around it says.
fn mark_plain_colors(object: &mut DefaultDicomObject) {
    let colors = object.get(tags::PHOTOMETRIC_INTERPRETATION).and_then(|element| element.to_str().ok());
    if object.meta().transfer_syntax() != uids::JPEG_BASELINE8_BIT || colors.is_none_or(|colors| colors.trim() != "RGB")
    {
        return;
    }
    object.update_value(tags::PIXEL_DATA, |pixels| {
        let Some(stream) = pixels.fragments_mut().and_then(|fragments| fragments.first_mut()) else { return };
        if stream.starts_with(&AS_RGB[..2]) && !stream.windows(5).any(|five| five == b"JFIF\0" || five == b"Adobe") {
            stream.splice(..2, AS_RGB.iter().copied());
        }
    });
}

/// The pixels' values, without the bits that an overlay or a sign may fill.
fn stored_values(decoded: &DecodedPixelData) -> Option<Vec<f32>> {
    let spare = 32_u32.checked_sub(decoded.bits_stored().into()).filter(|&spare| spare < 32)?;
    let is_signed = decoded.pixel_representation() == PixelRepresentation::Signed;
    let value = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0_u32, |bits, &byte| bits << 8 | u32::from(byte)) << spare;
        if is_signed { (bits as i32 >> spare) as f32 } else { (bits >> spare) as f32 }
    };
    Some(decoded.data().chunks_exact(usize::from(decoded.bits_allocated()) / 8).map(value).collect())
}

/// From a stored value to one from 0 to 1: rescaled, and then through the file's first table or window. With neither,
/// the image's own range is the window.
fn brightness<'a>(decoded: &'a DecodedPixelData, stored: &[f32]) -> Box<dyn Fn(f32) -> f64 + 'a> {
    let rescale = decoded.rescale().ok().and_then(|all| all.first().copied());
    let rescaled = move |value: f32| rescale.map_or(value.into(), |rescale| rescale.apply(value.into()));
    let table = decoded.voi_lut_sequence().ok().flatten().and_then(|all| all.first());
    if let Some(table) = table.filter(|table| !table.data.is_empty()) {
        let (first, white) = (f64::from(table.min_pixel_value), 2_f64.powi(table.bits_stored.into()) - 1.0);
        let place = move |value| ((rescaled(value) - first) as usize).min(table.data.len() - 1);
        return Box::new(move |value| f64::from(table.data[place(value)]) / white);
    }
    let window = decoded.window().ok().flatten().and_then(|all| all.first());
    if let Some(&window) = window.filter(|window| window.width > 0.0) {
        let function = decoded.voi_lut_function().ok().flatten().and_then(|all| all.first().copied());
        let transform = WindowLevelTransform::new(function.unwrap_or_default(), window);
        return Box::new(move |value| transform.apply(rescaled(value), 1.0));
    }
    let values = stored.iter().map(|&value| rescaled(value));
    let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    Box::new(move |value| (rescaled(value) - low) / (high - low).max(f64::MIN_POSITIVE))
}

fn from_palette(object: &DefaultDicomObject, indices: &[f32]) -> Option<Vec<u8>> {
    let descriptor = object.get(tags::RED_PALETTE_COLOR_LOOKUP_TABLE_DESCRIPTOR)?.to_multi_int::<i32>().ok()?;
    let &[_, first, 16] = &descriptor[..] else { return None };
    let table = |tag| object.get(tag)?.to_multi_int::<u16>().ok().filter(|table| !table.is_empty());
    let tables = [
        table(tags::RED_PALETTE_COLOR_LOOKUP_TABLE_DATA)?,
        table(tags::GREEN_PALETTE_COLOR_LOOKUP_TABLE_DATA)?,
        table(tags::BLUE_PALETTE_COLOR_LOOKUP_TABLE_DATA)?,
    ];
    let color = |index: f32| {
        tables.each_ref().map(|table| (table[((index - first as f32) as usize).min(table.len() - 1)] >> 8) as u8)
    };
    Some(indices.iter().flat_map(|&index| color(index)).collect())
}

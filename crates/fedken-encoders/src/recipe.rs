//! How images are prepared for a model, from its own files.

use serde_json::Value;

use crate::{CONFIG, Files, Result, json};

/// The file in which transformers keeps a model's preprocessing.
pub const PREPROCESSOR: &str = "preprocessor_config.json";

/// An encoder's preprocessing: an image is resized and cropped, and then becomes `(byte / 255 - mean) / deviation`.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The side of the preprocessed image, in pixels.
    pub side: usize,
    /// The share of the shorter side that a central square covers. Without it the whole picture is stretched.
    pub crop: Option<f64>,
    /// Whether resizing is bicubic, and not bilinear.
    pub bicubic: bool,
    /// The mean that is subtracted from each channel.
    pub mean: [f32; 3],
    /// The standard deviation that each channel is divided by.
    pub deviation: [f32; 3],
    /// Whether a crop's corner is rounded down, as in transformers, and not to the nearest pixel, as in torchvision.
    pub rounds_down: bool,
}

impl Recipe {
    /// torchvision's preprocessing for ImageNet, which is the default where a model's files give none.
    pub const USUAL: Self = Self {
        side: 224,
        crop: Some(0.875),
        bicubic: false,
        mean: [0.485, 0.456, 0.406],
        deviation: [0.229, 0.224, 0.225],
        rounds_down: false,
    };

    /// Reads the preprocessing from timm's part of `config.json`, or from [`PREPROCESSOR`].
    pub fn read(files: &Files) -> Result<Option<Self>> {
        match (&json(files, CONFIG)?["pretrained_cfg"], &json(files, PREPROCESSOR)?) {
            (Value::Null, Value::Null) => Ok(None),
            (Value::Null, given) => of_transformers(given).map(Some).ok_or(unsupported(PREPROCESSOR)),
            (given, _) => of_timm(given).map(Some).ok_or(unsupported(CONFIG)),
        }
    }
}

fn unsupported(file: &str) -> String {
    format!(
        "its {file} must scale RGB images to a square, or cut one from their middle, bilinearly or bicubically, and normalize by three means and deviations"
    )
}

fn or<T: serde::de::DeserializeOwned>(value: &Value, default: T) -> Option<T> {
    if value.is_null() { Some(default) } else { T::deserialize(value).ok() }
}

fn of_timm(given: &Value) -> Option<Recipe> {
    let usual = Recipe::USUAL;
    let ([channels, side, width], share) =
        (or(&given["input_size"], [3, usual.side, usual.side])?, or(&given["crop_pct"], 0.875)?);
    let crop = match given["crop_mode"].as_str().unwrap_or("center") {
        "center" => Some(share),
        "squash" if share == 1.0 => None,
        _ => return None,
    };
    let (mean, deviation) = (or(&given["mean"], usual.mean)?, or(&given["std"], usual.deviation)?);
    (channels == 3 && side == width).then(|| Recipe {
        side,
        crop,
        bicubic: given["interpolation"] == "bicubic",
        mean,
        deviation,
        ..usual
    })
}

fn of_transformers(given: &Value) -> Option<Recipe> {
    let kind = ["image_processor_type", "feature_extractor_type"].iter().find_map(|key| given[key].as_str());
    let square = |size: &Value| size["height"].as_u64().filter(|_| size["height"] == size["width"]);
    let any = |size: &Value| size.as_u64().or(size["shortest_edge"].as_u64()).or(square(size));
    let (size, crops) = (&given["size"], given["do_center_crop"] == true);
    let (side, crop) = match any(size).or(size.is_null().then_some(224))? {
        // From 384 pixels on, ConvNeXt's processor stretches the image and does not crop it.
        side if kind.is_some_and(|kind| kind.starts_with("ConvNext")) => {
            (side, (side < 384).then_some(or(&given["crop_pct"], 0.875)?))
        }
        side if square(size).is_some() && (!crops || any(&given["crop_size"]) == Some(side)) => (side, None),
        _ if square(size).is_some() => return None,
        short if crops => any(&given["crop_size"]).map(|side| (side, Some(side as f64 / short as f64)))?,
        side => (side, size.is_object().then_some(1.0)),
    };
    let is_on = |key: &str| given[key] != false;
    let per_channel = |key: &str, without: f32| match is_on("do_normalize") {
        true => or(&given[key], [0.5; 3]).or_else(|| Some([given[key].as_f64()? as f32; 3])),
        false => Some([without; 3]),
    };
    let factor =
        if is_on("do_rescale") { (255.0 * or(&given["rescale_factor"], 1.0 / 255.0_f64)?) as f32 } else { 255.0 };
    // In Pillow's numbering of filters, 2 is bilinear and 3 is bicubic.
    let filter = or(&given["resample"], 2).filter(|filter| [2, 3].contains(filter))?;
    Some(Recipe {
        side: side as usize,
        crop,
        bicubic: filter == 3,
        mean: per_channel("image_mean", 0.0)?.map(|mean| mean / factor),
        deviation: per_channel("image_std", 1.0)?.map(|deviation| deviation / factor),
        rounds_down: true,
    })
}

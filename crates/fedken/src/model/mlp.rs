//! Dense layers alone: for tables, for feature vectors, and above a frozen body.

use crate::Result;
use crate::method::{Architecture, Layer, Method, Model, Options, Shape};

pub const AUTO: &str = "auto";
const MOST_WEIGHTS: usize = 1 << 25;
const MOST_LAYERS: usize = 256;

pub fn method() -> Method<dyn Model> {
    Method::model("mlp", "hidden dense layers with batch norm, for tables and vectors", |options| {
        read(options).map(|architecture| move |_| architecture.clone())
    })
}

pub fn auto() -> Method<dyn Model> {
    Method::model(AUTO, "cnn for images, and mlp for tables and vectors", |options| {
        let mlp = read(options)?;
        Ok(move |input: Shape| if input.is_vector() { mlp.clone() } else { super::cnn::architecture(input) })
    })
}

pub fn read(options: &Options) -> Result<Architecture> {
    Ok(Architecture::new([], widths(options)?.into_iter().flat_map(|width| Layer::dense(width).with_norm_and_relu())))
}

/// The MLP without batch norm, since small sites whose rows differ have no batch statistics in common.
pub fn without_norm(options: &Options) -> Result<Architecture> {
    Ok(Architecture::new([], widths(options)?.into_iter().flat_map(|width| [Layer::dense(width), Layer::relu()])))
}

fn widths(options: &Options) -> Result<Vec<usize>> {
    let (options, key) = (options.all(), "model.hidden");
    let width = |text: &String| text.parse().ok().filter(|width| (1..=65_536).contains(width));
    let widths: Option<Vec<usize>> = options.list(key)?.iter().map(width).collect();
    let widths = widths.ok_or_else(|| options.invalid(key, "must list widths from 1 to 65536, as in [128, 64]"))?;
    if widths.len() > MOST_LAYERS || widths.windows(2).map(|pair| pair[0] * pair[1]).sum::<usize>() > MOST_WEIGHTS {
        let limit = format!("the limit is {MOST_LAYERS} layers with {MOST_WEIGHTS} weights between them");
        return Err(options.invalid(key, limit));
    }
    Ok(widths)
}

//! The wide dense layers of the Fed-CO2 paper's networks.

use crate::Result;
use crate::method::{Layer, Options};

pub const KEY: &str = "dense_norm";
pub const HELP: &str = "batch norm follows the dense layers too";

pub fn read(options: &Options, widths: [usize; 2]) -> Result<Vec<Layer>> {
    let norm = options.flag(KEY)?.then(Layer::norm);
    Ok(widths
        .into_iter()
        .flat_map(|width| [Some(Layer::dense(width)), norm.clone(), Some(Layer::relu())])
        .flatten()
        .collect())
}

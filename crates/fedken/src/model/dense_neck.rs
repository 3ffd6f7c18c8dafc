//! The wide dense layers of the Fed-CO2 paper's networks.

use crate::method::{Architecture, Layer, Method, Model, Shape};

/// A model of `body` followed by two dense layers of these widths.
pub fn method(name: &str, description: &str, body: Vec<Layer>, widths: [usize; 2]) -> Method<dyn Model> {
    Method::model(name, description, move |options| {
        let norm = options.flag("dense_norm")?.then(Layer::norm);
        let neck = widths.map(|width| [Some(Layer::dense(width)), norm.clone(), Some(Layer::relu())]);
        let architecture = Architecture::new(body.clone(), neck.into_iter().flatten().flatten());
        Ok(move |_: Shape| architecture.clone())
    })
    .key("dense_norm", "true", "batch norm follows the dense layers too")
}

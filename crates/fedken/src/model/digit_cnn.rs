//! The network of FedBN's and Fed-CO2's digit experiments.

use super::dense_neck;
use crate::method::{Architecture, Layer, Method, Model, Shape};

pub fn method() -> Method<dyn Model> {
    Method::model("digit-cnn", "three 5 × 5 convolutions and two wide dense layers, for 28 pixels", |options| {
        let neck = dense_neck::read(options, [2048, 512])?;
        Ok(move |_: Shape| Architecture::new(body(), neck.clone()))
    })
    .key(dense_neck::KEY, "true", dense_neck::HELP)
    .implies("data.image_size", "28")
}

fn body() -> Vec<Layer> {
    let conv = |channels| Layer::conv(channels, 5, 1, 2).with_norm_and_relu();
    let pool = [Layer::max_pool(2, 2, 0)];
    [&conv(64)[..], &pool, &conv(64), &pool, &conv(128)].concat()
}

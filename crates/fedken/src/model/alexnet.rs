//! AlexNet with batch normalization, as in FedBN's and Fed-CO2's photo experiments.

use super::dense_neck;
use crate::method::{Architecture, Layer, Method, Model, Shape};

pub fn method() -> Method<dyn Model> {
    Method::model("alexnet", "AlexNet with batch norm, for 256 pixels and at least 63", |options| {
        let neck = dense_neck::read(options, [4096, 4096])?;
        Ok(move |_: Shape| Architecture::new(body(), neck.clone()))
    })
    .key(dense_neck::KEY, "true", dense_neck::HELP)
    .implies("data.image_size", "256")
}

fn body() -> Vec<Layer> {
    let conv = |channels, size, stride, padding| Layer::conv(channels, size, stride, padding).with_norm_and_relu();
    let pool = [Layer::max_pool(3, 2, 0)];
    [
        &conv(64, 11, 4, 2)[..],
        &pool,
        &conv(192, 5, 1, 2),
        &pool,
        &conv(384, 3, 1, 1),
        &conv(256, 3, 1, 1),
        &conv(256, 3, 1, 1),
        &pool,
        &[Layer::average_pool(6)],
    ]
    .concat()
}

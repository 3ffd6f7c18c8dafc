//! AlexNet with batch normalization, as in FedBN's and Fed-CO2's photo experiments.

use super::dense_neck;
use crate::method::{Layer, Method, Model};

pub fn method() -> Method<dyn Model> {
    let conv = |channels, size, stride, padding| Layer::conv(channels, size, stride, padding).with_norm_and_relu();
    let pool = [Layer::max_pool(3, 2, 0)];
    let mut body = [&conv(64, 11, 4, 2)[..], &pool, &conv(192, 5, 1, 2), &pool].concat();
    body.extend([384, 256, 256].into_iter().flat_map(|channels| conv(channels, 3, 1, 1)));
    body.extend(pool.into_iter().chain([Layer::average_pool(6)]));
    dense_neck::method("alexnet", "AlexNet with batch norm, for 256 pixels and at least 63", body, [4096, 4096])
        .implies("data.image_size", "256")
}

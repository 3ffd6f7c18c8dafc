//! The network of FedBN's and Fed-CO2's digit experiments.

use super::dense_neck;
use crate::method::{Layer, Method, Model};

pub fn method() -> Method<dyn Model> {
    let conv = |channels| Layer::conv(channels, 5, 1, 2).with_norm_and_relu();
    let pool = [Layer::max_pool(2, 2, 0)];
    let body = [&conv(64)[..], &pool, &conv(64), &pool, &conv(128)].concat();
    let description = "three 5 × 5 convolutions and two wide dense layers, for 28 pixels";
    dense_neck::method("digit-cnn", description, body, [2048, 512]).implies("data.image_size", "28")
}

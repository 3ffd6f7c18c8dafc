//! The small network of Fed-CO2's label-skew experiments: LeNet with batch normalization.

use crate::method::{Architecture, Layer, Method, Model, Shape};

pub fn method() -> Method<dyn Model> {
    Method::model("cnn", "two 5 × 5 convolutions and two hidden dense layers, with batch norm", |_| Ok(architecture))
}

pub fn architecture(input: Shape) -> Architecture {
    let mut side = input.height.min(input.width);
    // Under 16 pixels two unpadded convolutions would leave nothing.
    let padding = if side < 16 { 2 } else { 0 };
    let mut body = Vec::new();
    for channels in [16, 32] {
        body.extend(Layer::conv(channels, 5, 1, padding).with_norm_and_relu());
        side = side + 2 * padding - 4;
        if side >= 2 {
            body.push(Layer::max_pool(2, 2, 0));
            side /= 2;
        }
    }
    Architecture::new(body, [120, 84].into_iter().flat_map(|width| Layer::dense(width).with_norm_and_relu()))
}

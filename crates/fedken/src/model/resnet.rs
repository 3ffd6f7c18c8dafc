//! ResNet-18: He et al., "Deep Residual Learning for Image Recognition", 2016.

use crate::method::{Architecture, Layer, Method, Model};

pub const NAME: &str = "resnet18";
const STAGES: [usize; 4] = [64, 128, 256, 512];

pub fn method() -> Method<dyn Model> {
    Method::model(NAME, "ResNet-18, for photos; `model.weights` gives it pretrained ones", |_| Ok(|_| architecture()))
        .implies("data.image_size", "224")
}

/// Each block's stage and place in it, its channels, and whether it halves the image.
fn blocks() -> impl Iterator<Item = ([usize; 2], usize, bool)> {
    (0..2 * STAGES.len()).map(|index| ([index / 2 + 1, index % 2], STAGES[index / 2], index > 0 && index % 2 == 0))
}

pub fn architecture() -> Architecture {
    let mut body = Layer::conv_without_bias(STAGES[0], 7, 2, 3).with_norm_and_relu().to_vec();
    body.push(Layer::max_pool(3, 2, 1));
    for (_, channels, halves) in blocks() {
        let first = Layer::conv_without_bias(channels, 3, 1 + usize::from(halves), 1).with_norm_and_relu();
        let branch = first.into_iter().chain([Layer::conv_without_bias(channels, 3, 1, 1), Layer::norm()]);
        let shortcut = halves.then(|| [Layer::conv_without_bias(channels, 1, 2, 0), Layer::norm()]);
        body.extend([Layer::residual(branch, shortcut.into_iter().flatten()), Layer::relu()]);
    }
    body.push(Layer::average_pool(1));
    Architecture::new(body, [])
}

/// What timm and torchvision call the body's tensors, in the network's own order.
pub fn torch_names() -> Vec<String> {
    let mut pairs = vec![["conv1", "bn1"].map(String::from)];
    for ([stage, block], _, halves) in blocks() {
        let layers = [["conv1", "bn1"], ["conv2", "bn2"], ["downsample.0", "downsample.1"]];
        let present = layers.into_iter().take(2 + usize::from(halves));
        pairs.extend(present.map(|pair| pair.map(|layer| format!("layer{stage}.{block}.{layer}"))));
    }
    let tensors = |[conv, norm]: [String; 2]| {
        let of_norm = ["weight", "bias", "running_mean", "running_var"].map(|tensor| format!("{norm}.{tensor}"));
        std::iter::once(format!("{conv}.weight")).chain(of_norm)
    };
    pairs.into_iter().flat_map(tensors).collect()
}

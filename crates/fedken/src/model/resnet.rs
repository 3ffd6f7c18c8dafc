//! ResNet: He et al., "Deep Residual Learning for Image Recognition", 2016.

use super::architecture::Spec;
use crate::method::{Architecture, Layer, Method, Model};

pub const NAME: &str = "resnet18";
const STAGES: [usize; 4] = [64, 128, 256, 512];

pub fn method() -> Method<dyn Model> {
    Method::model(NAME, "ResNet-18, for photos; `model.weights` gives it pretrained ones", |_| Ok(|_| architecture()))
        .implies("data.image_size", "224")
}

pub fn architecture() -> Architecture {
    let block = |index: usize| {
        let conv = |size, stride| Layer::conv_without_bias(STAGES[index / 2], size, stride, size / 2);
        let halves = index > 0 && index.is_multiple_of(2);
        (vec![conv(3, 1 + usize::from(halves)), conv(3, 1)], halves.then(|| conv(1, 2)))
    };
    stem_and_blocks(Layer::conv_without_bias(STAGES[0], 7, 2, 3), (0..2 * STAGES.len()).map(block))
}

/// Builds a ResNet from its first convolution, and the convolutions of each block's branch and shortcut.
pub fn stem_and_blocks(stem: Layer, blocks: impl Iterator<Item = (Vec<Layer>, Option<Layer>)>) -> Architecture {
    let mut body = stem.with_norm_and_relu().to_vec();
    body.push(Layer::max_pool(3, 2, 1));
    for (branch, shortcut) in blocks {
        let mut branch: Vec<Layer> = branch.into_iter().flat_map(Layer::with_norm_and_relu).collect();
        branch.pop();
        let shortcut = shortcut.into_iter().flat_map(|conv| [conv, Layer::norm()]);
        body.extend([Layer::residual(branch, shortcut), Layer::relu()]);
    }
    body.push(Layer::average_pool(1));
    Architecture::new(body, [])
}

/// A ResNet's name by its depth, which counts the first convolution and the last layer too.
pub fn name(architecture: &Architecture) -> String {
    let convs = |layer: &Layer| match &layer.0 {
        Spec::Residual { branch, .. } => branch.iter().filter(|layer| matches!(layer.0, Spec::Conv { .. })).count(),
        _ => 0,
    };
    format!("resnet{}", 2 + architecture.body.iter().map(convs).sum::<usize>())
}

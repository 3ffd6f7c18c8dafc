//! Batch norm folded into the convolution before it, for a network that only predicts.

use fedken_kernels::Norm;

use super::architecture::{Layer, Spec};
use super::{Architecture, Network};
use crate::Result;
use crate::engine::Matrix;

impl Network {
    /// A network that computes the same function, up to rounding, with each batch norm folded into its convolution.
    /// That saves a pass over the activations where no ReLU follows the norm.
    pub(crate) fn folded(&self) -> Result<Self> {
        let (mut old, mut tensors) = (self.tensors.iter(), Vec::new());
        let Architecture { body, neck } = self.architecture();
        let architecture = Architecture::new(fold(body, &mut old, &mut tensors), fold(neck, &mut old, &mut tensors));
        tensors.extend(old.cloned());
        self.rebuilt(&architecture, self.outputs(), tensors)
    }
}

/// Returns the folded layers. The tensors of `layers` are taken from `old`, and the folded ones are pushed to `new`.
fn fold(layers: &[Layer], old: &mut std::slice::Iter<Matrix>, new: &mut Vec<Matrix>) -> Vec<Layer> {
    let mut folded: Vec<Layer> = Vec::new();
    for Layer(spec) in layers {
        match (spec, folded.last_mut()) {
            (Spec::Norm, Some(Layer(Spec::Conv { bias: has_bias, .. }))) => {
                let own: Vec<&Matrix> = old.take(4).collect();
                let scale = own[0] / (own[3] + Norm::EPSILON).sqrt();
                let bias =
                    std::mem::replace(has_bias, true).then(|| new.pop()).flatten().unwrap_or_else(|| own[2] * 0.0);
                new.last_mut().into_iter().for_each(|weight| *weight = &*weight * &scale);
                new.push((bias - own[2]) * scale + own[1]);
            }
            (Spec::Residual { branch, shortcut }, _) => {
                folded.push(Layer::residual(fold(branch, old, new), fold(shortcut, old, new)))
            }
            _ => {
                let count = match spec {
                    Spec::Conv { bias, .. } => 1 + usize::from(*bias),
                    Spec::Dense { .. } => 2,
                    Spec::Norm => 4,
                    _ => 0,
                };
                new.extend(old.take(count).cloned());
                folded.push(Layer(spec.clone()));
            }
        }
    }
    folded
}

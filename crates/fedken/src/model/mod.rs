//! Networks as data. An [`Architecture`] is compiled to a plan, a [`Network`] is a plan with
//! weights, and a [`Learner`] trains one. Each built-in architecture has a file of its own.

mod alexnet;
mod architecture;
mod classifier;
mod cnn;
mod digit_cnn;
mod folding;
mod learner;
mod mlp;
mod network;
mod plan;
mod pretrained;
mod resnet;
mod settings;
#[cfg(test)]
mod tests;
mod wide_resnet;

pub use architecture::{Architecture, Layer, Model, Shape};
pub use classifier::{Classifier, Vote, best_share};
pub use learner::Learner;
pub use network::{Activations, Network, describes_channels};
pub use plan::{Kind, Op, Role, Section};
pub use pretrained::{BodyHeader, Pretrained, WeightSource};
pub use settings::ModelSettings;

use crate::registry::Method;

pub fn built_in() -> Vec<Method<dyn Model>> {
    vec![
        mlp::auto(),
        cnn::method(),
        digit_cnn::method(),
        alexnet::method(),
        wide_resnet::method(),
        resnet::method(),
        mlp::method(),
    ]
}

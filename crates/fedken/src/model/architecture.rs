//! The description of a network.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::foreign::{Foreign, ForeignBody};

/// A family of networks that `model.name` can select.
pub trait Model: Send + Sync {
    /// The layers for inputs of this shape.
    fn architecture(&self, input: Shape) -> Architecture;
}

impl<F: Fn(Shape) -> Architecture + Send + Sync> Model for F {
    fn architecture(&self, input: Shape) -> Architecture {
        self(input)
    }
}

/// The shape of one input or activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shape {
    /// Rows of pixels.
    pub height: usize,
    /// Columns of pixels.
    pub width: usize,
    /// Values per pixel.
    pub channels: usize,
}

impl Shape {
    /// A square RGB image.
    pub fn image(side: usize) -> Self {
        Self { height: side, width: side, channels: 3 }
    }

    /// A plain vector.
    pub fn vector(width: usize) -> Self {
        Self { height: 1, width: 1, channels: width }
    }

    /// Whether this is a plain vector, and not an image.
    pub fn is_vector(self) -> bool {
        self.height == 1 && self.width == 1
    }

    /// The number of values.
    pub fn size(self) -> usize {
        self.height.saturating_mul(self.width).saturating_mul(self.channels)
    }
}

/// The layers before `out`, the last dense layer, which every network has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Architecture {
    pub(super) body: Vec<Layer>,
    pub(super) neck: Vec<Layer>,
}

impl Architecture {
    /// `body` holds the convolutions and `neck` the hidden dense layers. Either may be empty.
    pub fn new(body: impl IntoIterator<Item = Layer>, neck: impl IntoIterator<Item = Layer>) -> Self {
        Self { body: body.into_iter().collect(), neck: neck.into_iter().collect() }
    }

    /// A body that runs outside fedken.
    #[doc(hidden)]
    pub fn foreign(name: &str, keys: BTreeMap<String, String>, runner: Arc<dyn Foreign>) -> Self {
        Self::new([Layer(Spec::Foreign(ForeignBody { name: name.to_lowercase(), keys, runner: Some(runner) }))], [])
    }

    pub(crate) fn foreign_body(&self) -> Option<&ForeignBody> {
        if let [Layer(Spec::Foreign(body))] = &self.body[..] { Some(body) } else { None }
    }

    /// Whether the network has no hidden layers, so that `out` reads the input itself.
    pub(crate) fn is_bare(&self) -> bool {
        self.body.is_empty() && self.neck.is_empty()
    }

    pub(crate) fn has_convolutions(&self) -> bool {
        self.body.iter().any(|layer| matches!(layer.0, Spec::Conv { .. }))
    }
}

/// One layer. Its number of inputs follows from what comes before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layer(pub(super) Spec);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "layer", rename_all = "snake_case")]
pub(super) enum Spec {
    Conv { channels: usize, size: usize, stride: usize, padding: usize, bias: bool },
    Dense { width: usize },
    Norm,
    Relu,
    MaxPool { size: usize, stride: usize, padding: usize },
    AveragePool { side: usize },
    Dropout { rate: f32 },
    Residual { branch: Vec<Layer>, shortcut: Vec<Layer> },
    Foreign(ForeignBody),
}

impl Layer {
    /// A convolution with a square window and a bias.
    pub fn conv(channels: usize, size: usize, stride: usize, padding: usize) -> Self {
        Self(Spec::Conv { channels, size, stride, padding, bias: true })
    }

    /// A convolution with a square window and no bias.
    pub fn conv_without_bias(channels: usize, size: usize, stride: usize, padding: usize) -> Self {
        Self(Spec::Conv { channels, size, stride, padding, bias: false })
    }

    /// A dense layer, which flattens its input.
    pub fn dense(width: usize) -> Self {
        Self(Spec::Dense { width })
    }

    /// Batch normalization.
    pub fn norm() -> Self {
        Self(Spec::Norm)
    }

    /// ReLU.
    pub fn relu() -> Self {
        Self(Spec::Relu)
    }

    /// Max pooling.
    pub fn max_pool(size: usize, stride: usize, padding: usize) -> Self {
        Self(Spec::MaxPool { size, stride, padding })
    }

    /// Average pooling to `side` × `side` pixels, from any size.
    pub fn average_pool(side: usize) -> Self {
        Self(Spec::AveragePool { side })
    }

    /// Dropout of this share of the values, in training.
    pub fn dropout(rate: f32) -> Self {
        Self(Spec::Dropout { rate })
    }

    /// The sum of two paths. An empty one passes its input on.
    pub fn residual(branch: impl IntoIterator<Item = Self>, shortcut: impl IntoIterator<Item = Self>) -> Self {
        Self(Spec::Residual { branch: branch.into_iter().collect(), shortcut: shortcut.into_iter().collect() })
    }

    /// This layer, followed by batch normalization and ReLU.
    pub fn with_norm_and_relu(self) -> [Self; 3] {
        [self, Self::norm(), Self::relu()]
    }
}

//! A network's body that another library runs and trains, such as PyTorch. fedken holds its tensors and its last layer.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Kind, Shape};
use crate::engine::{Matrix, Optimizer};
use crate::{Error, Result};

/// A tensor's name, kind and number of values.
type Declared = (String, Kind, usize);

/// The interface through which the Python package runs a foreign body. Tensors are in the order of its layout.
#[doc(hidden)]
pub trait Foreign: Send + Sync {
    /// The body's tensors, and its number of features.
    fn layout(&self, input: Shape) -> Result<(Vec<Declared>, usize)>;

    /// The body's initial weights.
    fn initial(&self, input: Shape, seed: u32) -> Result<Vec<Matrix>>;

    /// The features of a batch, in evaluation mode.
    fn features(&self, shape: Shape, tensors: &[Matrix], input: &Matrix) -> Result<Matrix>;

    /// Trains for one phase, and returns the trained tensors and each step's loss.
    fn train(&self, lesson: Lesson) -> Result<(Vec<Matrix>, Vec<f32>)>;

    /// Any failure of [`Self::initial`] or [`Self::features`] in this job. Their callers cannot fail, and use zeros
    /// until the job checks this.
    fn fault(&self) -> Option<Error>;
}

/// One training phase of one client, for a foreign body.
#[doc(hidden)]
pub struct Lesson<'a> {
    pub shape: Shape,
    /// The body's tensors, followed by the weight and the bias of `out`.
    pub tensors: &'a [Matrix],
    /// For each tensor, whether it is trained.
    pub trained: Vec<bool>,
    /// The outputs that the loss ranges over. Labels are indices of these.
    pub visible: &'a [usize],
    pub optimizer: Optimizer,
    pub seed: u32,
    pub batches: &'a mut (dyn Iterator<Item = Result<(Matrix, Vec<usize>)>> + Send),
}

/// A foreign body in an architecture. A model's file stores only its name and the values of its keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct ForeignBody {
    pub name: String,
    pub keys: BTreeMap<String, String>,
    #[serde(skip)]
    pub runner: Option<Arc<dyn Foreign>>,
}

impl PartialEq for ForeignBody {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for ForeignBody {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the network {}", self.name)
    }
}

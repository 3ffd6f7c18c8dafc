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

/// What the Python package gives for such a body. Tensors are in the order of its layout.
#[doc(hidden)]
pub trait Foreign: Send + Sync {
    /// Its tensors, and the number of features.
    fn layout(&self, input: Shape) -> Result<(Vec<Declared>, usize)>;

    /// First weights.
    fn initial(&self, input: Shape, seed: u32) -> Result<Vec<Matrix>>;

    /// In evaluation mode.
    fn features(&self, shape: Shape, tensors: &[Matrix], input: &Matrix) -> Result<Matrix>;

    /// Gives the trained tensors and each step's loss.
    fn train(&self, lesson: Lesson) -> Result<(Vec<Matrix>, Vec<f32>)>;

    /// A failure of [`Self::initial`] or [`Self::features`] in this job, whose callers go on with zeros until they can stop.
    fn fault(&self) -> Option<Error>;
}

/// One phase of one client.
#[doc(hidden)]
pub struct Lesson<'a> {
    pub shape: Shape,
    /// With the weight and the bias of `out` at the end.
    pub tensors: &'a [Matrix],
    /// Whether each is to be trained.
    pub trained: Vec<bool>,
    /// The outputs that the loss ranges over. Labels are indices of these.
    pub visible: &'a [usize],
    pub optimizer: Optimizer,
    pub seed: u32,
    pub batches: &'a mut (dyn Iterator<Item = Result<(Matrix, Vec<usize>)>> + Send),
}

/// A file holds its name and the values of its keys.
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

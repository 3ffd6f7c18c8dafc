//! What a method knows of a client and of its peers.

use crate::engine::Matrix;
use crate::model::Network;

/// A client, as it sees itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// Its classes.
    pub classes: Classes,
    /// Its training samples of each of the federation's classes.
    pub class_counts: Vec<usize>,
    /// The rounds that it has trained in before this one.
    pub rounds_trained: usize,
}

/// Another client.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peer {
    /// Its classes.
    pub classes: Classes,
    /// The reader's own models, with the tensors that the peer published put in.
    pub models: Vec<Network>,
}

/// Which of the federation's classes occur in a client's training data.
#[derive(Clone, Debug)]
pub struct Classes {
    own: Vec<usize>,
    visible: Vec<usize>,
    total: usize,
    /// Added to the visible logits in the loss.
    log_counts: Option<Matrix>,
    /// LogitNorm's temperature.
    logit_norm: Option<f32>,
}

impl Classes {
    pub(crate) fn new(mut own: Vec<usize>, total: usize, masked: bool) -> Self {
        own.sort_unstable();
        let visible = if masked { own.clone() } else { (0..total).collect() };
        Self { own, visible, total, log_counts: None, logit_norm: None }
    }

    /// The classes of a client that has every one.
    pub(crate) fn all(total: usize) -> Self {
        Self::new((0..total).collect(), total, true)
    }

    /// Changes the loss. With the counts of all classes it is the balanced softmax of Ren et al. (2020),
    /// and with a temperature the LogitNorm of Wei et al. (2022).
    pub(crate) fn with_loss(self, counts: Option<&[usize]>, logit_norm: Option<f32>) -> Self {
        let logs = |counts: &[usize]| {
            Matrix::row(self.visible.iter().map(|&class| (counts[class].max(1) as f32).ln()).collect())
        };
        Self { log_counts: counts.map(logs), logit_norm, ..self }
    }

    pub(crate) fn has_plain_loss(&self) -> bool {
        self.log_counts.is_none()
    }

    /// Its own classes, in ascending order.
    pub fn own(&self) -> &[usize] {
        &self.own
    }

    /// The classes that it lacks.
    pub fn external(&self) -> Vec<usize> {
        (0..self.total).filter(|&class| !self.contains(class)).collect()
    }

    /// Whether a class is its own.
    pub fn contains(&self, class: usize) -> bool {
        self.own.binary_search(&class).is_ok()
    }

    /// The classes that its loss and its prediction range over: its own, or all of them if
    /// `training.mask_external_classes` is off.
    pub fn visible(&self) -> &[usize] {
        &self.visible
    }

    /// The mean cross-entropy over the visible classes, with `training.balance_classes` and
    /// `training.logit_norm` where they are set. A sample of a class that it lacks adds zero.
    pub fn cross_entropy(&self, logits: &Matrix, labels: &[usize]) -> Matrix {
        let target = |label: &usize| self.visible.binary_search(label).ok().filter(|_| self.contains(*label));
        let mut logits = logits.select_columns(&self.visible);
        if let Some(temperature) = self.logit_norm {
            logits = logits.unit_rows() / temperature;
        }
        if let Some(log_counts) = &self.log_counts {
            logits = logits + log_counts;
        }
        logits.cross_entropy(labels.iter().map(target))
    }
}

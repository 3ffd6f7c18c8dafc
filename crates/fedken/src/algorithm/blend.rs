//! FedAvg, then each client blends what the federation knows with what it knows itself.
//!
//! The global network keeps features that all clients have in common, which the shared class
//! statistics need. A fine-tuned copy follows the client's own looks. Validation data weighs them.

use super::fedavg::FedAvg;
use crate::method::{Algorithm, Method};

pub fn method() -> Method<dyn Algorithm> {
    Method::algorithm("blend", "fedavg, blended with a fine-tuned copy and with shared class statistics", |_| {
        Ok(FedAvg)
    })
    .implies("server.optimizer", "momentum")
    .implies("server.momentum", "0.7")
    .implies("training.fine_tune_epochs", "5")
    .implies("training.fine_tune_blend", "true")
    .implies("algorithm.statistics_vote", "true")
}

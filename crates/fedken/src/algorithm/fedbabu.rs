//! FedBABU: Oh, Kim and Yun, "FedBABU: Towards Enhanced Representation for Federated Image Classification", 2022.

use crate::method::{Algorithm, Method, Network, Peer, Phase, Role, Section, Sharing, Site};

pub fn method() -> Method<dyn Algorithm> {
    Method::algorithm("fedbabu", "a shared network under a fixed random last layer, fine-tuned at the end", |_| {
        Ok(FedBabu)
    })
    .implies("training.fine_tune_epochs", "5")
}

struct FedBabu;

impl Algorithm for FedBabu {
    /// The last layer starts the same everywhere and never moves, so it need not travel.
    fn sharing(&self, _: usize, role: Role) -> Sharing {
        Sharing::averaged_if(role.section != Section::Out)
    }

    fn phases(&self, _: &Site) -> Vec<Phase> {
        vec![Phase::new("train", 0).only(|role| role.section != Section::Out)]
    }

    fn global_network(&self, models: &[Network], _: &[Peer]) -> Option<Network> {
        Some(models[0].clone())
    }
}

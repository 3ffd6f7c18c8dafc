//! Federated algorithms for neural networks, one file per paper. None owns a loop: each only answers the questions of
//! the [`Algorithm`] trait.

mod aggregator;
mod blend;
mod copa;
mod ditto;
pub mod duet;
mod fed_co2;
mod fedavg;
mod fedbabu;
mod fedbn;
mod fedopt;
mod fedper;
mod fedprox;
mod fedrep;
mod fedrod;
mod interface;
mod local;
mod moon;
mod pooled;
mod scaffold;
mod server_optimizer;
mod site;

pub use aggregator::{Aggregation, Aggregator, Average, Uploads};
pub use interface::*;
pub use local::Local;
pub use server_optimizer::ServerOptimizer;
pub use site::{Classes, Peer, Site};

use crate::config::Method;

pub fn built_in() -> Vec<Method<dyn Algorithm>> {
    vec![
        duet::method(),
        blend::method(),
        local::method(),
        fedavg::method(),
        fedprox::method(),
        fedper::method(),
        fedbn::method(),
        moon::method(),
        fedrod::method(),
        copa::method(),
        fed_co2::method(),
        ditto::method(),
        fedrep::method(),
        fedbabu::method(),
        scaffold::method(),
        fedopt::with_momentum(),
        fedopt::with_adam(),
        pooled::method(),
    ]
}

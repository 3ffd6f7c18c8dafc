//! The default for tables: a linear model, boosted trees and a network, each in a shared form and in a site's own,
//! which every site weighs by cross-validation.
//!
//! Each model is held once for every fold, and that copy never sees the fold's rows at any site. So a site can score
//! it honestly on those rows, shared part included. The copies are averaged for prediction.

mod bins;
mod boosting;
mod coordination;
mod descent;
mod linear;
mod rows;
mod shared;
mod stacking;
#[cfg(test)]
mod tests;

pub use bins::Bins;
pub use boosting::{Booster, Growth};
pub use coordination::Coordination;
pub use linear::{Penalty, Regression, mean_over_folds};
pub use rows::{FOLDS, Logits, Rows};
pub use shared::{Family, SharedModels, Summands};
pub use stacking::weigh;

use crate::method::{Algorithm, Method, ModelSpec, Role, Sharing, Start};

pub const NAME: &str = "ensemble";

pub fn method() -> Method<dyn Algorithm> {
    let description =
        "for tables: a linear model, boosted trees and a network, which each site weighs by cross-validation";
    Method::algorithm(NAME, description, |options| {
        let (mut shares, names) = ([false; 3], Family::ALL.map(|family| (family.name(), family)));
        for word in options.list("shares")?.into_iter().filter(|word| word != "none") {
            shares[options.pick("shares", &word, &names)? as usize] = true;
        }
        let shares_statistics = options.all().flag("unknown.share_statistics")?;
        [Family::Linear, Family::Trees].into_iter().for_each(|family| shares[family as usize] &= shares_statistics);
        Ok(Ensemble { shares })
    })
    .key("shares", "linear,trees,network", "the models that sites train together; each also trains all three by itself")
    .implies("data.validation", "0")
    .implies("training.rounds", "20")
    .implies("training.optimizer", "adam")
    .implies("training.learning_rate", "0.003")
    .implies("training.local_epochs", "4")
    .implies("training.batch_size", "64")
    .implies("training.schedule", "constant")
    .implies("server.optimizer", "momentum")
    .implies("server.momentum", "0.4")
}

/// It cannot be named outside this crate.
#[derive(Clone, Copy, Debug)]
pub struct Ensemble {
    shares: [bool; 3],
}

impl Ensemble {
    pub fn shares(self, family: Family) -> bool {
        self.shares[family as usize]
    }

    pub fn is_alone(self) -> bool {
        self.shares == [false; 3]
    }
}

impl Algorithm for Ensemble {
    fn models(&self) -> Vec<ModelSpec> {
        (1..=FOLDS).map(|fold| ModelSpec::new(&format!("fold-{fold}"), Start::Common)).collect()
    }

    fn sharing(&self, _: usize, _: Role) -> Sharing {
        Sharing::averaged_if(self.shares(Family::Network))
    }

    fn as_ensemble(&self) -> Option<Ensemble> {
        Some(*self)
    }
}

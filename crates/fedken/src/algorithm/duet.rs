//! The default for images from scratch: much as `blend`, with a private network beside the shared one, as in Fed-CO2.
//!
//! Where sites differ in classes the shared network knows most, and where they differ in looks the private one adds
//! much. Each site weighs them on its validation data, so no one has to say which case it is.

use crate::method::{Algorithm, Method, ModelSpec, Network, Outcome, Phase, Role, Sharing, Site, Start};

pub const NAME: &str = "duet";
const SHARED: usize = 0;
const PRIVATE: usize = 1;

pub fn method() -> Method<dyn Algorithm> {
    Method::algorithm(
        NAME,
        "for images: fedavg, a fine-tuned copy and a private network, which each site weighs",
        |_| Ok(Duet),
    )
    .implies("training.weight_decay", "0.005")
    .implies("training.augment", "auto-flip,crop")
    .implies("training.fewest_steps", "20")
    .implies("training.fine_tune_epochs", "5")
    .implies("training.fine_tune_blend", "true")
    .implies("algorithm.statistics_vote", "true")
}

struct Duet;

impl Algorithm for Duet {
    fn models(&self) -> Vec<ModelSpec> {
        vec![ModelSpec::new("model", Start::Common), ModelSpec::new("private", Start::OwnRandom)]
    }

    fn sharing(&self, model: usize, _: Role) -> Sharing {
        Sharing::averaged_if(model == SHARED)
    }

    fn phases(&self, _: &Site) -> Vec<Phase> {
        [SHARED, PRIVATE].map(|model| Phase::new("train", model)).into()
    }

    fn predictor(&self, outcome: &Outcome) -> Vec<Network> {
        let has_trained = outcome.site.rounds_trained > 0;
        outcome.models.iter().take(1 + usize::from(has_trained)).cloned().collect()
    }

    fn weighs_members(&self) -> bool {
        true
    }
}

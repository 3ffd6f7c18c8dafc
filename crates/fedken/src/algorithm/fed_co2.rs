//! Fed-CO2: Cai et al., "Fed-CO2: Cooperation of Online and Offline Models for Severe Data
//! Heterogeneity in Federated Learning", 2023.

use super::fedbn::{FedBn, STATISTICS_HELP};
use crate::Result;
use crate::method::{
    Algorithm, Matrix, Method, ModelSpec, Network, Outcome, Phase, Role, Section, Sharing, Site, Start, Step,
};

const ONLINE: usize = 0;
const OFFLINE: usize = 1;
const MUTUAL: &str = "mutual learning";

pub fn method() -> Method<dyn Algorithm> {
    let description = "a fedbn model and a private one that predict together, and can teach each other";
    Method::algorithm("fed-co2", description, |options| {
        let predictions = [
            ("validated", Prediction::Validated),
            ("paper", Prediction::Sum),
            ("online", Prediction::Only(ONLINE)),
            ("offline", Prediction::Only(OFFLINE)),
        ];
        Ok(FedCo2 {
            online: FedBn::read(options)?,
            intra_client: options.flag("intra_client")?,
            inter_client: options.flag("inter_client")?,
            offline_start: options
                .choice("offline_init", &[("random", Start::OwnRandom), ("online", Start::Common)])?,
            prediction: options.choice("prediction", &predictions)?,
        })
    })
    .key("intra_client", "false", "the two models teach each other for one pass before training")
    .key("inter_client", "false", "train through peers' offline neck and out too, which then leave each client")
    .key("norm_statistics", "private", STATISTICS_HELP)
    .key("offline_init", "random", "the offline model starts from its own random weights, or as the online one")
    .key(
        "prediction",
        "validated",
        "paper sums both models' logits, and validated weighs them on validation data; online and offline use one",
    )
}

struct FedCo2 {
    online: FedBn,
    intra_client: bool,
    inter_client: bool,
    offline_start: Start,
    prediction: Prediction,
}

#[derive(Clone, Copy)]
enum Prediction {
    Sum,
    /// The sum of both models' logits, with the weights that give the lowest validation loss.
    Validated,
    Only(usize),
}

impl Algorithm for FedCo2 {
    fn models(&self) -> Vec<ModelSpec> {
        vec![ModelSpec::new("online", Start::Common), ModelSpec::new("offline", self.offline_start)]
    }

    fn sharing(&self, model: usize, role: Role) -> Sharing {
        match model {
            ONLINE => self.online.sharing(model, role),
            _ if self.inter_client && role.section != Section::Body => Sharing::Published,
            _ => Sharing::Private,
        }
    }

    fn phases(&self, site: &Site) -> Vec<Phase> {
        let mut phases = Vec::new();
        if self.intra_client && site.rounds_trained > 0 {
            phases.extend([ONLINE, OFFLINE].map(|model| Phase::new(MUTUAL, model).epochs(1).unregularized()));
        }
        phases.extend([ONLINE, OFFLINE].map(|model| Phase::new("train", model)));
        phases
    }

    fn loss(&self, step: &Step) -> Matrix {
        if step.phase.name == MUTUAL {
            let log_probabilities = |logits: &Matrix| logits.select_columns(step.site.classes.visible()).log_softmax();
            let teacher = &step.received[if step.phase.model == ONLINE { OFFLINE } else { ONLINE }];
            let target = log_probabilities(&teacher.forward(step.input).logits);
            return (target.exp() * (&target - log_probabilities(&step.output.logits))).row_sums().mean();
        }
        step.peers.iter().fold(step.cross_entropy(), |loss, peer| {
            let head = &peer.models[OFFLINE];
            let logits = head.section(Section::Out, &head.section(Section::Neck, &step.output.body));
            loss + peer.classes.cross_entropy(&logits, step.labels)
        })
    }

    fn predictor(&self, outcome: &Outcome) -> Vec<Network> {
        match self.prediction {
            Prediction::Sum => outcome.models.to_vec(),
            Prediction::Only(model) => vec![outcome.models[model].clone()],
            Prediction::Validated => outcome.blend(&outcome.models[ONLINE], &outcome.models[OFFLINE]).to_vec(),
        }
    }

    fn check(&self, network: &Network) -> Result<()> {
        self.online.check(network)
    }
}

//! A site's side of any strategy: the plan that it goes by, its state between rounds, and its way to a finished model.

mod agreement;
mod context;
mod global;
mod inheritance;
mod newcomer;
mod plan;
mod routes;
mod shared;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub use agreement::{Agreement, BROADCAST, Download, PeerHeader};
pub use context::{ClientContext, ClientStore, OwnStatistics};
pub use newcomer::train_newcomer;
pub use plan::RunPlan;
pub use routes::{Route, Routes};
pub use shared::SharedState;

use crate::Result;
use crate::algorithm::Site;
use crate::data::{ClientData, Inputs};
use crate::encoder::Augment;
use crate::engine::spill_cache::Spillable;
use crate::engine::{Matrix, Tensors, archive};

/// One site between two rounds. Cloning it is cheap.
#[derive(Clone)]
pub struct Client {
    pub plan: Arc<RunPlan>,
    pub data: Arc<ClientData>,
    /// Each training sample with its class.
    pub samples: Arc<[(usize, usize)]>,
    pub augment: Arc<OnceLock<Augment>>,
    pub outliers: OutlierSamples,
    pub site: Site,
    last_round: Option<usize>,
    /// What no average replaces, by the names in `STATE`; none until it first trains.
    private: Option<Spillable>,
    /// Its training samples on a GPU, once it has trained on one.
    pub resident: Arc<OnceLock<Matrix>>,
}

/// Samples that join a client's batches: of the ones given, or else other clients' in the same data set.
#[derive(Clone, Default)]
pub struct OutlierSamples {
    pub inputs: Option<Arc<Inputs>>,
    pub samples: Arc<[usize]>,
}

impl OutlierSamples {
    pub fn given(inputs: Option<Arc<Inputs>>) -> Self {
        Self { samples: (0..inputs.as_ref().map_or(0, |inputs| inputs.len())).collect(), inputs }
    }
}

/// The rounds that a client has trained in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attendance {
    pub last_round: Option<usize>,
    pub rounds: usize,
}

impl Attendance {
    /// The attendance before the first round of an update.
    pub fn carried_over(self) -> Self {
        Self { last_round: None, ..self }
    }
}

/// The prefixes in a client's private state.
pub const STATE: [&str; 3] = ["kept", "parameters", "regularizer"];

/// The work of some training.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub steps: usize,
    pub images: usize,
    /// The loss, summed over steps.
    pub loss: f64,
}

/// What a round of training gave.
pub struct Update {
    /// The work on the first model.
    pub effort: Effort,
    /// The tensors that the routes let out.
    pub weights: Tensors,
    /// The strategy's own sums.
    pub summand: Tensors,
}

impl Client {
    pub fn new(plan: Arc<RunPlan>, data: ClientData, outliers: OutlierSamples) -> Self {
        let samples = plan.labelled(&data);
        Self {
            site: plan.site(&samples),
            plan,
            data: Arc::new(data),
            samples: samples.into(),
            augment: Arc::default(),
            outliers,
            last_round: None,
            private: None,
            resident: Arc::default(),
        }
    }

    pub fn attendance(&self) -> Attendance {
        Attendance { last_round: self.last_round, rounds: self.site.rounds_trained }
    }

    /// All else that changes from round to round. It never leaves the client.
    pub fn state(&self) -> Result<Tensors> {
        self.private.as_ref().map_or(Ok(Tensors::new()), Spillable::get)
    }

    pub fn restore(&mut self, attendance: Attendance, state: &Tensors) -> Result<()> {
        (self.last_round, self.site.rounds_trained) = (attendance.last_round, attendance.rounds);
        self.private = Some(self.plan.spill_cache.put(state.clone())?);
        Ok(())
    }

    /// Keeps the private state that a round has left.
    pub fn end_round(&mut self, round: usize, state: &Tensors) -> Result<()> {
        self.restore(Attendance { last_round: Some(round), rounds: self.site.rounds_trained + 1 }, state)
    }

    /// What the client last published, which is among what it keeps.
    pub fn published(&self) -> Result<Tensors> {
        Ok(self.plan.routes.published_among(&archive::under(STATE[0], &self.state()?)))
    }
}

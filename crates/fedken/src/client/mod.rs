//! All that a site does with its data: training a round, and making its model of what was shared.

mod agreement;
mod ensemble;
mod finishing;
mod gaussian;
mod global;
mod inheritance;
mod newcomer;
mod personal;
mod plan;
mod routes;
mod shared;
mod training;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub use agreement::{Agreement, BROADCAST, Download, PeerHeader};
pub use finishing::{Finishing, Fit};
pub use newcomer::train_newcomer;
pub use plan::RunPlan;
pub use routes::{Route, Routes};
pub use shared::SharedState;
pub use training::{Effort, LocalTraining};

use self::ensemble::SiteEnsemble;
use crate::algorithm::{Algorithm, Peer, Sharing, Site, Start, Step, Trained};
use crate::data::{ClientData, Inputs};
use crate::encoder::Augment;
use crate::engine::shelf::Shelved;
use crate::engine::{Matrix, Optimizer, Tensors, archive};
use crate::model::Network;
use crate::support::error::refuse;
use crate::unknown::regularizer::{ClientRound, Term};
use crate::{Result, Runtime};

/// Cloning it is cheap.
#[derive(Clone)]
pub struct Client {
    plan: Arc<RunPlan>,
    pub data: Arc<ClientData>,
    samples: Arc<[(usize, usize)]>,
    augment: Arc<OnceLock<Augment>>,
    outliers: OutlierSamples,
    pub site: Site,
    last_round: Option<usize>,
    /// What no average replaces, by the names in `STATE`; none until it first trains.
    private: Option<Shelved>,
    /// Its training samples on a GPU, once it has trained on one.
    resident: Arc<OnceLock<Matrix>>,
}

/// Samples that join its batches: of the ones given, or else other clients' in the same data set.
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
    /// As it stands before the first round of an update.
    pub fn carried_over(self) -> Self {
        Self { last_round: None, ..self }
    }
}

const STATE: [&str; 3] = ["kept", "parameters", "regularizer"];

/// What a round of training gave.
pub struct Update {
    /// Of the first model.
    pub effort: Effort,
    /// The tensors that the routes let out.
    pub weights: Tensors,
    /// The regularizer's, or those of `ensemble`.
    pub summand: Tensors,
}

/// A download, put together with what the client kept.
struct Received {
    round: usize,
    models: Vec<Network>,
    peers: Vec<Peer>,
    broadcast: Tensors,
    parameters: Tensors,
    regularizer_memory: Tensors,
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
        self.private.as_ref().map_or(Ok(Tensors::new()), Shelved::get)
    }

    pub fn restore(&mut self, attendance: Attendance, state: &Tensors) -> Result<()> {
        (self.last_round, self.site.rounds_trained) = (attendance.last_round, attendance.rounds);
        self.private = Some(self.plan.shelf.put(state.clone())?);
        Ok(())
    }

    /// What it last published, which is among what it keeps.
    pub fn published(&self) -> Result<Tensors> {
        Ok(self.plan.routes.published_among(&archive::under(STATE[0], &self.state()?)))
    }

    /// Whether its rounds leave it anything learned that no average replaces.
    pub fn has_private_weights(&self) -> bool {
        let RunPlan { routes, models, .. } = &*self.plan;
        let is_private =
            |entry: &Route| entry.sharing != Sharing::Averaged && models[entry.model].start != Start::Zeros;
        !self.plan.first_parameters().is_empty() || routes.entries.iter().any(is_private)
    }

    /// Trains one round. If it fails, the client is as it was.
    pub fn train(&mut self, download: &Download, runtime: &Runtime) -> Result<Update> {
        let RunPlan { settings, routes, .. } = &*self.plan;
        if let Some(ensemble) = settings.ensemble() {
            let update = SiteEnsemble::new(ensemble, &self.plan, &self.data, download, runtime)?.update()?;
            let attendance = Attendance { last_round: Some(download.round), rounds: self.site.rounds_trained + 1 };
            return self.restore(attendance, &Tensors::new()).map(|()| update);
        }
        let algorithm = &*settings.algorithm.method;
        let mut received = self.receive(download)?;
        let round = received.round;
        if self.last_round.map_or(0, |last| last + 1) != round {
            // It sat out, and its models may be asked to teach in evaluation mode.
            self.refresh_statistics(&mut received, runtime)?;
        }

        let local = self.local_training(&received, settings.training.optimizer_at(round), runtime);
        let mut term = self.term(&received, &local, &received.models[0])?;
        let (mut models, mut parameters) = (received.models.clone(), received.parameters.clone());
        let mut total = Effort::default();
        for phase in algorithm.phases(&self.site) {
            let Some(network) = models.get_mut(phase.model) else {
                refuse!("the phase `{}` trains model {}, which the algorithm does not hold", phase.name, phase.model);
            };
            let effort = local.run(&phase, network, &mut parameters, |step| loss(algorithm, &mut term, step))?;
            if phase.model == 0 {
                total.steps += effort.steps;
                total.loss += effort.loss;
                // A sample counts once per local epoch, and not for a phase's extra passes.
                total.images = total.images.max(if phase.epochs.is_none() { effort.images } else { 0 });
            }
        }
        algorithm.after_training(Trained {
            models: &mut models,
            received: &received.models,
            steps: total.steps,
            optimizer: local.optimizer,
            participation: download.participation,
        });

        let summand =
            settings.regularizer.method.summand(&self.site, &models[0], settings.weight_of(self.samples.len()) as f32);
        let update = Update { effort: total, weights: routes.outgoing(&models), summand };
        let parts = [routes.kept(&models), parameters, term.map_or(received.regularizer_memory, |term| term.memory())];
        let state = STATE.into_iter().zip(&parts).flat_map(|(name, part)| archive::nested(name, part)).collect();
        self.restore(Attendance { last_round: Some(round), rounds: self.site.rounds_trained + 1 }, &state)?;
        Ok(update)
    }

    fn receive(&self, download: &Download) -> Result<Received> {
        let plan = &self.plan;
        // Once it has trained, every tensor is either kept or sent, so first weights need not be drawn.
        let mut models = match self.last_round {
            Some(_) => vec![plan.initial.clone(); plan.models.len()],
            None => plan.first_models(Some(&self.data.name)),
        };
        plan.load(&mut models, &download.tensors)?;
        let state = self.state()?;
        let [kept, parameters, regularizer_memory] = STATE.map(|name| archive::under(name, &state));
        plan.load(&mut models, &kept)?;
        let parameters = if parameters.is_empty() { self.plan.first_parameters() } else { parameters };

        Ok(Received {
            round: download.round,
            peers: plan.peers(download, &models, Some(&self.data.name))?,
            models,
            broadcast: archive::under(BROADCAST, &download.tensors),
            parameters,
            regularizer_memory,
        })
    }

    /// Private running statistics describe the weights that they were gathered under, which the
    /// averages have since replaced.
    fn refresh_statistics(&self, received: &mut Received, runtime: &Runtime) -> Result<()> {
        let mut models = received.models.clone();
        let local = self.local_training(received, self.plan.settings.training.optimizer, runtime);
        for (model, network) in models.iter_mut().enumerate() {
            if self.plan.routes.has_stale_statistics(model) {
                local.measure_statistics(network, &self.plan.routes.averaged_in(model), model == 0)?;
            }
        }
        received.models = models;
        Ok(())
    }

    fn local_training<'a>(
        &'a self,
        received: &'a Received,
        optimizer: Optimizer,
        runtime: &'a Runtime,
    ) -> LocalTraining<'a> {
        let RunPlan { settings, preprocessing, .. } = &*self.plan;
        LocalTraining {
            training: &settings.training,
            optimizer,
            augment: &self.augment,
            preprocessing,
            inputs: &self.data.dataset.inputs,
            samples: &self.samples,
            resident: &self.resident,
            outliers: (self.outliers.inputs.as_deref().unwrap_or(&self.data.dataset.inputs), &self.outliers.samples),
            site: &self.site,
            received: &received.models,
            peers: &received.peers,
            on_device: OnceLock::new(),
            random: settings.random().stream("client").stream(&self.data.name).stream(received.round),
            runtime,
        }
    }

    fn term(&self, received: &Received, local: &LocalTraining, network: &Network) -> Result<Option<Box<dyn Term>>> {
        self.plan.settings.regularizer.method.begin(ClientRound {
            round: received.round,
            rounds: local.training.rounds,
            site: &self.site,
            network,
            broadcast: &received.broadcast,
            memory: &received.regularizer_memory,
            random: local.random.stream("regularizer"),
        })
    }
}

fn loss(algorithm: &dyn Algorithm, term: &mut Option<Box<dyn Term>>, step: &Step) -> Matrix {
    let extra = term.as_mut().filter(|_| step.phase.regularized).and_then(|term| term.loss(step));
    extra.into_iter().fold(algorithm.loss(step), |loss, extra| loss + extra)
}

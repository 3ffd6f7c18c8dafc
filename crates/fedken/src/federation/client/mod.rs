//! The client half. Its data and its private tensors stay in here.

mod personal;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::declaration::Entry;
use super::lesson::Effort;
use super::message::{BROADCAST, Download, Hello, Member, Upload, peer_prefix};
use super::{Blueprint, Lesson};
use crate::algorithm::{Algorithm, Peer, Sharing, Site, Start, Step, Trained};
use crate::data::{Augment, ClientData, ColumnProfile, Inputs, Part};
use crate::engine::{Matrix, Optimizer, Tensors, archive};
use crate::model::Network;
use crate::support::error::refuse;
use crate::support::shelf::Shelved;
use crate::unknown::regularizer::{ClientRound, Term};
use crate::{Result, Runtime};

/// Cloning it is cheap.
#[derive(Clone)]
pub struct Client {
    blueprint: Arc<Blueprint>,
    pub data: Arc<ClientData>,
    samples: Arc<[(usize, usize)]>,
    augment: Augment,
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

const STATE: [&str; 3] = ["kept", "parameters", "regularizer"];

/// A download, put together with what the client kept.
struct Received {
    header: Download,
    models: Vec<Network>,
    peers: Vec<Peer>,
    broadcast: Tensors,
    parameters: Tensors,
    regularizer_memory: Tensors,
}

impl Client {
    pub fn hello(data: &ClientData) -> Hello {
        let columns = data.dataset.inputs.table().map(|table| ColumnProfile::all(table, data.part(Part::Train)));
        Hello { member: Self::member(data), columns: columns.unwrap_or_default() }
    }

    pub fn member(data: &ClientData) -> Member {
        Member { name: data.name.clone(), classes: data.own_class_names(), samples: data.part(Part::Train).len() }
    }

    pub fn new(blueprint: Arc<Blueprint>, data: ClientData, outliers: OutlierSamples) -> Result<Self> {
        let agreed: Vec<Option<usize>> = data.dataset.classes.iter().map(|name| blueprint.class_index(name)).collect();
        let labelled = |&sample: &usize| Some((sample, agreed[data.dataset.class_of(sample)]?));
        let samples: Arc<[(usize, usize)]> = data.part(Part::Train).iter().filter_map(labelled).collect();
        let mut class_counts = vec![0; blueprint.classes.len()];
        samples.iter().for_each(|&(_, class)| class_counts[class] += 1);
        let classes = blueprint.class_set((0..class_counts.len()).filter(|&class| class_counts[class] > 0).collect());

        let settings = &blueprint.settings;
        let classes =
            classes.with_loss(settings.training.balance_classes.then_some(&class_counts), settings.training.logit_norm);
        Ok(Self {
            augment: settings.training.augment.settled(&data.dataset.inputs, &samples)?,
            blueprint,
            data: Arc::new(data),
            samples,
            outliers,
            site: Site { classes, class_counts, rounds_trained: 0 },
            last_round: None,
            private: None,
            resident: Arc::default(),
        })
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
        self.private = Some(self.blueprint.shelf.put(state.clone())?);
        Ok(())
    }

    /// What it last published, which is among what it keeps.
    pub fn published(&self) -> Result<Tensors> {
        Ok(self.blueprint.declaration.published_among(&archive::under(STATE[0], &self.state()?)))
    }

    fn first_parameters(&self) -> Tensors {
        let Blueprint { settings, initial, .. } = &*self.blueprint;
        settings
            .algorithm
            .method
            .parameters(initial)
            .into_iter()
            .chain(settings.regularizer.method.parameters(initial))
            .collect()
    }

    /// Whether its rounds leave it anything learned that no average replaces.
    pub fn has_private_weights(&self) -> bool {
        let Blueprint { declaration, models, .. } = &*self.blueprint;
        let is_private =
            |entry: &Entry| entry.sharing != Sharing::Averaged && models[entry.model].start != Start::Zeros;
        !self.first_parameters().is_empty() || declaration.entries.iter().any(is_private)
    }

    /// Trains one round, and gives the upload. If it fails, the client is as it was.
    pub fn train(&mut self, download: &[u8], runtime: &Runtime) -> Result<Vec<u8>> {
        let Blueprint { settings, declaration, .. } = &*self.blueprint;
        let algorithm = &*settings.algorithm.method;
        let mut received = self.receive(download)?;
        let round = received.header.round;
        if self.last_round.map_or(0, |last| last + 1) != round {
            // It sat out, and its models may be asked to teach in evaluation mode.
            self.refresh_statistics(&mut received, runtime)?;
        }

        let lesson = self.lesson(&received, settings.training.optimizer_at(round), runtime);
        let mut term = self.term(&received, &lesson, &received.models[0])?;
        let (mut models, mut parameters) = (received.models.clone(), received.parameters.clone());
        let mut total = Effort::default();
        for phase in algorithm.phases(&self.site) {
            let Some(network) = models.get_mut(phase.model) else {
                refuse!("the phase `{}` trains model {}, which the algorithm does not hold", phase.name, phase.model);
            };
            let effort = lesson.run(&phase, network, &mut parameters, |step| loss(algorithm, &mut term, step))?;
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
            optimizer: lesson.optimizer,
            participation: received.header.participation,
        });

        let header =
            Upload { round, steps: total.steps, images: total.images, loss: total.loss / total.steps.max(1) as f64 };
        let upload = archive::encode(&header, &declaration.outgoing(&models))?;
        let parts =
            [declaration.kept(&models), parameters, term.map_or(received.regularizer_memory, |term| term.memory())];
        let state = STATE.into_iter().zip(&parts).flat_map(|(name, part)| archive::nested(name, part)).collect();
        self.restore(Attendance { last_round: Some(round), rounds: self.site.rounds_trained + 1 }, &state)?;
        Ok(upload)
    }

    fn receive(&self, message: &[u8]) -> Result<Received> {
        let blueprint = &self.blueprint;
        let (header, tensors): (Download, Tensors) = archive::decode(message)?;
        // Once it has trained, every tensor is either kept or sent, so first weights need not be drawn.
        let mut models = match self.last_round {
            Some(_) => vec![blueprint.initial.clone(); blueprint.models.len()],
            None => blueprint.first_models(Some(&self.data.name)),
        };
        blueprint.load(&mut models, &tensors)?;
        let state = self.state()?;
        let [kept, parameters, regularizer_memory] = STATE.map(|name| archive::under(name, &state));
        blueprint.load(&mut models, &kept)?;
        let parameters = if self.last_round.is_some() { parameters } else { self.first_parameters() };

        let mut peers = Vec::new();
        for (index, peer) in header.peers.iter().enumerate().filter(|(_, peer)| peer.name != self.data.name) {
            let mut models = models.clone();
            blueprint.load(&mut models, &archive::under(&peer_prefix(index), &tensors))?;
            peers.push(Peer { classes: blueprint.class_set(peer.classes.clone()), models });
        }
        Ok(Received {
            header,
            models,
            peers,
            broadcast: archive::under(BROADCAST, &tensors),
            parameters,
            regularizer_memory,
        })
    }

    /// Private running statistics describe the weights that they were gathered under, which the
    /// averages have since replaced.
    fn refresh_statistics(&self, received: &mut Received, runtime: &Runtime) -> Result<()> {
        let mut models = received.models.clone();
        let lesson = self.lesson(received, self.blueprint.settings.training.optimizer, runtime);
        for (model, network) in models.iter_mut().enumerate() {
            if self.blueprint.declaration.has_stale_statistics(model) {
                lesson.measure_statistics(network, &self.blueprint.declaration.averaged_in(model), model == 0)?;
            }
        }
        received.models = models;
        Ok(())
    }

    fn lesson<'a>(&'a self, received: &'a Received, optimizer: Optimizer, runtime: &'a Runtime) -> Lesson<'a> {
        let Blueprint { settings, preprocessing, .. } = &*self.blueprint;
        Lesson {
            training: &settings.training,
            optimizer,
            augment: self.augment,
            preprocessing,
            inputs: &self.data.dataset.inputs,
            samples: &self.samples,
            resident: &self.resident,
            outliers: (self.outliers.inputs.as_deref().unwrap_or(&self.data.dataset.inputs), &self.outliers.samples),
            site: &self.site,
            received: &received.models,
            peers: &received.peers,
            random: settings.random().stream("client").stream(&self.data.name).stream(received.header.round),
            runtime,
        }
    }

    fn term(&self, received: &Received, lesson: &Lesson, network: &Network) -> Result<Option<Box<dyn Term>>> {
        self.blueprint.settings.regularizer.method.begin(ClientRound {
            round: received.header.round,
            rounds: lesson.training.rounds,
            site: &self.site,
            network,
            broadcast: &received.broadcast,
            memory: &received.regularizer_memory,
            random: lesson.random.stream("regularizer"),
        })
    }
}

fn loss(algorithm: &dyn Algorithm, term: &mut Option<Box<dyn Term>>, step: &Step) -> Matrix {
    let extra = term.as_mut().filter(|_| step.phase.regularized).and_then(|term| term.loss(step));
    extra.into_iter().fold(algorithm.loss(step), |loss, extra| loss + extra)
}

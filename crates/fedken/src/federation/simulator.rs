//! Drives both halves in one process, and holds the library's one loop over rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cpu_time::ProcessTime;

use super::{Agreement, Blueprint, Client, History, Inbox, OutlierSamples, Server, Trace};
use crate::config::Settings;
use crate::data::{ClientData, Division, Part};
use crate::support::error::refuse;
use crate::support::parallel;
use crate::support::text::counted;
use crate::unknown::regularizer::Outliers;
use crate::{Event, Result, Runtime};

/// Validation that only shows progress asks at most this many clients.
const PROGRESS_CLIENTS: usize = 100;

/// Cloning it is cheap.
#[derive(Clone)]
pub struct Simulator {
    pub blueprint: Arc<Blueprint>,
    pub server: Server,
    pub clients: Vec<Arc<Client>>,
    /// The one client that trains in the others' place, if the algorithm pools their data.
    pool: Option<Arc<Client>>,
}

/// A simulation between two rounds.
pub struct Progress {
    pub latest: Simulator,
    /// The state with the best validation accuracy, if that is the one to keep.
    pub best: Option<(f64, Simulator)>,
    pub history: History,
}

impl Progress {
    pub fn new(start: Simulator) -> Self {
        Self { latest: start, best: None, history: History::default() }
    }

    pub fn kept(&self) -> &Simulator {
        self.best.as_ref().map_or(&self.latest, |(_, best)| best)
    }

    /// Runs the rounds that are left. If one fails, all is as it was before that round.
    pub fn run(
        &mut self,
        stage: &str,
        runtime: &Runtime,
        mut after_round: impl FnMut(&Self) -> Result<()>,
    ) -> Result<()> {
        let blueprint = self.latest.blueprint.clone();
        let (rounds, evaluation) = (blueprint.settings.training.rounds, &blueprint.settings.evaluation);
        runtime.stage(stage, rounds);
        runtime.emit(Event::Advanced(self.latest.round() as u64));
        for round in self.latest.round() + 1..=rounds {
            let (processor, mut next) = (ProcessTime::now(), self.latest.clone());
            let in_round = |error: crate::Error| error.within(format!("round {round}"));
            let (mut trace, uploads) = next.train_round(runtime).map_err(in_round)?;
            let cpu_seconds = processor.elapsed().as_secs_f64();
            if let Some(testing) = evaluation.after(round, rounds) {
                next.measure(&mut trace, testing, runtime).map_err(in_round)?;
            }
            if let Some(accuracy) = trace.validation_accuracy {
                runtime.emit(Event::Validated(accuracy));
                if evaluation.keep_best && self.best.as_ref().is_none_or(|(record, _)| accuracy > *record) {
                    self.best = Some((accuracy, next.clone()));
                }
            }
            uploads.into_iter().for_each(|(client, bytes)| self.history.count_upload(client, bytes));
            self.history.cpu_seconds += cpu_seconds;
            self.history.traces.push(trace);
            self.latest = next;
            after_round(self)?;
            runtime.advance()?;
        }
        Ok(())
    }

    /// By client. Where the data is pooled, what a client uploads is its training samples.
    pub fn bytes_uploaded(&self) -> Vec<u64> {
        let of_client = |(index, client): (usize, &Arc<Client>)| match self.latest.pool {
            Some(_) => (client.data.part(Part::Train).len() * client.data.dataset.inputs.bytes_per_sample()) as u64,
            None => self.history.bytes_uploaded.get(index).copied().unwrap_or(0),
        };
        self.latest.clients.iter().enumerate().map(of_client).collect()
    }
}

impl Simulator {
    pub fn new(settings: &Settings, division: &Division) -> Result<Self> {
        let hellos: Vec<_> = division.clients.iter().map(Client::hello).collect();
        if let Some(wanted) = settings.training.clients_per_round.filter(|&wanted| wanted > hellos.len()) {
            refuse!(
                "`training.clients_per_round` is {wanted}, but there is data for only {}",
                counted(hellos.len(), "client")
            );
        }
        if settings.evaluation.keep_best
            && division.clients.iter().all(|client| client.part(Part::Validation).is_empty())
        {
            refuse!(
                "`evaluation.keep` is \"best-validation\", but no client has validation data; raise `data.validation`"
            );
        }
        Self::from_blueprint(Arc::new(Blueprint::new(settings, Agreement::of(settings, &hellos)?)?), division)
    }

    pub(super) fn from_blueprint(blueprint: Arc<Blueprint>, division: &Division) -> Result<Self> {
        let settings = &blueprint.settings;
        let all_training = || division.clients.iter().flat_map(|client| client.part(Part::Train).iter().copied());
        let given = OutlierSamples::given(division.outliers.clone());
        let mut lent: BTreeMap<BTreeSet<usize>, Arc<[usize]>> = BTreeMap::new();
        let mut client = |data: ClientData| {
            let lacking = |own: &BTreeSet<usize>| {
                all_training().filter(|&sample| !own.contains(&data.dataset.class_of(sample))).collect()
            };
            let outliers = match settings.regularizer.method.outliers() {
                Outliers::ExternalClasses => OutlierSamples {
                    inputs: None,
                    samples: lent.entry(data.own_classes()).or_insert_with_key(lacking).clone(),
                },
                _ => given.clone(),
            };
            Client::new(blueprint.clone(), data, outliers).map(Arc::new)
        };
        let clients: Vec<Arc<Client>> = division.clients.iter().cloned().map(&mut client).collect::<Result<_>>()?;
        let pool = settings.algorithm.method.pools_data().then(|| {
            let parts = [all_training().collect(), Vec::new(), Vec::new(), Vec::new()];
            // Under the first client's name, so that pooling one client changes nothing.
            client(ClientData { parts, ..division.clients[0].clone() })
        });
        let pool = pool.transpose()?;
        let trainers = if pool.is_some() { pool.as_slice() } else { &clients };
        let members = trainers.iter().map(|client| Client::member(&client.data)).collect();
        Ok(Self { server: Server::new(blueprint.clone(), members), blueprint, clients, pool })
    }

    /// The clients that take part in rounds.
    pub fn trainers(&self) -> &[Arc<Client>] {
        if self.pool.is_some() { self.pool.as_slice() } else { &self.clients }
    }

    pub fn trainers_mut(&mut self) -> &mut [Arc<Client>] {
        if self.pool.is_some() { self.pool.as_mut_slice() } else { &mut self.clients }
    }

    /// The round whose models the clients hold.
    pub fn round(&self) -> usize {
        self.server.round
    }

    /// The server's last message, from which each client makes its model.
    pub fn result(&self) -> Result<Vec<u8>> {
        self.server.result()
    }

    /// Gives the round's trace, and the bytes that each of its clients sent.
    fn train_round(&mut self, runtime: &Runtime) -> Result<(Trace, Vec<(usize, u64)>)> {
        let (start, mut server) = (Instant::now(), self.server.clone());
        let active: Vec<(usize, Client)> =
            server.draw_clients().into_iter().map(|index| (index, Client::clone(&self.trainers()[index]))).collect();
        let (mut inbox, mut uploads) = (Inbox::default(), Vec::new());
        let within = |client: &Client, error: crate::Error| error.within(format!("client `{}`", client.data.name));
        parallel::in_order(
            active.into_iter(),
            |(index, mut client)| {
                let upload =
                    client.train(&server.download(index)?, runtime).and_then(|message| server.check(index, &message));
                Ok((index, upload.map_err(|error| within(&client, error))?, client))
            },
            |(index, upload, client)| {
                uploads.push((index, upload.bytes));
                server.receive(&mut inbox, index, upload)?;
                self.trainers_mut()[index] = Arc::new(client);
                Ok(())
            },
        )?;
        let trace = server.end_round(inbox)?;
        self.server = server;
        Ok((Trace { seconds: start.elapsed().as_secs_f64(), ..trace }, uploads))
    }

    /// Validates, and tests too if that was asked for. No client changes.
    fn measure(&self, trace: &mut Trace, testing: bool, runtime: &Runtime) -> Result<()> {
        let settings = &self.blueprint.settings;
        let most = if testing || settings.evaluation.keep_best { usize::MAX } else { PROGRESS_CLIENTS };
        let asked = settings.random().stream("validation").choose(self.clients.len(), most);
        let result = self.result()?;
        let tallies =
            parallel::map(asked.into_iter(), |index| self.clients[index].accuracy(&result, testing, runtime))?;
        trace.add_tallies(&tallies, testing);
        Ok(())
    }
}

//! The server half. It sees messages, and never a client's data.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::aggregate::Average;
use super::message::{BROADCAST, Download, Member, PeerHeader, Upload, peer_prefix};
use super::{Blueprint, Trace};
use crate::algorithm::{Sharing, Start};
use crate::engine::{Tensors, archive};
use crate::support::error::refuse;
use crate::support::shelf::Shelved;
use crate::unknown::regularizer::{Observation, ServerRound};
use crate::{Error, Result};

const STATE: [&str; 4] = ["averaged", "optimizer", "regularizer", BROADCAST];
/// No algorithm's own phases make more passes than this.
const MOST_EXTRA_EPOCHS: usize = 1000;

/// Cloning it is cheap.
#[derive(Clone)]
pub struct Server {
    blueprint: Arc<Blueprint>,
    members: Arc<Vec<Member>>,
    /// Rounds done.
    pub round: usize,
    averaged: Tensors,
    /// By client, as each last sent them.
    published: BTreeMap<usize, Shelved>,
    optimizer_memory: Tensors,
    regularizer_memory: Tensors,
    broadcast: Tensors,
}

/// A round's uploads so far. The server itself does not change until the round ends, so every
/// client is sent the state that the round began with.
#[derive(Default)]
pub struct Inbox {
    average: Average,
    published: BTreeMap<usize, Shelved>,
    observations: Vec<Observation>,
    /// With sums where it will have means.
    trace: Trace,
}

/// An upload that has passed the server's checks.
#[derive(Debug)]
pub struct Checked {
    header: Upload,
    pub tensors: Tensors,
    pub bytes: u64,
}

impl Server {
    pub fn new(blueprint: Arc<Blueprint>, members: Vec<Member>) -> Self {
        Self {
            averaged: blueprint.declaration.averaged(&blueprint.first_models(None)),
            blueprint,
            members: Arc::new(members),
            round: 0,
            published: BTreeMap::new(),
            optimizer_memory: Tensors::new(),
            regularizer_memory: Tensors::new(),
            broadcast: Tensors::new(),
        }
    }

    /// All that changes from round to round, apart from the round itself and what clients published.
    pub fn state(&self) -> Tensors {
        let parts = [&self.averaged, &self.optimizer_memory, &self.regularizer_memory, &self.broadcast];
        STATE.into_iter().zip(parts).flat_map(|(name, part)| archive::nested(name, part)).collect()
    }

    pub fn published(&self, client: usize) -> Result<Tensors> {
        self.published.get(&client).map_or(Ok(Tensors::new()), Shelved::get)
    }

    pub fn restore_published(&mut self, client: usize, tensors: Tensors) -> Result<()> {
        if !tensors.is_empty() {
            self.published.insert(client, self.blueprint.shelf.put(tensors)?);
        }
        Ok(())
    }

    pub fn restore(&mut self, round: usize, state: &Tensors) -> Result<()> {
        let [averaged, optimizer_memory, regularizer_memory, broadcast] = STATE.map(|name| archive::under(name, state));
        if !averaged
            .iter()
            .map(|(name, new)| (name, new.shape()))
            .eq(self.averaged.iter().map(|(name, old)| (name, old.shape())))
        {
            refuse!("it holds the weights of another model");
        }
        *self = Self { round, averaged, optimizer_memory, regularizer_memory, broadcast, ..self.clone() };
        Ok(())
    }

    /// This round's clients, in the order that their uploads are to be received in. The largest
    /// come first, so that no thread is left with a long job at the end.
    pub fn draw_clients(&self) -> Vec<usize> {
        let mut random = self.blueprint.settings.random().stream("participants").stream(self.round);
        let mut drawn = random.choose(self.members.len(), self.clients_per_round());
        drawn.sort_by_key(|&client| Reverse(self.members[client].samples));
        drawn
    }

    /// What a client needs to train this round.
    pub fn download(&self, client: usize) -> Result<Vec<u8>> {
        let others: Vec<usize> = self.published.keys().copied().filter(|&peer| peer != client).collect();
        let mut random =
            self.blueprint.settings.random().stream("peers").stream(self.round).stream(&self.members[client].name);
        self.encode(&random.subset(&others, self.blueprint.settings.peers))
    }

    /// What any client needs to predict.
    pub fn result(&self) -> Result<Vec<u8>> {
        let wanted = self.blueprint.settings.algorithm.method.predicts_with_peers();
        self.encode(&self.published.keys().copied().filter(|_| wanted).collect::<Vec<_>>())
    }

    pub fn check(&self, client: usize, message: &[u8]) -> Result<Checked> {
        let blueprint = &self.blueprint;
        let (upload, tensors): (Upload, Tensors) = archive::decode(message)?;
        if upload.round != self.round {
            refuse!("its upload is for round {}", upload.round.saturating_add(1));
        }
        // The server's own work follows these counts.
        let most =
            self.members[client].samples.saturating_mul(blueprint.settings.training.local_epochs + MOST_EXTRA_EPOCHS);
        if upload.steps.max(upload.images) > most {
            refuse!("its upload claims {} steps on {} samples, which is more than it has", upload.steps, upload.images);
        }
        blueprint.declaration.check_upload(&tensors)?;
        Ok(Checked { header: upload, tensors, bytes: message.len() as u64 })
    }

    pub fn receive(&self, inbox: &mut Inbox, client: usize, upload: Checked) -> Result<()> {
        let (blueprint, Checked { header: upload, mut tensors, bytes }) = (&self.blueprint, upload);
        // Statistics are on a scale of their own, so they are clipped apart from the weights.
        let rule = blueprint.settings.aggregator;
        for learned in [true, false] {
            let entries = blueprint.declaration.entries.iter();
            let averaged =
                entries.filter(|entry| entry.sharing == Sharing::Averaged && entry.role.is_learned() == learned);
            rule.clip(&mut tensors, &self.averaged, averaged.map(|entry| &entry.name));
        }

        let weight = if blueprint.settings.weigh_by_size { self.members[client].samples as f64 } else { 1.0 };
        let (mut published, mut observed) = (Tensors::new(), Tensors::new());
        for entry in &blueprint.declaration.entries {
            let Some(matrix) = tensors.get(&entry.name) else { continue };
            match entry.sharing {
                Sharing::Averaged => inbox.average.add(rule, &entry.name, matrix, weight),
                Sharing::Published => drop(published.insert(entry.name.clone(), matrix.clone())),
                Sharing::Private | Sharing::Observed => {}
            }
            if entry.observed {
                observed.insert(entry.name.clone(), matrix.clone());
            }
        }
        if !published.is_empty() {
            inbox.published.insert(client, blueprint.shelf.put(published)?);
        }
        let mut network = blueprint.initial.clone();
        network.load(&blueprint.models[0].name, &observed)?;
        let classes = blueprint.class_set(self.classes_of(client));
        inbox.observations.push(Observation { classes, weight: weight as f32, steps: upload.steps, network });
        inbox.trace.clients += 1;
        inbox.trace.loss += upload.loss.clamp(-1e9, 1e9);
        inbox.trace.images += upload.images as u64;
        inbox.trace.bytes_uploaded += bytes;
        Ok(())
    }

    pub fn end_round(&mut self, mut inbox: Inbox) -> Result<Trace> {
        let Blueprint { settings, declaration, initial, models, .. } = &*self.blueprint;
        for entry in &declaration.entries {
            let Some(mut next) = inbox.average.take(settings.aggregator, &entry.name, entry.shape) else { continue };
            // Momentum could drive a variance below zero, and sums of gradients are not weights.
            if entry.role.is_learned() && models[entry.model].start != Start::Zeros {
                next = settings.server_optimizer.step(
                    &entry.name,
                    &self.averaged[&entry.name],
                    next,
                    &mut self.optimizer_memory,
                );
            }
            self.averaged.insert(entry.name.clone(), next);
        }
        self.published.append(&mut inbox.published);
        settings.regularizer.method.serve(ServerRound {
            round: self.round,
            initial,
            clients: &inbox.observations,
            memory: &mut self.regularizer_memory,
            broadcast: &mut self.broadcast,
            random: settings.random().stream("server").stream(self.round),
        })?;
        if !self.averaged.values().chain(self.broadcast.values()).all(|matrix| matrix.is_finite()) {
            return Err(Error::diverged("and the server's weights are no longer finite"));
        }
        let (learning_rate, loss) =
            (settings.training.optimizer_at(self.round).rate, inbox.trace.loss / inbox.trace.clients as f64);
        self.round += 1;
        Ok(Trace { round: self.round, learning_rate, loss, ..inbox.trace })
    }

    fn clients_per_round(&self) -> usize {
        self.blueprint.settings.training.clients_per_round.unwrap_or(usize::MAX).min(self.members.len())
    }

    fn classes_of(&self, client: usize) -> Vec<usize> {
        self.members[client].classes.iter().filter_map(|name| self.blueprint.class_index(name)).collect()
    }

    fn encode(&self, peers: &[usize]) -> Result<Vec<u8>> {
        let mut tensors = self.averaged.clone();
        tensors.extend(archive::nested(BROADCAST, &self.broadcast));
        for (index, peer) in peers.iter().enumerate() {
            tensors.extend(archive::nested(&peer_prefix(index), &self.published(*peer)?));
        }
        let peers = peers
            .iter()
            .map(|&peer| PeerHeader { name: self.members[peer].name.clone(), classes: self.classes_of(peer) });
        let participation = self.clients_per_round() as f32 / self.members.len() as f32;
        archive::encode(&Download { round: self.round, participation, peers: peers.collect() }, &tensors)
    }
}

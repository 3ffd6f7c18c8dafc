//! The networks of the folds at one site: a round of training, and tuning them by itself.

use super::{Adapted, FOLDS, Logits, SiteEnsemble, Sum, stopping_early};
use crate::Result;
use crate::client::Effort;
use crate::engine::{Matrix, Optimizer};
use crate::model::{Learner, Network};
use crate::strategy::neural::{check_finite, checked};
use crate::support::random::Random;

/// The most steps that a site makes at a time. A large site makes them on a sample of its rows.
const MOST_STEPS: usize = 32;
/// The size that a large site's batches grow to.
const LARGEST_BATCH: usize = 128;
/// The fewest steps between two looks at the held-out rows, and the most looks.
const FEWEST_IN_STRETCH: usize = 8;
const MOST_STRETCHES: usize = 30;
/// With fewer rows than this, each step is a whole pass, and a site makes a tenth as many.
const FEWEST_ROWS: usize = 10;
/// The share of the learning rate at which a site goes on with shared networks.
const TUNING_RATE: f32 = 0.25;

/// One fold's network in training.
pub(super) struct Trainee {
    learner: Learner,
    intercepts: Vec<f32>,
    fold: usize,
    /// The rows that it learns from.
    training: Vec<usize>,
    random: Random,
}

impl Trainee {
    pub fn network(&self) -> Network {
        self.learner.network().combine(self.learner.network(), |_, matrix, _| matrix.detach())
    }
}

impl SiteEnsemble<'_> {
    fn batch(&self, chosen: &[usize]) -> Matrix {
        Matrix::new(chosen.len(), self.rows.width, self.rows.inputs_of(chosen))
    }

    fn visible(&self, logits: Matrix) -> Matrix {
        if logits.columns() == self.rows.classes.len() { logits } else { logits.select_columns(&self.rows.classes) }
    }

    fn network_logits(&self, network: &Network, chosen: &[usize]) -> Logits {
        let values =
            chosen.chunks(256).flat_map(|chosen| self.visible(network.forward(&self.batch(chosen)).logits).to_vec());
        Logits { values: values.collect(), ..self.rows.logits(chosen) }
    }

    /// A fold's trainee, with its network's present intercepts and held-out logits.
    pub(super) fn trainee(
        &self,
        network: &Network,
        fold: usize,
        optimizer: Optimizer,
        random: &Random,
    ) -> (Trainee, Adapted) {
        let random = random.stream("network").stream(fold);
        let adapted = self.adapted(fold, |chosen| self.network_logits(network, chosen));
        let (learner, training) = (Learner::new(network, optimizer), self.rows.training(fold));
        (Trainee { learner, intercepts: adapted.0.clone(), fold, training, random }, adapted)
    }

    /// Makes so many passes, as far as [`MOST_STEPS`] lets it, and at least `fewest` steps.
    pub(super) fn train(&self, trainee: &mut Trainee, epochs: usize, fewest: usize) -> Result<Effort> {
        let (Trainee { learner, intercepts, training, random, .. }, mut effort) = (trainee, Effort::default());
        let (mut training, usual) = (training.clone(), self.plan.settings.training.batch_size);
        // Batch norm, which a user's network may have, cannot do with one row.
        if training.len() < 2 {
            return Ok(effort);
        }
        let wanted = training.len().saturating_mul(epochs);
        let size = (wanted / MOST_STEPS).clamp(usual, usual.max(LARGEST_BATCH)).min(training.len());
        let (intercepts, mut next) = (Matrix::row(intercepts.clone()), training.len());
        for _ in 0..wanted.div_ceil(size).clamp(fewest, MOST_STEPS) {
            self.runtime.monitor.check_stop()?;
            if next + size > training.len() {
                random.shuffle(&mut training);
                next = 0;
            }
            let chosen = &training[next..next + size];
            let logits = self.visible(learner.forward(&self.batch(chosen), random).logits) + &intercepts;
            let loss = logits.cross_entropy(chosen.iter().map(|&row| Some(self.rows.labels[row])));
            (effort.steps, effort.images) = (effort.steps + 1, effort.images + size);
            effort.loss += checked(&loss, 1)?;
            learner.step(loss);
            next += size;
        }
        check_finite(learner.network().tensors().map(|(_, matrix)| matrix)).map(|()| effort)
    }

    /// The shared networks, or else new ones, trained for as long as that helps on held-out rows.
    pub(super) fn own_networks(&self, shared: Option<&[Network]>) -> Result<(Sum, Logits)> {
        let optimizer = self.plan.settings.training.optimizer;
        let optimizer = Optimizer { rate: optimizer.rate * shared.map_or(1.0, |_| TUNING_RATE), ..optimizer };
        let look = |trainee: &Trainee| {
            let network = trainee.network();
            let held_out =
                self.network_logits(&network, &self.rows.held_out(trainee.fold)).shifted(&trainee.intercepts);
            ((network, trainee.intercepts.clone()), held_out)
        };
        let start = |fold: usize| shared.map_or(&self.plan.initial, |networks| &networks[fold]);
        let mut trainees: Vec<Trainee> =
            (0..FOLDS).map(|fold| self.trainee(start(fold), fold, optimizer, &self.random).0).collect();
        // What a site changes by itself would point at the rows of a class that few people have.
        let can_learn = self.rows.can_learn_alone();
        let is_common = |&row: &usize| can_learn && self.rows.is_common[self.rows.labels[row]];
        trainees.iter_mut().for_each(|trainee| trainee.training.retain(is_common));
        let advance = |trainee: &mut Trainee| self.train(trainee, 1, FEWEST_IN_STRETCH).map(drop);
        let most = if self.rows.len() < FEWEST_ROWS { MOST_STRETCHES / 10 } else { MOST_STRETCHES };
        let (best, held_out) = stopping_early(trainees, most, advance, look)?;
        let sum =
            Sum::of_intercepts(self.rows.width, self.rows.classes.len(), best.iter().map(|(_, intercepts)| intercepts));
        Ok((Sum { networks: best.into_iter().map(|(network, _)| network).collect(), ..sum }, held_out))
    }
}

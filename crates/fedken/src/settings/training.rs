//! The `[training]` keys, and the rates and batches that follow from them.

use std::ops::Range;

use super::ModelSettings;
use crate::Result;
use crate::config::Options;
use crate::encoder::Augment;
use crate::engine::Optimizer;

/// More passes over a handful of samples teach nothing new.
const MOST_REPEATS: usize = 5;

#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    Constant,
    Step,
    Cosine,
}

#[derive(Clone, Debug)]
pub struct Training {
    pub rounds: usize,
    pub clients_per_round: Option<usize>,
    pub local_epochs: usize,
    pub fewest_steps: usize,
    pub batch_size: usize,
    pub drop_last: bool,
    pub optimizer: Optimizer,
    pub schedule: Schedule,
    pub augment: Augment,
    pub masked: bool,
    pub balance_classes: bool,
    /// LogitNorm's temperature.
    pub logit_norm: Option<f32>,
    pub fine_tune_epochs: usize,
    pub fine_tune_rate: f32,
    pub fine_tune_blend: bool,
    pub checkpoint_every: Option<usize>,
    /// The bytes of idle clients' weights that are kept in memory.
    pub memory: usize,
}

impl Training {
    pub fn read(options: &Options) -> Result<Self> {
        let rules = [("sgd", (false, false)), ("nesterov", (true, false)), ("adam", (false, true))];
        let (nesterov, adam) = options.choice("optimizer", &rules)?;
        let rate = |key| Ok(options.optional(key, |key| options.positive(key))?.map(|rate| rate as f32));
        let usual_rate =
            if adam { 0.001 } else { 0.06 } / if ModelSettings::fine_tunes(&options.all())? { 10.0 } else { 1.0 };
        let optimizer = Optimizer {
            rate: rate("learning_rate")?.unwrap_or(usual_rate),
            weight_decay: options.number("weight_decay", 0.0..)? as f32,
            momentum: options.number("momentum", 0.0..1.0)? as f32,
            nesterov,
            adam,
        };
        let mut changes = [false; 4];
        for word in options.list("augment")?.into_iter().filter(|word| word != "none") {
            changes[options.pick("augment", &word, &[("flip", 0), ("crop", 1), ("rotate", 2), ("auto-flip", 3)])?] =
                true;
        }
        let [flip, crop, rotate, flip_if_symmetric] = changes;
        let schedules = [("constant", Schedule::Constant), ("step", Schedule::Step), ("cosine", Schedule::Cosine)];
        Ok(Self {
            rounds: options.count("rounds", 1..=10_000_000)?,
            clients_per_round: options.optional("clients_per_round", |key| options.count(key, 1..))?,
            local_epochs: options.count("local_epochs", 1..)?,
            fewest_steps: options.count("fewest_steps", ..=100_000)?,
            batch_size: options.count("batch_size", 1..)?,
            drop_last: options.flag("drop_last")?,
            optimizer,
            schedule: options.choice("schedule", &schedules)?,
            augment: Augment { flip, flip_if_symmetric, crop, rotate },
            masked: options.flag("mask_external_classes")?,
            balance_classes: options.flag("balance_classes")?,
            logit_norm: rate("logit_norm")?,
            fine_tune_epochs: options.count("fine_tune_epochs", ..)?,
            memory: options.count("memory", ..)?.saturating_mul(1 << 20),
            checkpoint_every: options.optional("checkpoint_every", |key| options.count(key, 1..))?,
            fine_tune_blend: options.flag("fine_tune_blend")?,
            fine_tune_rate: rate("fine_tune_rate")?.unwrap_or(optimizer.rate / 10.0),
        })
    }

    /// The optimizer of a round, counted from 0.
    pub fn optimizer_at(&self, round: usize) -> Optimizer {
        let factor = match self.schedule {
            Schedule::Constant => 1.0,
            Schedule::Step => {
                0.1_f64.powi(i32::from(2 * round >= self.rounds) + i32::from(6 * round >= 5 * self.rounds))
            }
            Schedule::Cosine => 0.5 + 0.5 * (std::f64::consts::PI * round as f64 / self.rounds as f64).cos(),
        };
        Optimizer { rate: (f64::from(self.optimizer.rate) * factor) as f32, ..self.optimizer }
    }

    /// How many times over a client of this size makes its passes, so as to reach `fewest_steps` in a round.
    pub fn repeats(&self, samples: usize) -> usize {
        let steps = self.batches(samples).count().saturating_mul(self.local_epochs);
        self.fewest_steps.div_ceil(steps.max(1)).clamp(1, MOST_REPEATS)
    }

    /// The batches of one pass. A very short last one joins the one before it, since batch norm
    /// makes nonsense of a few samples.
    pub fn batches(&self, samples: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let size = self.batch_size.min(samples);
        let (whole, rest) = (samples / size, samples % size);
        let count = whole + usize::from(!self.drop_last && rest >= (size / 4).max(2));
        let end = if self.drop_last { whole * size } else { samples };
        (0..count).map(move |index| index * size..if index + 1 == count { end } else { (index + 1) * size })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{assert_close, settings};

    #[test]
    fn no_batch_is_tiny_and_no_sample_is_lost() {
        let sizes = |samples, drop_last: bool| {
            let training = settings(&[&format!("training.drop_last={drop_last}")]).training;
            training.batches(samples).map(|batch| batch.len()).collect::<Vec<_>>()
        };
        assert_eq!(sizes(65, false), [32, 33]);
        assert_eq!(sizes(72, false), [32, 32, 8]);
        assert_eq!(sizes(72, true), [32, 32]);
        assert_eq!(sizes(5, true), [5]);
        for samples in 2..100 {
            let sizes = sizes(samples, false);
            assert!(sizes.iter().sum::<usize>() == samples && sizes.iter().all(|&size| size > 1));
        }
    }

    #[test]
    fn schedules_follow_their_definitions() {
        let rates = |schedule: &str, rounds: [usize; 5]| {
            let training = settings(&["training.rounds=300", "training.learning_rate=1", schedule]).training;
            rounds.map(|round| training.optimizer_at(round).rate)
        };
        assert_close(&rates("training.schedule=step", [0, 149, 150, 249, 250]), &[1.0, 1.0, 0.1, 0.1, 0.01], 1e-6);
        assert_close(&rates("training.schedule=cosine", [0, 100, 150, 200, 300]), &[1.0, 0.75, 0.5, 0.25, 0.0], 1e-6);
    }
}

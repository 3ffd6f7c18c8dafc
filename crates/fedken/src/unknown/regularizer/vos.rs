//! VOS: Du et al., "VOS: Learning What You Don't Know by Virtual Outlier Synthesis", 2022.

use std::collections::BTreeMap;

use crate::Result;
use crate::method::{
    ClassGaussians, ClientRound, Matrix, Method, Network, Random, Regularizer, Section, Step, Tensors, Term,
};

const DRAWS: usize = 10_000;
const LOG_CLASS_WEIGHTS: &str = "vos.log_class_weights";
const SLOPE: &str = "vos.slope";
const OFFSET: &str = "vos.offset";
const STEPS: &str = "steps";

pub fn method() -> Method<dyn Regularizer> {
    Method::regularizer("vos", "tell real features from the far tails of the client's own classes", |options| {
        Ok(Vos {
            weight: options.number("weight", 0.0..)? as f32,
            queue: options.count("queue", 1..)?,
            warmup_steps: options.count("warmup_steps", ..)?,
            warmup_share: options.number("warmup_share", 0.0..=1.0)?,
        })
    })
    .key("weight", "0.1", "the weight of the term")
    .key("queue", "1000", "recent features kept of each own class, or as many as the client has samples")
    .key("warmup_steps", "1000", "a client's steps before the term starts")
    .key("warmup_share", "0.4", "the share of the rounds after which it starts in any case")
    .implies("unknown.detector", "energy")
}

#[derive(Clone, Copy)]
struct Vos {
    weight: f32,
    queue: usize,
    warmup_steps: usize,
    warmup_share: f64,
}

impl Regularizer for Vos {
    fn parameters(&self, network: &Network) -> Tensors {
        let entries = [(LOG_CLASS_WEIGHTS, network.outputs(), 0.0), (SLOPE, 1, 1.0), (OFFSET, 1, 0.0)];
        entries.into_iter().map(|(name, columns, value)| (name.to_owned(), Matrix::filled(1, columns, value))).collect()
    }

    fn begin(&self, round: ClientRound) -> Result<Option<Box<dyn Term>>> {
        let kept = |name: &str| round.memory.get(name).map(Matrix::to_vec);
        let queues =
            round.site.classes.own().iter().map(|&class| (class, kept(&class.to_string()).unwrap_or_default()));
        Ok(Some(Box::new(VosTerm {
            settings: *self,
            width: round.network.feature_width(),
            queues: queues.collect(),
            steps: kept(STEPS).map_or(0, |steps| steps[0] as usize),
            late: round.round as f64 >= self.warmup_share * round.rounds as f64,
            random: round.random,
        })))
    }
}

struct VosTerm {
    settings: Vos,
    width: usize,
    /// Each class's recent feature rows, oldest first.
    queues: BTreeMap<usize, Vec<f32>>,
    steps: usize,
    late: bool,
    random: Random,
}

impl VosTerm {
    fn filled_queues(&self) -> impl Iterator<Item = (usize, Matrix)> {
        let filled = self.queues.iter().filter(|(_, rows)| !rows.is_empty());
        filled.map(|(&class, rows)| (class, Matrix::new(rows.len() / self.width, self.width, rows.clone())))
    }
}

impl Term for VosTerm {
    fn loss(&mut self, step: &Step) -> Option<Matrix> {
        for (row, label) in step.output.features.to_vec().chunks_exact(self.width).zip(step.labels) {
            self.queues.get_mut(label)?.extend(row);
        }
        for (&class, rows) in &mut self.queues {
            let capacity = self.settings.queue.min(step.site.class_counts[class]) * self.width;
            rows.drain(..rows.len().saturating_sub(capacity));
        }
        self.steps += 1;
        if self.steps <= self.settings.warmup_steps && !self.late {
            return None;
        }

        let outliers = self.made_up_features()?;
        let logits = step.output.logits.stack(&step.network.section(Section::Out, &outliers));
        let energy =
            (logits + &step.parameters[LOG_CLASS_WEIGHTS]).select_columns(step.site.classes.own()).log_sum_exp();
        let realness = energy * &step.parameters[SLOPE] + &step.parameters[OFFSET];
        // Binary cross-entropy of z equals the cross-entropy of the two logits (0, z).
        let is_real = (0..realness.rows()).map(|row| Some(usize::from(row < step.labels.len())));
        Some(Matrix::filled(realness.rows(), 1, 0.0).beside(&realness).cross_entropy(is_real) * self.settings.weight)
    }

    fn made_up_features(&mut self) -> Option<Matrix> {
        let classes: Vec<Matrix> = self.filled_queues().map(|(_, rows)| rows).collect();
        (!classes.is_empty()).then(|| ClassGaussians::fit(classes).tail_sample(DRAWS, &mut self.random))
    }

    fn memory(&self) -> Tensors {
        let queues = self.filled_queues().map(|(class, rows)| (class.to_string(), rows));
        queues.chain([(STEPS.to_owned(), Matrix::row(vec![self.steps as f32]))]).collect()
    }
}

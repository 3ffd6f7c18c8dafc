//! From the shared weights and the average of the clients to the next shared weights.

use crate::Result;
use crate::config::Options;
use crate::engine::{Matrix, Tensors};

/// Treats the difference between the clients' average and the shared weights as a gradient step.
///
/// `Adam` is as in "Adaptive Federated Optimization": β₂ = 0.99, τ = 0.001, and no bias correction.
#[derive(Clone, Copy, Debug)]
pub enum ServerOptimizer {
    Average { rate: f32 },
    Momentum { rate: f32, momentum: f32 },
    Adam { rate: f32, momentum: f32 },
}

impl ServerOptimizer {
    pub fn read(options: &Options) -> Result<Self> {
        let rate = options.optional("learning_rate", |key| options.positive(key))?.map(|rate| rate as f32);
        let momentum = options.number("momentum", 0.0..1.0)? as f32;
        let choices = [
            ("average", Self::Average { rate: rate.unwrap_or(1.0) }),
            ("momentum", Self::Momentum { rate: rate.unwrap_or(1.0), momentum }),
            ("adam", Self::Adam { rate: rate.unwrap_or(0.01), momentum }),
        ];
        options.choice("optimizer", &choices)
    }

    pub fn is_plain(self) -> bool {
        matches!(self, Self::Average { rate: 1.0 })
    }

    pub fn step(self, name: &str, current: &Matrix, average: Matrix, memory: &mut Tensors) -> Matrix {
        const TAU: f32 = 1e-3;
        let mut decayed = |moment: &str, start: f32, keep: f32, addition: Matrix| {
            let key = format!("{moment}/{name}");
            let value = memory.get(&key).map_or_else(|| &addition + start * keep, |old| old * keep + &addition);
            memory.insert(key, value.clone());
            value
        };
        match self {
            Self::Average { rate: 1.0 } => average,
            Self::Average { rate } => current + (average - current) * rate,
            Self::Momentum { rate, momentum } => current + decayed("first", 0.0, momentum, average - current) * rate,
            Self::Adam { rate, momentum } => {
                let change = average - current;
                let first = decayed("first", 0.0, momentum, &change * (1.0 - momentum));
                let second = decayed("second", TAU * TAU, 0.99, &change * &change * 0.01);
                current + first / (second.sqrt() + TAU) * rate
            }
        }
    }
}

//! What the rounds so far have measured.

use serde::{Deserialize, Serialize};

use crate::evaluation::{Accuracies, Cost, Tally};

/// One line of `rounds.jsonl`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    /// From 1.
    pub round: usize,
    pub clients: usize,
    pub learning_rate: f32,
    /// Of the first model, as a mean over the round's clients.
    pub loss: f64,
    pub images: u64,
    pub bytes_uploaded: u64,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation_accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<Accuracies>,
}

impl Trace {
    /// Adds the clients' tallies on validation data and on test data.
    pub fn add_tallies(&mut self, tallies: &[[Tally; 2]], testing: bool) {
        let over = |part: usize| Accuracies::over(tallies.iter().map(|tallies| tallies[part]));
        self.validation_accuracy = over(0).accuracy;
        self.test = testing.then(|| over(1));
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub traces: Vec<Trace>,
    pub cpu_seconds: f64,
    /// By client that trains.
    pub bytes_uploaded: Vec<u64>,
}

impl History {
    pub fn count_upload(&mut self, client: usize, bytes: u64) {
        if self.bytes_uploaded.len() <= client {
            self.bytes_uploaded.resize(client + 1, 0);
        }
        self.bytes_uploaded[client] += bytes;
    }

    pub fn cost(&self) -> Cost {
        Cost {
            train_cpu_seconds: self.cpu_seconds,
            train_wall_seconds: self.traces.iter().map(|trace| trace.seconds).sum(),
            train_images: self.traces.iter().map(|trace| trace.images).sum(),
            bytes_uploaded: self.bytes_uploaded.iter().sum(),
            ..Cost::default()
        }
    }
}

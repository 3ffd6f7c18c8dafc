//! What a run says of its data and its clients before it trains.

mod clients;
mod columns;
mod samples;

pub use clients::after_training;
pub use columns::about_columns;
pub use samples::about_samples;

use crate::config::Settings;
use crate::data::{Division, Part};
use crate::evaluation::Exam;
use crate::federation::Simulator;

/// With fewer training images than this, a pretrained body nearly always wins.
const LITTLE_DATA: usize = 5000;

pub fn before_training(settings: &Settings, division: &Division, simulator: &Simulator, exam: &Exam) -> Vec<String> {
    let mut notes = clients::about_clients(settings, simulator);
    notes.extend(about_samples(division, exam));
    notes.extend(about_columns(division));
    let samples: usize = division.clients.iter().map(|client| client.part(Part::Train).len()).sum();
    if division.dataset.are_photos && settings.model.weights.is_none() && samples < LITTLE_DATA {
        notes.push(format!(
            "{samples} images are few to train on from scratch; for photos, try --set model.weights=hf:timm/resnet18.a1_in1k"
        ));
    }
    if let Some(first) = settings.evaluation.test_from_round.filter(|&first| first > settings.training.rounds) {
        notes.push(format!(
            "the run ends before `evaluation.test_from_round`, which is {first}, so there are no late accuracies"
        ));
    }
    notes
}

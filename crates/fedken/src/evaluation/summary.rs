//! The results of a run, as `summary.json` holds them. Rates are fractions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Accuracies, ClassSummary, DetectionMeasures, Tally, by_class};
use crate::config::Detection;
use crate::data::{ClientData, Part, Skipped};
use crate::federation::{Blueprint, History, Shared};
use crate::support::numbers::mean;
use crate::support::text::hex;
use crate::unknown::Threshold;

/// The results of a run or of an evaluation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The algorithm's name; none for an exported model, as with the next two.
    pub algorithm: Option<String>,
    /// The regularizer's name.
    pub regularizer: Option<String>,
    /// The model's name.
    pub model: Option<String>,
    /// The rounds that were trained.
    pub rounds: usize,
    /// The round whose models were kept.
    pub kept_round: usize,
    /// Accuracy on test data.
    #[serde(flatten)]
    pub test: Accuracies,
    /// The mean over clients of their mean recall over classes.
    pub balanced_accuracy: Option<f64>,
    /// Each class, over all clients' test data.
    pub by_class: BTreeMap<String, ClassSummary>,
    /// Accuracy on validation data, as a mean over clients.
    pub validation_accuracy: Option<f64>,
    /// The mean of `accuracy` over the tests from `evaluation.test_from_round` on.
    pub late_accuracy: Option<f64>,
    /// The same for `pooled_accuracy`.
    pub late_pooled_accuracy: Option<f64>,
    /// How the clients did when each trained alone.
    pub alone: Option<Alone>,
    /// The results of cross-validation.
    pub folds: Option<Folds>,
    /// The detector that `predict` uses.
    pub detector: String,
    /// The false-alarm rate that was asked for.
    pub false_alarm_target: f64,
    /// The one on known test data, as a mean over clients.
    pub false_alarm_rate: Option<f64>,
    /// Detection by detector and then by unknown set, as means over clients.
    pub unknown: BTreeMap<String, BTreeMap<String, DetectionMeasures>>,
    /// The number of clients whose detection was scored.
    pub detection_clients: usize,
    /// Each client.
    pub clients: Vec<ClientSummary>,
    /// What the run took.
    pub cost: Cost,
    /// All that left a client.
    pub shared: Vec<Shared>,
    /// A hash over each client's hash of its final weights.
    pub weights_sha256: String,
    /// Files that could not be read.
    pub skipped: Vec<Skipped>,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// The same clients, each trained alone for the rounds that it was drawn for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alone {
    /// Their accuracy on test data.
    #[serde(flatten)]
    pub test: Accuracies,
    /// The share of clients whose federated model is more accurate.
    pub beaten: Option<f64>,
}

/// Accuracy on every sample, each tested by models that were trained without it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Folds {
    /// The number of folds.
    pub count: usize,
    /// Over the samples of all folds.
    #[serde(flatten)]
    pub test: Accuracies,
    /// The same for the clients trained alone.
    pub alone: Option<Accuracies>,
    /// Each fold's accuracy, as a mean over clients.
    pub by_fold: Vec<Option<f64>>,
}

/// One client's part of [`Folds`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientFolds {
    /// The samples that were tested.
    pub test: usize,
    /// The share that was labelled correctly.
    pub accuracy: Option<f64>,
    /// Its 95% interval, as if the samples were independent.
    pub accuracy_interval: Option<[f64; 2]>,
    /// The share when it trained alone.
    pub alone_accuracy: Option<f64>,
}

/// Time and traffic. `train_*` cover the rounds alone: no loading, no evaluation, no clients trained alone.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cost {
    /// From start to end.
    pub wall_seconds: f64,
    /// In the rounds.
    pub train_wall_seconds: f64,
    /// The same, summed over threads.
    pub train_cpu_seconds: f64,
    /// Samples, each once per pass, however many models saw it.
    pub train_images: u64,
    /// By all clients in all rounds.
    pub bytes_uploaded: u64,
    /// By all clients after the rounds, for detectors and thresholds.
    pub detector_bytes_uploaded: u64,
}

/// What a client holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientInfo {
    /// Its name.
    pub name: String,
    /// The classes in its training data.
    pub classes: Vec<String>,
    /// Its samples of each class, in all parts.
    pub counts: BTreeMap<String, usize>,
    /// Training samples.
    pub train: usize,
    /// Validation samples.
    pub validation: usize,
    /// Calibration samples.
    pub calibration: usize,
    /// Test samples.
    pub test: usize,
}

impl ClientInfo {
    pub(crate) fn of(data: &ClientData) -> Self {
        let [train, validation, calibration, test] = Part::ALL.map(|part| data.part(part).len());
        Self {
            name: data.name.clone(),
            classes: data.own_class_names(),
            counts: data.class_counts(),
            train,
            validation,
            calibration,
            test,
        }
    }
}

/// One client's results.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClientSummary {
    /// What it holds.
    #[serde(flatten)]
    pub info: ClientInfo,
    /// Test samples that it labelled correctly.
    pub correct: usize,
    /// Their share.
    pub accuracy: Option<f64>,
    /// The 95% interval of that share, as if the samples were independent.
    pub accuracy_interval: Option<[f64; 2]>,
    /// Its mean recall over classes.
    pub balanced_accuracy: Option<f64>,
    /// Its accuracy on validation data.
    pub validation_accuracy: Option<f64>,
    /// Its test accuracy when it trained alone.
    pub alone_accuracy: Option<f64>,
    /// Its results in cross-validation.
    pub folds: Option<ClientFolds>,
    /// What its threshold is worth.
    pub threshold: Threshold,
    /// The share of its known test data that it called unknown.
    pub false_alarm_rate: Option<f64>,
    /// Where its true false-alarm rate lies for nine in ten calibration sets of this size.
    pub false_alarm_interval: Option<[f64; 2]>,
    /// Each class in its test data.
    pub by_class: BTreeMap<String, ClassSummary>,
    /// Detection by detector and then by unknown set.
    pub unknown: BTreeMap<String, BTreeMap<String, DetectionMeasures>>,
    /// What it sent in the rounds.
    pub bytes_uploaded: u64,
    /// A hash of its final weights.
    pub weights_sha256: String,
}

impl ClientSummary {
    /// The share of unknown inputs that a detector flags, as a mean over the sets.
    #[doc(hidden)]
    pub fn caught(&self, detector: &str) -> Option<f64> {
        mean(self.unknown.get(detector)?.values().filter_map(|measures| measures.caught))
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally { correct: self.correct, total: self.info.test }
    }

    pub(crate) fn alone_tally(&self) -> Option<Tally> {
        let total = self.info.test;
        self.alone_accuracy.map(|share| Tally { correct: (share * total as f64).round() as usize, total })
    }
}

impl Summary {
    /// What can be said of a run before it is scored.
    pub(crate) fn of_rounds(blueprint: &Blueprint, history: &History, kept_round: usize) -> Self {
        let (settings, late) = (&blueprint.settings, || history.traces.iter().filter_map(|trace| trace.test));
        Self {
            algorithm: Some(settings.algorithm.name.clone()),
            regularizer: Some(settings.regularizer.name.clone()),
            model: Some(settings.model.name_for(&blueprint.preprocessing).to_owned()),
            rounds: settings.training.rounds,
            kept_round,
            late_accuracy: mean(late().filter_map(|test| test.accuracy)),
            late_pooled_accuracy: mean(late().filter_map(|test| test.pooled_accuracy)),
            cost: history.cost(),
            ..Self::default()
        }
    }

    /// This summary with other scores. What it says of the training stays.
    pub(crate) fn with_scores(self, clients: Vec<ClientSummary>, detection: &Detection) -> Self {
        let mut unknown = BTreeMap::new();
        for detector in &detection.detectors {
            let mut sets: BTreeMap<&String, Vec<DetectionMeasures>> = BTreeMap::new();
            for (set, measures) in clients.iter().filter_map(|client| client.unknown.get(&detector.name)).flatten() {
                sets.entry(set).or_default().push(*measures);
            }
            unknown.insert(
                detector.name.clone(),
                sets.into_iter().map(|(set, all)| (set.clone(), DetectionMeasures::mean(&all))).collect(),
            );
        }
        let hash = clients.iter().fold(Sha256::new(), |hash, client| hash.chain_update(&client.weights_sha256));
        Self {
            test: Accuracies::over(clients.iter().map(ClientSummary::tally)),
            validation_accuracy: mean(clients.iter().filter_map(|client| client.validation_accuracy)),
            balanced_accuracy: mean(clients.iter().filter_map(|client| client.balanced_accuracy)),
            by_class: by_class::gather(
                clients.iter().flat_map(|client| &client.by_class).map(|(name, class)| (name, class.clone())),
            ),
            alone: None,
            folds: None,
            detector: detection.detectors[0].name.clone(),
            false_alarm_target: detection.false_alarm_rate,
            false_alarm_rate: mean(clients.iter().filter_map(|client| client.false_alarm_rate)),
            unknown,
            detection_clients: clients.iter().filter(|client| !client.unknown.is_empty()).count(),
            weights_sha256: hex(&hash.finalize()),
            clients,
            ..self
        }
    }

    /// Adds how each client did alone, in the order of `clients`.
    pub(crate) fn add_alone(&mut self, tallies: &[Tally]) {
        self.clients.iter_mut().zip(tallies).for_each(|(client, tally)| client.alone_accuracy = tally.share());
        let wins = self.clients.iter().filter_map(|client| Some(f64::from(client.accuracy? > client.alone_accuracy?)));
        self.alone = Some(Alone { test: Accuracies::over(tallies.iter().copied()), beaten: mean(wins) });
    }

    /// Adds each fold's tallies by client name, federated and, unless that list is empty, alone.
    pub(crate) fn add_folds(&mut self, federated: &[BTreeMap<String, Tally>], alone: &[BTreeMap<String, Tally>]) {
        let totals = |folds: &[BTreeMap<String, Tally>]| -> Vec<Tally> {
            let of = |name| folds.iter().filter_map(|fold| fold.get(name).copied()).fold(Tally::default(), Tally::plus);
            self.clients.iter().map(|client| of(&client.info.name)).collect()
        };
        let (with, without) = (totals(federated), totals(alone));
        for ((client, with), without) in self.clients.iter_mut().zip(&with).zip(&without) {
            let (accuracy, accuracy_interval) = (with.share(), with.interval());
            client.folds =
                Some(ClientFolds { test: with.total, accuracy, accuracy_interval, alone_accuracy: without.share() });
        }
        self.folds = Some(Folds {
            count: federated.len(),
            test: Accuracies::over(with.into_iter()),
            alone: (!alone.is_empty()).then(|| Accuracies::over(without.into_iter())),
            by_fold: federated.iter().map(|fold| Accuracies::over(fold.values().copied()).accuracy).collect(),
        });
    }

    /// Takes over what scoring the same clients again does not measure.
    pub(crate) fn keep_from(&mut self, earlier: &Self) {
        if earlier.alone.is_some() {
            self.add_alone(
                &earlier.clients.iter().map(|client| client.alone_tally().unwrap_or_default()).collect::<Vec<_>>(),
            );
        }
        self.folds.clone_from(&earlier.folds);
        for (client, earlier) in self.clients.iter_mut().zip(&earlier.clients) {
            (client.folds, client.bytes_uploaded) = (earlier.folds.clone(), earlier.bytes_uploaded);
        }
    }
}

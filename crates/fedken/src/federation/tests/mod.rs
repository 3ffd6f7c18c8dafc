//! Whole federations on the tiny case of `scripts/make_reference.py`.

mod effects;
mod privacy;
mod reference;

use std::sync::Arc;

use super::{Agreement, Blueprint, Client, Progress, Simulator};
use crate::config::Settings;
use crate::data::{Division, Images, Inputs, Part};
use crate::evaluation::SiteModel;
use crate::method::{Architecture, Kind, Layer, Matrix, Method};
use crate::testing::{dataset, settings_in};
use crate::{Registry, Runtime};

const LABELS: [&[usize]; 3] = [&[0, 1, 0, 1, 0, 1, 0, 1], &[1, 1, 1, 1, 1, 2, 2, 2, 2], &[0, 0, 0, 1, 2, 2]];
const COMMON: [&str; 15] = [
    "algorithm.prediction=paper",
    "unknown.detector=msp",
    "model.name=tiny",
    "data.image_size=6",
    "data.validation=0",
    "data.calibration=0",
    "data.test=0",
    "algorithm.offline_init=online",
    "training.rounds=3",
    "training.local_epochs=2",
    "training.learning_rate=0.1",
    "training.schedule=constant",
    "training.momentum=0.5",
    "training.weight_decay=0.01",
    "unknown.regularizer=none",
];

fn scatter(index: u64) -> f64 {
    ((index * index * 7919 + index * 104_729) % 10_007) as f64 / 10_007.0
}

fn tiny_settings(assignments: &[&str]) -> Settings {
    let architecture = |_| {
        let rest = [
            Layer::max_pool(2, 2, 0),
            Layer::residual([Layer::conv_without_bias(4, 1, 1, 0)], []),
            Layer::average_pool(2),
        ];
        Architecture::new(
            Layer::conv(4, 3, 1, 1).with_norm_and_relu().into_iter().chain(rest),
            Layer::dense(6).with_norm_and_relu(),
        )
    };
    let registry = Registry::default().with_model(Method::model("tiny", "", move |_| Ok(architecture)));
    settings_in(&registry, &[&COMMON, assignments].concat()).unwrap()
}

/// The first `clients` of the three, before any round.
fn federation(settings: &Settings, clients: usize) -> Simulator {
    let samples = LABELS
        .iter()
        .enumerate()
        .flat_map(|(site, labels)| labels.iter().map(move |&class| (site, Part::Train, class)));
    let mut data = dataset(6, samples);
    let pixels = (1000..).take(data.records.len() * 108).map(|index| (scatter(index) * 256.0) as u8);
    data.inputs = Inputs::Images(Images::of(6, pixels.collect()));
    let mut division = Division::new(Arc::new(data), &settings.data, &settings.partition, &settings.random()).unwrap();
    division.clients.truncate(clients);

    let hellos: Vec<_> = division.clients.iter().map(Client::hello).collect();
    let mut blueprint = Blueprint::new(settings, Agreement::of(settings, &hellos).unwrap()).unwrap();
    let mut values = (0..).map(|index| (scatter(index) - 0.5) as f32);
    blueprint.initial =
        blueprint.initial.combine(&blueprint.initial, |role, matrix, _| match (role.kind, matrix.shape()) {
            (Kind::Linear, [rows, columns]) => {
                Matrix::new(rows, columns, values.by_ref().take(rows * columns).collect())
            }
            _ => matrix.clone(),
        });
    Simulator::from_blueprint(Arc::new(blueprint), &division).unwrap()
}

struct Finished {
    losses: Vec<f32>,
    models: Vec<SiteModel>,
    simulator: Simulator,
}

impl Finished {
    fn hashes(&self) -> Vec<String> {
        self.models.iter().map(SiteModel::weights_sha256).collect()
    }
}

fn finish(simulator: Simulator) -> Finished {
    let (runtime, mut progress) = (Runtime::default(), Progress::new(simulator));
    progress.run("", &runtime, |_| Ok(())).unwrap();
    let (simulator, losses) =
        (progress.latest, progress.history.traces.iter().map(|trace| trace.loss as f32).collect());
    let result = simulator.result().unwrap();
    let models = simulator.clients.iter().map(|client| client.finish(&result, &runtime).unwrap()).collect();
    Finished { losses, models, simulator }
}

fn train(assignments: &[&str]) -> Finished {
    finish(federation(&tiny_settings(assignments), 3))
}

//! Whole federations on the tiny case of `scripts/make_reference.py`.

mod budget;
mod effects;
mod privacy;
mod reference;

use std::sync::Arc;

use crate::client::{Client, RunPlan};
use crate::data::{Division, Images, Inputs, Part};
use crate::federation::{Program, Request, Scope, protected};
use crate::method::{Architecture, Kind, Layer, Matrix, Method};
use crate::predictor::SiteModel;
use crate::protocol::DeclaredStep;
use crate::settings::Settings;
use crate::simulation::{SimulatedSite, Simulator};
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

fn agree(settings: &Settings, division: &Division) -> Program {
    let runtime = &Runtime::default();
    let simulator = Simulator::new(settings, division, runtime);
    Program::agree(&mut simulator.backend(), &settings.clone().into(), &[], runtime).unwrap()
}

/// What the first site sends, but for its noise: another site is asked before it, and draws for both.
fn exact(division: &Division, program: &Program, declared: &DeclaredStep, request: &dyn Request) -> Vec<u8> {
    let runtime = &Runtime::default();
    let simulator = &Simulator::new(&program.plan.settings, division, runtime);
    let site = SimulatedSite { simulator, index: 0, settle: None, asked: &[1, 0] };
    protected::answer(request, None, declared, &site.participant(Scope::of(&program.plan))).unwrap()
}

/// The first `clients` of the three, before any round.
fn federation(settings: &Settings, clients: usize) -> (Program, Division) {
    let samples = |site: usize| LABELS[site].iter().map(move |&class| (site, Part::Train, class));
    let mut data = dataset(6, (0..LABELS.len()).flat_map(samples));
    let pixels = (1000..).take(data.records.len() * 108).map(|index| (scatter(index) * 256.0) as u8);
    data.inputs = Inputs::Images(Images::of(6, pixels.collect()));
    let mut division = Division::new(Arc::new(data), &settings.data, &settings.partition, &settings.random()).unwrap();
    division.clients.truncate(clients);

    let mut program = agree(settings, &division);
    let plan = Arc::get_mut(&mut program.plan).unwrap();
    let mut values = (0..).map(|index| (scatter(index) - 0.5) as f32);
    plan.initial = plan.initial.combine(&plan.initial, |role, matrix, _| match (role.kind, matrix.shape()) {
        (Kind::Linear, [rows, columns]) => Matrix::new(rows, columns, values.by_ref().take(rows * columns).collect()),
        _ => matrix.clone(),
    });
    (program, division)
}

struct Finished {
    losses: Vec<f32>,
    models: Vec<SiteModel>,
    clients: Vec<Arc<Client>>,
    plan: Arc<RunPlan>,
}

impl Finished {
    fn hashes(&self) -> Vec<String> {
        self.models.iter().map(SiteModel::weights_sha256).collect()
    }
}

fn finish((program, division): (Program, Division)) -> Finished {
    let (runtime, mut progress, plan) = (&Runtime::default(), program.start(), program.plan.clone());
    let simulator = Simulator::new(&program.plan.settings, &division, runtime);
    program.run_rounds(&mut simulator.backend(), &mut progress, "", runtime, |_| Ok(())).unwrap();
    let result = progress.latest.result().unwrap();
    let losses = progress.history.traces.iter().map(|trace| trace.loss as f32).collect();
    let clients: Vec<_> =
        (0..division.clients.len()).map(|index| simulator.client(&plan, index, result.round)).collect();
    let model = |client: &Arc<Client>| plan.rounds().unwrap().interim_model(client, &result, true, runtime).unwrap();
    let models = clients.iter().map(model).collect();
    Finished { losses, models, clients, plan }
}

fn train(assignments: &[&str]) -> Finished {
    finish(federation(&tiny_settings(assignments), 3))
}

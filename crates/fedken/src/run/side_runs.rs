//! Trainings beside a run's own, of which only the test results are kept: alone, and by folds.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Job;
use super::job::{agree, divide, trains_alone_too};
use crate::data::{Division, Part};
use crate::engine::{Tensors, archive};
use crate::evaluation::{Accuracies, ClientFolds, ClientSummary, Folds, TestSets};
use crate::federation::{Program, Progress};
use crate::predictor::Tally;
use crate::settings::Settings;
use crate::simulation::{Checkpoint, Origin, Simulator};
use crate::store::Fingerprint;
use crate::{Result, Runtime};

/// By client name.
type Tallies = BTreeMap<String, Tally>;

#[derive(Default)]
pub struct SideRuns {
    /// Whether the run shares nothing, and so is its own baseline.
    is_alone: bool,
    alone: Option<Tallies>,
    folds: Vec<Tallies>,
    folds_alone: Vec<Tallies>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    tallies: Tallies,
    #[serde(default)]
    origin: Origin,
}

fn over_folds(folds: &[Tallies], client: &str) -> Tally {
    folds.iter().filter_map(|fold| fold.get(client).copied()).fold(Tally::default(), Tally::plus)
}

impl SideRuns {
    /// From real sites' results in each fold.
    pub fn of_folds(folds: &[Vec<ClientSummary>]) -> Self {
        let tallies = |tally: fn(&ClientSummary) -> Option<Tally>| {
            let of_fold = |fold: &Vec<ClientSummary>| {
                fold.iter().filter_map(|site| Some((site.info.name.clone(), tally(site)?))).collect()
            };
            let all: Vec<Tallies> = folds.iter().map(of_fold).collect();
            if all.iter().all(Tallies::is_empty) { Vec::new() } else { all }
        };
        Self {
            folds: tallies(|site| Some(site.tally())),
            folds_alone: tallies(ClientSummary::alone_tally),
            ..Self::default()
        }
    }

    pub fn add_to(&self, client: &mut ClientSummary) {
        let name = &client.info.name;
        client.alone_accuracy =
            self.alone.as_ref().map_or(client.accuracy.filter(|_| self.is_alone), |alone| alone.get(name)?.share());
        self.add_folds_to(client);
    }

    pub fn add_folds_to(&self, client: &mut ClientSummary) {
        let name = &client.info.name;
        client.folds = (!self.folds.is_empty()).then(|| {
            let (with, alone_accuracy) = (over_folds(&self.folds, name), over_folds(&self.folds_alone, name).share());
            ClientFolds { test: with.total, accuracy: with.share(), accuracy_interval: with.interval(), alone_accuracy }
        });
    }

    pub fn folds<'a>(&self, clients: impl Iterator<Item = &'a String> + Clone) -> Option<Folds> {
        let over = |folds| Accuracies::over(clients.clone().map(|name| over_folds(folds, name)));
        (!self.folds.is_empty()).then(|| Folds {
            count: self.folds.len(),
            test: over(&self.folds),
            alone: (!self.folds_alone.is_empty()).then(|| over(&self.folds_alone)),
            by_fold: self.folds.iter().map(|fold| Accuracies::over(fold.values().copied()).accuracy).collect(),
        })
    }
}

impl Job {
    /// Each is kept in `folder` as it finishes, and has its checkpoints there until then.
    pub fn side_runs(&self, alone: bool, inputs: &Fingerprint, folder: &Path, runtime: &Runtime) -> Result<SideRuns> {
        let run = |name: String, settings: &Settings, division: &Division| {
            let (stem, origin) = (
                format!("{}-{}", name.replace(' ', "-"), settings.training.rounds),
                Origin::new(inputs.clone(), settings),
            );
            let (state, result) = (folder.join(&stem), folder.join(stem + ".safetensors"));
            if result.exists() {
                let is_own = |(stored, _): (Stored, _)| {
                    stored.origin.check_same(&origin, &result, folder).map(|()| stored.tallies)
                };
                return archive::load(&result)
                    .and_then(is_own)
                    .map_err(|error| error.followed_by("Without that file, it is trained again"));
            }
            let train = |program: &Program, simulator: &Simulator, progress: &mut Progress| {
                Checkpoint::open((state.clone(), None), origin.clone(), simulator, progress)?.run(
                    program,
                    progress,
                    &name,
                    |_| Ok(()),
                )
            };
            let tallies = side_run(settings, division, train, runtime).map_err(|error| error.within(&name))?;
            let stored = Stored { tallies, origin };
            archive::save(&result, &stored, &Tensors::new())?;
            let _ = std::fs::remove_dir_all(state);
            Ok(stored.tallies)
        };
        let by_itself = alone.then(|| self.settings.alone(&runtime.registry)).transpose()?;
        let by_itself = by_itself.filter(|alone| alone.training_identity() != self.settings.training_identity());
        let mut runs = SideRuns { is_alone: alone && by_itself.is_none(), ..SideRuns::default() };
        runs.alone =
            by_itself.as_ref().map(|settings| run("training alone".into(), settings, &self.division)).transpose()?;
        let Some(count) = self.settings.evaluation.folds else { return Ok(runs) };
        // Each fold takes its own shots from all that a client has.
        let mut whole = self.settings.clone();
        let whole =
            whole.data.shots.take().map(|_| divide(&whole, self.division.dataset.clone(), runtime)).transpose()?;
        for (division, fold) in whole
            .as_ref()
            .unwrap_or(&self.division)
            .folds(count, &self.settings.data, &self.settings.random())
            .iter()
            .zip(1..)
        {
            runs.folds.push(run(format!("fold {fold} of {count}"), &self.settings, division)?);
            if let Some(settings) = &by_itself {
                runs.folds_alone.push(run(format!("fold {fold} of {count} alone"), settings, division)?);
            }
        }
        Ok(runs)
    }
}

/// How the one client of `division` does when it trains alone for so many rounds, if that is wanted and means something.
pub fn alone_at_site(
    settings: &Settings,
    division: &Division,
    rounds: usize,
    runtime: &Runtime,
) -> Result<Option<f64>> {
    if !trains_alone_too(settings, division) || division.clients[0].own_classes().len() < 2 {
        return Ok(None);
    }
    let mut alone = settings.alone(&runtime.registry)?;
    alone.training.rounds = rounds.max(1).min(alone.training.rounds);
    alone.evaluation.keep_best &= !division.clients[0].part(Part::Validation).is_empty();
    let train = |program: &Program, simulator: &Simulator, progress: &mut Progress| {
        program.run_rounds(&mut simulator.backend(), progress, "training alone", runtime, |_| Ok(()))
    };
    Ok(side_run(&alone, division, train, runtime)?.into_values().next().and_then(Tally::share))
}

/// Trains through `train`, and tests each client's final model.
fn side_run(
    settings: &Settings,
    division: &Division,
    train: impl FnOnce(&Program, &Simulator, &mut Progress) -> Result<()>,
    runtime: &Runtime,
) -> Result<Tallies> {
    let (mut settings, clients) = (settings.for_accuracy(&runtime.registry)?, division.clients.len());
    // A fold may be without a client or two.
    settings.training.clients_per_round = settings.training.clients_per_round.map(|count| count.min(clients));
    let test_sets = TestSets::new(&settings.detection, division, &settings.reader(), &settings.random(), runtime)?
        .without_unknown_inputs();

    let (program, simulator) = (agree(&settings, division, runtime)?, Simulator::new(&settings, division, runtime));
    let mut progress = program.start();
    train(&program, &simulator, &mut progress)?;
    let shared =
        program.gather(&mut simulator.backend(), progress.kept().result()?, &mut progress.history, runtime)?.shared;
    let score = |index: usize, model: &_, detectors: &_| {
        test_sets.score(index, (model, detectors), &division.clients[index], runtime)
    };
    let mut tallies = Tallies::new();
    let collect = |_, client: ClientSummary| _ = tallies.insert(client.info.name.clone(), client.tally());
    program.finish(&mut simulator.settling(&score), &shared, (0..clients).collect(), collect, runtime)?;
    Ok(tallies)
}

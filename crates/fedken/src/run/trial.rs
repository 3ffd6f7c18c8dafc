//! Trainings beside a run's own, of which only the test results are kept: alone, and by folds.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::checkpoint::Checkpoint;
use super::{Fingerprint, Job};
use crate::config::{Detection, Settings};
use crate::data::{Division, Part};
use crate::engine::{Tensors, archive};
use crate::evaluation::Tally;
use crate::federation::{Progress, Simulator};
use crate::support::parallel;
use crate::{Result, Runtime};

/// By client name.
pub type Tallies = BTreeMap<String, Tally>;

#[derive(Default)]
pub struct Trials {
    pub alone: Option<Tallies>,
    pub folds: Vec<Tallies>,
    pub folds_alone: Vec<Tallies>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    tallies: Tallies,
}

impl Job {
    /// The settings of training alone, unless those are the run's own.
    pub fn alone_settings(&self, runtime: &Runtime) -> Result<Option<Settings>> {
        let alone = self.settings.alone(&runtime.registry)?;
        Ok(Some(alone).filter(|alone| alone.training_identity() != self.settings.training_identity()))
    }

    /// Each is kept in `folder` as it finishes, and has its checkpoints there until then.
    pub fn trials(&self, alone: bool, folder: &Path, runtime: &Runtime) -> Result<Trials> {
        let run = |name: String, settings: &Settings, division: &Division| {
            let stem = format!("{}-{}", name.replace(' ', "-"), settings.training.rounds);
            let (state, result) = (folder.join(&stem), folder.join(stem + ".safetensors"));
            if result.exists() {
                return archive::load::<Stored>(&result)
                    .map(|(stored, _)| stored.tallies)
                    .map_err(|error| error.followed_by("Without that file, it is trained again"));
            }
            let train = |progress: &mut Progress| {
                Checkpoint::open(&state, Fingerprint::default(), progress)?.run(progress, &name, runtime, |_| Ok(()))
            };
            let stored =
                Stored { tallies: trial(settings, division, train, runtime).map_err(|error| error.within(&name))? };
            archive::save(&result, &stored, &Tensors::new())?;
            let _ = std::fs::remove_dir_all(state);
            Ok(stored.tallies)
        };
        let (mut trials, by_itself) = (Trials::default(), self.alone_settings(runtime)?.filter(|_| alone));
        trials.alone =
            by_itself.as_ref().map(|settings| run("training alone".into(), settings, &self.division)).transpose()?;
        let count = self.settings.evaluation.folds.unwrap_or(0);
        for (division, fold) in self.folds().iter().zip(1..) {
            trials.folds.push(run(format!("fold {fold} of {count}"), &self.settings, division)?);
            if let Some(settings) = &by_itself {
                trials.folds_alone.push(run(format!("fold {fold} of {count} alone"), settings, division)?);
            }
        }
        Ok(trials)
    }

    fn folds(&self) -> Vec<Division> {
        let Settings { evaluation, data, .. } = &self.settings;
        evaluation.folds.map(|count| self.division.folds(count, data, &self.settings.random())).unwrap_or_default()
    }
}

/// Trains through `train`, and tests each client's final model.
pub fn trial(
    settings: &Settings,
    division: &Division,
    train: impl FnOnce(&mut Progress) -> Result<()>,
    runtime: &Runtime,
) -> Result<Tallies> {
    let mut settings = settings.clone();
    // A fold may be without a client or two.
    settings.training.clients_per_round =
        settings.training.clients_per_round.map(|count| count.min(division.clients.len()));
    let mut progress = Progress::new(Simulator::new(&settings, division)?);
    train(&mut progress)?;
    let (clients, result) = (&progress.kept().clients, progress.kept().result()?);
    let finish = |index: usize| clients[index].finish(&result, runtime);
    let mut voting = Vec::new();
    if settings.detection.voter.is_some() {
        voting = parallel::map(0..clients.len(), finish)?;
        let detection = Detection { detectors: Vec::new(), ..settings.detection.clone() };
        let fits =
            detection.learn(&division.clients, |index| Ok(voting[index].clone()), &settings.random(), runtime)?;
        for (index, model) in voting.iter_mut().enumerate() {
            model.classifier.vote = fits.get(index)?.vote;
        }
    }
    let tallies = parallel::map(division.clients.iter().enumerate(), |(index, data)| {
        let model = voting.get(index).cloned().map_or_else(|| finish(index), Ok)?;
        Ok((data.name.clone(), model.accuracy(&data.dataset, data.part(Part::Test), runtime)?))
    })?;
    Ok(tallies.into_iter().collect())
}

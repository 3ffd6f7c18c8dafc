//! From settings to a finished run: rounds → personal models → thresholds → scores → report.

use std::path::Path;
use std::time::Instant;

use super::checkpoint::Checkpoint;
use super::trial::Trials;
use super::{Folder, IfExists, Job, Run, SharedState, advice};
use crate::config::{Config, Settings};
use crate::evaluation::{SiteModel, Summary};
use crate::federation::Progress;
use crate::report::{self, Details};
use crate::support::parallel;
use crate::{Error, Result, Runtime};

const ROUNDS: &str = "training.rounds";
/// These may differ when a run is resumed. The data is known by its content.
pub const FREE_KEYS: [&str; 7] = [
    "training.memory",
    "deployment.timeout",
    "deployment.quorum",
    "data.path",
    "data.memory",
    "training.checkpoint_every",
    ROUNDS,
];
/// So may these, until it is finished: they only add to it.
const LATE_KEYS: [&str; 2] = ["evaluation.alone", "evaluation.folds"];

/// Trains a model for each client, and keeps the run in the folder `out`.
///
/// With [`IfExists::Resume`], a run that was stopped in any way goes on from its last checkpoint to
/// the weights of an unbroken one. A finished run is opened, or extended if `training.rounds` is larger.
pub fn train(config: &Config, out: impl AsRef<Path>, if_exists: IfExists, runtime: &Runtime) -> Result<Run> {
    let start = Instant::now();
    let folder = Folder(out.as_ref().to_owned());
    let check = |settings: &Settings| match if_exists == IfExists::Resume && folder.is_started() {
        true => check_same_settings(settings, &folder),
        false => folder.check_free(),
    };
    check(&Settings::new(config, &runtime.registry)?)?;
    runtime.install(|| {
        let job = Job::read(Settings::load(config, runtime)?, runtime)?;
        let _lock = folder.lock(false)?;
        check(&job.settings)?;
        if folder.is_finished() {
            folder.manifest()?.inputs.check_same(&job.inputs(), &folder.0)?;
        }
        if !folder.is_finished() || folder.summary()?.rounds < job.settings.training.rounds {
            runtime.tell(&job.notes);
            job.train(&folder, Purpose::Own, start, runtime)?;
        }
        Run::open(&folder.0)
    })
}

pub fn check_same_settings(settings: &Settings, folder: &Folder) -> Result<()> {
    let (stored, wanted) = (folder.config()?.entries, &settings.config.entries);
    let finished = folder.is_finished().then(|| folder.summary()).transpose()?.map(|summary| summary.rounds);
    let refuse = |key: &str, before: &str, now: &str, advice: &str| {
        Err(Error::in_file(&folder.0, format!("holds a run with `{key}` {before}, and now it is {now}; {advice}")))
    };
    for key in stored.keys().chain(wanted.keys()).map(String::as_str) {
        let [before, now] =
            [&stored, wanted].map(|entries| entries.get(key).map_or("unset".into(), |entry| entry.value.to_string()));
        match finished {
            Some(done) if key == ROUNDS && settings.training.rounds < done => {
                return refuse(key, &done.to_string(), &now, "a run can only be extended, so give another --out");
            }
            // A key that a later release added is at its default.
            _ if before == now || (!stored.contains_key(key) && !settings.config.is_given(key)) => {}
            None if key == ROUNDS => {
                return refuse(key, &before, &now, "let it finish as it began, and then extend it");
            }
            None if LATE_KEYS.contains(&key) => {}
            _ if FREE_KEYS.contains(&key) => {}
            _ => return refuse(key, &before, &now, "set it back, or give another --out"),
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Own,
    /// A comparison trains alone by itself, and scores one run on any unknown sets.
    Row,
}

impl Job {
    /// Fills a folder that the caller has locked. A finished run in it stays whole until the new models are done.
    pub fn train(&self, folder: &Folder, purpose: Purpose, start: Instant, runtime: &Runtime) -> Result<Summary> {
        let was_finished = folder.is_finished();
        if !folder.is_started() {
            folder.write_config(&self.settings.config)?;
        }
        let mut progress = Progress::new(self.simulator.clone());
        let (alone, mut inputs) = (purpose == Purpose::Own && self.trains_alone_too(), self.inputs());
        if purpose == Purpose::Row {
            inputs.unknown_sets.clear();
        }
        if was_finished && !Checkpoint::is_in(&folder.state_path()) {
            return Err(Error::in_file(
                &folder.0,
                "no longer has its checkpoint in `state`, so it cannot be extended; give another --out",
            ));
        }
        let mut checkpoint = Checkpoint::open(&folder.state_path(), inputs, &mut progress)?;
        let is_extension = was_finished || checkpoint.targets.len() > 1;
        let earlier_seconds = progress.history.cost().train_wall_seconds;
        if let round @ 1.. = progress.latest.round() {
            runtime.tell(&[format!("going on after round {round}")]);
        }
        let mut log = folder.log(&progress.history.traces)?;
        let give_up = |error: &Error| {
            if error.is_divergence() && !is_extension {
                folder.discard();
            }
        };
        checkpoint
            .run(&mut progress, "training", runtime, |progress| progress.history.traces.last().map_or(Ok(()), &mut log))
            .inspect_err(give_up)?;
        let trials = self.trials(alone, &folder.state_path(), runtime).map_err(|error| match error.is_divergence() {
            true => error.followed_by("The run's own rounds are kept, and it can be resumed without `evaluation.alone` and `evaluation.folds`"),
            false => error,
        })?;

        let mut notes: Vec<String> = advice::after_training(progress.kept()).into_iter().collect();
        if let [earlier @ .., _] = &checkpoint.targets[..] {
            notes.extend(earlier.iter().map(|round| format!("the run ended at round {round}, and was then extended")));
        }
        runtime.tell(&notes);
        let training = Summary {
            notes: [self.notes.clone(), notes].concat(),
            ..Summary::of_rounds(&progress.kept().blueprint, &progress.history, progress.kept().round())
        };
        let (mut summary, details) = self.finish(&progress, training, folder, runtime).inspect_err(give_up)?;
        add_trials(&mut summary, trials, alone);
        summary.cost.wall_seconds = earlier_seconds + start.elapsed().as_secs_f64();
        report::write_run(folder, &summary, &details, &[])?;
        folder.finish(&summary, &details, self.inputs()).map(|()| summary)
    }

    fn finish(
        &self,
        progress: &Progress,
        training: Summary,
        folder: &Folder,
        runtime: &Runtime,
    ) -> Result<(Summary, Details)> {
        let (kept, result) = (progress.kept(), progress.kept().result()?);
        // Detectors go over the models several times, and thousands of them do not fit in memory.
        runtime.stage("finishing", kept.clients.len());
        parallel::map(kept.clients.iter().enumerate(), |(index, client)| {
            let model = client
                .finish(&result, runtime)
                .map_err(|error| error.within(format!("client `{}`", client.data.name)))?;
            model.store(&folder.new_model_path(index)).and_then(|()| runtime.advance())
        })?;
        let load = |index| {
            SiteModel::read(&folder.new_model_path(index), self.settings.model.frozen_body(), &runtime.registry)
        };
        let fits = self.fit(load, runtime)?;
        let complete = |index: usize| {
            let model = load(index)?.with_fit(&fits.get(index)?);
            model.store(&folder.new_model_path(index)).map(|()| model)
        };
        let mut summary = self.score(training, &fits, complete, runtime)?;
        let uploads = progress.bytes_uploaded();
        summary.cost.bytes_uploaded = uploads.iter().sum();
        summary.clients.iter_mut().zip(uploads).for_each(|(client, bytes)| client.bytes_uploaded = bytes);

        let details = Details::gather(&kept.clients, &result, &self.exam, load, runtime)?;

        self.settings.model.pretrained.iter().try_for_each(|pretrained| pretrained.save(&folder.pretrained_path()))?;
        folder.reopen(&self.settings.config)?;
        folder.take_new_models()?;
        SharedState::save(&folder.shared_path(), kept.blueprint.agreement(), &result, &fits.common)?;
        Ok((summary, details))
    }
}

fn add_trials(summary: &mut Summary, trials: Trials, alone: bool) {
    if alone {
        // A run that shares nothing is its own baseline.
        let tally = |client: &crate::ClientSummary| {
            trials.alone.as_ref().map_or(client.tally(), |tallies| tallies[&client.info.name])
        };
        summary.add_alone(&summary.clients.iter().map(tally).collect::<Vec<_>>());
    }
    if !trials.folds.is_empty() {
        summary.add_folds(&trials.folds, &trials.folds_alone);
    }
}

//! A simulation's state on disk, from which it goes on as if it had never stopped.
//!
//! A file is named after the round that made it and never changes, so only clients that trained since the
//! last checkpoint are written. The manifest is written last, and what it does not name is then removed.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Fingerprint;
use crate::engine::{Tensors, archive};
use crate::federation::{Attendance, History, Progress, Simulator};
use crate::support::{files, parallel};
use crate::{Error, Result, Runtime};

const MANIFEST: &str = "progress.safetensors";
const SHORTEST_WAIT: Duration = Duration::from_secs(2);
/// The wait after a checkpoint, in multiples of the time that it took.
const WAIT_FACTOR: u32 = 40;

#[derive(Serialize, Deserialize)]
struct Manifest {
    inputs: Fingerprint,
    /// Each number of rounds that the run has been set to, the present one last.
    targets: Vec<usize>,
    history: History,
    latest: Snapshot,
    best: Option<(f64, Snapshot)>,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    round: usize,
    /// By client that trains, each with whether it has a file.
    clients: Vec<(Attendance, bool)>,
}

/// What each file says of itself, so that one cannot stand in for another.
#[derive(Serialize, Deserialize)]
struct Label {
    name: String,
}

fn server_file(round: usize) -> String {
    format!("server-{round}.safetensors")
}

fn client_file(index: usize, attendance: Attendance) -> String {
    format!("client-{index}-{}.safetensors", attendance.last_round.map_or(0, |round| round + 1))
}

pub struct Checkpoint {
    folder: PathBuf,
    inputs: Fingerprint,
    pub targets: Vec<usize>,
    /// The files that the manifest on disk names, and its round.
    stored: (BTreeSet<String>, Option<usize>),
    due: Instant,
}

impl Checkpoint {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    /// Puts what the folder holds, if anything, into a simulation that has not begun.
    pub fn open(folder: &Path, inputs: Fingerprint, progress: &mut Progress) -> Result<Self> {
        let rounds = progress.latest.blueprint.settings.training.rounds;
        let (folder, due) = (folder.to_owned(), Instant::now() + SHORTEST_WAIT);
        let mut checkpoint = Self { folder, inputs, targets: vec![rounds], stored: Default::default(), due };
        if !Self::is_in(&checkpoint.folder) {
            return checkpoint.save(progress).map(|()| checkpoint);
        }
        let anew =
            format!("Without {}, an unfinished run starts again from its first round", checkpoint.folder.display());
        let advise = |error: Error| error.followed_by(&anew);
        let Manifest { inputs, mut targets, history, latest, best } =
            archive::load(&checkpoint.folder.join(MANIFEST)).map_err(advise)?.0;
        inputs.check_same(&checkpoint.inputs, checkpoint.folder.parent().unwrap_or(&checkpoint.folder))?;
        match targets.last() {
            Some(&target) if target == rounds => {}
            Some(&target) if target == latest.round && rounds > target => targets.push(rounds),
            // An extension can be given another end.
            Some(_) if targets.len() > 1 && rounds >= latest.round => {
                drop(targets.splice(targets.len() - 1.., [rounds]))
            }
            _ => {
                let problem =
                    format!("is at round {} already; resume with at least that `training.rounds`", latest.round);
                return Err(Error::in_file(&checkpoint.folder, problem));
            }
        }
        let start = progress.latest.clone();
        let mut restore = |snapshot: &Snapshot| checkpoint.restore(snapshot, start.clone()).map_err(advise);
        let best = best.map(|(accuracy, snapshot)| Ok::<_, Error>((accuracy, restore(&snapshot)?))).transpose()?;
        *progress = Progress { latest: restore(&latest)?, best, history };
        (checkpoint.targets, checkpoint.stored.1) = (targets, Some(latest.round));
        Ok(checkpoint)
    }

    /// Runs the rounds that are left, and stores the last. What is done is stored if one fails, too.
    pub fn run(
        &mut self,
        progress: &mut Progress,
        stage: &str,
        runtime: &Runtime,
        mut log: impl FnMut(&Progress) -> Result<()>,
    ) -> Result<()> {
        let every = progress.latest.blueprint.settings.training.checkpoint_every;
        let outcome = progress.run(stage, runtime, |progress| {
            log(progress)?;
            let is_due =
                every.map_or_else(|| Instant::now() >= self.due, |every| progress.latest.round().is_multiple_of(every));
            if is_due { self.save(progress) } else { Ok(()) }
        });
        match outcome {
            Err(error) if error.is_divergence() => Err(error),
            _ => outcome.and(self.save(progress)),
        }
    }

    fn save(&mut self, progress: &Progress) -> Result<()> {
        if self.stored.1 == Some(progress.latest.round()) {
            return Ok(());
        }
        let (start, mut named) = (Instant::now(), BTreeSet::new());
        let manifest = Manifest {
            inputs: self.inputs.clone(),
            targets: self.targets.clone(),
            history: progress.history.clone(),
            latest: self.write(&progress.latest, &mut named)?,
            best: progress
                .best
                .as_ref()
                .map(|(accuracy, best)| Ok::<_, Error>((*accuracy, self.write(best, &mut named)?)))
                .transpose()?,
        };
        archive::save(&self.folder.join(MANIFEST), &manifest, &Tensors::new())?;
        files::remove_partial(&self.folder);
        for path in files::entries(&self.folder)? {
            let name = files::name(&path);
            if (name.starts_with("server-") || name.starts_with("client-")) && !named.contains(&name) {
                let _ = fs::remove_file(path);
            }
        }
        self.stored = (named, Some(progress.latest.round()));
        self.due = Instant::now() + SHORTEST_WAIT.max(WAIT_FACTOR * start.elapsed());
        Ok(())
    }

    fn write(&self, simulator: &Simulator, named: &mut BTreeSet<String>) -> Result<Snapshot> {
        let is_there = |name: &String| self.stored.0.contains(name) || named.contains(name);
        let put = |name: &String, state: &Tensors| {
            archive::save(&self.folder.join(name), &Label { name: name.clone() }, state)
        };
        let round = simulator.round();
        // Before the first round, all follows from the seed.
        let server = (round > 0).then(|| server_file(round));
        server.iter().filter(|name| !is_there(name)).try_for_each(|name| put(name, &simulator.server.state()))?;
        let clients = parallel::map(simulator.trainers().iter().enumerate(), |(index, client)| {
            let (attendance, name) = (client.attendance(), client_file(index, client.attendance()));
            if attendance.last_round.is_none() || is_there(&name) {
                return Ok((attendance, attendance.last_round.is_some()));
            }
            let state = client.state()?;
            if state.is_empty() { Ok((attendance, false)) } else { put(&name, &state).map(|()| (attendance, true)) }
        })?;
        let with_files = clients.iter().enumerate().filter(|(_, (_, has_file))| *has_file);
        named.extend(with_files.map(|(index, &(attendance, _))| client_file(index, attendance)).chain(server));
        Ok(Snapshot { round, clients })
    }

    fn restore(&mut self, snapshot: &Snapshot, mut simulator: Simulator) -> Result<Simulator> {
        let publishes = simulator.blueprint.declaration.publishes();
        let mut read = |name: String| {
            let path = self.folder.join(&name);
            let (label, state): (Label, Tensors) = archive::load(&path)?;
            if label.name != name {
                return Err(Error::in_file(&path, format!("was written as {}", label.name)));
            }
            self.stored.0.insert(name);
            Ok(state)
        };
        if snapshot.round > 0 {
            let state = read(server_file(snapshot.round))?;
            simulator
                .server
                .restore(snapshot.round, &state)
                .map_err(|error| error.within(server_file(snapshot.round)))?;
        }
        for (index, (client, &(attendance, has_file))) in
            simulator.trainers_mut().iter_mut().zip(&snapshot.clients).enumerate()
        {
            if attendance.last_round.is_some() {
                let state = has_file.then(|| read(client_file(index, attendance))).transpose()?.unwrap_or_default();
                Arc::make_mut(client).restore(attendance, &state)?;
            }
        }
        for index in (0..simulator.trainers().len()).filter(|_| publishes) {
            let published = simulator.trainers()[index].published()?;
            simulator.server.restore_published(index, published)?;
        }
        Ok(simulator)
    }
}

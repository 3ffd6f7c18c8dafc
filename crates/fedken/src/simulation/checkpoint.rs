//! A simulation's state on disk, from which it goes on as if it had never stopped.
//!
//! A file is named after the round that made it and never changes, so only clients that trained since the
//! last checkpoint are written. The manifest is written last, with the checksum of each file that belongs to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Simulator, Trained};
use crate::client::{Attendance, Client};
use crate::engine::Tensors;
use crate::engine::archive::{self, Checksum, Loaded, OF_ANOTHER_RUN};
use crate::evaluation::History;
use crate::federation::{Program, Progress, Server};
use crate::settings::Settings;
use crate::store::{Fingerprint, StateFile, migration};
use crate::support::{files, parallel};
use crate::{Error, Result};

const MANIFEST: &str = "progress.safetensors";
const SHORTEST_WAIT: Duration = Duration::from_secs(2);
/// The wait after a checkpoint, in multiples of the time that it took.
const WAIT_FACTOR: u32 = 40;

/// What a file was trained from, by which a run knows its own.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    inputs: Fingerprint,
    settings: BTreeMap<String, String>,
}

impl Origin {
    pub fn new(inputs: Fingerprint, settings: &Settings) -> Self {
        Self { inputs, settings: settings.fixed_for_training() }
    }

    /// Refuses the file at `path`, whose origin this is, unless it is of the run in `folder`.
    pub fn check_same(&self, now: &Self, path: &Path, folder: &Path) -> Result<()> {
        let differs = |&(key, value): &(&String, &String)| now.settings.get(key) != Some(value);
        if let Some((key, value)) = self.settings.iter().find(differs) {
            return Err(Error::in_file(path, format!("was made with `{key}` {value}, so {OF_ANOTHER_RUN}")));
        }
        if self.inputs == Fingerprint::default() {
            return Ok(());
        }
        let advice = format!("If nothing has changed, {} is of another run", path.display());
        self.inputs.check_same(&now.inputs, folder).map_err(|error| error.followed_by(&advice))
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    #[serde(flatten)]
    origin: Origin,
    /// Each number of rounds that the run has been set to, the present one last.
    targets: Vec<usize>,
    history: History,
    latest: Snapshot,
    best: Option<(f64, Snapshot)>,
    /// The checksum of each file, by its name.
    checksums: BTreeMap<String, Checksum>,
}

impl Manifest {
    fn load(folder: &Path) -> Result<Self> {
        archive::load_upgraded(&folder.join(MANIFEST), None, |file| migration::checkpoint(file, folder))
            .map(|file| file.header)
    }
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    round: usize,
    /// Each training client's attendance, and whether it has a file.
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

pub struct Checkpoint<'a> {
    folder: PathBuf,
    /// Where the clients' files of a finished compact run have moved to.
    models: Option<PathBuf>,
    origin: Origin,
    simulator: &'a Simulator<'a>,
    pub targets: Vec<usize>,
    /// The files that the manifest on disk names.
    stored: BTreeMap<String, Checksum>,
    stored_round: Option<usize>,
    due: Instant,
}

impl<'a> Checkpoint<'a> {
    pub fn is_in(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    /// Puts what the folder holds, if anything, into a simulation that has not begun.
    pub fn open(
        (folder, models): (PathBuf, Option<PathBuf>),
        origin: Origin,
        simulator: &'a Simulator<'a>,
        progress: &mut Progress,
    ) -> Result<Self> {
        let (rounds, due) = (simulator.settings.training.rounds, Instant::now() + SHORTEST_WAIT);
        let (targets, stored) = (vec![rounds], BTreeMap::new());
        let mut checkpoint = Self { folder, models, origin, simulator, targets, stored, stored_round: None, due };
        if !Self::is_in(&checkpoint.folder) {
            return checkpoint.save(progress).map(|()| checkpoint);
        }
        let (folder, path) = (checkpoint.folder.clone(), checkpoint.folder.join(MANIFEST));
        let anew = format!("Without {}, an unfinished run starts again from its first round", folder.display());
        let advise = |error: Error| error.followed_by(&anew);
        let Manifest { origin, mut targets, history, latest, best, checksums } =
            Manifest::load(&folder).map_err(advise)?;
        origin.check_same(&checkpoint.origin, &path, folder.parent().unwrap_or(&folder))?;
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
                return Err(Error::in_file(&folder, problem));
            }
        }
        let start = progress.latest.clone();
        let mut restore = |snapshot: &Snapshot| checkpoint.restore(snapshot, start.clone(), &checksums).map_err(advise);
        let (server, clients) = restore(&latest)?;
        *progress = Progress { latest: server, best: None, history };
        simulator.states().latest = clients;
        if let Some((accuracy, snapshot)) = best {
            let (server, clients) = restore(&snapshot)?;
            (progress.best, simulator.states().best) = (Some((accuracy, server)), Some((snapshot.round, clients)));
        }
        (checkpoint.targets, checkpoint.stored_round) = (targets, Some(latest.round));
        Ok(checkpoint)
    }

    /// Hands over the private state of each client that trained in a finished run, by its number there.
    pub fn each_kept(
        (folder, models): (&Path, &Path),
        mut take: impl FnMut(usize, Attendance, &Tensors) -> Result<()>,
    ) -> Result<()> {
        let Manifest { latest, best, checksums, .. } = Manifest::load(folder)?;
        for (index, (attendance, has_file)) in best.map_or(latest, |(_, best)| best).clients.into_iter().enumerate() {
            let name = client_file(index, attendance);
            let path = Some(folder.join(&name)).filter(|path| path.exists()).unwrap_or_else(|| models.join(&name));
            let file = has_file.then(|| archive::load_bound::<Label>(&path, checksums.get(&name))).transpose()?;
            if attendance.rounds > 0 {
                take(index, attendance, &file.map(|file| file.tensors).unwrap_or_default())?;
            }
        }
        Ok(())
    }

    /// Runs the rounds that are left, and stores the last. What is done is stored if one fails, too.
    pub fn run(
        &mut self,
        program: &Program,
        progress: &mut Progress,
        stage: &str,
        mut log: impl FnMut(&Progress) -> Result<()>,
    ) -> Result<()> {
        let simulator = self.simulator;
        let every = simulator.settings.training.checkpoint_every;
        let outcome = program.run_rounds(&mut simulator.backend(), progress, stage, simulator.runtime, |progress| {
            log(progress)?;
            let is_due =
                every.map_or_else(|| Instant::now() >= self.due, |every| progress.latest.round.is_multiple_of(every));
            if is_due { self.save(progress) } else { Ok(()) }
        });
        match outcome {
            Err(error) if error.is_divergence() => Err(error),
            _ => outcome.and(self.save(progress)),
        }
    }

    /// The file that holds this client's private state, if it has one.
    pub fn file_of(&self, index: usize, client: &Client) -> Result<Option<StateFile>> {
        let name = client_file(index, client.attendance());
        let Some(checksum) = self.stored.get(&name).cloned() else { return Ok(None) };
        Ok(Some(StateFile { checksum, tensors: client.state()?, name }))
    }

    pub fn client_files(&self) -> BTreeSet<String> {
        self.stored.keys().filter(|name| name.starts_with("client-")).cloned().collect()
    }

    /// The path of the server's file of the last round.
    pub fn server_path(&self) -> PathBuf {
        self.folder.join(server_file(self.stored_round.unwrap_or(0)))
    }

    fn save(&mut self, progress: &Progress) -> Result<()> {
        // Without rounds there is nothing to go on from.
        if self.stored_round == Some(progress.latest.round) || self.simulator.settings.training.rounds == 0 {
            return Ok(());
        }
        let (start, mut checksums) = (Instant::now(), BTreeMap::new());
        let states = self.simulator.states();
        let (latest, best) = (states.latest.clone(), states.best.clone());
        drop(states);
        let latest = self.write(&progress.latest, &latest, &mut checksums)?;
        let best = progress.best.as_ref().zip(best).map(|((accuracy, server), (_, clients))| {
            self.write(server, &clients, &mut checksums).map(|snapshot| (*accuracy, snapshot))
        });
        let best = best.transpose()?;
        let (origin, targets, history) = (self.origin.clone(), self.targets.clone(), progress.history.clone());
        let manifest = Manifest { origin, targets, history, latest, best, checksums };
        archive::save(&self.folder.join(MANIFEST), &manifest, &Tensors::new())?;
        files::remove_partial(&self.folder);
        for path in files::entries(&self.folder)? {
            let name = files::name(&path);
            if (name.starts_with("server-") || name.starts_with("client-")) && !manifest.checksums.contains_key(&name) {
                let _ = fs::remove_file(path);
            }
        }
        (self.stored, self.stored_round) = (manifest.checksums, Some(progress.latest.round));
        self.due = Instant::now() + SHORTEST_WAIT.max(WAIT_FACTOR * start.elapsed());
        Ok(())
    }

    fn write(&self, server: &Server, trained: &Trained, named: &mut BTreeMap<String, Checksum>) -> Result<Snapshot> {
        let put = |name: String, state: &dyn Fn() -> Result<Tensors>| {
            if let Some(checksum) = self.stored.get(&name).or(named.get(&name)) {
                return Ok(Some((name, checksum.clone())));
            }
            let (state, label) = (state()?, Label { name: name.clone() });
            let is_needed = !state.is_empty() || name.starts_with("server-");
            let checksum = is_needed.then(|| archive::save(&self.folder.join(&name), &label, &state)).transpose()?;
            Ok(checksum.map(|checksum| (name, checksum)))
        };
        let of_server = if server.is_new() { None } else { put(server_file(server.round), &|| Ok(server.state()))? };
        let files = parallel::map(trained.iter(), |(&index, client)| {
            put(client_file(index, client.attendance()), &|| client.state())
        })?;
        let mut clients = vec![Default::default(); server.members.len()];
        for ((&index, client), file) in trained.iter().zip(&files) {
            clients[index] = (client.attendance(), file.is_some());
        }
        named.extend(files.into_iter().flatten().chain(of_server));
        Ok(Snapshot { round: server.round, clients })
    }

    fn restore(
        &mut self,
        snapshot: &Snapshot,
        mut server: Server,
        checksums: &BTreeMap<String, Checksum>,
    ) -> Result<(Server, Trained)> {
        let (simulator, plan, mut trained) = (self.simulator, server.plan.clone(), Trained::new());
        let mut read = |name: String| {
            let is_compact = plan.settings.storage.is_compact && name.starts_with("client-");
            let moved = self.models.iter().map(|models| models.join(&name)).find(|path| is_compact || path.exists());
            let path = moved.filter(|_| !self.folder.join(&name).exists()).unwrap_or_else(|| self.folder.join(&name));
            let file: Loaded<Label> = archive::load_bound(&path, checksums.get(&name))?;
            if file.header.name != name {
                return Err(Error::in_file(&path, format!("was written as {}", file.header.name)));
            }
            self.stored.insert(name, file.checksum);
            Ok(file.tensors)
        };
        if snapshot.round > 0 || !server.is_new() {
            let state = read(server_file(snapshot.round))?;
            server.restore(snapshot.round, &state).map_err(|error| error.within(server_file(snapshot.round)))?;
        }
        for (index, &(attendance, has_file)) in snapshot.clients.iter().enumerate().take(server.members.len()) {
            if attendance.rounds > 0 || attendance.last_round.is_some() {
                let state = has_file.then(|| read(client_file(index, attendance))).transpose()?.unwrap_or_default();
                let mut client = simulator.new_trainer(&plan, index);
                client.restore(attendance, &state)?;
                if plan.routes.publishes() && attendance.last_round.is_some() {
                    server.restore_published(index, client.published()?)?;
                }
                trained.insert(index, Arc::new(client));
            }
        }
        Ok((server, trained))
    }
}

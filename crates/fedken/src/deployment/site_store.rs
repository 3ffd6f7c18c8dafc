//! What a site keeps of one run: its settings, its decoded data and its private state.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::client::{Attendance, Client};
use crate::engine::{Tensors, archive};
use crate::support::files;

pub const DATA: &str = "data";
pub const SETTINGS: &str = "config.toml";
/// The file that is there if the run is an update.
pub const EARLIER: &str = "earlier.safetensors";

pub struct Store(PathBuf);

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    attendance: Attendance,
    /// How many classes there were, since a latecomer may bring more.
    classes: Option<usize>,
}

impl Store {
    pub fn open(folder: &Path, run: &str) -> Result<Self> {
        if run.len() != 16 || !run.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            refuse!("the request names no run");
        }
        let store = Self(folder.join("state").join(run));
        files::create_folder(&store.0)?;
        files::remove_partial(&store.0);
        Ok(store)
    }

    /// The store for what belongs to one fold, if that is given.
    pub fn of_fold(&self, fold: Option<usize>) -> Self {
        Self(fold.map_or(self.0.clone(), |fold| self.0.join(format!("fold-{fold}"))))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    fn state_path(&self, rounds_done: usize) -> PathBuf {
        self.path(&format!("after-{rounds_done}.safetensors"))
    }

    /// The rounds, in order, after which it holds a state. An update has one before its first.
    fn states(&self) -> Result<Vec<usize>> {
        let round =
            |path: PathBuf| files::name(&path).strip_prefix("after-")?.strip_suffix(".safetensors")?.parse().ok();
        files::create_folder(&self.0)?;
        Ok(files::entries(&self.0)?.into_iter().filter_map(round).collect())
    }

    fn state(&self, rounds_done: usize) -> Result<Option<(Header, Tensors)>> {
        let last = self.states()?.into_iter().rfind(|&round| round <= rounds_done);
        last.map(|round| archive::load(&self.state_path(round))).transpose()
    }

    /// Makes a new client as it was when so many rounds were done. A repeated round thus starts as it did the first time.
    pub fn restore(&self, client: &mut Client, rounds_done: usize) -> Result<()> {
        match self.state(rounds_done)? {
            Some((Header { attendance, classes: Some(known) }, state)) if known < client.site.class_counts.len() => {
                client.inherit(attendance, &state)
            }
            Some((header, state)) => client.restore(header.attendance, &state),
            None => Ok(()),
        }
    }

    /// Begins with the state that an earlier run had after so many rounds.
    pub fn take_over(&self, earlier: &Self, rounds_done: usize) -> Result<()> {
        let Some((Header { attendance, .. }, state)) = earlier.state(rounds_done)? else { return Ok(()) };
        let header = Header { attendance: attendance.carried_over(), classes: Some(0) };
        archive::save(&self.state_path(0), &header, &state).map(drop)
    }

    pub fn check_not_past(&self, rounds_done: usize) -> Result<()> {
        match self.states()?.last() {
            Some(&last) if last > rounds_done + 1 => {
                refuse!("round {} was asked for, and this site has done round {last}", rounds_done + 1)
            }
            _ => Ok(()),
        }
    }

    /// Stores the state after a round. The one before it is kept, and the one that the best round needs.
    pub fn keep(&self, client: &Client, rounds_done: usize, best_round: Option<usize>) -> Result<()> {
        let header = Header { attendance: client.attendance(), classes: Some(client.site.class_counts.len()) };
        archive::save(&self.state_path(rounds_done), &header, &client.state()?)?;
        let states = self.states()?;
        let needed = [Some(rounds_done), Some(rounds_done - 1), best_round]
            .map(|limit| states.iter().rfind(|&&round| Some(round) <= limit));
        for &round in states.iter().filter(|round| !needed.contains(&Some(round))) {
            let _ = fs::remove_file(self.state_path(round));
        }
        Ok(())
    }
}

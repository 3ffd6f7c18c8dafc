//! The files of a run. The manifest is written last, so a folder without one is unfinished.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Fingerprint;
use super::train::FREE_KEYS;
use crate::config::Config;
use crate::engine::archive::{FORMAT_VERSION, Versioned};
use crate::evaluation::Summary;
use crate::federation::Trace;
use crate::report::Details;
use crate::support::files;
use crate::support::text::short_hash;
use crate::{Error, Result};

const MANIFEST: &str = "run.json";
const CONFIG: &str = "config.toml";
const SUMMARY: &str = "summary.json";
const DETAILS: &str = "details.json";
const ROUNDS: &str = "rounds.jsonl";
const MODELS: &str = "models";
const STATE: &str = "state";
const SHARED: &str = "shared.safetensors";
const PRETRAINED: &str = "pretrained.safetensors";
pub const REPORT: &str = "report.html";
const ALL: [&str; 10] = [MANIFEST, SUMMARY, DETAILS, ROUNDS, MODELS, STATE, SHARED, PRETRAINED, REPORT, CONFIG];
/// The first line of a stored configuration, which tells it from a user's own file of that name.
const CONFIG_MARK: &str = "# Every setting of this run, defaults included. Written by fedken.\n";

/// What to do where the output folder already holds results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IfExists {
    /// Stop with an error.
    Refuse,
    /// Keep what is finished, and do the rest.
    Resume,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format_version: u32,
    pub inputs: Fingerprint,
    /// Of the text files, which have no checksum of their own.
    hashes: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn is_finished(&self) -> bool {
        self.0.join(MANIFEST).exists()
    }

    /// Whether a path is, or would be, one of the files of weights that a finished run keeps.
    pub fn owns_weights(path: &Path) -> bool {
        let is_run = |folder: Option<&Path>| folder.is_some_and(|folder| Self(folder.to_owned()).is_finished());
        let in_models = path.parent().filter(|parent| parent.ends_with(MODELS));
        ([SHARED, PRETRAINED].contains(&files::name(path).as_str()) && is_run(path.parent()))
            || is_run(in_models.and_then(Path::parent))
    }

    pub fn is_started(&self) -> bool {
        self.is_finished() || fs::read(self.0.join(CONFIG)).is_ok_and(|text| text.starts_with(CONFIG_MARK.as_bytes()))
    }

    /// Refuses a folder in which a new run would replace anything.
    pub fn check_free(&self) -> Result<()> {
        if self.is_started() {
            return Err(Error::in_file(&self.0, "already holds a run; give another --out, or add --resume"));
        }
        match ALL.into_iter().find(|name| self.0.join(name).exists()) {
            Some(name) => {
                Err(Error::in_file(&self.0, format!("holds a `{name}` that a run would replace; give another --out")))
            }
            None => Ok(()),
        }
    }

    /// Makes the folder, and keeps other processes out of it while the result lives.
    pub fn lock(&self, wait: bool) -> Result<File> {
        let lock = files::lock(&self.0, wait)?;
        [&self.0, &self.state_path().join(MODELS)].into_iter().for_each(|folder| files::remove_partial(folder));
        Ok(lock)
    }

    pub fn write_config(&self, config: &Config) -> Result<()> {
        files::write(&self.0.join(CONFIG), format!("{CONFIG_MARK}{}", config.to_toml()).as_bytes())
    }

    /// Starts the rounds' log again with these lines, and gives the writer of more.
    pub fn log(&self, traces: &[Trace]) -> Result<impl FnMut(&Trace) -> Result<()> + use<>> {
        let line = |trace: &Trace| serde_json::to_string(trace).unwrap_or_default() + "\n";
        let path = self.0.join(ROUNDS);
        files::write(&path, traces.iter().map(line).collect::<String>().as_bytes())?;
        let mut log = File::options().append(true).open(&path).map_err(|error| Error::io("write", &path, &error))?;
        Ok(move |trace: &Trace| {
            files::put(&mut log, &path, line(trace).as_bytes()).map_err(|error| Error::io("write", &path, &error))
        })
    }

    /// The first `rounds` lines of the log, which has more while the run is being extended.
    pub fn traces(&self, rounds: usize) -> Result<Vec<Trace>> {
        let path = self.0.join(ROUNDS);
        let damaged = |line| Error::in_file(&path, format!("is damaged at line {line}"));
        let bytes = files::read(&path)?;
        let mut lines = bytes.split(|&byte| byte == b'\n');
        (1..=rounds)
            .map(|line| lines.next().and_then(|text| serde_json::from_slice(text).ok()).ok_or_else(|| damaged(line)))
            .collect()
    }

    /// Makes a finished run unfinished, before its models are replaced.
    pub fn reopen(&self, config: &Config) -> Result<()> {
        self.write_config(config)?;
        let path = self.0.join(MANIFEST);
        if self.is_finished() {
            fs::remove_file(&path).map_err(|error| Error::io("remove", &path, &error))
        } else {
            Ok(())
        }
    }

    /// Puts the models that were written at [`Self::new_model_path`] in the place of any old ones.
    pub fn take_new_models(&self) -> Result<()> {
        let models = self.0.join(MODELS);
        let _ = fs::remove_dir_all(&models);
        fs::rename(self.state_path().join(MODELS), &models).map_err(|error| Error::io("write", &models, &error))
    }

    pub fn finish(&self, summary: &Summary, details: &Details, inputs: Fingerprint) -> Result<()> {
        files::write_json(&self.0.join(SUMMARY), summary)?;
        files::write(&self.0.join(DETAILS), &serde_json::to_vec(details).unwrap_or_default())?;
        let hash = |name: &str| Ok((name.to_owned(), short_hash(&files::read(&self.0.join(name))?)));
        let settings = Ok((CONFIG.to_owned(), settings_hash(self.config()?)));
        let hashes = [SUMMARY, DETAILS].into_iter().map(hash).chain([settings]).collect::<Result<_>>()?;
        files::write_json(&self.0.join(MANIFEST), &Manifest { format_version: FORMAT_VERSION, inputs, hashes })
    }

    /// Removes what a run wrote that can never finish, so that the mended command can use the same folder.
    pub fn discard(&self) {
        for path in ALL.map(|name| self.0.join(name)) {
            let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        }
    }

    pub fn manifest(&self) -> Result<Manifest> {
        if !self.is_finished() {
            let problem = match self.is_started() {
                true => "holds a run that has not finished; give its `fedken train` command again, with --resume",
                false => "is not a run; give the folder that `fedken train --out` wrote",
            };
            return Err(Error::in_file(&self.0, problem));
        }
        let path = self.0.join(MANIFEST);
        files::read_json::<Versioned>(&path)?.check().map_err(|error| error.within(path.display()))?;
        files::read_json(&path)
    }

    pub fn summary(&self) -> Result<Summary> {
        self.checked(SUMMARY)
    }

    pub fn details(&self) -> Result<Details> {
        self.checked(DETAILS)
    }

    fn checked<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.0.join(name);
        if self.manifest()?.hashes.get(name) != Some(&short_hash(&files::read(&path)?)) {
            return Err(Error::in_file(
                &path,
                format!(
                    "is damaged, or was changed: it does not match its hash. Without {MANIFEST}, --resume writes it again"
                ),
            ));
        }
        files::read_json(&path)
    }

    pub fn config(&self) -> Result<Config> {
        let path = self.0.join(CONFIG);
        let config = Config::parse(&files::read_text(&path)?, &path.display().to_string(), Path::new(""))?;
        // Keys are written in order, so a file that is cut short lacks this one.
        match config.entries.contains_key("unknown.small_sites") {
            true if self.is_finished()
                && self.manifest()?.hashes.get(CONFIG) != Some(&settings_hash(config.clone())) =>
            {
                Err(Error::in_file(&path, "was changed or is damaged; only its paths may be edited"))
            }
            true => Ok(config),
            false => Err(Error::in_file(&path, "is damaged: it lacks settings that every run stores")),
        }
    }

    /// By number, since a client's name need not be a valid file name.
    pub fn model_path(&self, client: usize) -> PathBuf {
        self.0.join(MODELS).join(format!("{client}.safetensors"))
    }

    pub fn new_model_path(&self, client: usize) -> PathBuf {
        Self(self.state_path()).model_path(client)
    }

    pub fn state_path(&self) -> PathBuf {
        self.0.join(STATE)
    }

    pub fn shared_path(&self) -> PathBuf {
        self.0.join(SHARED)
    }

    pub fn pretrained_path(&self) -> PathBuf {
        self.0.join(PRETRAINED)
    }
}

/// Of the settings that a finished run's files depend on.
fn settings_hash(mut config: Config) -> String {
    let names_a_file = |key: &str| {
        key.ends_with(".path") || key.starts_with("unknown.sets.") || ["partition.file", "model.weights"].contains(&key)
    };
    config.entries.retain(|key, _| !names_a_file(key) && !FREE_KEYS.contains(&key.as_str()));
    short_hash(&config.to_toml())
}

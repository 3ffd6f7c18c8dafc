//! The settings that a run stores. It goes by those for as long as it lives, whatever the defaults become.

use std::path::Path;

use super::migration;
use crate::config::Meaning::{self, Late, Length, Resource};
use crate::config::{Config, Entry, Options, preset};
use crate::settings::Settings;
use crate::support::files;
use crate::support::text::{listed, short_hash};
use crate::{Error, Registry, Result};

/// The first line, which tells it from a user's own file of that name.
const MARK: &str = "# Every setting of this run, defaults included. Written by fedken.\n";
const DEFAULT: &str = " # default";

pub fn is_one(path: &Path) -> bool {
    std::fs::read(path).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

pub fn write(path: &Path, config: &Config) -> Result<()> {
    files::write(path, format!("{MARK}{}", config.to_toml_marking_defaults(DEFAULT)).as_bytes())
}

/// A settings file as it was written, with a run's defaults known as such. A relative path starts from its own folder.
fn parse(path: &Path) -> Result<(Config, bool)> {
    let text = files::read_text(path)?;
    let mut config = Config::parse(&text, &path.display().to_string(), path.parent().unwrap_or(Path::new("")))?;
    let (lines, is_of_run): (Vec<&str>, _) = (text.lines().collect(), text.starts_with(MARK.trim_end()));
    let is_default =
        |line: usize| line.checked_sub(1).and_then(|line| lines.get(line)).is_some_and(|line| line.ends_with(DEFAULT));
    let defaults = config.entries.values_mut().filter(|entry| is_of_run && is_default(entry.line));
    defaults.for_each(|entry| entry.origin = None);
    Ok((config, is_of_run))
}

/// A hash of all that a finished run's settings say, apart from where its files are.
pub fn hash(config: &Config) -> String {
    let mut texts = config.texts();
    let is_place = |key: &str, value: &str| Meaning::Path.of(key) && !value.starts_with("\"hf:");
    texts.iter_mut().filter(|(key, value)| is_place(key, value)).for_each(|(_, value)| value.clear());
    short_hash(&serde_json::to_vec(&texts).unwrap_or_default())
}

impl Config {
    /// Reads a TOML file or `preset:NAME`, or takes any other source as `data.path`. A file can
    /// begin with `preset = "NAME"`, and then changes that preset.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        let source = source.as_ref();
        let text = source.to_string_lossy();
        let text = text.as_ref();
        if let Some(name) = text.strip_prefix("preset:") {
            return Self::parse(preset(name)?, text, Path::new(""));
        }
        if files::extension(source) == "toml" {
            let (mut config, is_of_run) = parse(source)?;
            if is_of_run {
                migration::settings(&mut config);
            }
            return config.over_preset();
        }
        if !source.exists() && preset(text).is_ok() {
            refuse!("there is no file {text}; for the preset, write preset:{text}");
        }
        Self::of_data(source)
    }

    /// Puts the entries over those of the preset that they name, if they name one.
    fn over_preset(mut self) -> Result<Self> {
        let Some(Entry { value, origin, .. }) = self.entries.remove("preset") else { return Ok(self) };
        let name = value.as_str().map_or_else(|| value.to_string(), |name| name.trim_start_matches("preset:").into());
        let mut config =
            Self::open(format!("preset:{name}")).map_err(|error| error.within(origin.unwrap_or_default()))?;
        config.entries.append(&mut self.entries);
        Ok(config)
    }
}

pub struct StoredSettings {
    /// The settings in today's form.
    pub config: Config,
    /// The settings as the file has them, before migration.
    pub written: Config,
}

impl StoredSettings {
    pub fn read(path: &Path) -> Result<Self> {
        let (written, _) = parse(path)?;
        // Keys are written in order, so a file that is cut short lacks this one.
        if !written.entries.contains_key("unknown.small_sites") {
            return Err(Error::in_file(path, "is damaged: it lacks settings that every run stores"));
        }
        let mut config = written.clone();
        migration::settings(&mut config);
        Ok(Self { config, written })
    }

    /// `given`, with the run's own value for each key that the user has left to its default, then and now.
    pub fn continued(&self, given: &Config, registry: &Registry) -> Config {
        let with = |keeps_defaults: bool| {
            let mut config = given.clone();
            for (key, entry) in self.config.entries.iter().filter(|(key, _)| !given.is_given(key)) {
                if key == "algorithm.name" || (keeps_defaults && entry.origin.is_none()) {
                    config.entries.insert(key.clone(), Entry { origin: None, ..entry.clone() });
                }
            }
            config
        };
        // If the user chose another method, that is what `check_same` should say, and not that its keys clash.
        Some(with(true)).filter(|config| Settings::new(config, registry).is_ok()).unwrap_or_else(|| with(false))
    }

    /// Says in what a run that goes on differs from a new one.
    pub fn note(continued: &Settings, afresh: &Settings) -> Option<String> {
        let [own, usual] = [continued, afresh].map(|settings| &settings.algorithm.name);
        if own != usual {
            return Some(format!(
                "the run keeps the algorithm that it began with, `{own}`; a new run would get `{usual}`"
            ));
        }
        let (kept, usual) = (continued.config.texts(), afresh.config.texts());
        let is_of_encoder = |key: &str| {
            continued.model.weights.is_some() && ["data.image_size", "data.text_column", "model.name"].contains(&key)
        };
        let differing = kept
            .iter()
            .filter(|&(key, value)| usual.get(key) != Some(value) && !is_of_encoder(key) && !Meaning::Stored.of(key));
        let differing = listed(differing.map(|(key, value)| format!("`{key}` = {value}")));
        (!differing.is_empty()).then(|| format!("the run keeps the settings that it began with: {differing}"))
    }

    /// Refuses to go on with other settings. `finished` is the number of rounds that the run has ended with.
    pub fn check_same(&self, settings: &Settings, finished: Option<usize>) -> Result<()> {
        let (stored, wanted) = (self.config.texts(), settings.config.texts());
        let place = |config, key| Options::new(config, "").path(key).ok()?.canonicalize().ok();
        let is_same_place =
            |key| place(&self.config, key).is_some_and(|path| Some(path) == place(&settings.config, key));
        for key in stored.keys().chain(wanted.keys()).map(String::as_str) {
            let [before, now] = [&stored, &wanted].map(|texts| texts.get(key).map_or("unset", String::as_str));
            let (before, advice) = match finished {
                _ if Length.of(key) && before != now && settings.privacy.budget.is_some() => {
                    (before, "its budget was shared out over those rounds, so give another --out")
                }
                Some(done) if Length.of(key) && settings.training.rounds < done => {
                    (&*done.to_string(), "a run can only be extended, so give another --out")
                }
                // A key that the file lacks is at its default.
                _ if before == now || (!stored.contains_key(key) && !settings.config.is_given(key)) => continue,
                None if Length.of(key) => (before, "let it finish as it began, and then extend it"),
                None if Late.of(key) => continue,
                _ if Resource.of(key) || Length.of(key) || (Meaning::Path.of(key) && is_same_place(key)) => continue,
                _ => (before, "set it back, or give another --out"),
            };
            refuse!("holds a run with `{key}` {before}, and now it is {now}; {advice}");
        }
        Ok(())
    }
}

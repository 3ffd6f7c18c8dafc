//! The settings that a run stores. It goes by those for as long as it lives, whatever the defaults become.

use std::path::Path;

use crate::config::Meaning::{self, Late, Length, Resource};
use crate::config::{Config, Options, general_keys};
use crate::settings::Settings;
use crate::support::files;
use crate::support::text::{listed, short_hash};
use crate::{Error, Registry, Result};

/// The first line, which tells it from a user's own file of that name.
const MARK: &str = "# Every setting of this run, defaults included. Written by fedken.\n";
const DEFAULT: &str = " # default";
/// Files of format versions 1 and 2 have it. `privacy.min_count` has taken its place.
pub const RETIRED_KEY: &str = "unknown.min_shared_samples";

pub fn is_one(path: &Path) -> bool {
    std::fs::read(path).is_ok_and(|text| text.starts_with(MARK.as_bytes()))
}

pub fn write(path: &Path, config: &Config) -> Result<()> {
    files::write(path, format!("{MARK}{}", config.to_toml_marking_defaults(DEFAULT)).as_bytes())
}

pub struct StoredSettings {
    /// With what later keys would have been at its time.
    pub config: Config,
    /// Of the settings that a finished run's files depend on.
    pub hash: String,
    /// Format version 1 does not say which values the user set.
    marks_defaults: bool,
}

impl StoredSettings {
    /// A relative path in it starts from its own folder.
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path)?;
        let mut config = Config::parse(&text, &path.display().to_string(), path.parent().unwrap_or(Path::new("")))?;
        // Keys are written in order, so a file that is cut short lacks this one.
        if !config.entries.contains_key("unknown.small_sites") {
            return Err(Error::in_file(path, "is damaged: it lacks settings that every run stores"));
        }
        let hash =
            short_hash(&config.only(|key| !Meaning::Path.of(key) && !Resource.of(key) && !Length.of(key)).to_toml());
        let (lines, mut marks_defaults): (Vec<&str>, _) = (text.lines().collect(), false);
        for entry in config.entries.values_mut() {
            if entry.line.checked_sub(1).and_then(|line| lines.get(line)).is_some_and(|line| line.ends_with(DEFAULT)) {
                (entry.origin, marks_defaults) = (None, true);
            }
        }
        config.entries.remove(RETIRED_KEY);
        Ok(Self { hash, marks_defaults, ..Self::of_first_release(config) })
    }

    /// A site of the first release stored none. There, weights changed no default of the methods.
    pub fn unwritten(given: &Config, registry: &Registry) -> Result<Self> {
        let plain = Settings::new(&given.only(|key| !key.starts_with("model.")), registry)?.config;
        Ok(Self::of_first_release(plain.only(|key| ["algorithm.name", "unknown.detector"].contains(&key))))
    }

    fn of_first_release(mut config: Config) -> Self {
        config.set_earlier_defaults();
        Self { config, hash: String::new(), marks_defaults: false }
    }

    /// `given`, with the run's own value for each key that the user has left to its default, then and now.
    pub fn continued(&self, given: &Config, registry: &Registry) -> Config {
        let could_be_default = |key: &str| !Late.of(key) && !Meaning::Path.of(key) && !key.starts_with("partition.");
        let mut config = given.clone();
        for (key, entry) in &self.config.entries {
            if !given.is_given(key) && (entry.origin.is_none() || (!self.marks_defaults && could_be_default(key))) {
                config.entries.insert(key.clone(), crate::config::Entry { origin: None, ..entry.clone() });
            }
        }
        // If the user chose another method, that is what `check_same` should say, and not that its keys clash.
        if Settings::new(&config, registry).is_ok() { config } else { given.clone() }
    }

    /// Names the keys that are not at today's defaults for that reason.
    pub fn note(continued: &Settings, afresh: &Settings) -> Option<String> {
        let (kept, usual) = (continued.config.texts(), afresh.config.texts());
        // Some come from a later release, and some from the encoder, which is not loaded yet.
        let is_no_choice = |key: &str| {
            general_keys().iter().any(|known| known.name == key && known.earlier.is_some())
                || (continued.model.weights.is_some()
                    && ["data.image_size", "data.text_column", "model.name"].contains(&key))
        };
        let differing: Vec<String> = kept
            .iter()
            .filter(|&(key, value)| usual.get(key) != Some(value) && !is_no_choice(key))
            .map(|(key, value)| format!("`{key}` = {value}"))
            .collect();
        (!differing.is_empty()).then(|| format!("the run keeps the settings that it began with: {}", listed(differing)))
    }

    /// Refuses to go on with other settings. `finished` is the number of rounds that the run has ended with.
    pub fn check_same(&self, settings: &Settings, finished: Option<usize>) -> Result<()> {
        let (stored, wanted) = (self.config.texts(), settings.config.texts());
        let refuse = |key: &str, before: &str, now: &str, advice: &str| {
            Err(Error::input(format!("holds a run with `{key}` {before}, and now it is {now}; {advice}")))
        };
        let place = |config, key| Options::new(config, "").path(key).ok()?.canonicalize().ok();
        for key in stored.keys().chain(wanted.keys()).map(String::as_str) {
            let [before, now] = [&stored, &wanted].map(|texts| texts.get(key).map_or("unset", String::as_str));
            match finished {
                _ if Length.of(key) && before != now && settings.privacy.budget.is_some() => {
                    return refuse(
                        key,
                        before,
                        now,
                        "its budget was shared out over those rounds, so give another --out",
                    );
                }
                Some(done) if Length.of(key) && settings.training.rounds < done => {
                    return refuse(key, &done.to_string(), now, "a run can only be extended, so give another --out");
                }
                // A key that a later release added is at its default.
                _ if before == now || (!stored.contains_key(key) && !settings.config.is_given(key)) => {}
                None if Length.of(key) => {
                    return refuse(key, before, now, "let it finish as it began, and then extend it");
                }
                None if Late.of(key) => {}
                _ if Resource.of(key) || Length.of(key) => {}
                _ if Meaning::Path.of(key)
                    && place(&self.config, key).is_some_and(|path| Some(path) == place(&settings.config, key)) => {}
                _ => return refuse(key, before, now, "set it back, or give another --out"),
            }
        }
        Ok(())
    }
}

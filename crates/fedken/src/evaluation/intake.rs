//! How a finished model reads new files.

use super::SiteModel;
use crate::Result;
use crate::config::{Config, Options, general_keys};
use crate::data::ReadSettings;
use crate::support::error::refuse;
use crate::support::text::listed;

/// A model keeps these from its run, since a site's later files are written as its first were.
const KEPT: [&str; 8] = [
    "data.bit_depth",
    "data.label_column",
    "data.client_column",
    "data.part_column",
    "data.image_column",
    "data.missing_values",
    "data.decimal",
    "data.encoding",
];
const OTHERS: [&str; 3] = ["data.on_bad_file", "data.layout", "data.memory"];

pub fn kept_settings(config: &Config) -> Config {
    let mut kept = config.section("data.");
    kept.entries.retain(|key, _| KEPT.contains(&key.as_str()));
    kept
}

impl SiteModel {
    /// Changes how it reads files, from `KEY=VALUE`: `data.on_bad_file`, `data.decimal`, `data.encoding` and the like.
    pub fn assign(&mut self, assignment: &str) -> Result<&mut Self> {
        let mut changed = self.clone();
        changed.data_settings.assign(assignment)?;
        let allowed = || KEPT.into_iter().chain(OTHERS);
        if let Some(key) = changed.data_settings.entries.keys().find(|key| !allowed().any(|allowed| allowed == *key)) {
            refuse!("`{key}` cannot be set for a finished model; these can: {}", listed(allowed()));
        }
        changed.reading()?;
        *self = changed;
        Ok(self)
    }

    pub(crate) fn reading(&self) -> Result<ReadSettings> {
        let mut config = self.data_settings.clone();
        general_keys().iter().for_each(|key| config.set_default(&key.name, &key.default));
        let settings = ReadSettings::read(&Options::new(&config, ""))?;
        Ok(ReadSettings { body: self.body.clone(), ..settings }.for_preprocessing(&self.preprocessing))
    }
}

//! Parts of the settings, and settings that follow from others. Each goes by what the keys' declarations say.

use std::collections::BTreeMap;

use super::Settings;
use crate::algorithm::duet;
use crate::config::Meaning::{self, Federated, Length, PerSite, Resource, Scoring, Statistics};
use crate::config::{Config, general_keys};
use crate::privacy::MinCount;
use crate::{Registry, Result};

impl Settings {
    /// The same settings for clients that train alone: nothing is shared and nothing regularized.
    pub fn alone(&self, registry: &Registry) -> Result<Self> {
        let mut config = self.config.only(|key| !Federated.of(key));
        // Its models go into no file, so the minimum count must not weaken what it learns from statistics.
        if self.gaussian().is_some() {
            config.set("unknown.share_statistics", "false").set(MinCount::KEY, "1");
        } else if self.ensemble().is_some() {
            config.set("algorithm.shares", "[]").set("unknown.share_statistics", "false").set(MinCount::KEY, "1");
        } else {
            // What helps any network that trains on little data is no gain of joining.
            let is_care = |key: &str| {
                self.algorithm.name == duet::NAME
                    && ["training.augment", "training.fewest_steps", "training.weight_decay"].contains(&key)
            };
            config
                .entries
                .retain(|key, entry| entry.origin.is_some() || is_care(key) || !self.implied_keys.contains(key));
            config.set("algorithm.name", "local").set("algorithm.prediction", "paper");
            config.set("unknown.regularizer", "none").set("algorithm.statistics_vote", "false");
        }
        let alone = Self::new(config.set("unknown.detector", "msp").set("evaluation.detectors", "[]"), registry)?;
        Ok(self.model.pretrained.iter().cloned().fold(alone, Self::with_pretrained))
    }

    /// The same training where only accuracy counts, so that nothing is spent on unknown inputs. It starts afresh in
    /// an update too, whose first weights have seen the samples that a fold tests.
    pub fn for_accuracy(&self, registry: &Registry) -> Result<Self> {
        let mut settings = self.clone();
        if settings.earlier.take().is_some() {
            settings.training.rounds = Self::new(&self.config, registry)?.training.rounds;
        }
        settings.detection.detectors = vec![registry.detector("msp", &Config::default())?];
        (settings.detection.pool_small_sites, settings.detection.sets) = (false, Vec::new());
        Ok(settings)
    }

    /// How many federations a deployment's sites take part in: the run's own, and one for each fold.
    pub fn federations(&self) -> usize {
        1 + self.evaluation.folds.unwrap_or(0)
    }

    /// The settings that the trained weights depend on. The data itself is not among them.
    fn for_training(&self) -> Config {
        let statistics_classify =
            self.detection.voter.is_some() || self.gaussian().is_some() || self.ensemble().is_some();
        let is_idle = |key: &str| Resource.of(key) || Scoring.of(key) || (Statistics.of(key) && !statistics_classify);
        let is_general = |key: &str| general_keys().iter().any(|known| known.matches(key));
        self.config.only(|key| self.method_keys.iter().any(|own| own == key) || (is_general(key) && !is_idle(key)))
    }

    /// Those as text, by which a comparison knows its runs.
    pub fn training_identity(&self) -> String {
        identity(self.for_training())
    }

    /// Those that no checkpoint of this run can differ in.
    pub fn fixed_for_training(&self) -> BTreeMap<String, String> {
        self.for_training().only(|key| !Length.of(key) && !Meaning::Path.of(key)).texts()
    }

    /// The settings that the scores of a trained run depend on, as text.
    pub fn scoring_identity(&self) -> String {
        let detectors = self.detection.detectors.iter().map(|named| named.name.clone() + &named.settings.to_toml());
        // This one belongs to the run, and is in its name.
        let keys = self.config.section("unknown.").only(|key| key != "unknown.widest_features");
        detectors.chain([keys.to_toml()]).collect()
    }

    /// The settings that all sites of a deployment must have alike, if their data is a table or if it is not.
    pub fn common_to_sites(&self, is_table: bool, registry: &Registry) -> Result<BTreeMap<String, String>> {
        let mut common = self.clone().suited_to(is_table, registry)?.config.only(|key| !PerSite.of(key)).texts();
        common.extend(self.model.pretrained.as_ref().map(|weights| ("model.weights".to_owned(), weights.hash.clone())));
        Ok(common)
    }
}

/// A key that a release added counts only away from its default, so that earlier comparisons still find their runs.
fn identity(mut config: Config) -> String {
    for key in general_keys().iter().filter(|key| key.earlier.is_some()) {
        config
            .entries
            .retain(|name, entry| *name != key.name || entry.value.to_string().trim_matches('"') != key.default);
    }
    // A run's place has hashes of the data and the split, which are all that the first two change.
    let is_usual = |name: &str, value: &toml::Value| {
        ["data.rules", "data.copies"].contains(&name) || (name == "model.dense_norm" && value.as_bool() == Some(true))
    };
    config.entries.retain(|name, entry| !is_usual(name, &entry.value));
    config.to_toml()
}

//! The checked, typed form of a configuration, with its methods built.

use std::ops::Bound::Excluded;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Config, Options, general_keys};
use crate::algorithm::Algorithm;
use crate::data::{DataSettings, PartitionSettings};
use crate::deployment::Patience;
use crate::federation::{Aggregator, ServerOptimizer, Training};
use crate::model::{ModelSettings, Pretrained, WeightSource};
use crate::registry::{Method, Registry};
use crate::support::error::refuse;
use crate::support::random::Random;
use crate::support::text::nearest;
use crate::unknown::detector::Voter;
use crate::unknown::regularizer::Outliers;
use crate::unknown::{NamedDetector, Regularizer};
use crate::{Error, Result, Runtime};

/// Sets that the evaluation makes by itself.
pub const EXTERNAL_SET: &str = "external";
pub const HOLDOUT_SET: &str = "holdout";

#[derive(Clone)]
pub struct Settings {
    /// Every key with its value, defaults included and paths absolute.
    pub config: Config,
    pub seed: u64,
    pub data: DataSettings,
    pub partition: PartitionSettings,
    pub model: ModelSettings,
    pub algorithm: Named<dyn Algorithm>,
    pub regularizer: Named<dyn Regularizer>,
    pub weigh_by_size: bool,
    pub peers: usize,
    pub aggregator: Aggregator,
    pub server_optimizer: ServerOptimizer,
    pub training: Training,
    pub detection: Detection,
    pub evaluation: Evaluation,
    pub deployment: Patience,
    /// The keys that the chosen model, algorithm and regularizer read.
    method_keys: Vec<String>,
    /// Keys that were set and do nothing.
    pub notes: Vec<String>,
}

pub struct Named<T: ?Sized> {
    pub name: String,
    pub method: Arc<T>,
}

impl<T: ?Sized> Clone for Named<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), method: self.method.clone() }
    }
}

#[derive(Clone)]
pub struct Detection {
    /// The first is the one that `predict` uses.
    pub detectors: Vec<NamedDetector>,
    /// It learns from the same exchange as the detectors.
    pub voter: Option<Voter>,
    pub false_alarm_rate: f64,
    pub calibrate_by_class: bool,
    pub pool_small_sites: bool,
    pub share_statistics: bool,
    pub sets: Vec<(String, PathBuf)>,
}

#[derive(Clone)]
pub struct Evaluation {
    pub alone: Option<bool>,
    pub folds: Option<usize>,
    pub every: usize,
    pub keep_best: bool,
    pub test_from_round: Option<usize>,
}

impl Settings {
    /// [`Self::new`], with any pretrained weights loaded.
    pub fn load(given: &Config, runtime: &Runtime) -> Result<Self> {
        let settings = Self::new(given, &runtime.registry)?;
        let Some(source) = &settings.model.weights else { return Ok(settings) };
        let pretrained = runtime.pretrained(source, settings.data.reading.framing.image_size)?;
        Ok(settings.with_pretrained(pretrained))
    }

    pub fn with_pretrained(mut self, pretrained: Arc<Pretrained>) -> Self {
        self.data.reading.framing = pretrained.pixels.framing;
        self.model.pretrained = Some(pretrained);
        self.data.reading.body = self.model.frozen_body();
        self
    }

    pub fn new(given: &Config, registry: &Registry) -> Result<Self> {
        check_keys(given, registry)?;
        let mut config = given.clone();
        ModelSettings::imply(&mut config);
        let model = select(&mut config, "model.name", &registry.models)?;
        let algorithm = select(&mut config, "algorithm.name", &registry.algorithms)?;
        let regularizer = select(&mut config, "unknown.regularizer", &registry.regularizers)?;
        let detector = select(&mut config, "unknown.detector", &registry.detectors)?;
        let general = general_keys();
        general.iter().for_each(|key| config.set_default(&key.name, &key.default));

        let mut methods = vec![detector];
        let options = Options::new(&config, "");
        for name in options.list("evaluation.detectors")? {
            let method = options.pick("evaluation.detectors", &name, &by_name(&registry.detectors))?;
            if methods.iter().all(|known| known.about.name != method.about.name) {
                methods.push(method);
            }
        }
        let detectors = methods.iter().map(|method| NamedDetector::build(method, &config)).collect::<Result<_>>()?;
        let selected = [&model.about, &algorithm.about, &regularizer.about].into_iter();
        let method_keys = selected.clone().flat_map(|about| &about.keys).map(|key| key.name.clone()).collect();
        let selected = selected.chain(methods.iter().map(|method| &method.about));
        let used: Vec<_> = selected.flat_map(|about| &about.keys).chain(&general).collect();
        // A preset carries keys for its baselines too.
        let partition = PartitionSettings::read(&config)?;
        let is_used = |key: &str| match key.starts_with("partition.") {
            true => partition.reads(key),
            false if key == "algorithm.statistics_vote" => {
                options.flag("training.mask_external_classes").unwrap_or(true)
            }
            false => used.iter().any(|known| known.matches(key)),
        };
        let unused =
            given.entries.iter().filter(|(key, entry)| !entry.is_preset() && !is_used(key)).map(|(key, _)| key);
        let notes = unused.map(|key| format!("`{key}` has no effect: none of the chosen methods reads it")).collect();
        if algorithm.about.keys.iter().all(|key| key.name != "algorithm.prediction") {
            options.choice("algorithm.prediction", &[("paper", ())])?;
        }

        let training = Training::read(&Options::new(&config, "training."))?;
        let votes = options.flag("algorithm.statistics_vote")? && training.masked;
        let detection = Detection::read(&options, detectors, votes.then(|| Voter::read(&options)).transpose()?)?;
        let mut settings = Self {
            seed: options.count("seed", 0..)? as u64,
            data: DataSettings::read(&options)?,
            partition,
            model: ModelSettings::read(build(model, &config)?, &options)?,
            algorithm: build(algorithm, &config)?,
            regularizer: build(regularizer, &config)?,
            weigh_by_size: options.choice("algorithm.weighting", &[("size", true), ("equal", false)])?,
            peers: options.count("algorithm.peers", 1..)?,
            aggregator: Aggregator::read(&Options::new(&config, "server."))?,
            server_optimizer: ServerOptimizer::read(&Options::new(&config, "server."))?,
            detection,
            evaluation: Evaluation::read(&Options::new(&config, "evaluation."), training.rounds)?,
            deployment: Patience::read(&Options::new(&config, "deployment."))?,
            training,
            method_keys,
            notes,
            config: config.clone(),
        };
        settings.pin_values()?;
        Ok(settings)
    }

    pub fn random(&self) -> Random {
        Random::new(self.seed)
    }

    /// The same settings for clients that train alone: nothing is shared and nothing regularized.
    pub fn alone(&self, registry: &Registry) -> Result<Self> {
        let mut config = self.config.clone();
        // Defaults are found again, since some were the algorithm's.
        config.entries.retain(|key, entry| {
            entry.origin.is_some() && !key.starts_with("server.") && key != "evaluation.test_from_round"
        });
        config.set("algorithm.name", "local").set("algorithm.prediction", "paper").set("unknown.regularizer", "none");
        config
            .set("algorithm.statistics_vote", "false")
            .set("unknown.detector", "msp")
            .set("evaluation.detectors", "[]");
        let alone = Self::new(&config, registry)?;
        Ok(self.model.pretrained.iter().cloned().fold(alone, Self::with_pretrained))
    }

    /// The settings that the trained weights depend on, as text. The data itself is not in it.
    pub fn training_identity(&self) -> String {
        const SCORING: [&str; 17] = [
            "training.memory",
            "deployment.timeout",
            "deployment.quorum",
            "data.memory",
            "training.checkpoint_every",
            "evaluation.folds",
            "unknown.calibration",
            "unknown.small_sites",
            "unknown.share_statistics",
            "unknown.min_shared_samples",
            "data.path",
            "partition.file",
            "unknown.detector",
            "unknown.false_alarm_rate",
            "unknown.sets.*",
            "evaluation.alone",
            "evaluation.detectors",
        ];
        let mut general = general_keys();
        let shapes_vote = |key: &str| self.detection.voter.is_some() && key.contains("share");
        general.retain(|key| !SCORING.contains(&key.name.as_str()) || shapes_vote(&key.name));
        let mut config = self.config.clone();
        config
            .entries
            .retain(|key, _| self.method_keys.contains(key) || general.iter().any(|known| known.matches(key)));
        config.to_toml()
    }

    /// The settings that the scores of a trained run depend on, as text.
    pub fn scoring_identity(&self) -> String {
        let detectors = self.detection.detectors.iter().map(|named| named.name.clone() + &named.settings.to_toml());
        detectors.chain([self.config.section("unknown.").to_toml()]).collect()
    }

    /// Makes the stored configuration mean the same when it is read back from anywhere.
    fn pin_values(&mut self) -> Result<()> {
        let sets = self.detection.sets.iter().map(|(name, path)| (format!("unknown.sets.{name}"), path));
        let file = self.partition.file().map(|path| ("partition.file".to_owned(), path));
        let outliers = self.regularizer.method.outliers();
        let outliers = if let Outliers::File(path) = &outliers {
            Some((format!("unknown.{}.path", self.regularizer.name), path))
        } else {
            None
        };
        let weights = match &self.model.weights {
            Some(WeightSource::File(path)) => Some(("model.weights".to_owned(), path)),
            _ => None,
        };
        for (key, path) in
            sets.chain(file).chain(outliers).chain(weights).chain([("data.path".to_owned(), &self.data.path)])
        {
            let text = path.to_str().ok_or_else(|| Error::in_file(path, "the path is not valid Unicode; rename it"))?;
            self.config.entries.entry(key).and_modify(|entry| (entry.value, entry.typed) = (text.into(), None));
        }
        // These defaults would look like choices, and the kind of partition follows from choices.
        let inert = |key: &str| key.starts_with("partition.") && !self.partition.reads(key);
        self.config.entries.retain(|key, entry| entry.origin.is_some() || !inert(key));
        Ok(())
    }
}

impl Detection {
    fn read(options: &Options, detectors: Vec<NamedDetector>, voter: Option<Voter>) -> Result<Self> {
        let sets = options.table("unknown.sets", |key| options.path(key))?;
        if let Some((name, _)) = sets.iter().find(|(name, _)| [EXTERNAL_SET, HOLDOUT_SET, ""].contains(&name.as_str()))
        {
            return Err(options.invalid(&format!("unknown.sets.{name}"), "that name is taken; give the set another"));
        }
        let false_alarm_rate = options.number("unknown.false_alarm_rate", (Excluded(0.0), Excluded(1.0)))?;
        Ok(Self {
            detectors,
            voter,
            false_alarm_rate,
            calibrate_by_class: options.choice("unknown.calibration", &[("overall", false), ("per-class", true)])?,
            pool_small_sites: options.choice("unknown.small_sites", &[("pool", true), ("exact", false)])?
                && options.flag("unknown.share_statistics")?,
            share_statistics: options.flag("unknown.share_statistics")?,
            sets,
        })
    }
}

impl Evaluation {
    /// Whether clients validate after this round, counted from 1, and if so whether they test too.
    pub fn after(&self, round: usize, rounds: usize) -> Option<bool> {
        (round.is_multiple_of(self.every) || round == rounds)
            .then(|| self.test_from_round.is_some_and(|first| round >= first))
    }

    fn read(options: &Options, rounds: usize) -> Result<Self> {
        Ok(Self {
            alone: options.optional("alone", |key| options.flag(key))?,
            folds: options.optional("folds", |key| options.count(key, 2..=100))?,
            every: options.optional("every", |key| options.count(key, 1..))?.unwrap_or(rounds.div_ceil(10)),
            keep_best: options.choice("keep", &[("last", false), ("best-validation", true)])?,
            test_from_round: options.optional("test_from_round", |key| options.count(key, 1..))?,
        })
    }
}

fn check_keys(config: &Config, registry: &Registry) -> Result<()> {
    let mut known = general_keys();
    known.extend(registry.all().flat_map(|about| about.keys.clone()));
    for (key, entry) in &config.entries {
        let place = entry.origin.as_deref().unwrap_or("the settings");
        if key.starts_with("rows.") {
            refuse!("{place}: `[rows]` are the rows of a comparison; give this file to `fedken compare`");
        }
        if !known.iter().any(|known| known.matches(key)) {
            let names = || known.iter().map(|key| key.name.as_str());
            let spelled_out = format!("training.{}", if key.ends_with("lr") { "learning_rate" } else { key });
            let meant = names().find(|name| *name == spelled_out || *name == format!("{key}.*"));
            let close = meant.or_else(|| nearest(key, names())).unwrap_or_default();
            let close = close.replace('*', "NAME");
            refuse!("{place}: there is no key `{key}`; the nearest is `{close}` (`fedken list keys` shows all)");
        }
    }
    Ok(())
}

fn by_name<T: ?Sized>(methods: &[Method<T>]) -> Vec<(&str, &Method<T>)> {
    methods.iter().map(|method| (method.about.name.as_str(), method)).collect()
}

/// Finds the method that `key` names, and adds its defaults to the configuration.
fn select<'a, T: ?Sized>(config: &mut Config, key: &str, methods: &'a [Method<T>]) -> Result<&'a Method<T>> {
    general_keys()
        .iter()
        .filter(|general| general.name == key)
        .for_each(|general| config.set_default(key, &general.default));
    let method = Options::new(config, "").choice(key, &by_name(methods))?;
    // A preset's values suit its own methods, so they give way to those of one that the user put in.
    let replaces_preset = config.entries.get(key).is_some_and(|entry| entry.origin.is_some() && !entry.is_preset());
    for (key, default) in &method.about.implied {
        config.entries.retain(|known, entry| !(replaces_preset && known == key && entry.is_preset()));
        config.set_default(key, default);
    }
    method.about.keys.iter().for_each(|key| config.set_default(&key.name, &key.default));
    Ok(method)
}

fn build<T: ?Sized>(method: &Method<T>, config: &Config) -> Result<Named<T>> {
    Ok(Named { name: method.about.name.clone(), method: (method.build)(&Options::new(config, &method.about.prefix))? })
}

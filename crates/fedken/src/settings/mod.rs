//! The checked, typed form of a configuration, with its methods built.

mod default_algorithm;
mod departures;
mod foreign;
mod model;
mod protection;
mod recommended;
mod sections;
#[cfg(test)]
mod tests;
mod training;
mod updating;
mod variants;

use std::sync::Arc;

pub use model::ModelSettings;
pub use recommended::FOR_IMAGES;
pub use sections::*;
pub use training::Training;
pub use updating::Earlier;

use crate::algorithm::ensemble::Ensemble;
use crate::algorithm::gaussian::Gaussian;
use crate::algorithm::{Aggregation, Aggregator, Algorithm, ServerOptimizer};
use crate::config::{Config, Meaning, Method, Named, Options, general_keys};
use crate::data::{Content, DataSettings, PartitionSettings};
use crate::encoder::{Pixels, Pretrained, Reader, WeightSource};
use crate::privacy::{MinCount, Privacy};
use crate::support::error::refuse;
use crate::support::random::Random;
use crate::support::text::nearest;
use crate::unknown::regularizer::Outliers;
use crate::unknown::{NamedDetector, Regularizer, Voter};
use crate::{Error, Registry, Result, Runtime};

/// The beginnings of the keys for which `ensemble` has its own way.
const IDLE_IN_ENSEMBLE: [&str; 10] = [
    "algorithm.statistics_vote",
    "evaluation.every",
    "evaluation.keep",
    "evaluation.test_from_round",
    "training.augment",
    "training.clients_per_round",
    "training.drop_last",
    "training.fewest_steps",
    "training.fine_tune",
    "training.logit_norm",
];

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
    /// A rule of the user's, if one was chosen.
    pub aggregation: Option<Named<dyn Aggregation>>,
    pub server_optimizer: ServerOptimizer,
    pub training: Training,
    pub detection: DetectionSettings,
    pub evaluation: EvaluationSettings,
    pub privacy: Privacy,
    pub storage: StorageSettings,
    pub deployment: DeploymentSettings,
    /// The run that this one updates.
    pub earlier: Option<Arc<Earlier>>,
    /// The keys that the chosen model, algorithm and regularizer read.
    method_keys: Vec<String>,
    /// The keys whose defaults the algorithm and the regularizer change.
    implied_keys: Vec<String>,
    /// What was given, for as long as the algorithm is only a stand-in for the one that suits the data.
    undecided: Option<Config>,
    /// Keys that were set and do nothing.
    pub notes: Vec<String>,
}

impl Settings {
    /// [`Self::new`], with any pretrained weights loaded.
    pub fn load(given: &Config, runtime: &Runtime) -> Result<Self> {
        let mut settings = Self::new(given, &runtime.registry)?;
        if let Some(source) = &settings.model.weights {
            let pretrained = source.load(settings.model.adjustments, runtime)?;
            settings.model.check(&pretrained, &Options::new(&settings.config, ""))?;
            if pretrained.pixels().is_none() {
                let found = Content::of(&settings.data.path, &settings.data.reading)?;
                let column = if let Content::Text(column) = found { column } else { "text".to_owned() };
                settings.config.set_default("data.text_column", &toml::Value::from(column.as_str()).to_string());
                settings.data.reading.table.text_column = Some(column);
            }
            settings = settings.with_pretrained(pretrained);
        }
        settings.notes.extend(settings.model.note());
        Ok(settings)
    }

    pub fn with_pretrained(mut self, pretrained: Arc<Pretrained>) -> Self {
        if let Some(Pixels { framing, .. }) = pretrained.pixels() {
            self.data.reading.framing = framing;
            self.config
                .entries
                .entry("data.image_size".into())
                .and_modify(|entry| entry.value = (framing.image_size as i64).into());
        }
        self.model.pretrained = Some(pretrained);
        self
    }

    pub fn reader(&self) -> Reader {
        Reader { settings: self.data.reading.clone(), frozen: self.model.frozen_body() }
    }

    pub fn gaussian(&self) -> Option<Gaussian> {
        self.algorithm.method.as_gaussian()
    }

    pub fn ensemble(&self) -> Option<Ensemble> {
        self.algorithm.method.as_ensemble()
    }

    pub fn new(given: &Config, registry: &Registry) -> Result<Self> {
        check_keys(given, registry)?;
        let given = &given.for_its_algorithm();
        let mut config = given.clone();
        let is_frozen = ModelSettings::imply(&mut config);
        if config.entries.contains_key("data.shots") {
            config.set_default("data.validation", "0");
        }
        if ["training.local_epochs", "training.fine_tune_epochs"].into_iter().any(|key| given.is_given(key)) {
            config.set_default("training.fewest_steps", "0");
        }
        let model = select(&mut config, "model.name", &registry.models)?;
        let algorithm = select(&mut config, "algorithm.name", &registry.algorithms)?;
        let regularizer = select(&mut config, "unknown.regularizer", &registry.regularizers)?;
        let rule = Options::new(&config, "").text("server.aggregator").unwrap_or_default().to_lowercase();
        let is_own = registry.aggregations.iter().any(|method| method.about.name == rule);
        let rule = is_own.then(|| select(&mut config, "server.aggregator", &registry.aggregations)).transpose()?;
        if is_frozen {
            config.set_default("unknown.detector", "class-distance");
        }
        let is_sized = config.entries.contains_key("data.image_size");
        let detector = select(&mut config, "unknown.detector", &registry.detectors)?;
        let privacy = Privacy::read(&mut config)?;
        protection::imply(&privacy, &mut config);
        config.set_general_defaults();

        let mut methods = vec![detector];
        let options = Options::new(&config, "");
        for name in options.list("evaluation.detectors")? {
            let method = options.pick("evaluation.detectors", &name, &by_name(&registry.detectors))?;
            if methods.iter().all(|known| known.about.name != method.about.name) {
                methods.push(method);
            }
        }
        let detectors = methods.iter().map(|method| NamedDetector::build(method, &config)).collect::<Result<_>>()?;
        let selected =
            [&model.about, &algorithm.about, &regularizer.about].into_iter().chain(rule.map(|rule| &rule.about));
        let method_keys = selected.clone().flat_map(|about| &about.keys).map(|key| key.name.to_string()).collect();
        let selected = selected.chain(methods.iter().map(|method| &method.about));
        let used: Vec<_> = selected.flat_map(|about| &about.keys).chain(general_keys()).collect();
        let implied = algorithm.about.implied.iter().chain(&regularizer.about.implied);
        let built = algorithm.build(&config)?;
        let (is_gaussian, ensemble) = (built.method.as_gaussian().is_some(), built.method.as_ensemble());
        // A preset carries keys for its baselines too.
        let partition = PartitionSettings::read(&config)?;
        let is_used = |key: &str| match key.starts_with("partition.") {
            true => partition.reads(key),
            false if key.starts_with("privacy.") => privacy.reads(key),
            false if is_gaussian && Meaning::Rounds.of(key) => false,
            false if ensemble.is_some() && IDLE_IN_ENSEMBLE.iter().any(|idle| key.starts_with(idle)) => false,
            false if key == "algorithm.statistics_vote" => {
                options.flag("training.mask_external_classes").unwrap_or(true)
            }
            false => used.iter().any(|known| known.matches(key)),
        };
        let unused = given
            .entries
            .iter()
            .filter(|(key, entry)| entry.origin.is_some() && !entry.is_preset() && !is_used(key))
            .map(|(key, _)| key);
        let notes = unused.map(|key| format!("`{key}` has no effect: none of the chosen methods reads it")).collect();
        if algorithm.about.keys.iter().all(|key| key.name != "algorithm.prediction") {
            options.choice("algorithm.prediction", &[("paper", ())])?;
        }

        if (is_gaussian || ensemble.is_some()) && regularizer.about.name != "none" {
            let name = &algorithm.about.name;
            return Err(options
                .invalid("unknown.regularizer", format!("`{name}` has no training for it to act on; choose none")));
        }
        let (aggregation, names) = (rule.map(|rule| rule.build(&config)).transpose()?, registry.aggregations.iter());
        let (names, chosen) =
            (names.map(|method| method.about.name.as_str()), aggregation.as_ref().map(|named| &*named.method));
        let aggregator = Aggregator::read(&Options::new(&config, "server."), names, chosen)?;
        if ensemble.is_some() && (!aggregator.is_plain() || aggregation.is_some()) {
            refuse!(
                "`ensemble` adds up exact sums, so `server.aggregator` and `server.clip` cannot guard it; leave them out, or choose `blend`"
            );
        }

        let mut training = Training::read(&Options::new(&config, "training."))?;
        let mut evaluation = EvaluationSettings::read(
            &Options::new(&config, "evaluation."),
            if is_gaussian { 0 } else { training.rounds },
        )?;
        if is_gaussian || ensemble.is_some_and(|ensemble| ensemble.is_alone() || privacy.budget.is_some()) {
            training.rounds = 0;
        }
        if is_gaussian || ensemble.is_some() {
            (training.clients_per_round, training.fine_tune_epochs) = (None, 0);
        }
        if ensemble.is_some() {
            (evaluation.keep_best, evaluation.test_from_round) = (false, None);
        }
        let votes = options.flag("algorithm.statistics_vote")? && training.masked && !is_gaussian && ensemble.is_none();
        let mut detection =
            DetectionSettings::read(&options, detectors, votes.then(|| Voter::read(&options)).transpose()?)?;
        // A budget that is spent on rounds has nothing left for detectors.
        detection.share_statistics &= privacy.budget.is_none() || training.rounds == 0;
        if detection.leaves_out && !is_gaussian {
            return Err(
                options.invalid("unknown.small_sites", "only `gaussian` can leave a sample out without training again")
            );
        }
        let data = DataSettings::read(&options)?;
        let image_size = is_sized.then_some(data.reading.framing.image_size);
        let mut settings = Self {
            seed: options.count("seed", 0..)? as u64,
            data,
            partition,
            model: ModelSettings::read(model.build(&config)?, &options, &*built.method, image_size)?,
            algorithm: built,
            regularizer: regularizer.build(&config)?,
            weigh_by_size: options.choice("algorithm.weighting", &[("size", true), ("equal", false)])?,
            peers: options.count("algorithm.peers", 1..)?,
            aggregator,
            aggregation,
            server_optimizer: ServerOptimizer::read(&Options::new(&config, "server."))?,
            detection,
            evaluation,
            privacy,
            storage: StorageSettings::read(&Options::new(&config, "storage."))?,
            deployment: DeploymentSettings::read(&Options::new(&config, "deployment."))?,
            earlier: None,
            training,
            method_keys,
            implied_keys: implied.map(|(key, _)| key.clone()).collect(),
            undecided: Self::left_open(given, &config),
            notes,
            config: config.clone(),
        };
        settings.check_protection(&options)?;
        settings.update_source()?;
        settings.pin_values()?;
        Ok(settings)
    }

    /// What a site with so many training samples counts for in an average.
    pub fn weight_of(&self, samples: usize) -> usize {
        if self.weigh_by_size { samples } else { 1 }
    }

    pub fn random(&self) -> Random {
        Random::new(self.seed)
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
        let earlier = Options::new(&self.config, "");
        let earlier = earlier.table("data.earlier", |key| earlier.path(key))?;
        let sets = sets.chain(earlier.iter().map(|(name, path)| (format!("data.earlier.{name}"), path)));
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

fn check_keys(config: &Config, registry: &Registry) -> Result<()> {
    let known: Vec<_> = general_keys().iter().chain(registry.all().flat_map(|about| &about.keys)).collect();
    for (key, entry) in &config.entries {
        let place = entry.origin.as_deref().unwrap_or("the settings");
        let key = match key.strip_prefix("for.").and_then(|rest| rest.split_once('.')) {
            Some((name, key)) if registry.algorithms.iter().any(|method| method.about.name == name) => key,
            Some((name, _)) => refuse!("{place}: there is no algorithm `{name}` (`fedken list algorithms` shows all)"),
            None => key,
        };
        if key.starts_with("rows.") {
            refuse!("{place}: `[rows]` are the rows of a comparison; give this file to `fedken compare`");
        }
        if key == "unknown.min_shared_samples" {
            refuse!("{place}: `{}` has taken the place of `{key}`; set that, or neither", MinCount::KEY);
        }
        if !known.iter().any(|known| known.matches(key)) {
            let names = || known.iter().map(|key| &*key.name);
            let spelled_out = format!(
                "training.{}",
                if key.ends_with("lr") { "learning_rate" } else { key.rsplit('.').next().unwrap_or(key) }
            );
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

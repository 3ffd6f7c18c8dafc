//! The `[model]` keys.

use std::sync::Arc;

use crate::Result;
use crate::config::{Config, Named, Options};
use crate::encoder::{Preprocessing, Pretrained, WeightSource};
use crate::model::{Architecture, Model, Network, mlp, resnet};
use crate::support::error::refuse;
use crate::support::random::Random;

const WEIGHTS: &str = "model.weights";
const FREEZE: &str = "model.freeze_body";

#[derive(Clone)]
pub struct ModelSettings {
    pub named: Named<dyn Model>,
    pub weights: Option<WeightSource>,
    /// What `weights` holds, once that is loaded.
    pub pretrained: Option<Arc<Pretrained>>,
    /// What is trained above the body, if that is frozen.
    neck: Option<Architecture>,
    /// Whether the algorithm fits a last layer alone, whatever the model is.
    is_linear: bool,
}

impl ModelSettings {
    /// Adds the defaults that follow from giving weights.
    pub fn imply(config: &mut Config) {
        if config.entries.get(WEIGHTS).is_some_and(|entry| matches!(entry.value.as_str(), Some("" | "none"))) {
            config.entries.remove(WEIGHTS);
        }
        if config.entries.contains_key(WEIGHTS) {
            config.set_default("model.name", resnet::NAME);
            config.set_default(FREEZE, "true");
        }
    }

    /// Whether pretrained weights are trained further, which takes a gentler rate.
    pub fn fine_tunes(options: &Options) -> Result<bool> {
        Ok(options.has(WEIGHTS) && !options.flag(FREEZE)?)
    }

    pub fn read(named: Named<dyn Model>, options: &Options, is_linear: bool) -> Result<Self> {
        let weights = options.optional(WEIGHTS, |key| WeightSource::read(options, key))?;
        let frozen = options.optional(FREEZE, |key| options.flag(key))?.unwrap_or(false);
        if weights.is_some() && named.name != resnet::NAME {
            let problem = format!("only `{}` loads weights, and `model.name` is `{}`", resnet::NAME, named.name);
            return Err(options.invalid(WEIGHTS, problem));
        }
        if frozen && weights.is_none() {
            return Err(options.invalid(FREEZE, "that needs `model.weights`, such as hf:timm/resnet18.a1_in1k"));
        }
        if is_linear && weights.is_some() && !frozen {
            return Err(options.invalid(FREEZE, "`gaussian` trains no network; leave it out"));
        }
        Ok(Self { named, weights, pretrained: None, neck: frozen.then(|| mlp::read(options)).transpose()?, is_linear })
    }

    pub fn frozen_body(&self) -> Option<Arc<Pretrained>> {
        self.pretrained.clone().filter(|_| self.neck.is_some())
    }

    /// The name of the model that these inputs get.
    pub fn name_for(&self, preprocessing: &Preprocessing) -> &str {
        match (self.named.name.as_str(), preprocessing) {
            _ if self.is_linear && self.neck.is_none() => "linear",
            (mlp::AUTO, Preprocessing::Images(_)) => "cnn",
            (mlp::AUTO, _) => "mlp",
            (name, _) => name,
        }
    }

    /// The network that is trained, with random weights apart from a pretrained body.
    pub fn network(&self, preprocessing: &Preprocessing, classes: usize, random: &mut Random) -> Result<Network> {
        let (name, shape) = (self.name_for(preprocessing), preprocessing.shape());
        let architecture = match &self.neck {
            _ if self.is_linear => Architecture::new([], []),
            Some(neck) => neck.clone(),
            None => self.named.method.architecture(shape),
        };
        if shape.is_vector() && architecture.has_convolutions() {
            refuse!("model `{name}` takes images, and the data is a table or vectors; set `model.name` to mlp");
        }
        let network = Network::new(&architecture, shape, classes, random);
        Ok(self.with_pretrained_body(network.map_err(|error| error.within(format!("model `{name}`")))?))
    }

    pub fn with_pretrained_body(&self, network: Network) -> Network {
        match (&self.pretrained, &self.neck) {
            (Some(pretrained), None) => pretrained.under(&network),
            _ => network,
        }
    }
}

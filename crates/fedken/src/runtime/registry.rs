//! Algorithms, regularizers, detectors and models by name. Built-in ones enter as a user's do.

use std::sync::Arc;

use crate::algorithm::{Aggregation, Algorithm};
use crate::config::{About, Config, Listing, Meaning, Method, Options};
use crate::model::{Architecture, ForeignBody, Model, Shape};
use crate::strategy::Strategy;
use crate::support::text::listed;
use crate::unknown::{Detector, NamedDetector, Regularizer};
use crate::{Result, config};

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $constructor:ident $register:ident $list:ident $prefix:expr;)*) => {$(
        impl Method<dyn $kind> {
            $(#[$doc])*
            pub fn $constructor<M: $kind + 'static>(
                name: &str,
                description: &str,
                build: impl Fn(&Options) -> Result<M> + Send + Sync + 'static,
            ) -> Self {
                Self::new(name, description, $prefix, Box::new(move |options| Ok(Arc::new(build(options)?))))
            }
        }

        impl Registry {
            #[doc = concat!("Adds a ", stringify!($constructor), ", or replaces the one of that name.")]
            #[must_use]
            pub fn $register(mut self, method: Method<dyn $kind>) -> Self {
                self.$list.retain(|known| known.about.name != method.about.name);
                self.$list.push(method);
                self
            }

            #[doc = concat!("All ", stringify!($list), ".")]
            pub fn $list(&self) -> Vec<Listing> {
                self.$list.iter().map(|method| Listing::new(&method.about.name, &method.about.description)).collect()
            }
        }
    )*};
}

kinds! {
    /// A strategy for `algorithm.name`. Its keys are `algorithm.KEY`.
    Strategy strategy with_strategy algorithms |_| "algorithm.".to_owned();
    /// A rule for `server.aggregator`. Its keys are `server.KEY`.
    Aggregation aggregation with_aggregation aggregations |_| "server.".to_owned();
    /// A regularizer for `unknown.regularizer`. Its keys are `unknown.NAME.KEY`.
    Regularizer regularizer with_regularizer regularizers |name| format!("unknown.{name}.");
    /// A detector for `unknown.detector`. Its keys are `unknown.NAME.KEY`.
    Detector detector with_detector detectors |name| format!("unknown.{name}.");
    /// A model for `model.name`. Its keys are `model.KEY`.
    Model model with_model models |_| "model.".to_owned();
}

impl Method<dyn Algorithm> {
    /// An algorithm of neural networks for `algorithm.name`. Its keys are `algorithm.KEY`.
    pub fn algorithm<M: Algorithm + 'static>(
        name: &str,
        description: &str,
        build: impl Fn(&Options) -> Result<M> + Send + Sync + 'static,
    ) -> Self {
        let prefix = |_: &str| "algorithm.".to_owned();
        Self::new(name, description, prefix, Box::new(move |options| Ok(Arc::new(build(options)?))))
    }
}

/// The methods that settings can name. The default holds the built-in ones.
pub struct Registry {
    pub(crate) algorithms: Vec<Method<dyn Strategy>>,
    pub(crate) aggregations: Vec<Method<dyn Aggregation>>,
    pub(crate) regularizers: Vec<Method<dyn Regularizer>>,
    pub(crate) detectors: Vec<Method<dyn Detector>>,
    pub(crate) models: Vec<Method<dyn Model>>,
}

impl Registry {
    /// Every configuration key, with its meaning and its default.
    pub fn keys(&self) -> Vec<Listing> {
        let general =
            config::general_keys().iter().filter(|key| !Meaning::Stored.of(&key.name)).map(|key| key.listing(""));
        let own = self.all().flat_map(|about| about.keys.iter().map(|key| key.listing(&format!("{}: ", about.name))));
        general.chain(own).collect()
    }

    pub(crate) fn detector(&self, name: &str, config: &Config) -> Result<NamedDetector> {
        let Some(method) = self.detectors.iter().find(|method| method.about.name.eq_ignore_ascii_case(name)) else {
            let names = listed(self.detectors.iter().map(|method| &method.about.name));
            refuse!("there is no detector `{name}`; choose from {names}")
        };
        NamedDetector::build(method, config)
    }

    /// The layers of a model that runs outside fedken, which a file can only name.
    pub(crate) fn foreign_architecture(
        &self,
        ForeignBody { name, keys, .. }: &ForeignBody,
        input: Shape,
    ) -> Result<Architecture> {
        let Some(method) = self.models.iter().find(|method| method.about.name == *name) else {
            refuse!("it needs the network `{name}`; register that in Python first, as for training")
        };
        let mut config = Config::default();
        keys.iter().for_each(|(key, value)| config.set_default(&format!("model.{key}"), value));
        Ok(method.build(&config)?.method.architecture(input))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &About> {
        fn abouts<T: ?Sized>(methods: &[Method<T>]) -> impl Iterator<Item = &About> {
            methods.iter().map(|method| &method.about)
        }
        abouts(&self.models)
            .chain(abouts(&self.algorithms))
            .chain(abouts(&self.aggregations))
            .chain(abouts(&self.regularizers))
            .chain(abouts(&self.detectors))
    }
}

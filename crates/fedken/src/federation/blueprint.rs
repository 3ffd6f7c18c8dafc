//! What both halves derive from the settings and the agreed classes, and so need not exchange.

use std::collections::BTreeSet;

use super::declaration::Declaration;
use super::{Agreement, Shared};
use crate::Result;
use crate::algorithm::{Classes, ModelSpec, Start};
use crate::config::Settings;
use crate::data::{Coding, FEWEST_OF_CATEGORY, Preprocessing};
use crate::engine::Tensors;
use crate::model::{Kind, Network};
use crate::support::error::refuse;
use crate::support::shelf::Shelf;
use crate::unknown::regularizer::Outliers;

pub struct Blueprint {
    pub settings: Settings,
    /// Every class that some client trains on. A network has an output for each.
    pub classes: Vec<String>,
    pub preprocessing: Preprocessing,
    pub initial: Network,
    pub models: Vec<ModelSpec>,
    pub declaration: Declaration,
    /// For what idle clients keep and have published.
    pub shelf: Shelf,
}

impl Blueprint {
    pub fn new(settings: &Settings, Agreement { classes, preprocessing }: Agreement) -> Result<Self> {
        let initial =
            settings.model.network(&preprocessing, classes.len(), &mut settings.random().stream("initial"))?;
        let (algorithm, name) = (&*settings.algorithm.method, &settings.algorithm.name);
        algorithm.check(&initial).map_err(|error| error.within(format!("algorithm `{name}`")))?;
        let models = algorithm.models();
        if models.is_empty() || models.iter().map(|spec| &spec.name).collect::<BTreeSet<_>>().len() < models.len() {
            refuse!("algorithm `{name}` must hold at least one model, and give each a name of its own");
        }
        if settings.training.batch_size == 1 && initial.tensors().any(|(role, _)| role.kind == Kind::NormAffine) {
            refuse!("`training.batch_size` is 1, but the model's batch norm needs at least 2");
        }
        let declaration = Declaration::new(algorithm, &*settings.regularizer.method, &models, &initial);
        if !(declaration.averages() || (settings.server_optimizer.is_plain() && settings.aggregator.is_plain())) {
            refuse!("algorithm `{name}` averages nothing, so the `server` keys have nothing to act on; leave them out");
        }
        Ok(Self {
            settings: settings.clone(),
            classes,
            preprocessing,
            initial,
            models,
            declaration,
            shelf: Shelf::new(settings.training.memory),
        })
    }

    pub fn agreement(&self) -> Agreement {
        Agreement { classes: self.classes.clone(), preprocessing: self.preprocessing.clone() }
    }

    pub fn class_index(&self, name: &str) -> Option<usize> {
        self.classes.iter().position(|class| class == name)
    }

    pub fn class_set(&self, own: Vec<usize>) -> Classes {
        Classes::new(own, self.classes.len(), self.settings.training.masked)
    }

    /// The models as they start, for the named client, or for the server if there is none.
    pub fn first_models(&self, client: Option<&str>) -> Vec<Network> {
        let start = |spec: &ModelSpec| match (spec.start, client) {
            (Start::Zeros, _) => self.initial.combine(&self.initial, |_, matrix, _| matrix * 0.0),
            (Start::OwnRandom, Some(client)) => {
                let random = &mut self.settings.random().stream("initial").stream(client).stream(&spec.name);
                self.settings.model.with_pretrained_body(self.initial.reinitialized(random))
            }
            _ => self.initial.clone(),
        };
        self.models.iter().map(start).collect()
    }

    /// Puts tensors that are named `model/tensor` into the models.
    pub fn load(&self, models: &mut [Network], tensors: &Tensors) -> Result<()> {
        models.iter_mut().zip(&self.models).try_for_each(|(network, spec)| network.load(&spec.name, tensors))
    }

    /// All that leaves a client. Calibration scores do only if some client must borrow them.
    pub fn shared(&self, pools_scores: bool) -> Vec<Shared> {
        let (algorithm, regularizer) = (&self.settings.algorithm.method, &self.settings.regularizer.method);
        let mut shared = if algorithm.pools_data() { Vec::new() } else { self.declaration.describe(&self.models) };
        shared.push(Shared::other(
            "its name and its class names",
            if self.declaration.publishes() { "published" } else { "observed" },
        ));
        shared.push(Shared::other("its counts by class, its steps, its loss and its results", "observed"));
        if let Preprocessing::Columns(columns) = &self.preprocessing {
            let what = match self.settings.model.frozen_body() {
                Some(_) => "the mean and deviation of each pretrained feature",
                None => "each column's mean, deviation and missing count",
            };
            shared.push(Shared::other(what, "observed"));
            if columns.iter().any(|column| matches!(column.coding, Coding::Category { .. })) {
                let what = format!("the categories in {FEWEST_OF_CATEGORY} or more of its rows, with counts");
                shared.push(Shared::other(&what, "published"));
            }
        }
        if algorithm.pools_data() || regularizer.outliers() == Outliers::ExternalClasses {
            shared.push(Shared::other("its training samples and labels", "raw"));
        }
        shared.extend(self.settings.detection.shared(pools_scores, self.declaration.averages()));
        shared
    }
}

//! Where each tensor goes. Uploads, the server's checks and `fedken inspect` all read this one table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::algorithm::{Algorithm, ModelSpec, Sharing};
use crate::engine::Tensors;
use crate::model::{Kind, Network, Role};
use crate::support::error::refuse;
use crate::unknown::Regularizer;

/// Something that leaves a client.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shared {
    /// What it is.
    pub what: String,
    /// `averaged`, `observed` (the server reads it), `published` (the server and peers read it) or
    /// `raw` (it is data).
    pub how: String,
    /// How many numbers it is in a round, if it is tensors.
    pub values: Option<usize>,
}

impl Shared {
    pub(crate) fn other(what: &str, how: &str) -> Self {
        Self { what: what.to_owned(), how: how.to_owned(), values: None }
    }
}

pub struct Entry {
    /// `model/tensor`.
    pub name: String,
    pub model: usize,
    pub role: Role,
    pub shape: [usize; 2],
    pub sharing: Sharing,
    /// Whether the regularizer's server half reads it.
    pub observed: bool,
}

impl Entry {
    pub fn is_variance(&self) -> bool {
        self.name.ends_with(".variance")
    }
}

pub struct Declaration {
    /// Model by model, in each network's own order.
    pub entries: Vec<Entry>,
}

impl Declaration {
    pub fn new(
        algorithm: &dyn Algorithm,
        regularizer: &dyn Regularizer,
        models: &[ModelSpec],
        network: &Network,
    ) -> Self {
        let mut entries = Vec::new();
        for (model, spec) in models.iter().enumerate() {
            for (name, role, matrix) in network.named() {
                let asked = algorithm.sharing(model, role);
                let observed = model == 0 && (asked == Sharing::Observed || regularizer.observes(role));
                let sharing = if asked == Sharing::Private && observed { Sharing::Observed } else { asked };
                entries.push(Entry {
                    name: format!("{}/{name}", spec.name),
                    model,
                    role,
                    shape: matrix.shape(),
                    sharing,
                    observed,
                });
            }
        }
        Self { entries }
    }

    /// The only way to the tensors of an upload.
    pub fn outgoing(&self, models: &[Network]) -> Tensors {
        self.pick(models, |entry| entry.sharing != Sharing::Private)
    }

    /// What a client must keep between rounds: all that no average replaces.
    pub fn kept(&self, models: &[Network]) -> Tensors {
        self.pick(models, |entry| entry.sharing != Sharing::Averaged)
    }

    pub fn averaged(&self, models: &[Network]) -> Tensors {
        self.pick(models, |entry| entry.sharing == Sharing::Averaged)
    }

    pub fn published_among(&self, tensors: &Tensors) -> Tensors {
        let published = self.entries.iter().filter(|entry| entry.sharing == Sharing::Published);
        published.filter_map(|entry| Some((entry.name.clone(), tensors.get(&entry.name)?.clone()))).collect()
    }

    pub fn publishes(&self) -> bool {
        self.entries.iter().any(|entry| entry.sharing == Sharing::Published)
    }

    /// Refuses an upload that is not exactly what was declared.
    pub fn check_upload(&self, tensors: &Tensors) -> Result<()> {
        let expected: Vec<&Entry> = self.entries.iter().filter(|entry| entry.sharing != Sharing::Private).collect();
        if let Some(entry) =
            expected.iter().find(|entry| tensors.get(&entry.name).map(|matrix| matrix.shape()) != Some(entry.shape))
        {
            refuse!("its upload lacks the tensor `{}` of shape {:?}", entry.name, entry.shape);
        }
        if tensors.len() != expected.len() {
            refuse!("its upload has {} tensors, and {} are declared", tensors.len(), expected.len());
        }
        let is_negative = |entry: &&&Entry| {
            entry.is_variance() && tensors[&entry.name].read(|values| values.iter().any(|&value| value < 0.0))
        };
        if let Some(entry) = expected.iter().find(is_negative) {
            refuse!("its upload has a negative variance in `{}`", entry.name);
        }
        Ok(())
    }

    /// The number of values in an upload.
    pub fn outgoing_values(&self) -> usize {
        self.entries
            .iter()
            .filter(|entry| entry.sharing != Sharing::Private)
            .map(|entry| entry.shape[0] * entry.shape[1])
            .sum()
    }

    pub fn averages(&self) -> bool {
        self.entries.iter().any(|entry| entry.sharing == Sharing::Averaged)
    }

    /// Whether each of a model's tensors is averaged.
    pub fn averaged_in(&self, model: usize) -> Vec<bool> {
        self.entries
            .iter()
            .filter(|entry| entry.model == model)
            .map(|entry| entry.sharing == Sharing::Averaged)
            .collect()
    }

    /// Whether a model keeps running statistics of its own under weights that others change.
    pub fn has_stale_statistics(&self, model: usize) -> bool {
        let own = self.entries.iter().filter(|entry| entry.model == model);
        let mut after = own.skip_while(|entry| !entry.role.is_learned() || entry.sharing != Sharing::Averaged);
        after.any(|entry| !entry.role.is_learned() && entry.sharing != Sharing::Averaged)
    }

    pub fn describe(&self, models: &[ModelSpec]) -> Vec<Shared> {
        let mut groups = BTreeMap::new();
        for entry in self.entries.iter().filter(|entry| entry.sharing != Sharing::Private) {
            *groups.entry((entry.model, entry.role, entry.sharing)).or_insert(0) += entry.shape[0] * entry.shape[1];
        }
        let describe = |((model, role, sharing), values): ((usize, Role, Sharing), usize)| {
            let kind = match role.kind {
                Kind::Linear => "weights",
                Kind::NormAffine => "batch-norm scales and shifts",
                Kind::NormStatistic => "batch-norm statistics",
            };
            let what = format!("{} {}: {kind}", models[model].name, role.section.name());
            Shared { what, how: format!("{sharing:?}").to_lowercase(), values: Some(values) }
        };
        groups.into_iter().map(describe).collect()
    }

    fn pick(&self, models: &[Network], wanted: impl Fn(&Entry) -> bool) -> Tensors {
        let tensors = models.iter().flat_map(Network::tensors).zip(&self.entries);
        tensors
            .filter(|(_, entry)| wanted(entry))
            .map(|((_, matrix), entry)| (entry.name.clone(), matrix.clone()))
            .collect()
    }
}

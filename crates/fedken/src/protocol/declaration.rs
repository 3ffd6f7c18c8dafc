//! The declarations, which the checks, `fedken inspect`, the summary and a site's log all read.

use serde::{Deserialize, Serialize};

use crate::engine::Shapes;

/// Something that leaves a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shared {
    /// What it is.
    pub what: String,
    /// `averaged` (it joins a total that clients get back), `observed` (the server reads it), `published` (the server
    /// and peers read it) or `raw` (it is data).
    pub how: String,
    /// How many numbers it is each time that it is sent, if it is tensors.
    pub values: Option<usize>,
}

/// What the coordinator needs of something that sites send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Gathering {
    /// Just the total over the sites.
    Sum,
    /// Each site's own.
    Collect,
}

impl Gathering {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        if self == Self::Sum { "sum" } else { "collect" }
    }
}

/// One part of a site's message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Declared {
    /// What it is, in words.
    #[serde(flatten)]
    pub shared: Shared,
    /// Whether it is summed or collected.
    pub kind: Gathering,
    /// Its fields in the message's header.
    pub fields: Vec<String>,
    /// Its tensors with their shapes; none if a method does not say which it sends.
    pub tensors: Option<Shapes>,
    /// The bits of each value in those.
    pub bits: u8,
    /// Whether a protection keeps it at a real site, so that only a simulation reports it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulation_only: bool,
    /// Whether it counts by its site's weight in an average.
    #[serde(skip)]
    pub(crate) is_weighted: bool,
    /// Whether its values may be of any size, since they are in the units of the user's data.
    #[serde(skip)]
    pub(crate) is_unscaled: bool,
}

/// The Gaussian noise of one step. One unit of the data moves that step's sums by an L2 length of at most 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Mechanism {
    /// What is summed.
    pub step: String,
    /// The deviation of the noise that the guarantee counts on, over the L2 sensitivity.
    pub noise_multiplier: f64,
    /// Always 1: the coordinator knows who takes part, so nothing is claimed for sampling.
    pub sampling_rate: f64,
    /// The most times that one site answers it.
    pub count: usize,
}

/// One kind of request, with all that a site's answer to it may hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeclaredStep {
    /// The `task` in a site's log.
    pub name: String,
    /// The parts of the answer.
    pub sends: Vec<Declared>,
    /// Whether its sums leave under masks, so that the coordinator learns just their total.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    /// The noise that its sums get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise: Option<Mechanism>,
}

impl Declared {
    pub(crate) fn new(kind: Gathering, what: &str, how: &str) -> Self {
        let shared = Shared { what: what.to_owned(), how: how.to_owned(), values: None };
        let (fields, tensors) = (Vec::new(), Some(Shapes::new()));
        Self { shared, kind, fields, tensors, bits: 32, simulation_only: false, is_weighted: false, is_unscaled: false }
    }

    pub(crate) fn with_fields(self, fields: &[&str]) -> Self {
        Self { fields: fields.iter().map(|&field| field.to_owned()).collect(), ..self }
    }

    pub(crate) fn with_tensors(mut self, tensors: Option<Shapes>) -> Self {
        self.shared.values = tensors.as_ref().map(|shapes| shapes.values().map(|[rows, columns]| rows * columns).sum());
        Self { tensors, ..self }
    }

    pub(crate) fn with_doubles(self, shapes: Shapes) -> Self {
        Self { bits: 64, ..self.with_tensors(Some(shapes)) }
    }

    pub(crate) fn kept_at_home_if(self, simulation_only: bool) -> Self {
        Self { simulation_only, ..self }
    }

    /// Whether it is a sum that a real site sends.
    pub(crate) fn is_sent_sum(&self) -> bool {
        self.kind == Gathering::Sum && !self.simulation_only
    }

    pub(crate) fn shapes(&self) -> impl Iterator<Item = (&String, &[usize; 2])> {
        self.tensors.iter().flatten()
    }
}

impl DeclaredStep {
    pub(crate) fn new(name: &str, sends: impl IntoIterator<Item = Declared>) -> Self {
        Self { name: name.to_owned(), sends: sends.into_iter().collect(), masked: false, noise: None }
    }

    /// What becomes of one of its parts, in a word or three.
    #[doc(hidden)]
    pub fn handling(&self, part: &Declared) -> &'static str {
        match (part.simulation_only, self.masked, self.noise.is_some()) {
            (true, ..) => "simulation only",
            (_, true, true) => "noisy masked sum",
            (_, true, _) => "masked sum",
            (_, _, true) => "noisy sum",
            _ => part.kind.name(),
        }
    }

    /// Whether its sums travel as whole numbers.
    pub(crate) fn is_protected(&self) -> bool {
        self.masked || self.noise.is_some()
    }

    /// With just what a real site sends.
    pub(crate) fn between_real_sites(&self) -> Self {
        Self { sends: self.sends.iter().filter(|part| !part.simulation_only).cloned().collect(), ..self.clone() }
    }

    /// The bytes of its tensors, if all are declared.
    pub(crate) fn tensor_bytes(&self) -> Option<usize> {
        if self.is_protected() {
            return Some(size_of::<u64>() * self.words());
        }
        let bytes = |part: &Declared| {
            part.tensors.as_ref().map(|_| part.shared.values.unwrap_or(0) * usize::from(part.bits / 8))
        };
        self.sends.iter().map(bytes).sum()
    }

    /// The parts of all these steps, in words.
    pub(crate) fn all_shared(steps: &[Self]) -> Vec<Shared> {
        steps.iter().flat_map(|step| &step.sends).map(|part| part.shared.clone()).collect()
    }
}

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
    /// Whether it counts by its site's weight in an average.
    #[serde(skip)]
    pub(crate) is_weighted: bool,
}

/// One kind of request, with all that a site's answer to it may hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeclaredStep {
    /// The `task` in a site's log.
    pub name: String,
    /// The parts of the answer.
    pub sends: Vec<Declared>,
}

impl Declared {
    pub(crate) fn new(kind: Gathering, what: &str, how: &str) -> Self {
        let shared = Shared { what: what.to_owned(), how: how.to_owned(), values: None };
        Self { shared, kind, fields: Vec::new(), tensors: Some(Shapes::new()), bits: 32, is_weighted: false }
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

    pub(crate) fn shapes(&self) -> impl Iterator<Item = (&String, &[usize; 2])> {
        self.tensors.iter().flatten()
    }
}

impl DeclaredStep {
    pub(crate) fn new(name: &str, sends: impl IntoIterator<Item = Declared>) -> Self {
        Self { name: name.to_owned(), sends: sends.into_iter().collect() }
    }

    /// The bytes of its tensors, if all are declared.
    pub(crate) fn tensor_bytes(&self) -> Option<usize> {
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

//! A site's answer, and its only way into bytes and out of them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Declared, DeclaredStep, Gathering, from_bytes, to_bytes};
use crate::engine::algebra::Doubles;
use crate::engine::{Tensors, archive};
use crate::{Error, Result};

/// The field that says which request a message answers.
const ROUND: &str = "round";
const WORDS: &str = "sums";

/// What a site answers. It leaves the site only if it holds exactly what was declared.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub(crate) fields: Map<String, Value>,
    pub(crate) tensors: Tensors,
    pub(crate) doubles: Doubles,
    /// In a protected step, all of its sums in fixed point, in the place of their fields and tensors.
    pub(crate) words: Vec<u64>,
}

impl From<Tensors> for Message {
    fn from(tensors: Tensors) -> Self {
        Self { tensors, ..Self::default() }
    }
}

impl Message {
    pub(crate) fn of_doubles(doubles: Doubles) -> Self {
        Self { doubles, ..Self::default() }
    }

    pub(crate) fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.fields.insert(field.to_owned(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    /// A field that is absent reads as null.
    pub(crate) fn field<T: DeserializeOwned>(&self, field: &str) -> Result<T> {
        T::deserialize(self.fields.get(field).unwrap_or(&Value::Null))
            .map_err(|error| Error::input(format!("its `{field}` makes no sense ({error})")))
    }

    /// Reads a message without checking it against any declaration.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let (fields, tensors, doubles, mut files) = archive::decode_with_files(bytes)?;
        let words = files.remove(WORDS).map_or(Ok(Vec::new()), |bytes| from_bytes(&bytes))?;
        match files.keys().next() {
            Some(name) => refuse!("its tensor `{name}` is not a matrix of floats"),
            None => Ok(Self { fields, tensors, doubles, words }),
        }
    }

    /// Whether it has anything of a declared part.
    pub(crate) fn holds(&self, part: &Declared) -> bool {
        part.fields.iter().any(|field| self.fields.contains_key(field))
            || part.shapes().next().is_some()
            || (part.is_sent_sum() && !self.words.is_empty())
    }
}

impl DeclaredStep {
    /// Takes out of a message the parts that a protection keeps at the site.
    pub(crate) fn withhold(&self, mut message: Message) -> Message {
        for part in &self.withheld {
            message.fields.retain(|field, _| !part.fields.contains(field));
            for (name, _) in part.shapes() {
                message.tensors.remove(name);
                message.doubles.remove(name);
            }
        }
        message
    }

    /// The bytes that leave a site.
    pub(crate) fn seal(&self, mut message: Message, round: Option<usize>) -> Result<Vec<u8>> {
        self.check(&message).map_err(|error| error.within(format!("the step `{}`", self.name)))?;
        message.fields.extend(round.map(|round| (ROUND.to_owned(), round.into())));
        let words = self.is_protected().then(|| (WORDS.to_owned(), to_bytes(&message.words))).into_iter().collect();
        let contents = archive::Contents::of(&message.tensors).with_doubles(&message.doubles).with_files(&words);
        archive::encode_all(&message.fields, contents)
    }

    pub(crate) fn open(&self, bytes: &[u8], round: Option<usize>) -> Result<Message> {
        let mut message = Message::decode(bytes)?;
        match message.field::<Option<usize>>(ROUND)? {
            found if found == round => drop(message.fields.remove(ROUND)),
            Some(found) => refuse!("its upload is for round {}", found.saturating_add(1)),
            None => refuse!("its upload answers another request"),
        }
        self.check(&message).map(|()| message)
    }

    fn check(&self, message: &Message) -> Result<()> {
        let words = if self.is_protected() { self.words() } else { 0 };
        if message.words.len() != words {
            refuse!("its upload has {} protected values, and {words} are declared", message.words.len());
        }
        let parts = || self.sends.iter().filter(|part| !(self.is_protected() && part.is_sent_sum()));
        let is_declared = |field: &&String| parts().any(|part| part.fields.contains(field));
        if let Some(field) = message.fields.keys().find(|field| !is_declared(field)) {
            refuse!("its upload has the field `{field}`, which is not declared");
        }
        let mut declared = 0;
        for part in parts() {
            for field in part.fields.iter().filter(|_| part.kind == Gathering::Sum) {
                message.field::<f64>(field)?;
            }
            for (name, shape) in part.shapes() {
                let found = match part.bits {
                    32 => message.tensors.get(name).map(|matrix| matrix.shape()),
                    _ => message.doubles.get(name).map(|matrix| matrix.shape().into()),
                };
                if found != Some(*shape) {
                    refuse!("its upload lacks the tensor `{name}` of shape {shape:?}");
                }
                declared += 1;
            }
        }
        let sent = message.tensors.len() + message.doubles.len();
        if sent != declared {
            refuse!("its upload has {sent} tensors, and {declared} are declared");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Matrix;

    #[test]
    fn nothing_but_what_is_declared_leaves_or_arrives() {
        let part = Declared::sum("", [("w".into(), [1, 2])].into()).with_fields(&["loss"]);
        let step = DeclaredStep::new("train", [part]);
        let sound = Message::from(Tensors::from([("w".into(), Matrix::filled(1, 2, 1.0))])).with("loss", 0.5);
        let bytes = step.seal(sound.clone(), Some(7)).unwrap();
        assert_eq!(step.open(&bytes, Some(7)).unwrap().tensors["w"].to_vec(), [1.0, 1.0]);
        assert!(step.open(&bytes, Some(0)).unwrap_err().to_string().contains("for round 8"));

        let with_tensor = |name: &str, columns| {
            let mut message = sound.clone();
            message.tensors.insert(name.to_owned(), Matrix::filled(1, columns, 1.0));
            message
        };
        for (spoiled, expected) in [
            (with_tensor("w", 3), "lacks the tensor"),
            (with_tensor("private", 1), "1 are declared"),
            (sound.clone().with("name", "Ann"), "not declared"),
            (sound.clone().with("loss", "Ann"), "makes no sense"),
        ] {
            let bytes = archive::encode(&spoiled.fields, &spoiled.tensors).unwrap();
            for error in [step.seal(spoiled, None).unwrap_err(), step.open(&bytes, None).unwrap_err()] {
                assert!(error.to_string().contains(expected), "{error}");
            }
        }
    }
}

//! The compact form of a run's models. Many share a file, and each holds only what is neither in
//! `shared.safetensors` nor in its client's own file of the checkpoint.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::StateFile;
use super::difference::References;
use crate::engine::archive::{self, Checksum, Loaded};
use crate::engine::{Tensors, archive::nested};
use crate::predictor::ModelHeader;
use crate::{Error, Result};

/// A file is read whole for any one of its models.
const PART_BYTES: usize = 8 << 20;
const MOST_IN_PART: usize = 1000;
const SHARED: &str = "shared";
const STATE: &str = "state";

/// What a run's manifest says of its compact models.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactIndex {
    models_per_part: usize,
    parts: Vec<Checksum>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    header: ModelHeader,
    #[serde(flatten)]
    references: References,
    /// The name and the checksum of the client's file, if a reference is to that.
    state: Option<(String, Checksum)>,
}

#[derive(Serialize, Deserialize)]
struct PartHeader {
    /// The first model's whole record, and of the others' the fields that differ from its.
    models: Vec<Map<String, Value>>,
}

fn part_path(folder: &Path, part: usize) -> PathBuf {
    folder.join(format!("part-{part}.safetensors"))
}

/// A model's record, and the tensors that it alone has.
type Waiting = (Map<String, Value>, Tensors);

pub struct CompactWriter {
    folder: PathBuf,
    shared: Tensors,
    models: usize,
    models_per_part: usize,
    /// The models that wait until their part is full, by part and number.
    waiting: Mutex<BTreeMap<usize, BTreeMap<usize, Waiting>>>,
    written: Mutex<BTreeMap<usize, Checksum>>,
}

impl CompactWriter {
    /// `model_bytes` is about the most that one model holds.
    pub fn new(folder: PathBuf, shared: &Tensors, models: usize, model_bytes: usize) -> Self {
        Self {
            folder,
            shared: nested(SHARED, shared).collect(),
            models,
            models_per_part: (PART_BYTES / model_bytes.max(1)).clamp(1, MOST_IN_PART),
            waiting: Mutex::default(),
            written: Mutex::default(),
        }
    }

    pub fn put(&self, index: usize, (header, tensors): (ModelHeader, Tensors), state: Option<StateFile>) -> Result<()> {
        let of_state: Tensors = state.iter().flat_map(|state| nested(STATE, &state.tensors)).collect();
        let (references, own) = References::find(tensors, &[&self.shared, &of_state]);
        let state = state.filter(|_| references.uses(STATE)).map(|state| (state.name, state.checksum));
        let Ok(Value::Object(record)) = serde_json::to_value(Record { header, references, state }) else {
            return Err(Error::system("a model's header cannot be written"));
        };
        let part = index / self.models_per_part;
        let full = {
            let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            let models = waiting.entry(part).or_default();
            models.insert(index, (record, own));
            let is_full = models.len() == self.models_per_part.min(self.models - part * self.models_per_part);
            is_full.then(|| waiting.remove(&part)).flatten()
        };
        full.map_or(Ok(()), |models| self.write(part, models.into_values()))
    }

    fn write(&self, part: usize, all: impl Iterator<Item = Waiting>) -> Result<()> {
        let (mut models, mut tensors) = (Vec::<Map<String, Value>>::new(), Tensors::new());
        for (mut record, own) in all {
            tensors.extend(nested(&models.len().to_string(), &own));
            record.retain(|field, value| models.first().is_none_or(|first| first.get(field) != Some(value)));
            models.push(record);
        }
        let checksum = archive::save(&part_path(&self.folder, part), &PartHeader { models }, &tensors)?;
        self.written.lock().unwrap_or_else(PoisonError::into_inner).insert(part, checksum);
        Ok(())
    }

    pub fn into_index(self) -> CompactIndex {
        let parts = self.written.into_inner().unwrap_or_else(PoisonError::into_inner).into_values().collect();
        CompactIndex { models_per_part: self.models_per_part, parts }
    }
}

pub struct CompactReader {
    folder: PathBuf,
    shared: Tensors,
    index: CompactIndex,
    /// Models are mostly read in order, by several threads.
    recent: Mutex<BTreeMap<usize, Arc<Loaded<PartHeader>>>>,
}

impl CompactReader {
    pub fn new(folder: PathBuf, shared: &Tensors, index: CompactIndex) -> Self {
        Self { folder, shared: nested(SHARED, shared).collect(), index, recent: Mutex::default() }
    }

    pub fn path(&self, index: usize) -> PathBuf {
        part_path(&self.folder, index / self.index.models_per_part.max(1))
    }

    pub fn get(&self, index: usize) -> Result<(ModelHeader, Tensors)> {
        let (per_part, path) = (self.index.models_per_part.max(1), self.path(index));
        let (part, place) = (self.part(index / per_part, &path)?, index % per_part);
        let (Some(first), Some(own)) = (part.header.models.first(), part.header.models.get(place)) else {
            return Err(Error::in_file(&path, format!("has no model {index}")));
        };
        let mut fields = Value::Object(first.clone().into_iter().chain(own.clone()).collect());
        super::migration::model(&mut fields, part.format_version);
        let record = archive::parse_header(&fields.to_string()).map_err(|error| error.within(path.display()));
        let Record { header, references, state } = record?;
        let mut of_state = Tensors::new();
        if let Some((name, checksum)) = state {
            let path = self.folder.join(Path::new(&name).file_name().unwrap_or_default());
            of_state.extend(nested(STATE, &archive::load_bound::<Map<String, Value>>(&path, Some(&checksum))?.tensors));
        }
        let tensors = references.resolve(archive::under(&place.to_string(), &part.tensors), &[&self.shared, &of_state]);
        Ok((header, tensors.map_err(|error| error.within(path.display()))?))
    }

    fn part(&self, part: usize, path: &Path) -> Result<Arc<Loaded<PartHeader>>> {
        const KEPT: usize = 4;
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = recent.get(&part) {
            return Ok(loaded.clone());
        }
        let loaded = Arc::new(archive::load_bound(path, Some(self.index.parts.get(part).unwrap_or(&Checksum::new())))?);
        recent.retain(|&other, _| other.abs_diff(part) < KEPT);
        recent.insert(part, loaded.clone());
        Ok(loaded)
    }
}

//! A run's models: a whole file for each client, or the compact form.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compact::{CompactIndex, CompactReader, CompactWriter};
use super::{Folder, Manifest};
use crate::client::{RunPlan, SharedState};
use crate::encoder::Pretrained;
use crate::engine::archive::Checksum;
use crate::engine::{Tensors, bytes_of};
use crate::evaluation::Summary;
use crate::predictor::SiteModel;
use crate::support::files;
use crate::{Registry, Result};

/// A client's file of the checkpoint.
pub struct StateFile {
    pub name: String,
    pub checksum: Checksum,
    pub tensors: Tensors,
}

/// A model's file is named by number, since a client's name need not be a valid file name.
fn whole_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("{index}.safetensors"))
}

/// New models are written beside the checkpoint, so that a finished run stays whole until all are there.
pub enum ModelWriter {
    Whole(PathBuf),
    Compact(Box<CompactWriter>),
}

impl ModelWriter {
    pub fn new(folder: &Folder, plan: &RunPlan, shared: &SharedState, models: usize) -> Result<Self> {
        let path = folder.new_models_path();
        let _ = std::fs::remove_dir_all(&path);
        files::create_folder(&path)?;
        if !plan.settings.storage.is_compact {
            return Ok(Self::Whole(path));
        }
        let networks = plan.models.len() * bytes_of(plan.initial.tensors().map(|(_, matrix)| matrix));
        let model_bytes = networks + size_of::<f32>() * plan.layout().descriptors.pow(2);
        Ok(Self::Compact(Box::new(CompactWriter::new(path, &shared.tensors(), models, model_bytes))))
    }

    /// `state` is asked for only by the compact form.
    pub fn put(
        &self,
        index: usize,
        model: &SiteModel,
        state: impl FnOnce() -> Result<Option<StateFile>>,
    ) -> Result<()> {
        match self {
            Self::Whole(folder) => model.write(&whole_path(folder, index), false),
            Self::Compact(writer) => writer.put(index, model.to_parts(false), state()?),
        }
    }

    pub fn into_index(self) -> Option<CompactIndex> {
        if let Self::Compact(writer) = self { Some(writer.into_index()) } else { None }
    }
}

pub enum ModelReader {
    Whole(PathBuf),
    Compact(Box<CompactReader>),
}

impl ModelReader {
    pub fn new(folder: &Folder, manifest: &Manifest, summary: &Summary) -> Result<Self> {
        let Some(index) = manifest.compact.clone() else { return Ok(Self::Whole(folder.models_path())) };
        let shared = folder.shared(manifest, summary)?.tensors();
        Ok(Self::Compact(Box::new(CompactReader::new(folder.models_path(), &shared, index))))
    }

    /// The file that holds a client's model.
    pub fn path(&self, index: usize) -> PathBuf {
        match self {
            Self::Whole(folder) => whole_path(folder, index),
            Self::Compact(reader) => reader.path(index),
        }
    }

    pub fn get(&self, index: usize, body: Option<Arc<Pretrained>>, registry: &Registry) -> Result<SiteModel> {
        let Self::Compact(reader) = self else { return SiteModel::read(&self.path(index), body, registry) };
        let (header, tensors) = reader.get(index)?;
        SiteModel::from_parts(header, &tensors, body, registry)
            .map_err(|error| error.within(self.path(index).display()))
    }
}

//! A site's model as one safetensors file, and what the sites shared as another.

use std::path::Path;
use std::sync::Arc;

use super::migration;
use crate::client::SharedState;
use crate::encoder::Pretrained;
use crate::engine::archive::{self, Checksum, Contents, Loaded};
use crate::predictor::{ModelHeader, SiteModel};
use crate::support::files;
use crate::{Error, Registry, Result};

const LARGEST_FILE: u64 = 1 << 31;

impl SiteModel {
    /// If the model is written without its frozen body, [`Self::read`] must be given that again.
    pub(crate) fn write(&self, path: &Path, with_body: bool) -> Result<()> {
        let (header, tensors) = self.to_parts(with_body);
        let body = self.body.iter().filter(|_| with_body);
        let contents = body.fold(Contents::of(&tensors), |all, body| all.with_files(&body.files));
        archive::save_all(path, &header, contents).map(drop)
    }

    /// Reads a `.safetensors` file that [`Self::save`] wrote. Of the registry it needs only the model's detector.
    pub fn load(path: impl AsRef<Path>, registry: &Registry) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            let problem = "is a folder, not a model; `fedken export` writes a run's model to a file";
            return Err(Error::in_file(path, problem));
        }
        if files::extension(path) == "onnx" {
            return Err(Error::in_file(path, "is for an ONNX runtime; fedken reads a model exported as .safetensors"));
        }
        // Whatever it holds is in a file already.
        Self::read(path, None, registry).map(Self::allowing_samples)
    }

    pub(crate) fn read(path: &Path, body: Option<Arc<Pretrained>>, registry: &Registry) -> Result<Self> {
        files::check_size(path, LARGEST_FILE)?;
        let Loaded::<ModelHeader> { header, tensors, files, .. } =
            archive::load_upgraded(path, None, |file| migration::model(&mut file.header, file.format_version))?;
        let model =
            header.own_body(&tensors, files).and_then(|own| Self::from_parts(header, &tensors, own.or(body), registry));
        model.map_err(|error| error.within(path.display()))
    }
}

impl SharedState {
    pub fn save(&self, path: &Path) -> Result<Checksum> {
        archive::save_all(path, &self.header(), Contents::of(&self.tensors()).with_doubles(self.sums()))
    }

    pub fn load(path: &Path, noted: Option<&Checksum>, has_encoder: bool) -> Result<Loaded<Self>> {
        let loaded = archive::load_upgraded(path, noted, |file| migration::shared(&mut file.header, has_encoder))?;
        Ok(loaded.map(|header, rest| Self::of(header, &rest.tensors, std::mem::take(&mut rest.doubles))))
    }
}

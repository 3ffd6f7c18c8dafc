//! Where pretrained weights come from: a file, or Hugging Face.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;

use super::{BodyHeader, Pretrained};
use crate::config::Options;
use crate::data::Framing;
use crate::encoder::Pixels;
use crate::model::{resnet, torch};
use crate::support::download::download;
use crate::support::error::refuse;
use crate::support::files;
use crate::{Error, Result, Runtime};

const WEIGHTS: &str = "model.safetensors";
const RECIPE: &str = "config.json";

#[derive(Clone, Debug)]
pub enum WeightSource {
    File(PathBuf),
    /// `OWNER/NAME`, and a revision.
    Hub(String, String),
}

/// What timm's `config.json` says of preprocessing. The defaults are torchvision's.
#[derive(Deserialize)]
#[serde(default)]
struct Recipe {
    mean: [f32; 3],
    std: [f32; 3],
    crop_pct: f64,
    interpolation: String,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            mean: [0.485, 0.456, 0.406],
            std: [0.229, 0.224, 0.225],
            crop_pct: 0.875,
            interpolation: "bilinear".into(),
        }
    }
}

#[derive(Default, Deserialize)]
struct TimmConfig {
    #[serde(default)]
    pretrained_cfg: Recipe,
}

impl WeightSource {
    pub fn read(options: &Options, key: &str) -> Result<Self> {
        let text = options.text(key)?;
        let Some(name) = text.strip_prefix("hf:") else { return Ok(Self::File(options.path(key)?)) };
        let (repository, revision) = name.split_once('@').unwrap_or((name, "main"));
        let words: Vec<&str> = repository.split('/').chain([revision]).collect();
        let is_plain = |word: &&str| {
            word.starts_with(char::is_alphanumeric)
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        if words.len() != 3 || !words.iter().all(is_plain) {
            return Err(
                options.invalid(key, "must be hf:OWNER/NAME, as in hf:timm/resnet18.a1_in1k, or a .safetensors file")
            );
        }
        Ok(Self::Hub(repository.to_owned(), revision.to_owned()))
    }

    pub fn load(&self, image_size: usize, runtime: &Runtime) -> Result<Arc<Pretrained>> {
        runtime.loaded.get_or(&format!("{self:?}{image_size}"), || self.read_weights(image_size, runtime), |_| Some(0))
    }

    fn read_weights(&self, image_size: usize, runtime: &Runtime) -> Result<Pretrained> {
        let file = match self {
            Self::File(path) if path.is_dir() => path.join(WEIGHTS),
            Self::File(path) => path.clone(),
            Self::Hub(repository, revision) => fetch(repository, revision, runtime)?,
        };
        let recipe = Some(file.with_file_name(RECIPE)).filter(|recipe| recipe.is_file());
        let config: TimmConfig = recipe.map(|recipe| files::read_json(&recipe)).transpose()?.unwrap_or_default();
        let Recipe { mean, std, crop_pct, interpolation } = config.pretrained_cfg;
        let framing = Framing { image_size, crop: Some(crop_pct), bicubic: interpolation == "bicubic" };
        let header = BodyHeader {
            architecture: resnet::architecture(),
            preprocessing: Pixels { framing, mean, deviation: std },
        };
        let tensors = torch::convert(&files::read(&file)?, &header.architecture, &resnet::torch_names());
        tensors
            .and_then(|tensors| Pretrained::from_parts(&header, &tensors))
            .map_err(|error| error.within(file.display()))
    }
}

/// The weights in the cache, downloaded if they are not there.
fn fetch(repository: &str, revision: &str, runtime: &Runtime) -> Result<PathBuf> {
    let folder = files::cache_folder().join("weights").join(repository).join(revision);
    if folder.join(WEIGHTS).is_file() {
        return Ok(folder.join(WEIGHTS));
    }
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    if variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
    {
        refuse!(
            "`hf:{repository}` is not in {}, and HF_HUB_OFFLINE is set; give `model.weights` a file",
            folder.display()
        );
    }
    let _lock = files::lock(&folder, true)?;
    let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    // The weights come last, so they mark the folder as whole.
    for name in [RECIPE, WEIGHTS].into_iter().filter(|name| !folder.join(name).is_file()) {
        let address = format!("{}/{repository}/resolve/{revision}/{name}", hub.trim_end_matches('/'));
        let advise =
            |error| Error::system(format!("{error}. Without a network, give `model.weights` a .safetensors file"));
        let partial = folder.join(format!(".{name}.part"));
        match download(&address, &partial, &runtime.monitor) {
            Ok(true) => place(&partial, &folder.join(name))?,
            Ok(false) if name == RECIPE => {}
            Ok(false) => refuse!("{address} does not exist, or is not public; check the name in `model.weights`"),
            Err(error) => return runtime.monitor.check_stop().and(Err(advise(error))),
        }
    }
    Ok(folder.join(WEIGHTS))
}

/// A proxy's error page must not stay in the cache as the weights.
fn place(partial: &Path, path: &Path) -> Result<()> {
    let bytes = files::read(partial)?;
    let is_whole = match files::extension(path).as_str() {
        "json" => serde_json::from_slice::<TimmConfig>(&bytes).is_ok(),
        _ => safetensors::SafeTensors::deserialize(&bytes).is_ok(),
    };
    if !is_whole {
        let _ = fs::remove_file(partial);
        return Err(Error::system(format!("the download of {} is damaged; try again", files::name(path))));
    }
    fs::rename(partial, path).map_err(|error| Error::io("write", path, &error))
}

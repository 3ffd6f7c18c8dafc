//! A frozen body's features, computed once and kept on disk.

use super::Pretrained;
use crate::data::{Features, Images};
use crate::engine::{Matrix, Tensors, archive, instruction_set};
use crate::model::{Network, Section};
use crate::support::error::refuse;
use crate::support::text::short_hash;
use crate::support::{files, parallel};
use crate::{Event, Result, Runtime};

/// Features are cached in pieces of this many images, so that little is lost when a job is stopped.
const PIECE: usize = 256;
/// Fewer than this are soon computed, and are most often the inputs of a prediction.
const FEWEST_CACHED: usize = 32;
const FEATURES: &str = "features";

impl Pretrained {
    /// A row for each image, which keeps the image's digest.
    pub fn features(&self, images: &Images, runtime: &Runtime) -> Result<Features> {
        runtime.monitor.stage("computing features", images.len());
        let (samples, mut values) = ((0..images.len()).collect::<Vec<_>>(), Vec::new());
        let network = self.network.folded()?.on(&runtime.device);
        for piece in samples.chunks(PIECE) {
            values.extend(self.cached(&network, images, piece, runtime)?.to_vec());
        }
        Ok(Features { width: self.network.feature_width(), values, digests: images.digests.clone() })
    }

    fn cached(&self, network: &Network, images: &Images, piece: &[usize], runtime: &Runtime) -> Result<Matrix> {
        let digests: Vec<u64> = piece.iter().map(|&sample| images.digests[sample]).collect();
        let key = format!(
            "{}{}{}{}{digests:?}",
            self.hash,
            env!("CARGO_PKG_VERSION"),
            instruction_set().name(),
            runtime.device.name()
        );
        let path = files::cache_folder().join(FEATURES).join(short_hash(&key) + ".safetensors");
        let stored = archive::load::<Key>(&path).ok().filter(|(stored, _)| stored.key == key);
        if let Some(features) = stored.and_then(|(_, mut tensors)| tensors.remove(FEATURES)) {
            runtime.monitor.emit(Event::Advanced(piece.len() as u64));
            return Ok(features);
        }
        let batches = parallel::map(piece.chunks(self.pixels.batch_size()), |batch| {
            runtime.monitor.check_stop()?;
            let features = network.section(Section::Body, &self.pixels.batch(images, batch, None)?);
            runtime.monitor.emit(Event::Advanced(batch.len() as u64));
            Ok(features.to_vec())
        })?;
        let features = Matrix::new(piece.len(), self.network.feature_width(), batches.concat());
        if !features.is_finite() {
            refuse!("the pretrained weights give features that are not finite; check `model.weights`");
        }
        if images.len() >= FEWEST_CACHED {
            // A cache that cannot be written only costs time.
            let _ = archive::save(&path, &Key { key }, &Tensors::from([(FEATURES.to_owned(), features.clone())]));
        }
        Ok(features)
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Key {
    key: String,
}

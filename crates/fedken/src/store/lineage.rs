//! The files by which one run goes on from another.

use std::path::Path;

use fedken_encoders::Files;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::client::Download;
use crate::data::Placement;
use crate::engine::Tensors;
use crate::engine::archive::{self, Checksum, Contents, Loaded};
use crate::settings::Earlier;

const SAMPLES: &str = "samples";

fn as_files(placement: &Placement) -> Files {
    Files::from_iter((!placement.samples.is_empty()).then(|| (SAMPLES.to_owned(), placement.samples_as_bytes())))
}

fn with_samples(placement: Placement, files: Files) -> Placement {
    placement.with_samples(files.get(SAMPLES).map_or(&[], Vec::as_slice))
}

impl Placement {
    pub(crate) fn save(&self, path: &Path) -> Result<Checksum> {
        archive::save_all(path, self, Contents::of(&Tensors::new()).with_files(&as_files(self)))
    }

    pub(crate) fn load(path: &Path, noted: Option<&Checksum>) -> Result<Self> {
        archive::load_bound(path, noted).map(|Loaded { header, files, .. }| with_samples(header, files))
    }
}

/// What an update starts from.
pub struct Inheritance {
    pub earlier: Earlier,
    /// The shared weights that the earlier run ended with. A real site gets them with each round instead.
    pub result: Option<Download>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    earlier: Earlier,
    placement: Placement,
    result: Option<Download>,
}

impl Inheritance {
    pub fn save(&self, path: &Path) -> Result<Checksum> {
        let (Self { earlier, result }, none) = (self, Tensors::new());
        let header = Header { earlier: earlier.clone(), placement: earlier.placement.clone(), result: result.clone() };
        let tensors = result.as_ref().map_or(&none, |result| &result.tensors);
        archive::save_all(path, &header, Contents::of(tensors).with_files(&as_files(&earlier.placement)))
    }

    pub fn load(path: &Path, noted: Option<&Checksum>) -> Result<Loaded<Self>> {
        let whole = |Header { earlier, placement, result }, rest: &mut Loaded<()>| Self {
            earlier: Earlier { placement: with_samples(placement, std::mem::take(&mut rest.files)), ..earlier },
            result: result.map(|result| Download { tensors: std::mem::take(&mut rest.tensors), ..result }),
        };
        archive::load_bound(path, noted).map(|loaded| loaded.map(whole))
    }
}

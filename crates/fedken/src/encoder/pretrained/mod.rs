//! A body that was trained elsewhere, with the preprocessing that it was trained with.

mod features;
mod source;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use source::WeightSource;

use super::Pixels;
use crate::Result;
use crate::engine::{Tensors, archive};
use crate::model::{Architecture, Network, Section};
use crate::support::error::refuse;
use crate::support::text::short_hash;

#[derive(Debug)]
pub struct Pretrained {
    /// Only its body means anything.
    pub network: Network,
    pub pixels: Pixels,
    /// Of the weights and the preprocessing.
    pub hash: String,
}

/// All of a [`Pretrained`] but its tensors.
#[derive(Clone, Serialize, Deserialize)]
pub struct BodyHeader {
    architecture: Architecture,
    preprocessing: Pixels,
}

impl Pretrained {
    pub fn from_parts(header: &BodyHeader, tensors: &Tensors) -> Result<Self> {
        let pixels = header.preprocessing;
        if !pixels.is_sound() {
            refuse!("its preprocessing makes no sense: {pixels:?}");
        }
        let network = Network::from_tensors(&header.architecture, pixels.shape(), 1, tensors)?;
        Ok(Self { hash: short_hash(&archive::encode(header, tensors)?), network, pixels })
    }

    pub fn to_parts(&self) -> (BodyHeader, Tensors) {
        let header = BodyHeader { architecture: self.network.architecture().clone(), preprocessing: self.pixels };
        (header, self.network.to_tensors())
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let (header, tensors) = self.to_parts();
        archive::save(path, &header, &tensors).map(drop)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let (header, tensors) = archive::load(path)?;
        Self::from_parts(&header, &tensors).map_err(|error| error.within(path.display()))
    }

    /// A network of the same architecture, with this body put in.
    pub fn under(&self, network: &Network) -> Network {
        network
            .combine(&self.network, |role, own, given| if role.section == Section::Body { given } else { own }.clone())
    }
}

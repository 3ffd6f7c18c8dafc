//! Reading, and then encoding what was read.

use std::path::Path;
use std::sync::Arc;

use super::{Coding, Preprocessing, Pretrained};
use crate::data::{Dataset, Grouping, Inputs, ReadSettings, Unlabelled, Wanted};
use crate::support::error::refuse;
use crate::{Result, Runtime};

#[derive(Clone)]
pub struct Reader {
    pub settings: ReadSettings,
    /// If present, its features take the images' place.
    pub frozen: Option<Arc<Pretrained>>,
}

impl Reader {
    pub fn dataset(&self, path: &Path, runtime: &Runtime) -> Result<Dataset> {
        self.encode_dataset(Dataset::read(path, &self.settings, &runtime.monitor)?, path, runtime)
    }

    /// The data of one named client.
    pub fn site(&self, path: &Path, name: &str, runtime: &Runtime) -> Result<Dataset> {
        self.encode_dataset(Dataset::read_site(path, name, &self.settings, &runtime.monitor)?, path, runtime)
    }

    pub fn unlabelled(&self, path: &Path, runtime: &Runtime) -> Result<Unlabelled> {
        let read = Unlabelled::read(path, &self.settings, &runtime.monitor)?;
        Ok(Unlabelled {
            inputs: self.encode(read.inputs, runtime).map_err(|error| error.within(path.display()))?,
            ..read
        })
    }

    /// The bytes of a `.npy` file.
    pub fn array(&self, bytes: &[u8], runtime: &Runtime) -> Result<Unlabelled> {
        let read = Unlabelled::of_array(bytes, &self.settings)?;
        Ok(Unlabelled { inputs: self.encode(read.inputs, runtime)?, ..read })
    }

    /// For other inputs to a model that trains on these.
    pub fn beside(mut self, inputs: &Inputs) -> Self {
        self.settings.grouping = Grouping::None;
        self.settings.wanted = inputs.table().map_or(Wanted::Images, |table| {
            Wanted::Columns(
                table.columns.iter().map(|column| (column.name.clone(), column.categories.is_some())).collect(),
            )
        });
        self
    }

    /// For inputs to a model that takes these.
    pub fn for_model(mut self, preprocessing: &Preprocessing) -> Self {
        self.settings.wanted = Wanted::Images;
        match (&self.frozen, preprocessing) {
            (Some(frozen), _) => self.settings.framing = frozen.pixels.framing,
            (None, Preprocessing::Images(pixels)) => self.settings.framing = pixels.framing,
            (None, Preprocessing::Columns(columns)) => {
                let kinds = columns
                    .iter()
                    .map(|column| (column.name.clone(), matches!(column.coding, Coding::Category { .. })));
                self.settings.wanted = Wanted::Columns(kinds.collect());
            }
            (None, Preprocessing::Features(_)) => {}
        }
        self
    }

    fn encode_dataset(&self, dataset: Dataset, path: &Path, runtime: &Runtime) -> Result<Dataset> {
        let inputs = self.encode(dataset.inputs, runtime).map_err(|error| error.within(path.display()))?;
        Ok(Dataset { inputs, ..dataset })
    }

    fn encode(&self, inputs: Inputs, runtime: &Runtime) -> Result<Inputs> {
        match (&self.frozen, inputs) {
            (None, inputs) => Ok(inputs),
            (Some(frozen), Inputs::Images(images)) => frozen.features(&images, runtime).map(Inputs::Features),
            _ => refuse!("it holds rows of a table or vectors, and the model takes images"),
        }
    }
}

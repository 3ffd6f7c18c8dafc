//! The samples of a data set, without their labels.

use super::{Images, Table};
use crate::Result;

#[derive(Debug)]
pub enum Inputs {
    Images(Images),
    /// Also feature vectors, whether given or made by a frozen body.
    Table(Table),
}

impl Inputs {
    /// A hash of each sample's content.
    pub fn digests(&self) -> &[u64] {
        match self {
            Self::Images(images) => &images.digests,
            Self::Table(table) => &table.digests,
        }
    }

    pub fn len(&self) -> usize {
        self.digests().len()
    }

    pub fn images(&self) -> Option<&Images> {
        if let Self::Images(images) = self { Some(images) } else { None }
    }

    pub fn table(&self) -> Option<&Table> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    pub fn bytes_per_sample(&self) -> usize {
        match self {
            Self::Images(images) => images.image_len(),
            Self::Table(table) => size_of::<f32>() * table.columns.len(),
        }
    }

    /// Just these samples.
    pub fn select(&self, samples: &[usize], memory: usize) -> Result<Self> {
        Ok(match self {
            Self::Images(images) => {
                let mut chosen = Images::new(images.side, memory);
                samples.iter().try_for_each(|&sample| chosen.push(&images.get(sample)?))?;
                Self::Images(chosen)
            }
            Self::Table(table) => Self::Table(table.select(samples)),
        })
    }
}

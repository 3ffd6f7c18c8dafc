//! A data set as it was read, in a folder, for a site whose every request starts a new process.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Dataset, Images, Inputs, Record, Skipped, Table};
use crate::engine::{Tensors, archive};
use crate::support::files;
use crate::support::text::digest;
use crate::{Error, Result};

const INDEX: &str = "index.safetensors";
/// Pixels, or a table's values as little-endian floats.
const CONTENT: &str = "content.bin";

#[derive(Serialize, Deserialize)]
struct Index {
    form: Form,
    are_images: bool,
    records: Vec<Record>,
    classes: Vec<String>,
    skipped: Vec<Skipped>,
    notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
enum Form {
    Images { side: usize, digests: Vec<u64> },
    Table { table: Table, digest: u64 },
}

impl Dataset {
    pub fn store(&self, folder: &Path) -> Result<()> {
        let path = folder.join(CONTENT);
        let form = match &self.inputs {
            Inputs::Images(images) => {
                files::create_folder(folder)?;
                let failed = |error| Error::io("write", &path, &error);
                let mut file = BufWriter::new(File::create(&path).map_err(failed)?);
                (0..images.len()).try_for_each(|sample| file.write_all(&images.get(sample)?).map_err(failed))?;
                file.flush().and_then(|()| file.get_ref().sync_all()).map_err(failed)?;
                Form::Images { side: images.side, digests: images.digests.clone() }
            }
            Inputs::Table(table) => {
                let bytes: Vec<u8> = table.values.iter().flat_map(|value| value.to_le_bytes()).collect();
                files::write(&path, &bytes)?;
                Form::Table {
                    table: Table { columns: table.columns.clone(), values: Vec::new(), digests: table.digests.clone() },
                    digest: digest(&bytes),
                }
            }
        };
        let Self { are_images, records, classes, skipped, notes, .. } = self;
        let index = Index {
            form,
            are_images: *are_images,
            records: records.clone(),
            classes: classes.clone(),
            skipped: skipped.clone(),
            notes: notes.clone(),
        };
        archive::save(&folder.join(INDEX), &index, &Tensors::new())
    }

    pub fn stored(folder: &Path) -> Result<Self> {
        let (Index { form, are_images, records, classes, skipped, notes }, _) = archive::load(&folder.join(INDEX))?;
        let path = folder.join(CONTENT);
        let (inputs, is_whole) = match form {
            Form::Images { side, digests } => {
                let images = Images::in_file(side, digests, files::open(&path)?);
                let is_whole = (0..images.len())
                    .all(|sample| images.get(sample).is_ok_and(|image| digest(&image) == images.digests[sample]));
                (Inputs::Images(images), is_whole)
            }
            Form::Table { table, digest: stored } => {
                let bytes = files::read(&path)?;
                let values = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
                (Inputs::Table(Table { values, ..table }), digest(&bytes) == stored)
            }
        };
        if !is_whole {
            return Err(Error::in_file(&path, "is damaged; restore it, or start a new run"));
        }
        Ok(Self { are_images, records, classes, skipped, notes, ..Self::of(inputs) })
    }
}

//! Samples without labels: unknown sets, and the inputs of a prediction.

use std::io::{BufReader, Read};
use std::path::Path;

use super::npy::Array;
use super::npz::Arrays;
use super::{Collected, check_exists, folders, packed_reader, table};
use crate::data::settings::Wanted;
use crate::data::{Dataset, Inputs, Part, ReadSettings, Skipped, limits};
use crate::support::files;
use crate::support::monitor::Monitor;
use crate::{Error, Result};

pub struct Unlabelled {
    pub inputs: Inputs,
    /// A path for each sample, with `[index]` after that of an array or a table.
    pub names: Vec<String>,
    pub skipped: Vec<Skipped>,
}

impl Unlabelled {
    /// Reads an image, an array, a table, a folder of images or tables, or the test part of a data set.
    pub fn read(path: &Path, settings: &ReadSettings, monitor: &Monitor) -> Result<Self> {
        check_exists(path)?;
        let mut collected = Collected::new(settings, monitor);
        let takes_rows = matches!(settings.wanted, Wanted::Columns(_) | Wanted::Text);
        let images = if path.is_dir() && !takes_rows { folders::find_images(path)?.images } else { Vec::new() };
        let names = match path.is_dir() {
            true if images.is_empty() && is_packed(path)? => return Self::test_part(path, settings, monitor),
            true if images.is_empty() => {
                let tables =
                    files::entries(path)?.into_iter().filter(|file| table::is_table(file) || is_text(file, settings));
                tables.map(|file| read_file(&file, &mut collected)).collect::<Result<Vec<_>>>()?.concat()
            }
            true => folders::decode_named(images, &mut collected)?,
            false => read_file(path, &mut collected)?,
        };
        if names.is_empty() && collected.skipped.is_empty() {
            return Err(Error::in_file(
                path,
                format!("holds no {} that can be read", if takes_rows { "row" } else { "image" }),
            ));
        }
        let inputs = collected.take_inputs().map_err(|error| error.within(path.display()))?;
        Ok(Self { inputs, names, skipped: collected.skipped })
    }

    /// Reads the bytes of a `.npy` file.
    pub fn of_array(bytes: impl Read, settings: &ReadSettings, monitor: &Monitor) -> Result<Self> {
        let mut collected = Collected::new(settings, monitor);
        Array::open(bytes)?.append_to(&mut collected)?;
        let names = indexed("", 0..collected.len());
        Ok(Self { inputs: collected.take_inputs()?, names, skipped: Vec::new() })
    }

    fn test_part(path: &Path, settings: &ReadSettings, monitor: &Monitor) -> Result<Self> {
        let Dataset { inputs, records, skipped, .. } = Dataset::read(path, settings, monitor)?;
        let has_test = records.iter().any(|record| record.part == Part::Test);
        let samples: Vec<usize> =
            (0..records.len()).filter(|&sample| !has_test || records[sample].part == Part::Test).collect();
        let names = indexed(path.display(), 0..samples.len());
        Ok(Self { inputs: inputs.select(&samples, settings.memory)?, names, skipped })
    }
}

fn is_text(file: &Path, settings: &ReadSettings) -> bool {
    matches!(settings.wanted, Wanted::Text) && files::extension(file) == "txt"
}

fn is_packed(folder: &Path) -> Result<bool> {
    let inside = files::entries(folder)?;
    Ok(inside
        .iter()
        .map(|entry| entry.as_path())
        .chain([folder])
        .any(|path| matches!(packed_reader(path), Ok(Some(_)))))
}

pub(super) fn indexed(name: impl std::fmt::Display, indices: impl Iterator<Item = usize>) -> Vec<String> {
    indices.map(|index| format!("{name}[{index}]")).collect()
}

/// Gives the names of the samples that it read.
fn read_file(path: &Path, collected: &mut Collected) -> Result<Vec<String>> {
    let before = collected.len();
    match files::extension(path).as_str() {
        "npy" => {
            let array = Array::open(BufReader::new(files::open(path)?));
            array.and_then(|array| array.append_to(collected)).map_err(|error| error.within(path.display()))?;
        }
        "npz" => {
            let arrays = Arrays::open(path)?;
            let names: Vec<&str> = arrays.names().collect();
            let usual = ["x_test", "x", "x_train"].into_iter().find(|name| names.contains(name));
            let name = if let [only] = names[..] { only } else { usual.unwrap_or("x") };
            arrays.with(name, |array| array.append_to(collected))?;
        }
        _ if is_text(path, collected.settings) => {
            let text = files::read_text_as(path, collected.settings.table.encoding.as_deref(), limits::TABLE_BYTES)?;
            return match text.trim() {
                "" => collected.skip(path, "it is empty".into()).map(|()| Vec::new()),
                text => collected.add_texts(&[text]).map(|()| vec![path.display().to_string()]),
            };
        }
        _ if table::is_table(path) => return table::read_unlabelled(path, collected),
        _ if let Some(problem) = table::why_not_read(path) => return Err(Error::in_file(path, problem)),
        _ => return folders::decode_named(vec![path.to_owned()], collected),
    }
    Ok(indexed(path.display(), 0..collected.len() - before))
}

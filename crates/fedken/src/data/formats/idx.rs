//! IDX, the format of MNIST and Fashion-MNIST, plain or gzipped.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::GzDecoder;

use super::npy::{byte_count, read_exactly};
use super::{Sink, Stack, class_names, members};
use crate::data::{Part, limits};
use crate::support::files;
use crate::{Error, Result};

pub fn is_member(name: &str) -> bool {
    name.contains("images") && name.trim_end_matches(".gz").ends_with("idx3-ubyte")
}

pub fn read(folder: &Path, sink: &mut Sink) -> Result<()> {
    let mut found = members(folder, is_member)?;
    // Unpacking by hand leaves both forms of a file.
    let plain = found.clone();
    found.retain(|file| files::extension(file) != "gz" || !plain.contains(&file.with_extension("")));
    let is_test = |file: &PathBuf| ["t10k", "test"].iter().any(|word| files::name(file).contains(word));
    found.sort_by_key(is_test);
    for file in found {
        let name = files::name(&file).trim_end_matches(".gz").replace("images", "labels").replace("idx3", "idx1");
        let labels =
            [name.clone(), name.clone() + ".gz"].map(|name| folder.join(name)).into_iter().find(|file| file.exists());
        let labels = labels.ok_or_else(|| Error::in_file(&file, format!("needs its labels beside it, as {name}")))?;
        let ([count, height, width], bytes) = read_array(&file)?;
        let ([_], numbers) = read_array(&labels)?;
        let stack = Stack { bytes: &bytes, count, height, width, channels: 1, strides: [height * width, width, 1, 0] };
        let names = class_names(folder, "classes.txt", numbers.into_iter())?;
        sink.add(&file, if is_test(&file) { Part::Test } else { Part::Train }, &stack, names)?;
    }
    Ok(())
}

fn read_array<const AXES: usize>(file: &Path) -> Result<([usize; AXES], Vec<u8>)> {
    let mut reader = BufReader::new(files::open(file)?);
    let gzipped = reader.fill_buf().is_ok_and(|start| start.starts_with(&[0x1F, 0x8B]));
    let parsed = if gzipped { parse(GzDecoder::new(reader), Some(files::size(file)?)) } else { parse(reader, None) };
    parsed.map_err(|error| error.within(file.display()))
}

fn parse<const AXES: usize>(mut reader: impl Read, packed: Option<u64>) -> Result<([usize; AXES], Vec<u8>)> {
    let mut header = vec![0; 4 + 4 * AXES];
    if reader.read_exact(&mut header).is_err() || header[..4] != [0, 0, 8, AXES as u8] {
        refuse!("it is not an IDX file of unsigned bytes with {AXES} axes");
    }
    let shape = std::array::from_fn(|axis| u32::from_be_bytes(header.as_chunks().0[axis + 1]) as usize);
    if let Some(packed) = packed {
        limits::check_expansion(packed, byte_count(&shape, 1)?)?;
    }
    Ok((shape, read_exactly(reader, &shape, 1)?))
}

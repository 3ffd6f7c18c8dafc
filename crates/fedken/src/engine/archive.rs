//! Matrices with a JSON header, as safetensors bytes: the form of messages and of stored models.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use safetensors::{Dtype, SafeTensors, View};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Matrix, Tensors};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::text::hex;
use crate::{Error, Result};

/// Of everything that fedken stores. `docs/formats.md` describes it.
pub const FORMAT_VERSION: u32 = 1;
const HEADER_KEY: &str = "fedken";
/// What stands before the checksum's digits, in the JSON within the file's own.
const CHECKSUM_MARK: &[u8] = br#""fedken":"{\"checksum\":\""#;
const CHECKSUM_DIGITS: usize = 64;

/// The header of a stored file.
#[derive(Serialize, Deserialize)]
struct Sealed<H> {
    /// The SHA-256 of the whole file, with zeros in its own place.
    checksum: String,
    format_version: u32,
    #[serde(flatten)]
    header: H,
}

#[derive(Deserialize)]
pub struct Versioned {
    format_version: u32,
}

impl Versioned {
    pub fn check(&self) -> Result<()> {
        if self.format_version > FORMAT_VERSION {
            refuse!(
                "it has format version {}, and this fedken reads up to {FORMAT_VERSION}; update fedken",
                self.format_version
            );
        }
        Ok(())
    }
}

struct Entry<'a>(&'a Matrix, [usize; 2]);

impl View for Entry<'_> {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        &self.1
    }

    fn data(&self) -> Cow<'_, [u8]> {
        Cow::Owned(
            self.0.read(|values| values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>()).into_flattened(),
        )
    }

    fn data_len(&self) -> usize {
        4 * self.1[0] * self.1[1]
    }
}

pub fn encode(header: &impl Serialize, tensors: &Tensors) -> Result<Vec<u8>> {
    let header = serde_json::to_string(header).map_err(|error| Error::system(error.to_string()))?;
    let entries = tensors.iter().map(|(name, matrix)| (name, Entry(matrix, matrix.shape())));
    safetensors::serialize(entries, Some(HashMap::from([(HEADER_KEY.to_owned(), header)])))
        .map_err(|error| Error::system(error.to_string()))
}

pub fn decode_header<H: DeserializeOwned>(bytes: &[u8]) -> Result<H> {
    let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let Some(header) = metadata.metadata().as_ref().and_then(|entries| entries.get(HEADER_KEY)) else {
        refuse!("it is a safetensors file, but not one that fedken wrote");
    };
    serde_json::from_str(header).map_err(|error| Error::input(format!("its header is damaged ({error})")))
}

/// The header and the matrices, every one of them finite.
pub fn decode<H: DeserializeOwned>(bytes: &[u8]) -> Result<(H, Tensors)> {
    let header = decode_header(bytes)?;
    let mut tensors = Tensors::new();
    for (name, view) in SafeTensors::deserialize(bytes).map_err(damaged)?.iter() {
        let (Dtype::F32, &[rows @ (1..), columns @ (1..)]) = (view.dtype(), view.shape()) else {
            refuse!("its tensor `{name}` is not a matrix of 32-bit floats");
        };
        let values = view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        let matrix = Matrix::new(rows, columns, values);
        if !matrix.is_finite() {
            refuse!("its tensor `{name}` holds values that are not finite");
        }
        tensors.insert(name.to_owned(), matrix);
    }
    Ok((header, tensors))
}

/// Writes a file in which [`load`] will notice any damage.
pub fn save(path: &Path, header: &impl Serialize, tensors: &Tensors) -> Result<()> {
    let sealed = Sealed { checksum: "0".repeat(CHECKSUM_DIGITS), format_version: FORMAT_VERSION, header };
    let mut bytes = encode(&sealed, tensors)?;
    let (place, checksum) = checksum(&bytes).ok_or_else(|| Error::system("a file has no place for its checksum"))?;
    bytes[place].copy_from_slice(checksum.as_bytes());
    files::write(path, &bytes)
}

pub fn load<H: DeserializeOwned>(path: &Path) -> Result<(H, Tensors)> {
    let bytes = files::read(path)?;
    let open = || {
        decode_header::<Versioned>(&bytes)?.check()?;
        if checksum(&bytes).is_none_or(|(place, checksum)| bytes[place] != *checksum.as_bytes()) {
            refuse!("it is damaged: its content does not match its checksum; copy or write it again");
        }
        decode::<Sealed<H>>(&bytes).map(|(sealed, tensors)| (sealed.header, tensors))
    };
    open().map_err(|error| error.within(path.display()))
}

/// Where a file's checksum stands, and what it should be.
fn checksum(bytes: &[u8]) -> Option<(std::ops::Range<usize>, String)> {
    let start = bytes.windows(CHECKSUM_MARK.len()).position(|window| window == CHECKSUM_MARK)? + CHECKSUM_MARK.len();
    let hash = Sha256::new().chain_update(&bytes[..start]).chain_update([b'0'; CHECKSUM_DIGITS]);
    Some((start..start + CHECKSUM_DIGITS, hex(&hash.chain_update(bytes.get(start + CHECKSUM_DIGITS..)?).finalize())))
}

fn damaged(error: safetensors::SafeTensorError) -> Error {
    Error::input(format!("it is damaged, or not a safetensors file ({error})"))
}

/// The same matrices, each named `prefix/name`.
pub fn nested<'a>(prefix: &'a str, tensors: &'a Tensors) -> impl Iterator<Item = (String, Matrix)> + 'a {
    tensors.iter().map(move |(name, matrix)| (format!("{prefix}/{name}"), matrix.clone()))
}

/// Those named `prefix/name`, by their `name`.
pub fn under(prefix: &str, tensors: &Tensors) -> Tensors {
    let inner = |name: &str| Some(name.strip_prefix(prefix)?.strip_prefix('/')?.to_owned());
    tensors.iter().filter_map(|(name, matrix)| Some((inner(name)?, matrix.clone()))).collect()
}

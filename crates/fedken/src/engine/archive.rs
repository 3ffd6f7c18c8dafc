//! Matrices with a JSON header, as safetensors bytes: the form of messages and of stored models.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{BufReader, Read};
use std::path::Path;

use fedken_encoders::Files;
use nalgebra::DMatrix;
use safetensors::{Dtype, SafeTensors, View};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::algebra::Doubles;
use super::{Matrix, Tensors};
use crate::support::files;
use crate::support::text::hex;
use crate::{Error, Result};

/// The version of everything that fedken stores. `docs/formats.md` describes it.
pub const FORMAT_VERSION: u32 = 3;
const HEADER_KEY: &str = "fedken";
/// What stands before the checksum's digits, in the JSON within the file's own.
const CHECKSUM_MARK: &[u8] = br#""fedken":"{\"checksum\":\""#;
const CHECKSUM_DIGITS: usize = 64;

pub const OF_ANOTHER_RUN: &str = "it is of another run; put this run's own file back";

/// The SHA-256 of a stored file, in hexadecimal.
pub type Checksum = String;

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
        let version = self.format_version;
        if version > FORMAT_VERSION {
            refuse!("it has format version {version}, and this fedken reads up to {FORMAT_VERSION}; update fedken");
        }
        Ok(())
    }
}

enum Values<'a> {
    Single(&'a Matrix),
    Double(&'a DMatrix<f64>),
    Bytes(&'a [u8]),
}

struct Entry<'a>(Values<'a>, [usize; 2]);

impl View for Entry<'_> {
    fn dtype(&self) -> Dtype {
        match self.0 {
            Values::Single(_) => Dtype::F32,
            Values::Double(_) => Dtype::F64,
            Values::Bytes(_) => Dtype::U8,
        }
    }

    fn shape(&self) -> &[usize] {
        &self.1
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let singles = |values: &[f32]| values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        let doubles = |values: &[f64]| values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        match self.0 {
            Values::Single(matrix) => matrix.read(singles).into_flattened().into(),
            Values::Double(matrix) => doubles(matrix.transpose().as_slice()).into_flattened().into(),
            Values::Bytes(bytes) => bytes.into(),
        }
    }

    fn data_len(&self) -> usize {
        self.dtype().bitsize() / 8 * self.1[0] * self.1[1]
    }
}

/// All that is stored beside a header.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    tensors: &'a Tensors,
    doubles: Option<&'a Doubles>,
    files: Option<&'a Files>,
}

impl<'a> Contents<'a> {
    pub fn of(tensors: &'a Tensors) -> Self {
        Self { tensors, doubles: None, files: None }
    }

    pub fn with_doubles(self, doubles: &'a Doubles) -> Self {
        Self { doubles: Some(doubles), ..self }
    }

    pub fn with_files(self, files: &'a Files) -> Self {
        Self { files: Some(files), ..self }
    }
}

pub fn encode(header: &impl Serialize, tensors: &Tensors) -> Result<Vec<u8>> {
    encode_all(header, Contents::of(tensors))
}

pub fn encode_all(header: &impl Serialize, Contents { tensors, doubles, files }: Contents) -> Result<Vec<u8>> {
    let header = serde_json::to_string(header).map_err(|error| Error::system(error.to_string()))?;
    let singles = tensors.iter().map(|(name, matrix)| (name, Entry(Values::Single(matrix), matrix.shape())));
    let doubles = doubles.into_iter().flatten();
    let doubles = doubles.map(|(name, matrix)| (name, Entry(Values::Double(matrix), matrix.shape().into())));
    let files = files.into_iter().flatten().map(|(name, bytes)| (name, Entry(Values::Bytes(bytes), [1, bytes.len()])));
    safetensors::serialize(singles.chain(doubles).chain(files), Some(HashMap::from([(HEADER_KEY.to_owned(), header)])))
        .map_err(|error| Error::system(error.to_string()))
}

pub fn parse_header<H: DeserializeOwned>(text: &str) -> Result<H> {
    serde_json::from_slice(text.as_bytes()).map_err(|error| Error::input(format!("its header is damaged ({error})")))
}

/// The header as text, and the matrices, every one of them finite. Bytes are taken only if there are `files` for them.
fn deserialize(
    bytes: &[u8],
    check: fn(&str) -> Result<()>,
    mut files: Option<&mut Files>,
) -> Result<(String, Tensors, Doubles)> {
    let damaged = |error| Error::input(format!("it is damaged, or not a safetensors file ({error})"));
    let (length, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let Some(header) = metadata.metadata().as_ref().and_then(|entries| entries.get(HEADER_KEY)) else {
        refuse!("it is a safetensors file, but not one that fedken wrote");
    };
    check(header)?;
    let (data, mut tensors, mut doubles) = (&bytes[size_of::<u64>() + length..], Tensors::new(), Doubles::new());
    for (name, about) in metadata.tensors().into_iter().collect::<BTreeMap<_, _>>() {
        let data = &data[about.data_offsets.0..about.data_offsets.1];
        let is_finite = match (about.dtype, &about.shape[..]) {
            (Dtype::F32, &[rows @ (1..), columns @ (1..)]) => {
                let values = data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
                tensors.entry(name.clone()).or_insert(Matrix::new(rows, columns, values)).is_finite()
            }
            (Dtype::F64, &[rows @ (1..), columns @ (1..)]) => {
                let values = data.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
                let matrix = doubles.entry(name.clone()).or_insert(DMatrix::from_row_iterator(rows, columns, values));
                matrix.iter().all(|value| value.is_finite())
            }
            (Dtype::U8, _) if let Some(files) = &mut files => files.insert(name.clone(), data.to_vec()).is_none(),
            _ => refuse!("its tensor `{name}` is not a matrix of floats"),
        };
        if !is_finite {
            refuse!("its tensor `{name}` is damaged: it holds values that are not finite");
        }
    }
    Ok((header.clone(), tensors, doubles))
}

pub fn decode<H: DeserializeOwned>(bytes: &[u8]) -> Result<(H, Tensors)> {
    decode_with_doubles(bytes).map(|(header, tensors, _)| (header, tensors))
}

pub fn decode_with_doubles<H: DeserializeOwned>(bytes: &[u8]) -> Result<(H, Tensors, Doubles)> {
    let (header, tensors, doubles) = deserialize(bytes, |_| Ok(()), None)?;
    Ok((parse_header(&header)?, tensors, doubles))
}

pub fn decode_with_files<H: DeserializeOwned>(bytes: &[u8]) -> Result<(H, Tensors, Doubles, Files)> {
    let mut files = Files::new();
    let (header, tensors, doubles) = deserialize(bytes, |_| Ok(()), Some(&mut files))?;
    Ok((parse_header(&header)?, tensors, doubles, files))
}

/// Writes a file in which [`load`] will notice any damage, and gives its checksum.
pub fn save(path: &Path, header: &impl Serialize, tensors: &Tensors) -> Result<Checksum> {
    save_all(path, header, Contents::of(tensors))
}

pub fn save_all(path: &Path, header: &impl Serialize, contents: Contents) -> Result<Checksum> {
    let sealed = Sealed { checksum: "0".repeat(CHECKSUM_DIGITS), format_version: FORMAT_VERSION, header };
    let mut bytes = encode_all(&sealed, contents)?;
    let (place, checksum) = checksum(&bytes).ok_or_else(|| Error::system("a file has no place for its checksum"))?;
    bytes[place].copy_from_slice(checksum.as_bytes());
    files::write(path, &bytes).map(|()| checksum)
}

/// What a file holds.
pub struct Loaded<H> {
    pub header: H,
    pub tensors: Tensors,
    pub doubles: Doubles,
    pub files: Files,
    pub checksum: Checksum,
    pub format_version: u32,
}

impl<H> Loaded<H> {
    /// The file with another header: what `make` gives for the header and the rest.
    pub fn map<T>(self, make: impl FnOnce(H, &mut Loaded<()>) -> T) -> Loaded<T> {
        let Self { header, tensors, doubles, files, checksum, format_version } = self;
        let mut rest = Loaded { header: (), tensors, doubles, files, checksum, format_version };
        let header = make(header, &mut rest);
        let Loaded { tensors, doubles, files, checksum, format_version, .. } = rest;
        Loaded { header, tensors, doubles, files, checksum, format_version }
    }
}

pub fn load<H: DeserializeOwned>(path: &Path) -> Result<(H, Tensors)> {
    load_bound(path, None).map(|Loaded { header, tensors, .. }| (header, tensors))
}

/// Reads a file that must be the one with the checksum that its run noted, if that is known.
pub fn load_bound<H: DeserializeOwned>(path: &Path, noted: Option<&Checksum>) -> Result<Loaded<H>> {
    let bytes = files::read(path)?;
    let open = || {
        let mut files = Files::new();
        let content = deserialize(&bytes, |header| parse_header::<Versioned>(header)?.check(), Some(&mut files));
        let checksum = checksum(&bytes).filter(|(place, checksum)| bytes[place.clone()] == *checksum.as_bytes());
        let (header, tensors, doubles) = content?;
        let Some((_, checksum)) = checksum else {
            refuse!("it is damaged: its content does not match its checksum; copy or write it again");
        };
        if noted.is_some_and(|noted| *noted != checksum) {
            refuse!("{OF_ANOTHER_RUN}");
        }
        let Sealed { header, format_version, .. } = parse_header(&header)?;
        Ok(Loaded { header, tensors, doubles, files, checksum, format_version })
    };
    open().map_err(|error| error.within(path.display()))
}

/// [`load_bound`] for a file that `upgrade` first brings into today's form.
pub fn load_upgraded<H: DeserializeOwned>(
    path: &Path,
    noted: Option<&Checksum>,
    upgrade: impl FnOnce(&mut Loaded<serde_json::Value>),
) -> Result<Loaded<H>> {
    let mut loaded = load_bound(path, noted)?;
    upgrade(&mut loaded);
    let header = parse_header(&loaded.header.to_string()).map_err(|error| error.within(path.display()))?;
    Ok(loaded.map(|_, _| header))
}

/// A file's header alone, unchecked.
pub fn peek<H: DeserializeOwned>(path: &Path) -> Option<H> {
    let (mut file, mut length) = (files::open(path).ok()?, [0; 8]);
    file.read_exact(&mut length).ok()?;
    let index: serde_json::Value =
        serde_json::from_reader(BufReader::new(file.take(u64::from_le_bytes(length)))).ok()?;
    parse_header(index["__metadata__"][HEADER_KEY].as_str()?).ok()
}

/// Where a file's checksum stands, and what it should be.
fn checksum(bytes: &[u8]) -> Option<(std::ops::Range<usize>, String)> {
    let start = bytes.windows(CHECKSUM_MARK.len()).position(|window| window == CHECKSUM_MARK)? + CHECKSUM_MARK.len();
    let hash = Sha256::new().chain_update(&bytes[..start]).chain_update([b'0'; CHECKSUM_DIGITS]);
    Some((start..start + CHECKSUM_DIGITS, hex(&hash.chain_update(bytes.get(start + CHECKSUM_DIGITS..)?).finalize())))
}

/// The same matrices, each named `prefix/name`.
pub fn nested<'a>(prefix: &'a str, tensors: &'a Tensors) -> impl Iterator<Item = (String, Matrix)> + 'a {
    tensors.iter().map(move |(name, matrix)| (format!("{prefix}/{name}"), matrix.clone()))
}

/// Those named `prefix/name`, by their `name`.
pub fn under(prefix: &str, tensors: &Tensors) -> Tensors {
    let start = format!("{prefix}/");
    let inner = |(name, matrix): (&String, &Matrix)| Some((name.strip_prefix(&start)?.to_owned(), matrix.clone()));
    tensors.range(start.clone()..).map_while(inner).collect()
}

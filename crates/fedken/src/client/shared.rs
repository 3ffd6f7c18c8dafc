//! What the sites have worked out together: all that a client needs, besides its own, to make its model.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Agreement, Download};
use crate::Result;
use crate::algorithm::gaussian::ClassSums;
use crate::engine::Tensors;
use crate::engine::algebra::Doubles;
use crate::engine::archive::{self, Checksum, Loaded};
use crate::unknown::Pool;

const RESULT: &str = "result";

pub struct SharedState {
    pub agreement: Agreement,
    /// The server's last message.
    pub download: Download,
    /// The result of each exchange, by its description.
    pub results: BTreeMap<String, Tensors>,
    /// By detector, if some client has too few scores of its own.
    pub pools: Vec<Pool>,
    /// The totals of `gaussian`.
    pub class_sums: Option<ClassSums>,
    /// The sites whose sums are not in those.
    pub absent: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    agreement: Agreement,
    download: Download,
    exchanges: Vec<String>,
    pool: Vec<Pool>,
    #[serde(default)]
    absent: Vec<String>,
}

impl SharedState {
    pub fn new(agreement: Agreement, download: Download) -> Self {
        Self { agreement, download, results: BTreeMap::new(), pools: Vec::new(), class_sums: None, absent: Vec::new() }
    }

    /// All of its matrices, by the names that they have in its file.
    pub fn tensors(&self) -> Tensors {
        let mut tensors: Tensors = archive::nested(RESULT, &self.download.tensors).collect();
        for (index, result) in self.results.values().enumerate() {
            tensors.extend(archive::nested(&format!("exchange.{index}"), result));
        }
        tensors
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        archive::encode_all(&self.header(), archive::Contents::of(&self.tensors()).with_doubles(&self.doubles()))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        archive::decode_with_doubles(bytes).map(|(header, tensors, doubles)| Self::of(header, &tensors, &doubles))
    }

    pub fn save(&self, path: &Path) -> Result<Checksum> {
        archive::save_all(path, &self.header(), archive::Contents::of(&self.tensors()).with_doubles(&self.doubles()))
    }

    pub fn load(path: &Path, noted: Option<&Checksum>) -> Result<Loaded<Self>> {
        let Loaded { header, tensors, doubles, files, checksum, format_version } = archive::load_bound(path, noted)?;
        Ok(Loaded { header: Self::of(header, &tensors, &doubles), tensors, doubles, files, checksum, format_version })
    }

    fn header(&self) -> Header {
        Header {
            agreement: self.agreement.clone(),
            download: self.download.clone(),
            exchanges: self.results.keys().cloned().collect(),
            pool: self.pools.clone(),
            absent: self.absent.clone(),
        }
    }

    fn doubles(&self) -> Doubles {
        self.class_sums.as_ref().map(ClassSums::to_doubles).unwrap_or_default()
    }

    fn of(header: Header, tensors: &Tensors, doubles: &Doubles) -> Self {
        let result = |(index, description): (usize, String)| {
            // Before format version 3, a description ended with the fewest samples that a site shared.
            let description = description.split(" (classes of").next().unwrap_or_default().to_owned();
            (description, archive::under(&format!("exchange.{index}"), tensors))
        };
        Self {
            agreement: header.agreement,
            download: Download { tensors: archive::under(RESULT, tensors), ..header.download },
            results: header.exchanges.into_iter().enumerate().map(result).collect(),
            pools: header.pool,
            class_sums: ClassSums::from_doubles(doubles),
            absent: header.absent,
        }
    }
}

//! The file that each sample came from, and its place in that.

use serde::{Deserialize, Serialize};

/// A file's name is held once, since it may have millions of rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origins {
    files: Vec<String>,
    samples: Vec<(u32, Option<u32>)>,
}

impl Origins {
    pub fn len(&self) -> usize {
        self.samples.len()
    }

    /// `index` is that of a row or of an array's element.
    pub fn push(&mut self, file: &str, index: Option<usize>) {
        if self.files.last().is_none_or(|last| last != file) {
            self.files.push(file.to_owned());
        }
        self.samples.push((self.files.len() as u32 - 1, index.map(|index| index as u32)));
    }

    /// The file, with `[index]` after that of an array or a table. A site's data from an earlier release has only the index.
    pub fn name(&self, sample: usize) -> String {
        match self.samples.get(sample) {
            Some(&(file, None)) => self.files[file as usize].clone(),
            Some(&(file, Some(index))) => format!("{}[{index}]", self.files[file as usize]),
            None => format!("[{sample}]"),
        }
    }

    pub fn select(self, samples: &[usize]) -> Self {
        Self { samples: samples.iter().filter_map(|&sample| self.samples.get(sample).copied()).collect(), ..self }
    }
}

//! The file that each sample came from, and its place in that.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::support::files;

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

    /// Notes the next sample's file. `index` is that of a row or of an array's element.
    pub fn push(&mut self, file: &str, index: Option<usize>) {
        if self.files.last().is_none_or(|last| last != file) {
            self.files.push(file.to_owned());
        }
        self.samples.push((self.files.len() as u32 - 1, index.map(|index| index as u32)));
    }

    /// A sample's file, with `[index]` after that of an array or a table; or just the index, if no origins were stored.
    pub fn name(&self, sample: usize) -> String {
        match self.samples.get(sample) {
            Some(&(file, None)) => self.files[file as usize].clone(),
            Some(&(file, Some(index))) => format!("{}[{index}]", self.files[file as usize]),
            None => format!("[{sample}]"),
        }
    }

    /// The name of a file that holds just this sample.
    pub fn own_file(&self, sample: usize) -> Option<String> {
        let &(file, index) = self.samples.get(sample)?;
        let path = Path::new(&self.files[file as usize]);
        // Each class's folder may number its files anew.
        let folder = path.parent().map(files::name).unwrap_or_default();
        index.is_none().then(|| format!("{folder}/{}", path.file_stem().unwrap_or_default().display()))
    }

    /// These origins, which belong to `samples` samples, and then `more`. If some of these are unknown, all become so.
    pub fn followed_by(mut self, more: Self, samples: usize) -> Self {
        if self.len() != samples {
            return Self::default();
        }
        self.samples.extend(more.samples.into_iter().map(|(file, index)| (file + self.files.len() as u32, index)));
        self.files.extend(more.files);
        self
    }

    pub fn select(self, samples: &[usize]) -> Self {
        Self { samples: samples.iter().filter_map(|&sample| self.samples.get(sample).copied()).collect(), ..self }
    }
}

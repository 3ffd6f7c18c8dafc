//! A data set that is all of one named client, as at a real site.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Dataset, ReadSettings, Record};
use crate::Result;
use crate::support::error::refuse;
use crate::support::files;
use crate::support::monitor::Monitor;
use crate::support::spelling;
use crate::support::text::{folded, listed};

impl Dataset {
    /// The top folders of images are classes, unless one is named after the client.
    pub fn read_site(path: &Path, name: &str, settings: &ReadSettings, monitor: &Monitor) -> Result<Self> {
        let inside = files::entries(path)
            .unwrap_or_default()
            .into_iter()
            .find(|entry| entry.is_dir() && folded(&files::name(entry)) == folded(name));
        let settings = ReadSettings { client_folders: Some(false), ..settings.clone() };
        Self::read(inside.as_deref().unwrap_or(path), &settings, monitor)
    }

    /// Of data that names several clients, just this one's samples.
    pub fn into_site(mut self, name: &str, memory: usize) -> Result<Self> {
        if self.sites.len() > 1 {
            let Some(site) = self.sites.iter().position(|site| folded(site) == folded(name)) else {
                refuse!(
                    "the data has the clients {}, and `{name}` is none of them; give just its data",
                    listed(&self.sites)
                );
            };
            let own: Vec<usize> = (0..self.records.len()).filter(|&sample| self.records[sample].site == site).collect();
            self.inputs = self.inputs.select(&own, memory)?;
            self.origins = self.origins.select(&own);
            self.records = own.into_iter().map(|sample| Record { site: 0, ..self.records[sample] }).collect();
        }
        Ok(Self { sites: vec![name.to_owned()], ..self })
    }

    /// Renames each class that differs from an agreed one only in its spelling.
    pub fn adopt_spellings(&mut self, agreed: &[String]) {
        let own: BTreeSet<String> = self.classes.iter().cloned().collect();
        for class in self.classes.iter_mut().filter(|class| !agreed.contains(class)) {
            if let Some(usual) =
                agreed.iter().find(|usual| spelling::key(usual) == spelling::key(class) && !own.contains(*usual))
            {
                self.notes.push(format!("the class `{class}` was read as `{usual}`"));
                class.clone_from(usual);
            }
        }
    }
}

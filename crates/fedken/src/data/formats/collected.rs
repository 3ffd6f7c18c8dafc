//! What the readers fill, and its way into a data set.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::labels::Labels;
use crate::data::settings::{Grouping, Wanted};
use crate::data::{Dataset, Images, Inputs, ReadSettings, Skipped, Table, limits};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::text::listed;
use crate::{Error, Result};

pub struct Collected<'a> {
    pub settings: &'a ReadSettings,
    pub images: Images,
    pub has_photos: bool,
    /// The bits that 16-bit images were taken to use.
    pub depths: BTreeSet<u32>,
    table: Table,
    pub labels: Labels,
    /// By class name.
    pub superclasses: BTreeMap<String, usize>,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
}

impl<'a> Collected<'a> {
    pub fn new(settings: &'a ReadSettings) -> Self {
        let (table, labels, superclasses, skipped, notes) = Default::default();
        let images = Images::new(settings.framing.image_size, settings.memory);
        Self {
            settings,
            images,
            has_photos: false,
            depths: BTreeSet::new(),
            table,
            labels,
            superclasses,
            skipped,
            notes,
        }
    }

    pub fn len(&self) -> usize {
        self.images.len() + self.table.digests.len()
    }

    pub fn add_rows(&mut self, rows: Table) -> Result<()> {
        limits::check_table((self.len() + rows.digests.len()) as u64, rows.columns.len())?;
        self.table.append(rows)
    }

    /// Lists a bad file or row, or stops at it, as the settings say.
    pub fn skip(&mut self, file: &Path, reason: String) -> Result<()> {
        if !self.settings.skip_bad_files {
            return Err(Error::in_file(
                file,
                format!(
                    "{reason}. Mend, move or remove it, or set `data.on_bad_file` to \"skip\", which lists all such"
                ),
            ));
        }
        self.skipped.push(Skipped { path: file.display().to_string(), reason });
        Ok(())
    }

    /// The group that a file's name gives, if groups come from names.
    pub fn group_in_name(&self, file: &Path) -> Result<Option<String>, String> {
        let Grouping::Pattern(pattern) = &self.settings.grouping else { return Ok(None) };
        let name = files::name(file);
        let found = pattern.captures(&name).and_then(|found| found.get(1).or(found.get(0)));
        found
            .map(|group| Some(group.as_str().to_owned()))
            .ok_or("`data.group_pattern` finds no group in its name".into())
    }

    /// What was read, if it is what the model takes.
    pub fn take_inputs(&mut self) -> Result<Inputs> {
        let images = std::mem::replace(&mut self.images, Images::new(1, 0));
        let table = std::mem::take(&mut self.table);
        match (images.len(), table.digests.len(), &self.settings.wanted) {
            (1.., 1.., _) => refuse!("it holds both images and rows of a table; move one kind out"),
            (1.., _, Wanted::Columns(_)) => refuse!("it holds images, and the model takes rows of a table or vectors"),
            (_, 1.., Wanted::Images) => refuse!("it holds rows of a table or vectors, and the model takes images"),
            (_, 1.., _) => Ok(Inputs::Table(table)),
            _ => Ok(Inputs::Images(images)),
        }
    }

    pub fn into_dataset(mut self) -> Result<Dataset> {
        let needs = match self.settings.grouping {
            Grouping::None => None,
            Grouping::Column(_) => Some("`data.group_column` needs a table"),
            Grouping::Folder => Some("`data.group_folder` needs images in folders"),
            Grouping::Pattern(_) => Some("`data.group_pattern` needs image files"),
        };
        if let Some(needs) = needs.filter(|_| !self.labels.has_groups()) {
            refuse!("{needs}, and no sample here has a group");
        }
        let (are_images, inputs) = (self.images.len() > 0, self.take_inputs()?);
        let (records, sites, classes) = self.labels.into_records(&mut self.notes)?;
        if self.depths.len() > 1 {
            let depths = listed(&self.depths);
            self.notes.push(format!("16-bit images were taken to use {depths} bits, each by its brightest pixel; `data.bit_depth` sets one depth for all"));
        }
        Ok(Dataset {
            records,
            superclasses: classes.iter().map(|class| self.superclasses.get(class).copied()).collect(),
            inputs,
            are_images,
            are_photos: self.has_photos,
            classes,
            sites,
            skipped: self.skipped,
            notes: self.notes,
        })
    }
}

//! A table whose samples are the texts in one column.

use std::path::Path;

use super::sheet::Sheet;
use super::{image_column, is_table, open};
use crate::Result;
use crate::data::formats::{Collected, folders};
use crate::data::table::is_free_text;
use crate::data::{Grouping, ReadSettings, Wanted};
use crate::support::error::refuse;
use crate::support::monitor::Monitor;
use crate::support::text::listed;

/// What kind of encoder some data needs.
pub enum Content {
    Images,
    /// With the name of its column.
    Text(String),
    /// Numbers and categories, which need none.
    Columns,
}

impl Content {
    /// From the first table at `path`. What is no table, or cannot be found, counts as images.
    pub fn of(path: &Path, settings: &ReadSettings) -> Result<Self> {
        if let Some(column) = &settings.table.text_column {
            return Ok(Self::Text(column.clone()));
        }
        let found = folders::find_images(path).unwrap_or_default();
        let inside = found.others.iter().map(AsRef::as_ref).filter(|_| found.images.is_empty());
        let Some(table) = std::iter::once(path).chain(inside).find(|file| file.is_file() && is_table(file)) else {
            return Ok(Self::Images);
        };
        let settings = &ReadSettings { wanted: Wanted::Anything, skip_bad_files: true, ..settings.clone() };
        let sheet = open(table, &mut Collected::new(settings, &Monitor::default()))?;
        let group = if let Grouping::Column(name) = &settings.grouping { name } else { &settings.table.label_column };
        let roles = [&settings.table.label_column, &settings.table.client_column, &settings.table.part_column, group];
        let is_free = |&column: &usize| {
            !roles.contains(&&sheet.names[column]) && !settings.table.ignore_columns.contains(&sheet.names[column])
        };
        let candidates: Vec<usize> = (0..sheet.names.len()).filter(is_free).collect();
        let find = || {
            let texts = candidates.iter().filter(|&&column| {
                (candidates.len() == 1 || sheet.names[column] == "text") && has_words(&sheet, column)
                    || is_free_text(sheet.filled(column))
            });
            match texts.map(|&column| &sheet.names[column]).collect::<Vec<_>>()[..] {
                _ if image_column(&sheet, &candidates, settings)?.is_some() => Ok(Self::Images),
                [] => Ok(Self::Columns),
                [only] => Ok(Self::Text(only.clone())),
                ref several => refuse!(
                    "the columns {} all hold text; choose one with `data.text_column`",
                    listed(several.iter().map(|name| format!("`{name}`")))
                ),
            }
        };
        find().map_err(|error| error.within(table.display()))
    }
}

fn has_words(sheet: &Sheet, column: usize) -> bool {
    sheet.filled(column).take(100).any(|cell| cell.contains(char::is_alphabetic) && cell.contains(' '))
}

/// What is wrong with a row's text, if anything.
pub fn check(sheet: &Sheet, row: usize, column: usize) -> Result<(), String> {
    match sheet.cell(row, column) {
        "" => Err(format!("{} has no text in the column `{}`", sheet.place(row), sheet.names[column])),
        _ => Ok(()),
    }
}

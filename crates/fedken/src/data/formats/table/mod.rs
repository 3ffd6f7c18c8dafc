//! Tables: rows of features, or manifests that list image files.

mod delimited;
mod features;
mod labels;
mod numbers;
mod parquet;
mod sheet;
mod text;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use labels::Roles;
use sheet::Sheet;
pub use text::Content;

use super::labels::Label;
use super::unlabelled::indexed;
use super::{Collected, folders, picture};
use crate::data::settings::Wanted;
use crate::data::{Part, ReadSettings, limits};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::monitor::Monitor;
use crate::support::text::listed;
use crate::{Error, Result};

pub fn is_table(path: &Path) -> bool {
    ["csv", "tsv", "tab", "parquet", "pq"].contains(&files::extension(path).as_str()) && !path.is_dir()
}

pub fn why_not_read(path: &Path) -> Option<&'static str> {
    match files::extension(path).as_str() {
        "xlsx" | "xls" | "xlsm" | "ods" | "numbers" => Some("is a workbook; save its sheet as CSV"),
        "txt" | "dat" => Some("is not read by that name; if it is a table, let its name end in .csv"),
        _ => None,
    }
}

/// `site` and `part` are what the file's name or place says of all its rows.
pub fn read(path: &Path, (site, part): (Option<&str>, Part), collected: &mut Collected) -> Result<()> {
    let (settings, in_file) = (collected.settings, |error: Error| error.within(path.display()));
    let sheet = open(path, collected)?;
    let roles = Roles::find(&sheet, settings, &mut collected.notes).map_err(in_file)?;
    let is_feature =
        |&column: &usize| !roles.uses(column) && !settings.table.ignore_columns.contains(&sheet.names[column]);
    let others: Vec<usize> = (0..sheet.names.len()).filter(is_feature).collect();
    let texts = text_column(&sheet, settings).map_err(in_file)?;
    let images = if texts.is_some() { None } else { image_column(&sheet, &others, settings).map_err(in_file)? };
    // The labels of a manifest wait until its images are read.
    let (mut rows, mut waiting) = (Vec::new(), Vec::new());
    for row in 0..sheet.rows() {
        match texts
            .iter()
            .try_for_each(|&column| text::check(&sheet, row, column))
            .and_then(|()| roles.label(row, site, part))
        {
            Ok(label) if images.is_some() => waiting.push((row, label)),
            Ok(label) => {
                rows.push(row);
                collected.labels.push(label);
            }
            Err(reason) => collected.skip(path, reason)?,
        }
    }
    let Some(samples) = texts.or(images) else {
        return add_features(&sheet, &rows, &others, collected).map_err(in_file);
    };
    let unused = others.iter().filter(|&&column| column != samples).map(|&column| &sheet.names[column]);
    let unused = listed(unused.filter(|name| !name.is_empty()).map(|name| format!("`{name}`")));
    if !unused.is_empty() {
        let does = if texts.is_some() { "is read as text" } else { "lists images" };
        collected.notes.push(format!("{} {does}, so its other columns are not used: {unused}", files::name(path)));
    }
    let Some(images) = images else {
        return collected.add_texts(&rows.iter().map(|&row| sheet.cell(row, samples)).collect::<Vec<_>>());
    };
    let tagged = waiting.into_iter().map(|(row, label)| match listed_file(path, &sheet, row, images) {
        Ok(file) => {
            let label = collected.group_in_name(&file).map(|group| Label { group: group.or(label.group), ..label });
            (file, label)
        }
        Err(reason) => (path.to_owned(), Err(reason)),
    });
    let labels = folders::decode_all(tagged.collect(), collected)?;
    labels.into_iter().for_each(|label| collected.labels.push(label));
    Ok(())
}

/// Whether it has labels and a column of image files.
pub fn is_manifest(path: &Path, settings: &ReadSettings) -> bool {
    open(path, &mut Collected::new(settings, &Monitor::default())).is_ok_and(|sheet| {
        let images = image_column(&sheet, &(0..sheet.names.len()).collect::<Vec<_>>(), settings);
        sheet.find(&settings.table.label_column).is_some() && matches!(images, Ok(Some(_)))
    })
}

/// Gives the names of the samples that it read.
pub fn read_unlabelled(path: &Path, collected: &mut Collected) -> Result<Vec<String>> {
    let (sheet, in_file) = (open(path, collected)?, |error: Error| error.within(path.display()));
    let (rows, columns): (Vec<usize>, Vec<usize>) = ((0..sheet.rows()).collect(), (0..sheet.names.len()).collect());
    if let Some(column) = text_column(&sheet, collected.settings).map_err(in_file)? {
        let mut kept = Vec::new();
        for row in rows {
            text::check(&sheet, row, column).map(|()| kept.push(row)).or_else(|reason| collected.skip(path, reason))?;
        }
        collected.add_texts(&kept.iter().map(|&row| sheet.cell(row, column)).collect::<Vec<_>>())?;
        return Ok(indexed(path.display(), kept.into_iter().map(|row| sheet.indices[row])));
    }
    let Some(images) = image_column(&sheet, &columns, collected.settings).map_err(in_file)? else {
        add_features(&sheet, &rows, &columns, collected).map_err(in_file)?;
        return Ok(indexed(path.display(), sheet.indices.into_iter()));
    };
    let tagged = rows.into_iter().map(|row| match listed_file(path, &sheet, row, images) {
        Ok(file) => (file.clone(), Ok(file.display().to_string())),
        Err(reason) => (path.to_owned(), Err(reason)),
    });
    folders::decode_all(tagged.collect(), collected)
}

fn open(path: &Path, collected: &mut Collected) -> Result<Sheet> {
    let ReadSettings { table, wanted, .. } = collected.settings;
    let mut expected = BTreeSet::from([table.label_column.as_str(), &table.client_column]);
    expected.extend(table.image_column.iter().chain(&table.text_column).map(String::as_str));
    if let Wanted::Columns(columns) = wanted {
        expected.extend(columns.iter().map(|(name, _)| name.as_str()));
    }
    let is_needed = |name: &str| match wanted {
        Wanted::Anything => table.ignore_columns.iter().all(|ignored| ignored != name),
        _ => expected.contains(name),
    };
    let sheet = match files::extension(path).starts_with('p') {
        true => parquet::read(files::open(path)?, is_needed),
        false => delimited::read(
            &files::read_text_as(path, table.encoding.as_deref(), limits::TABLE_BYTES)?,
            &expected,
            table.text_column.as_deref(),
        ),
    };
    let mut sheet = sheet.map_err(|error| error.within(path.display()))?;
    if sheet.rows() == 0 && sheet.faults.is_empty() {
        return Err(Error::in_file(path, "has no rows below its header"));
    }
    // Where the header is not what it should be, that is the cause, and the callers name it.
    if sheet.names.iter().any(|name| expected.contains(name.as_str())) || matches!(wanted, Wanted::Images) {
        std::mem::take(&mut sheet.faults).into_iter().try_for_each(|fault| collected.skip(path, fault))?;
    }
    Ok(sheet)
}

fn text_column(sheet: &Sheet, settings: &ReadSettings) -> Result<Option<usize>> {
    settings.table.text_column.as_ref().map(|name| sheet.require(name, "data.text_column")).transpose()
}

/// The one of `candidates` that lists image files, if the table is a manifest.
fn image_column(sheet: &Sheet, candidates: &[usize], settings: &ReadSettings) -> Result<Option<usize>> {
    let lists_images = |&column: &usize| {
        let top = || sheet.filled(column).take(100);
        2 * top().filter(|cell| picture::has_image_extension(Path::new(cell))).count() > top().count()
    };
    let found: Vec<usize> = candidates.iter().copied().filter(lists_images).collect();
    match (&settings.wanted, &settings.table.image_column, &found[..]) {
        (Wanted::Columns(_), ..) | (Wanted::Anything, None, []) => Ok(None),
        (Wanted::Images, Some(name), &[only]) if sheet.find(name).is_none() => Ok(Some(only)),
        (_, Some(name), _) => sheet.require(name, "data.image_column").map(Some),
        (_, None, &[only]) => Ok(Some(only)),
        (_, None, []) => refuse!("the model takes images, and no column here lists image files"),
        (_, None, several) => refuse!(
            "the columns {} all list image files; choose one with `data.image_column`",
            listed(several.iter().map(|&column| format!("`{}`", sheet.names[column])))
        ),
    }
}

/// A path is relative to the manifest, and may be written as on Windows.
fn listed_file(manifest: &Path, sheet: &Sheet, row: usize, column: usize) -> Result<PathBuf, String> {
    let (cell, folder) = (sheet.cell(row, column), manifest.parent().unwrap_or(Path::new("")));
    let found = [folder.join(cell), folder.join(cell.replace('\\', "/"))].into_iter().find(|file| file.is_file());
    found.ok_or_else(|| {
        format!("{} lists `{cell}`, which is no file from the table's folder (if the table is not meant to list images, put `{}` in `data.ignore_columns`)", sheet.place(row), sheet.names[column])
    })
}

fn add_features(sheet: &Sheet, rows: &[usize], candidates: &[usize], collected: &mut Collected) -> Result<()> {
    let settings = &collected.settings.table;
    let mut chosen = Vec::new();
    if let Wanted::Columns(columns) = &collected.settings.wanted {
        let lacking =
            columns.iter().filter(|(name, _)| sheet.find(name).is_none()).map(|(name, _)| format!("`{name}`"));
        if lacking.clone().next().is_some() {
            refuse!("it lacks columns that the model needs: {}. It has {}", listed(lacking), sheet.listing());
        }
        chosen.extend(columns.iter().filter_map(|(name, categorical)| Some((sheet.find(name)?, Some(*categorical)))));
    } else {
        for name in &settings.categorical_columns {
            sheet.require(name, "data.categorical_columns")?;
        }
        for name in settings.ignore_columns.iter().filter(|name| sheet.find(name).is_none()) {
            collected.notes.push(format!("`data.ignore_columns` lists `{name}`, and a table has no such column"));
        }
        // The last two are what pandas calls the row numbers that it saved.
        let is_unnamed =
            |name: &str| name.is_empty() || name.starts_with("unnamed: ") || name.starts_with("__index_level_");
        let (unnamed, named): (Vec<usize>, Vec<usize>) =
            candidates.iter().partition(|&&column| is_unnamed(&sheet.names[column]));
        if unnamed.iter().any(|&column| sheet.filled(column).next().is_some()) {
            collected.notes.push("a column without a name, such as one of row numbers, is not used".into());
        }
        let declared = |column: usize| settings.categorical_columns.contains(&sheet.names[column]).then_some(true);
        chosen.extend(named.into_iter().map(|column| (column, declared(column))));
    }
    if chosen.is_empty() {
        refuse!("it has no column to learn from, only {}", sheet.listing());
    }
    let table = features::read(sheet, rows, chosen, settings)?;
    collected.add_rows(table)
}

//! Which files are tables, and the way from each format to sheets.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::header::{Header, SEPARATORS};
use super::sheet::{Sheet, Wishes};
use super::{delimited, parquet, workbook};
use crate::data::formats::naming::without_ending;
use crate::data::formats::{Kind, TableFormat};
use crate::data::{DatePart, Grouping, ReadSettings, Wanted, limits};
use crate::support::decoding::TextReader;
use crate::support::error::refuse;
use crate::support::files;
use crate::{Error, Result};

/// What is looked at to tell what a file holds.
const START_BYTES: u64 = 1 << 16;

fn expected(ReadSettings { table, wanted, .. }: &ReadSettings) -> BTreeSet<&str> {
    let mut expected = BTreeSet::from([table.label_column.as_str(), &table.client_column]);
    expected.extend(table.image_column.iter().chain(&table.text_column).map(String::as_str));
    if let Wanted::Columns(columns) = wanted {
        expected.extend(
            columns
                .iter()
                .flat_map(|(name, _)| [name.as_str(), DatePart::of(name).map_or(name.as_str(), |(date, _)| date)]),
        );
    }
    expected
}

/// Hands the table's rows to `take`, in sheets of about so many bytes.
pub fn each_sheet(
    path: &Path,
    settings: &ReadSettings,
    piece_bytes: usize,
    take: &mut dyn FnMut(Sheet) -> Result<()>,
) -> Result<()> {
    let (table, expected) = (&settings.table, expected(settings));
    let is_needed = |name: &str| match settings.wanted {
        Wanted::Anything => {
            table.ignore_columns.iter().all(|ignored| ignored != name)
                || matches!(&settings.grouping, Grouping::Column(own) if own == name)
        }
        _ => expected.contains(name) || settings.kept_columns.iter().any(|kept| kept == name),
    };
    let wishes = &Wishes {
        expected: expected.clone(),
        is_needed: &is_needed,
        text_column: table.text_column.as_deref(),
        piece_bytes,
    };
    let (most_bytes, mut rows, mut taken) =
        (if piece_bytes == usize::MAX { limits::TABLE_BYTES } else { u64::MAX }, 0, Ok(()));
    files::check_size(path, most_bytes)?;
    let (file, mut note) = (files::open(path)?, None);
    let mut forward = |mut sheet: Sheet, note: &mut Option<String>| {
        // Where the header is not what it should be, that is the cause, and the callers name it.
        if sheet.names.iter().all(|name| !expected.contains(name.as_str()))
            && !matches!(settings.wanted, Wanted::Images)
        {
            rows += std::mem::take(&mut sheet.faults).len();
        }
        rows += sheet.rows() + sheet.faults.len();
        sheet.notes.extend(note.take());
        // The taker's errors name their own files.
        taken = if rows > 0 { take(sheet) } else { Ok(()) };
        taken.clone()
    };
    let encoding = table
        .encoding
        .as_deref()
        .filter(|_| !table.has_first_rules || files::read_text_as(path, None, most_bytes).is_err());
    let outcome = match Kind::of(path) {
        Kind::Table(TableFormat::Parquet) => {
            parquet::read(file, !table.has_first_rules, wishes, &mut |sheet| forward(sheet, &mut None))
        }
        Kind::Table(TableFormat::Workbook) => {
            workbook::read(path, table.sheet.as_deref(), wishes).and_then(|(text, about)| {
                note = about;
                delimited::read(TextReader::new(text.as_bytes(), None, u64::MAX, ""), true, wishes, &mut |sheet| {
                    forward(sheet, &mut note)
                })
            })
        }
        kind => {
            let source = match kind == Kind::Table(TableFormat::Gzipped) {
                true => TextReader::new(
                    MultiGzDecoder::new(file),
                    encoding,
                    most_bytes.min(limits::unpacked_bytes(files::size(path)?)),
                    files::OR_NAME_IT,
                ),
                false => TextReader::new(file, encoding, most_bytes, files::OR_NAME_IT),
            };
            delimited::read(source, false, wishes, &mut |sheet| forward(sheet, &mut None))
        }
    };
    taken?;
    outcome
        .and_then(|()| if rows == 0 { refuse!("has no rows below its header") } else { Ok(()) })
        .map_err(|error| error.within(path.display()))
}

/// The first rows, or all of a small table.
pub fn peek(path: &Path, settings: &ReadSettings) -> Result<Sheet> {
    let mut first = None;
    let outcome = each_sheet(path, settings, 64 * START_BYTES as usize, &mut |sheet| {
        first = Some(sheet);
        Err(Error::interrupted())
    });
    first.ok_or_else(|| outcome.err().unwrap_or_else(Error::interrupted))
}

/// The rows at its start, if it is a table with labels.
pub fn labelled_rows(path: &Path, settings: &ReadSettings) -> usize {
    peek(path, settings)
        .ok()
        .filter(|sheet| sheet.find(&settings.table.label_column).is_some())
        .map_or(0, |sheet| sheet.rows())
}

/// The tables of the data among a folder's files. Texts and workbooks are often about the data instead, so they count only if
/// they have some column of it, and have not also been saved as CSV.
pub fn among<'a>(all: &'a [(PathBuf, Kind)], settings: &ReadSettings) -> Vec<&'a PathBuf> {
    let is_plain = |kind: &Kind| matches!(kind, Kind::Table(TableFormat::Delimited | TableFormat::Parquet));
    let plain: HashSet<PathBuf> =
        all.iter().filter(|(_, kind)| is_plain(kind)).map(|(file, _)| without_ending(file)).collect();
    let is_open = |(file, kind): &&(PathBuf, Kind)| {
        matches!(kind, Kind::Table(_) | Kind::Text) && !plain.contains(&without_ending(file))
    };
    let first = all.iter().find(|(_, kind)| is_plain(kind)).filter(|_| all.iter().any(|entry| is_open(&entry)));
    let names = first.and_then(|(file, _)| peek(file, settings).ok()).map(|sheet| sheet.names).unwrap_or_default();
    let known: BTreeSet<&str> =
        names.iter().map(String::as_str).filter(|name| !name.is_empty()).chain(expected(settings)).collect();
    let has_images = all.iter().any(|(_, kind)| *kind == Kind::Image);
    let is_table = |entry @ (file, kind): &&(PathBuf, Kind)| match kind {
        _ if is_plain(kind) => true,
        _ if !is_open(entry) => false,
        Kind::Text => {
            let start = String::from_utf8_lossy(&files::start(file, START_BYTES))
                .replace(['\0', char::REPLACEMENT_CHARACTER], "");
            !matches!(settings.wanted, Wanted::Text)
                && Header::find(&start, &SEPARATORS, &known)
                    .is_ok_and(|header| header.known > 0 && header.cells.len() > 1 && is_regular(&start, &header))
        }
        _ => {
            (names.is_empty() && !has_images)
                || peek(file, settings)
                    .map_or(!has_images, |sheet| sheet.names.iter().any(|name| known.contains(name.as_str())))
        }
    };
    all.iter().filter(is_table).map(|(file, _)| file).collect()
}

/// Whether the next row has as many cells as the header, which a sentence about the columns has not.
fn is_regular(text: &str, header: &Header) -> bool {
    let next = super::header::records(text, header.separator).nth(header.above + 1).and_then(Result::ok);
    next.is_some_and(|row| row.len().abs_diff(header.cells.len()) <= 1 && row.len() > 1)
}

//! Which row of a table's text is the header, and which character stands between the cells.

use std::collections::BTreeSet;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};

use crate::data::formats::kind::has_image_ending;
use crate::data::limits;
use crate::support::error::refuse;
use crate::support::spelling::plain_number;
use crate::support::text::{folded, shortened};
use crate::{Error, Result};

pub const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for in this many rows.
const TOP_ROWS: usize = 50;

pub struct Header {
    pub separator: u8,
    pub cells: StringRecord,
    /// The records above it.
    pub above: usize,
    /// How many of the expected names it has.
    pub known: usize,
}

pub fn records(text: &str, separator: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes())
        .into_records()
}

impl Header {
    /// The row that has the most of `expected`, and then the most cells. Titles and notes above it are passed over.
    pub fn find(text: &str, separators: &[u8], expected: &BTreeSet<&str>) -> Result<Self> {
        let marks = |line: &str| line.bytes().filter(|byte| separators.contains(byte)).count();
        limits::check_table(1, text.split(['\n', '\r']).take(TOP_ROWS).map(marks).max().unwrap_or(0) / 2)?;
        let mut best = None;
        for &separator in separators {
            for (above, cells) in records(text, separator).take(TOP_ROWS).flatten().enumerate() {
                let filled = || cells.iter().filter(|cell| !cell.trim().is_empty());
                let known = filled().filter(|cell| expected.contains(folded(cell).as_str())).count();
                // Where nothing is expected, a row of values must not win over a header with a blank in it.
                let is_names =
                    known > 0 || filled().all(|cell| !cell.trim().starts_with(|first: char| first.is_ascii_digit()));
                let shape = (known, is_names, filled().count());
                if shape.2 > 0 && best.as_ref().is_none_or(|(record, _)| shape > *record) {
                    best = Some((shape, Self { separator, cells, above, known }));
                }
            }
        }
        let Some((_, header)) = best else { refuse!("it is empty") };
        match header.known == 0 && separators.iter().any(|&separator| begins_with_values(text, separator)) {
            true => Err(Error::input(format!(
                "it has no header: its first line, `{}`, holds values; put a line with the columns' names above it",
                shortened(text.trim_start().lines().next().unwrap_or_default())
            ))),
            false => Ok(header),
        }
    }
}

/// Whether the first row is like those below it: with numbers, files or repeated words, column by column.
fn begins_with_values(text: &str, separator: u8) -> bool {
    let rows: Vec<StringRecord> = records(text, separator).take(TOP_ROWS).flatten().collect();
    let Some((first, below)) =
        rows.split_first().filter(|(first, below)| below.iter().all(|row| row.len() == first.len()))
    else {
        return false;
    };
    let is_value = |(column, cell): (usize, &str)| {
        let cell = cell.trim();
        has_image_ending(Path::new(cell))
            || (plain_number(cell).is_some() && cell != column.to_string())
            || (!cell.is_empty() && below.iter().any(|row| row[column].trim() == cell))
    };
    2 * first.iter().enumerate().filter(|&cell| is_value(cell)).count() > first.len()
}

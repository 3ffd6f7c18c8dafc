//! CSV and its relatives, as people and spreadsheets save them.

use std::collections::BTreeSet;

use csv::{ReaderBuilder, StringRecord};

use super::sheet::Sheet;
use crate::data::limits;
use crate::support::error::refuse;
use crate::support::text::folded;
use crate::{Error, Result};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for in this many rows.
const TOP_ROWS: usize = 50;

fn records(text: &str, separator: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes())
        .into_records()
}

/// The separator, and the index of the header among the records: the row that has the most of
/// `expected`, and then the most cells. Titles and notes above it are passed over.
fn find_header(text: &str, expected: &BTreeSet<&str>) -> Option<(u8, usize)> {
    let mut best = None;
    for separator in SEPARATORS {
        let mut shapes = Vec::new();
        for record in records(text, separator).take(TOP_ROWS).flatten() {
            let filled = || record.iter().filter(|cell| !cell.trim().is_empty());
            let known = filled().filter(|cell| expected.contains(folded(cell).as_str())).count();
            // Where nothing is expected, a row of values must not win over a header with a blank in it.
            let is_names =
                known > 0 || filled().all(|cell| !cell.trim().starts_with(|first: char| first.is_ascii_digit()));
            shapes.push((known, is_names, filled().count()));
        }
        for (index, shape) in shapes.into_iter().enumerate().filter(|(_, shape)| shape.2 > 0) {
            if best.is_none_or(|(record, _, _)| shape > record) {
                best = Some((shape, separator, index));
            }
        }
    }
    best.map(|(_, separator, index)| (separator, index))
}

pub fn read(text: &str, expected: &BTreeSet<&str>, text_column: Option<&str>) -> Result<Sheet> {
    if text.contains('\0') {
        refuse!("it is not text, or is UTF-16 without a byte-order mark; save it as CSV in UTF-8");
    }
    let widest = text
        .split(['\n', '\r'])
        .take(TOP_ROWS)
        .map(|line| line.bytes().filter(|byte| SEPARATORS.contains(byte)).count());
    limits::check_table(1, widest.max().unwrap_or(0) / 2)?;
    let line_ends = text.bytes().filter(|&byte| byte == b'\n').count();
    limits::check_samples(line_ends.saturating_sub(1) as u64)?;
    let Some((separator, header)) = find_header(text, expected) else { refuse!("it is empty") };
    let mut records = records(text, separator).skip(header);
    let unreadable = |error: csv::Error| Error::input(format!("it cannot be read as a table ({error})"));
    let header = records.next().transpose().map_err(unreadable)?.unwrap_or_default();
    // A space before a quote hides the quote from the parser.
    let mut sheet = Sheet::new(header.iter().map(unquoted), "line")?;
    sheet.reserve(line_ends + 1, text.len());
    sheet.has_semicolons = separator == b';';
    let named = sheet.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let prose = text_column.and_then(|name| sheet.find(name));
    let mut lines = Lines { text: text.as_bytes(), reached: 0, line: 1 };
    for record in records {
        let record = record.map_err(unreadable)?;
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let line = lines.at(start);
        let filled = record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
        let is_empty_text = prose.is_some() && sheet.names.len() == 1;
        if (filled == 0 && !is_empty_text) || record == header {
            sheet.left_out += usize::from(filled == 0 && record.len() > 1);
            continue;
        }
        let is_misquoted =
            |cell: &str| cell.contains(['\n', '\r']) && !is_quoted(cell, &text.as_bytes()[start..], &record);
        if swallows_rows(&record, separator, named, prose)
            || prose.and_then(|column| record.get(column)).is_some_and(is_misquoted)
        {
            refuse!("line {line} opens a quote that is not closed on that line or soon after; close or remove it");
        }
        if record.len() < named || filled > sheet.names.len() {
            let cause = if record.len() < named {
                ""
            } else {
                " (a value with the separator in it needs quotes, and a column of row names a cell in the header)"
            };
            sheet.left_out += 1;
            sheet.faults.push(format!("line {line} has {} cells, and the header {named}{cause}", record.len()));
        } else {
            sheet.push(line, record.iter().map(unquoted))?;
        }
    }
    Ok(sheet)
}

fn unquoted(cell: &str) -> &str {
    cell.strip_prefix(' ').and_then(|rest| rest.trim().strip_prefix('"')?.strip_suffix('"')).unwrap_or(cell)
}

/// Whether a cell of the record that `rest` begins with is written as CSV demands. The parser lets other quotes pass.
fn is_quoted(cell: &str, rest: &[u8], record: &StringRecord) -> bool {
    let longest = rest.iter().take_while(|byte| byte.is_ascii_whitespace()).count()
        + 2 * record.as_slice().len()
        + 3 * record.len();
    String::from_utf8_lossy(&rest[..longest.min(rest.len())]).contains(&format!("\"{}\"", cell.replace('"', "\"\"")))
}

/// Whether a cell holds a whole row after a line break, as one does after a stray quote. Prose has lines with
/// commas too, so there it takes several, and no other kind.
fn swallows_rows(record: &StringRecord, separator: u8, columns: usize, prose: Option<usize>) -> bool {
    let is_row =
        |line: &str| columns > 1 && line.bytes().filter(|&byte| byte == separator).count() + 1 >= columns.max(3);
    record.iter().enumerate().any(|(column, cell)| {
        let mut lines = cell.split(['\n', '\r']).skip(1).filter(|line| !line.is_empty());
        if prose != Some(column) {
            return lines.any(is_row);
        }
        // The next quote may stand anywhere in the last line.
        let mut whole: Vec<&str> = lines.collect();
        whole.pop();
        whole.len() >= 2 && whole.into_iter().all(is_row)
    })
}

/// Counts lines as an editor does. The parser's own count is off after blank lines and `\r`.
struct Lines<'a> {
    text: &'a [u8],
    reached: usize,
    line: u64,
}

impl Lines<'_> {
    fn at(&mut self, start: usize) -> u64 {
        while self.reached < start || matches!(self.text.get(self.reached), Some(b'\n' | b'\r')) {
            let rest = &self.text[self.reached..];
            self.line += u64::from(rest.starts_with(b"\n") || (rest.starts_with(b"\r") && !rest.starts_with(b"\r\n")));
            self.reached += 1;
        }
        self.line
    }
}

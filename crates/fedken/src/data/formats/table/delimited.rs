//! CSV and its relatives, as people and spreadsheets save them.

use std::collections::HashSet;

use csv::StringRecord;

use super::header::{Header, records, unquoted};
use super::sheet::{CellType, Sheet, Take};
use super::source::ReadOptions;
use super::stray_rows;
use crate::data::limits;
use crate::support::decoding::TextReader;
use crate::{Error, Result};

/// A table is judged by so many of its first rows.
const TOP_ROWS: usize = 200;
/// Where a table is read in pieces, one row may span this many pieces before its quote is taken to be unclosed.
const LONGEST_ROW: usize = 32;

/// Hands the rows to `take`, a piece at a time. The format has no types, so every cell is text.
pub fn read(mut source: TextReader, options: &ReadOptions, take: Take) -> Result<()> {
    let mut text = String::new();
    let mut has_ended = source.fill(&mut text, options.piece_bytes)?;
    if text.contains('\0') {
        refuse!(
            "it is not text, or is UTF-16 without a byte-order mark; save it as CSV in UTF-8, or set `data.encoding` to utf-16le"
        );
    }
    let header = Header::find(&text, &options.expected)?;
    let first = records(&text, header.separator).nth(header.above + 1).and_then(Result::ok);
    let start = first.map_or(text.len(), |record| start_of(&record, &text));
    let line = 1 + line_ends(&text[..start]);
    text.drain(..start);
    let mut rows = Rows { has_gaps_at_end: None, header, options, line, next_index: 0 };
    while !has_ended {
        let end = records(&text, rows.header.separator).flatten().last().map_or(0, |last| start_of(&last, &text));
        if end > 0 {
            take(rows.sheet(&text[..end])?)?;
        } else if text.len() / LONGEST_ROW > options.piece_bytes {
            return Err(unclosed(rows.line));
        }
        text.drain(..end);
        let length = text.len() + options.piece_bytes;
        has_ended = source.fill(&mut text, length)?;
    }
    let last = rows.sheet(&text)?;
    // The one piece may be the whole file, which would add its size to the peak of memory.
    drop(text);
    take(last)
}

/// The byte at which a record's text begins. The parser's position lies before any blank lines, or within `\r\n`.
fn start_of(record: &StringRecord, text: &str) -> usize {
    let start = record.position().map_or(0, |position| position.byte() as usize);
    text.len() - text[start..].trim_start_matches(['\n', '\r']).len()
}

fn line_ends(text: &str) -> u64 {
    (text.bytes().filter(|byte| b"\n\r".contains(byte)).count() - text.matches("\r\n").count()) as u64
}

struct Rows<'a> {
    header: Header,
    options: &'a ReadOptions<'a>,
    line: u64,
    next_index: usize,
    /// Whether rows mostly end with the header, and some of them in an empty cell, into which a cell too many would shift.
    has_gaps_at_end: Option<bool>,
}

fn unclosed(line: u64) -> Error {
    Error::input(format!("line {line} opens a quote that is not closed on that line or soon after; close or remove it"))
}

impl Rows<'_> {
    fn sheet(&mut self, text: &str) -> Result<Sheet> {
        let (separator, lines) = (self.header.separator, text.bytes().filter(|&byte| byte == b'\n').count());
        limits::check_samples(lines.saturating_sub(1) as u64)?;
        let mut sheet = Sheet::new(self.header.cells.iter().map(unquoted), "line", self.options)?;
        sheet.reserve(lines + 1, text.len());
        (sheet.has_semicolons, sheet.next_index) = (separator == b';', self.next_index);
        let (width, prose) = (sheet.names.len(), self.options.text_column().and_then(|name| sheet.find(name)));
        let named = sheet.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if self.has_gaps_at_end.is_none() {
            let top: Vec<StringRecord> = records(text, separator).take(TOP_ROWS).flatten().collect();
            check_row_names(&top, &sheet.names, prose)?;
            let regular: Vec<_> = top.iter().filter(|row| row.len() == width).collect();
            self.has_gaps_at_end =
                Some(2 * regular.len() > top.len() && regular.iter().any(|row| row[width - 1].trim().is_empty()));
        }
        let mut reached = 0;
        for record in records(text, separator) {
            let record = record.map_err(|error| Error::input(format!("it cannot be read as a table ({error})")))?;
            let start = start_of(&record, text).max(reached);
            self.line += line_ends(&text[reached..start]);
            reached = start;
            let line = self.line;
            if self.header.skips(&record, &mut sheet, self.options) {
                continue;
            }
            for (column, cell) in record.iter().enumerate().filter(|(_, cell)| cell.contains(['\n', '\r'])) {
                let (is_prose, has_rows) = (prose == Some(column), holds_rows(cell, separator, named));
                if (is_prose || has_rows) && !is_quoted(cell, &text.as_bytes()[start..], &record, separator) {
                    return Err(unclosed(line));
                }
                if has_rows && !is_prose && sheet.notes.is_empty() {
                    sheet.notes.push(format!("line {line} has a quoted cell whose further lines look like rows; if they are, remove the quotes"));
                }
            }
            let filled = record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count();
            let may_have_shifted = record.len() > width && filled == width && self.has_gaps_at_end == Some(true);
            if record.len() < named || filled > width || may_have_shifted {
                let advice =
                    " (a value with the separator in it needs quotes, and a column of row names a cell in the header)";
                let cause = if record.len() < named { "" } else { advice };
                let problem = format!("line {line} has {} cells, and the header {named}{cause}", record.len());
                sheet.push_fault(problem, record.iter());
            } else {
                sheet.push(line, record.iter().map(|cell| (CellType::Text, unquoted(cell))))?;
            }
        }
        self.line += line_ends(&text[reached..]);
        self.next_index = sheet.next_index;
        sheet.notes.extend(stray_rows::notes(&sheet));
        Ok(sheet)
    }
}

/// R gives row names no cell in the header. If the last column is empty too, that looks like a separator after each row.
fn check_row_names(rows: &[StringRecord], names: &[String], prose: Option<usize>) -> Result<()> {
    if rows.len() < 2 || rows.iter().any(|row| row.len() != names.len() + 1) {
        return Ok(());
    }
    let is_key = |&column: &usize| {
        let cells = || rows.iter().map(|row| row[column].trim());
        let counts_up = cells().zip(1..).all(|(cell, number)| cell.parse() == Ok(number));
        let are_distinct =
            cells().collect::<HashSet<_>>().len() == rows.len() && !cells().any(|cell| cell.contains(['.', ',']));
        prose != Some(column) && (counts_up || (rows.len() >= 20 && are_distinct))
    };
    let is_of_key = |name: &&String| {
        let words =
            ["", "no", "nr", "number", "row", "index", "name", "key", "serial", "patient", "subject", "sample", "date"];
        name.ends_with("id")
            || name.split(|character: char| !character.is_alphabetic()).any(|word| words.contains(&word))
    };
    if (0..names.len()).take_while(is_key).count() > names.iter().take_while(is_of_key).count() {
        refuse!(
            "its rows have one cell more than its header; if the first cells are row names, begin the header with a separator, and if not, end it with one"
        );
    }
    Ok(())
}

/// Whether a cell of the record that `rest` begins with is written as CSV demands. The parser lets other quotes pass.
fn is_quoted(cell: &str, rest: &[u8], record: &StringRecord, separator: u8) -> bool {
    let longest = 2 * record.as_slice().len() + 3 * record.len() + 1;
    let (written, quoted) =
        (String::from_utf8_lossy(&rest[..longest.min(rest.len())]), format!("\"{}\"", cell.replace('"', "\"\"")));
    written
        .split_once(&quoted)
        .is_some_and(|(_, after)| after.is_empty() || after.starts_with([separator.into(), '\n', '\r']))
}

/// Whether a cell has a whole row after a line break, as one does after a stray quote.
fn holds_rows(cell: &str, separator: u8, columns: usize) -> bool {
    let is_row = |line: &str| columns > 1 && line.bytes().filter(|&byte| byte == separator).count() + 1 >= columns;
    cell.split(['\n', '\r']).skip(1).any(is_row)
}

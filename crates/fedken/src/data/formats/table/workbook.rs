//! A sheet of an Excel or OpenDocument workbook, as the CSV that means the same.

use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use calamine::{Data, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, XlsOptions, Xlsx};
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::header::Header;
use super::sheet::Wishes;
use crate::data::limits::{self, WORKBOOK_CELLS};
use crate::support::error::{contained, refuse};
use crate::support::files;
use crate::support::text::{folded, listed};
use crate::{Error, Result};

const LARGEST_FILE: u64 = 1 << 28;
const LARGEST_TEXT: usize = 1 << 28;

type Book<'a> = Sheets<Cursor<&'a [u8]>>;

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("it is damaged, locked with a password, or no workbook ({cause}); save its sheet as CSV"))
}

fn too_large() -> Error {
    Error::input(format!(
        "it is over the limit for a workbook, of {WORKBOOK_CELLS} cells and {LARGEST_TEXT} bytes of text; save its sheet as CSV"
    ))
}

/// The sheet that is `named`, or else the one that has the most of the expected columns, with a note on any others.
pub fn read(path: &Path, named: Option<&str>, wishes: &Wishes) -> Result<(String, Option<String>)> {
    if files::size(path)? > LARGEST_FILE {
        return Err(too_large());
    }
    let bytes = files::read(path)?;
    contained(|| choose(open(&bytes)?, named, wishes)).unwrap_or_else(|| Err(damaged("its decoder gave up")))
}

fn open(bytes: &[u8]) -> Result<Book<'_>> {
    let Ok(mut archive) = ZipArchive::new(Cursor::new(bytes)) else {
        let mut options = XlsOptions::default();
        options.max_cells = WORKBOOK_CELLS;
        return Xls::new_with_options(Cursor::new(bytes), options).map(Sheets::Xls).map_err(damaged);
    };
    // The sizes that it states may be false.
    let (most, mut unpacked) = (limits::unpacked_bytes(bytes.len() as u64).min(limits::TABLE_BYTES), 0);
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged)?;
        unpacked += std::io::copy(&mut entry.take(most + 1 - unpacked), &mut std::io::sink()).map_err(damaged)?;
        if unpacked > most {
            refuse!(
                "it unpacks to over {most} bytes, which is the limit for a file of its size; save its sheet as CSV"
            );
        }
    }
    match archive.by_name("content.xml") {
        Ok(content) => {
            check_repeats(content).and_then(|()| Ods::new(Cursor::new(bytes)).map(Sheets::Ods).map_err(damaged))
        }
        Err(_) => Xlsx::new(Cursor::new(bytes)).map(Sheets::Xlsx).map_err(damaged),
    }
}

/// OpenDocument repeats cells and rows by a number, and its reader holds every one.
fn check_repeats(content: impl Read) -> Result<()> {
    let times = |element: &BytesStart, name: &str| {
        let found = element.try_get_attribute(name).ok().flatten();
        found.and_then(|found| found.value.parse::<f64>().ok()).unwrap_or(1.0).max(1.0)
    };
    let (mut xml, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(content)), Vec::new());
    let [mut row, mut rows, mut column, mut columns, mut height, mut width, mut cells, mut text] = [0.0_f64; 8];
    loop {
        let event = xml.read_event_into(&mut buffer).map_err(damaged)?;
        match &event {
            Event::Start(element) | Event::Empty(element) => {
                match element.name().as_ref() {
                    "table:table" => (cells, row, height, width) = (cells + height * width, 0.0, 0.0, 0.0),
                    "table:table-row" => {
                        (rows, column) = (times(element, "table:number-rows-repeated"), 0.0);
                        row += rows;
                    }
                    "table:table-cell" | "table:covered-table-cell" => {
                        columns = times(element, "table:number-columns-repeated");
                        column += columns;
                        if element.attributes().flatten().any(|found| {
                            found.key.as_ref().starts_with("office:") || found.key.as_ref() == "table:formula"
                        }) {
                            (height, width, text) =
                                (row, width.max(column), text + rows * columns * (element.len() / 8) as f64);
                        }
                    }
                    "text:s" => text += rows * columns * times(element, "text:c"),
                    _ => {}
                }
            }
            Event::Text(words) => text += rows * columns * words.trim().len() as f64,
            Event::Eof => return Ok(()),
            _ => {}
        }
        if cells + height * width > (WORKBOOK_CELLS / 2) as f64 || text > LARGEST_TEXT as f64 {
            return Err(too_large());
        }
        buffer.clear();
    }
}

fn choose(mut book: Book, named: Option<&str>, wishes: &Wishes) -> Result<(String, Option<String>)> {
    let all = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names: Vec<String> = all
        .filter(|sheet| named.is_some() || sheet.visible == SheetVisible::Visible)
        .map(|sheet| sheet.name.clone())
        .collect();
    let quoted = |names: &mut dyn Iterator<Item = &String>| listed(names.map(|name| format!("`{name}`")));
    if let Some(named) = named {
        // Another site's workbook may have just the one, under any name.
        return match names.iter().find(|name| folded(name) == named || names.len() == 1) {
            Some(name) => Ok((as_csv(&mut book, name)?, None)),
            None => refuse!("it has no sheet `{named}`; set `data.sheet` to one of {}", quoted(&mut names.iter())),
        };
    }
    let (mut filled, mut best) = (Vec::new(), (0, String::new()));
    for name in &names {
        let text = as_csv(&mut book, name)?;
        let known = 1 + Header::find(&text, b",", &wishes.expected).map_or(0, |header| header.known);
        if !text.is_empty() {
            filled.push((name, known));
            best = if known > best.0 { (known, text) } else { best };
        }
    }
    let (chosen, others): (Vec<_>, Vec<_>) = filled.into_iter().partition(|&(_, known)| known == best.0);
    let [chosen_names, other_names] =
        [&chosen, &others].map(|sheets| quoted(&mut sheets.iter().map(|&(name, _)| name)));
    if chosen.len() > 1 {
        refuse!("its sheets {chosen_names} could each be the table; choose one with `data.sheet`");
    }
    Ok((
        best.1,
        (!others.is_empty())
            .then(|| format!("the sheet {chosen_names} was read, and not {other_names}; `data.sheet` chooses")),
    ))
}

fn as_csv(book: &mut Book, name: &str) -> Result<String> {
    let (mut cells, mut bytes) = (Vec::new(), 0);
    let mut add = |(row, column): (u32, u32), value: &Data| {
        let cell = text(value);
        bytes += cell.len();
        cells.extend((!cell.is_empty()).then_some((row as usize, column as usize, cell)));
        if bytes > LARGEST_TEXT || cells.len() > WORKBOOK_CELLS { Err(too_large()) } else { Ok(()) }
    };
    if let Sheets::Xlsx(book) = book {
        let mut reader = book.worksheet_cells_reader(name).map_err(damaged)?;
        while let Some(cell) = reader.next_cell().map_err(damaged)? {
            add(cell.get_position(), &cell.get_value().clone().into())?;
        }
    } else {
        let range = book.worksheet_range(name).map_err(damaged)?;
        let (top, left) = range.start().unwrap_or_default();
        range.used_cells().try_for_each(|(row, column, value)| add((top + row as u32, left + column as u32), value))?;
    }
    cells.sort_by_key(|&(row, column, _)| (row, column));
    let (height, width) =
        (cells.last().map_or(0, |last| last.0 + 1), cells.iter().map(|cell| cell.1 + 1).max().unwrap_or(0));
    if height.saturating_mul(width) > WORKBOOK_CELLS {
        return Err(too_large());
    }
    let (mut writer, mut cells) = (csv::Writer::from_writer(Vec::new()), cells.into_iter().peekable());
    for row in 0..height {
        let cell =
            |column| cells.next_if(|cell| (cell.0, cell.1) <= (row, column)).map(|cell| cell.2).unwrap_or_default();
        writer.write_record((0..width).map(cell)).map_err(damaged)?;
    }
    String::from_utf8(writer.into_inner().map_err(damaged)?).map_err(damaged)
}

fn text(value: &Data) -> String {
    match value {
        Data::Float(number) => {
            // A spreadsheet shows 15 digits. A fourth decimal tells 1.234 from a thousand and more.
            let shown = format!("{number:.14e}").parse::<f64>().unwrap_or(*number).to_string();
            if shown.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3) { shown + "0" } else { shown }
        }
        Data::DateTime(time) if time.is_datetime() => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let clock = format!("{hour:02}:{minute:02}:{second:02}");
            if time.as_f64() < 1.0 { clock } else { format!("{year:04}-{month:02}-{day:02} {clock}") }
        }
        other => other.to_string(),
    }
}

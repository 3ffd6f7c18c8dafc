//! Parquet files with flat columns. Values go through text, so that they mean what they would in CSV.

use std::fs::File;

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::sheet::Sheet;
use crate::data::limits;
use crate::support::error::{contained, refuse};
use crate::support::text::folded;
use crate::{Error, Result};

pub fn read(file: File, is_needed: impl Fn(&str) -> bool) -> Result<Sheet> {
    contained(|| parse(file, is_needed)).unwrap_or_else(|| Err(damaged("its decoder gave up")))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("it is damaged, or not Parquet with Snappy, gzip, LZ4, Zstandard or no compression ({cause})"))
}

fn parse(file: File, is_needed: impl Fn(&str) -> bool) -> Result<Sheet> {
    let packed = file.metadata().map_err(damaged)?.len();
    let reader = SerializedFileReader::new(file).map_err(damaged)?;
    let (groups, fields) = (reader.metadata().row_groups(), reader.metadata().file_metadata().schema().get_fields());
    let total = |sizes: &mut dyn Iterator<Item = i64>| sizes.map(i64::unsigned_abs).fold(0, u64::saturating_add);
    limits::check_table(total(&mut groups.iter().map(|group| group.num_rows())), fields.len())?;
    let chunks = groups.iter().flat_map(|group| group.columns());
    limits::check_expansion(packed, total(&mut chunks.map(|chunk| chunk.uncompressed_size())))?;
    if let Some(field) = fields.iter().find(|field| field.is_group() && is_needed(&folded(field.name()))) {
        refuse!(
            "its column `{}` holds lists or records; give each value a column, or list it in `data.ignore_columns`",
            field.name()
        );
    }
    let mut sheet = Sheet::new(fields.iter().map(|field| field.name()), "row")?;
    // A dictionary repeats its values at no cost to the file.
    (sheet.decimal, sheet.most_bytes) = (Some('.'), limits::unpacked_bytes(packed).min(limits::TABLE_BYTES));
    for (row, number) in reader.get_row_iter(None).map_err(damaged)?.zip(1..) {
        sheet.push(number, row.map_err(damaged)?.get_column_iter().map(|(_, field)| text(field)))?;
    }
    Ok(sheet)
}

fn text(field: &Field) -> String {
    match field {
        Field::Null | Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_) => String::new(),
        Field::Str(text) => text.clone(),
        Field::Bytes(bytes) => String::from_utf8_lossy(bytes.data()).into_owned(),
        Field::Float(number) => number.to_string(),
        Field::Double(number) => number.to_string(),
        other => other.to_string(),
    }
}

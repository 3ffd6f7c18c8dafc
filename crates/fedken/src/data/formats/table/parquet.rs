//! Parquet files with flat columns.

use std::fs::File;

use jiff::Timestamp;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::sheet::{CellType, Sheet, Take};
use super::source::ReadOptions;
use crate::data::limits;
use crate::support::error::contained;
use crate::support::spelling::{from_bytes, plain_number};
use crate::support::text::folded;
use crate::{Error, Result};

pub fn read(file: File, options: &ReadOptions, take: Take) -> Result<()> {
    contained(|| parse(file, options, take)).unwrap_or_else(|| Err(damaged("its decoder gave up")))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("it is damaged, or not Parquet with Snappy, gzip, LZ4, Zstandard or no compression ({cause})"))
}

fn parse(file: File, options: &ReadOptions, take: Take) -> Result<()> {
    let packed = file.metadata().map_err(damaged)?.len();
    let reader = SerializedFileReader::new(file).map_err(damaged)?;
    let (groups, fields) = (reader.metadata().row_groups(), reader.metadata().file_metadata().schema().get_fields());
    let total = |sizes: &mut dyn Iterator<Item = i64>| sizes.map(i64::unsigned_abs).fold(0, u64::saturating_add);
    limits::check_table(total(&mut groups.iter().map(|group| group.num_rows())), fields.len())?;
    let chunks = groups.iter().flat_map(|group| group.columns());
    limits::check_expansion(packed, total(&mut chunks.map(|chunk| chunk.uncompressed_size())))?;
    if let Some(field) = fields.iter().find(|field| field.is_group() && options.is_needed(&folded(field.name()))) {
        refuse!(
            "its column `{}` holds lists or records; give each value a column, or list it in `data.ignore_columns`",
            field.name()
        );
    }
    let mut sheet = Sheet::new(fields.iter().map(|field| field.name()), "row", options)?;
    // A dictionary repeats its values at no cost to the file.
    (sheet.decimal, sheet.most_bytes) = (Some('.'), limits::unpacked_bytes(packed).min(limits::TABLE_BYTES));
    // A literal reading takes decimals and nanoseconds as they are stored.
    let is_literal = options.settings.table.reads_cells_literally;
    let types: Vec<_> =
        fields.iter().map(|field| field.get_basic_info().logical_type_ref().filter(|_| !is_literal)).collect();
    for (row, line) in reader.get_row_iter(None).map_err(damaged)?.zip(1..) {
        sheet.hand_on_if_full(options, take)?;
        let row = row.map_err(damaged)?;
        sheet.push(line, row.get_column_iter().zip(&types).map(|((_, field), &logical)| cell(field, logical)))?;
    }
    take(sheet)
}

fn cell(field: &Field, logical: Option<&LogicalType>) -> (CellType, String) {
    use Field::*;
    match (field, logical) {
        (Null | Group(_) | ListInternal(_) | MapInternal(_), _) => (CellType::Text, String::new()),
        (Str(text), _) => (CellType::Text, text.clone()),
        (Bytes(bytes), _) => (CellType::Text, from_bytes(bytes.data())),
        (&Float(number), _) => (CellType::of_float(number.into()), number.to_string()),
        (&Double(number), _) => (CellType::of_float(number), number.to_string()),
        (Decimal(_), Some(_)) => (CellType::Number, plain_number(&field.to_string()).unwrap_or_default()),
        (&Long(count), Some(LogicalType::Timestamp(time))) if time.unit == TimeUnit::NANOS => {
            (CellType::Date, Timestamp::from_nanosecond(count.into()).map(|time| time.to_string()).unwrap_or_default())
        }
        (&Long(count), Some(LogicalType::Time(_))) => (CellType::Text, TimeMicros(count / 1000).to_string()),
        (Byte(_) | Short(_) | Int(_) | Long(_) | UByte(_) | UShort(_) | UInt(_) | ULong(_), _) => {
            (CellType::Number, field.to_string())
        }
        (Date(_) | TimestampMillis(_) | TimestampMicros(_), _) => (CellType::Date, field.to_string()),
        (Bool(_), _) => (CellType::Truth, field.to_string()),
        _ => (CellType::Text, field.to_string()),
    }
}

//! Parquet files with flat columns. Values go through text, so that they mean what they would in CSV.

use std::fs::File;

use jiff::Timestamp;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use super::sheet::{Sheet, Wishes};
use crate::data::limits;
use crate::support::error::{contained, refuse};
use crate::support::spelling::{from_bytes, plain_number};
use crate::support::text::folded;
use crate::{Error, Result};

type Take<'a> = &'a mut dyn FnMut(Sheet) -> Result<()>;

/// Unless it reads `by_type`, decimals and nanoseconds are what they were to the first release.
pub fn read(file: File, by_type: bool, wishes: &Wishes, take: Take) -> Result<()> {
    contained(|| parse(file, by_type, wishes, take)).unwrap_or_else(|| Err(damaged("its decoder gave up")))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("it is damaged, or not Parquet with Snappy, gzip, LZ4, Zstandard or no compression ({cause})"))
}

fn parse(file: File, by_type: bool, wishes: &Wishes, take: Take) -> Result<()> {
    let packed = file.metadata().map_err(damaged)?.len();
    let reader = SerializedFileReader::new(file).map_err(damaged)?;
    let (groups, fields) = (reader.metadata().row_groups(), reader.metadata().file_metadata().schema().get_fields());
    let total = |sizes: &mut dyn Iterator<Item = i64>| sizes.map(i64::unsigned_abs).fold(0, u64::saturating_add);
    limits::check_table(total(&mut groups.iter().map(|group| group.num_rows())), fields.len())?;
    let chunks = groups.iter().flat_map(|group| group.columns());
    limits::check_expansion(packed, total(&mut chunks.map(|chunk| chunk.uncompressed_size())))?;
    if let Some(field) = fields.iter().find(|field| field.is_group() && (wishes.is_needed)(&folded(field.name()))) {
        refuse!(
            "its column `{}` holds lists or records; give each value a column, or list it in `data.ignore_columns`",
            field.name()
        );
    }
    let blank = |next_index| {
        let mut sheet = Sheet::new(fields.iter().map(|field| field.name()), "row", wishes)?;
        // A dictionary repeats its values at no cost to the file.
        (sheet.decimal, sheet.most_bytes) = (Some('.'), limits::unpacked_bytes(packed).min(limits::TABLE_BYTES));
        sheet.next_index = next_index;
        Ok::<_, Error>(sheet)
    };
    let types: Vec<_> =
        fields.iter().map(|field| field.get_basic_info().logical_type_ref().filter(|_| by_type)).collect();
    let mut sheet = blank(0)?;
    for (index, row) in reader.get_row_iter(None).map_err(damaged)?.enumerate() {
        if sheet.bytes() > wishes.piece_bytes {
            take(std::mem::replace(&mut sheet, blank(index)?))?;
        }
        let row = row.map_err(damaged)?;
        sheet.push(index as u64 + 1, row.get_column_iter().zip(&types).map(|((_, field), &kind)| text(field, kind)))?;
    }
    take(sheet)
}

fn text(field: &Field, kind: Option<&LogicalType>) -> String {
    match (field, kind) {
        (Field::Null | Field::Group(_) | Field::ListInternal(_) | Field::MapInternal(_), _) => String::new(),
        (Field::Str(text), _) => text.clone(),
        (Field::Bytes(bytes), _) => from_bytes(bytes.data()),
        (Field::Float(number), _) => number.to_string(),
        (Field::Double(number), _) => number.to_string(),
        (Field::Decimal(_), Some(_)) => plain_number(&field.to_string()).unwrap_or_default(),
        (&Field::Long(count), Some(LogicalType::Timestamp(time))) if time.unit == TimeUnit::NANOS => {
            Timestamp::from_nanosecond(count.into()).map(|time| time.to_string()).unwrap_or_default()
        }
        (&Field::Long(count), Some(LogicalType::Time(_))) => Field::TimeMicros(count / 1000).to_string(),
        (other, _) => other.to_string(),
    }
}

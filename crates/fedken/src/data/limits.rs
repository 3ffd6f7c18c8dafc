//! The sizes past which input is refused, before memory is spent on it. `docs/data.md` lists them.

use crate::Result;

pub const PIXELS: u64 = 1 << 28;
pub const IMAGE_FILE_BYTES: u64 = 1 << 31;
pub const ARRAY_HEADER_BYTES: usize = 4096;
pub const ARRAY_BYTES: u64 = 1 << 36;
pub const SAMPLES: usize = 20_000_000;
pub const COLUMNS: usize = 65_536;
/// The size of a table as text.
pub const TABLE_BYTES: u64 = 1 << 31;
pub const CELLS: u64 = 1 << 29;
/// The cells of a workbook's sheets, up to the last that are filled.
pub const WORKBOOK_CELLS: usize = 1 << 25;
pub const DICOM_DEPTH: usize = 32;
pub const FOLDER_DEPTH: usize = 16;
/// The size of a number. The difference of two such numbers still fits in an `f32`.
pub const NUMBER: f64 = 1e37;

const EXPANSION: u64 = 200;
/// Data may always unpack to this size: it is harmless, and blank images exceed [`EXPANSION`].
const SMALL_BYTES: u64 = 1 << 28;

/// The most that compressed data of this size may unpack to.
pub fn unpacked_bytes(packed: u64) -> u64 {
    packed.saturating_mul(EXPANSION).max(SMALL_BYTES)
}

pub fn check_expansion(packed: u64, unpacked: u64) -> Result<()> {
    if unpacked > unpacked_bytes(packed) {
        refuse!(
            "its {packed} bytes would unpack to {unpacked}, and the limit is {EXPANSION} times as many; if that is \
             right, write it without compression"
        );
    }
    Ok(())
}

pub fn check_samples(count: u64) -> Result<()> {
    if count > SAMPLES as u64 {
        refuse!("it has {count} samples, and the limit is {SAMPLES}; give a part of them");
    }
    Ok(())
}

pub fn check_table(rows: u64, columns: usize) -> Result<()> {
    check_samples(rows)?;
    if columns > COLUMNS || rows.saturating_mul(columns as u64) > CELLS {
        refuse!("it has {rows} rows of {columns} columns, and the limits are {COLUMNS} columns and {CELLS} cells");
    }
    Ok(())
}

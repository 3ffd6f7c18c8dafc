//! Rows that seem to be a table's layout, such as totals. They are named and still read, since that is never certain.

use super::sheet::Sheet;

/// Under fewer rows, a sum may well be chance.
const FEWEST_ADDED: usize = 5;

pub fn notes(sheet: &Sheet) -> Vec<String> {
    let (rows, columns) = (sheet.rows(), 0..sheet.names.len());
    let number = |row: usize, column: usize| {
        sheet.cell(row, column).replace(',', ".").parse::<f64>().ok().filter(|value| value.is_finite())
    };
    let is_sum = |column: usize| {
        let last = number(rows - 1, column)?;
        let add = |sum: f64, value: f64| (last.abs() > 2.0 * value.abs()).then_some(sum + value);
        let sum = (0..rows - 1).filter_map(|row| number(row, column)).try_fold(0.0, add)?;
        Some(last != 0.0 && (last - sum).abs() <= 1e-3 * last.abs())
    };
    let totals = (rows > FEWEST_ADDED && columns.clone().any(|column| is_sum(column) == Some(true)))
        .then(|| (rows - 1, "the sums of the rows above it"));
    let has_value = |row: usize| columns.clone().any(|column| sheet.cell(row, column).contains(char::is_alphanumeric));
    let empty = (0..rows).find(|&row| columns.len() > 1 && !has_value(row)).map(|row| (row, "no value"));
    let note = |(row, what)| format!("{} holds {what}; if it is no sample, remove it", sheet.place(row));
    totals.into_iter().chain(empty).map(note).collect()
}

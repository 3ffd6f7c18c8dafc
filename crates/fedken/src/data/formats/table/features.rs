//! From a sheet's text to numbers and categories.

use std::collections::HashMap;

use rayon::prelude::*;

use super::numbers::{self, Marks};
use super::sheet::{Sheet, shortened};
use crate::Result;
use crate::data::table::{Cells, Heading, check_categories};
use crate::data::{Table, TableSettings, limits};
use crate::support::error::refuse;
use crate::support::text::{folded, natural_order};

const CELLS_AT_ONCE: usize = 1 << 23;

/// A column of the sheet, with whether it holds categories if that is known.
pub type Choice = (usize, Option<bool>);

struct Reader<'a> {
    sheet: &'a Sheet,
    rows: &'a [usize],
    settings: &'a TableSettings,
}

pub fn read(sheet: &Sheet, rows: &[usize], mut chosen: Vec<Choice>, settings: &TableSettings) -> Result<Table> {
    chosen.sort_by_cached_key(|&(column, _)| natural_order(&sheet.names[column]));
    let reader = Reader { sheet, rows, settings };
    let surveys: Vec<(Marks, Option<usize>)> = chosen.par_iter().map(|&(column, _)| reader.survey(column)).collect();
    let everywhere = surveys.iter().fold(Marks::default(), |all, (marks, _)| all.join(*marks)).unanimous();
    let read = |(&(column, categorical), &(marks, doubtful)): (&Choice, &(Marks, Option<usize>))| {
        let decimal = sheet.decimal.or(marks.usual()).or(settings.decimal).or(everywhere);
        reader.column(column, categorical, decimal, doubtful)
    };
    // A few columns at a time, so that a large table is not held twice.
    let (width, at_once) = (chosen.len(), (CELLS_AT_ONCE / rows.len().max(1)).max(rayon::current_num_threads()));
    let (mut headings, mut values) = (Vec::new(), Cells::blank(rows.len() * width));
    for (chosen, surveys) in chosen.chunks(at_once).zip(surveys.chunks(at_once)) {
        let columns: Vec<Result<_>> = chosen.par_iter().zip(surveys).map(read).collect();
        let (more, columns): (Vec<Heading>, Vec<Vec<f64>>) = columns.into_iter().collect::<Result<_>>()?;
        for row in 0..rows.len() {
            (row * width + headings.len()..).zip(&columns).for_each(|(place, column)| values.set(place, column[row]));
        }
        headings.extend(more);
    }
    Ok(Table::new(headings, values))
}

impl Reader<'_> {
    /// Each row with its cell, or with none where the value is missing.
    fn cells(&self, column: usize) -> impl Iterator<Item = (usize, Option<&str>)> {
        let listed = &self.settings.missing_values;
        let is_there = move |cell: &&str| !numbers::is_missing(cell) && !numbers::is_listed(cell, listed);
        self.rows.iter().map(move |&row| (row, Some(self.sheet.cell(row, column)).filter(is_there)))
    }

    /// What the column says of its decimal mark, and its first row that depends on it.
    fn survey(&self, column: usize) -> (Marks, Option<usize>) {
        let (mut marks, mut doubtful) = (Marks::default(), None);
        for (row, cell) in self.cells(column) {
            if cell.is_some_and(|cell| marks.add(cell) && (self.sheet.has_semicolons || cell.contains(','))) {
                doubtful.get_or_insert(row);
            }
        }
        (marks, doubtful)
    }

    fn column(
        &self,
        column: usize,
        categorical: Option<bool>,
        decimal: Option<char>,
        doubtful: Option<usize>,
    ) -> Result<(Heading, Vec<f64>)> {
        let (name, mark) = (self.sheet.names[column].clone(), decimal.unwrap_or('.'));
        let at = |row| {
            format!(
                "{}: the column `{name}` holds `{}`",
                self.sheet.place(row),
                shortened(self.sheet.cell(row, column))
            )
        };
        let (mut values, mut numbers, mut texts) = (Vec::with_capacity(self.rows.len()), 0, Vec::new());
        for (row, cell) in self.cells(column) {
            let number = cell.and_then(|cell| numbers::parse(cell, mark));
            numbers += usize::from(number.is_some());
            texts.extend((cell.is_some() && number.is_none()).then_some(row));
            // Adding zero turns −0 into 0.
            values.push(number.map_or(f64::NAN, |number| number + 0.0));
        }
        if categorical.unwrap_or(texts.len() > numbers) {
            return self.categories(column, name, mark);
        }
        if let Some(&row) = texts.first() {
            let ways = match categorical {
                None => {
                    ", add it to `data.missing_values`, or list the column in `data.categorical_columns` or \
                     `data.ignore_columns`"
                }
                Some(_) => ", or leave it empty",
            };
            refuse!("{} where a number belongs; mend it{ways}", at(row));
        }
        if let Some(row) = doubtful.filter(|_| decimal.is_none()) {
            refuse!(
                "{}, whose mark may set off decimals or thousands; write it without thousands, or set `data.decimal` \
                 to \"point\" or \"comma\"",
                at(row)
            );
        }
        if let Some(index) = values.iter().position(|value| value.abs() > limits::NUMBER) {
            refuse!("{}, which is too large to compute with; mend it, or leave it empty", at(self.rows[index]));
        }
        Ok((Heading { name, categories: None }, values))
    }

    fn categories(&self, column: usize, name: String, mark: char) -> Result<(Heading, Vec<f64>)> {
        let (mut categories, mut indices) = (Vec::new(), HashMap::new());
        let mut index_of = |cell: &str| {
            let category = folded(numbers::without_zero_decimals(cell));
            let category =
                if mark == ',' && numbers::parse(cell, mark).is_some() { category.replace(',', ".") } else { category };
            *indices.entry(category).or_insert_with_key(|category| {
                categories.push(category.clone());
                (categories.len() - 1) as f64
            })
        };
        let values = self.cells(column).map(|(_, cell)| cell.map_or(f64::NAN, &mut index_of)).collect();
        check_categories(&name, categories.len())?;
        Ok((Heading { name, categories: Some(categories) }, values))
    }
}

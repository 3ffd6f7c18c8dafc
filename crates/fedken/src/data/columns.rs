//! How clients agree on the scaling of a table's numbers and the vocabulary of its categories.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::table::{Cell, Table};
use crate::Result;
use crate::support::error::refuse;

/// A client names a category only if this many of its training rows have it. That keeps names and
/// record numbers at home.
pub const FEWEST_OF_CATEGORY: usize = 3;
const MOST_CATEGORIES: usize = 256;
/// In deviations from the mean: far enough to stand out, and near enough not to overflow.
pub const FURTHEST: f32 = 1e3;

/// What a client tells of one column of its training rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnProfile {
    pub name: String,
    pub missing: usize,
    pub numbers: usize,
    pub mean: f64,
    /// The sum of squared differences from the mean.
    pub squares: f64,
    pub texts: usize,
    pub categories: BTreeMap<String, usize>,
}

/// How a column becomes a network's inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(flatten)]
    pub coding: Coding,
    /// Whether one more input is 1 where the value is missing. The column's other inputs are then 0.
    pub marks_missing: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Coding {
    Number {
        mean: f32,
        deviation: f32,
    },
    /// One input for each, in ascending order. All are 0 for any other value.
    Category {
        categories: Vec<String>,
    },
}

impl ColumnProfile {
    pub fn all(table: &Table, rows: &[usize]) -> Vec<Self> {
        let blank = table.columns.iter().map(|column| Self { name: column.name.clone(), ..Self::default() });
        let mut profiles: Vec<Self> = blank.collect();
        let mut counts = vec![BTreeMap::new(); profiles.len()];
        for &row in rows {
            for (column, profile) in profiles.iter_mut().enumerate() {
                match table.cell(row, column) {
                    Cell::Missing => profile.missing += 1,
                    Cell::Number(number) => profile.add_numbers(1, number.into(), 0.0),
                    Cell::Category(text) => *counts[column].entry(text).or_insert(0) += 1,
                }
            }
        }
        for (profile, counts) in profiles.iter_mut().zip(counts) {
            profile.texts = counts.values().sum();
            // The mean and the spread of one or two numbers are those numbers.
            if profile.numbers < FEWEST_OF_CATEGORY.min(rows.len()) {
                (profile.numbers, profile.mean, profile.squares) = (0, 0.0, 0.0);
            }
            let common = counts.into_iter().filter(|&(_, count)| count >= FEWEST_OF_CATEGORY);
            profile.categories = commonest(common.map(|(text, count)| (text.to_owned(), count)));
        }
        profiles
    }

    /// Chan's update, which keeps its precision where the mean is far larger than the deviation.
    fn add_numbers(&mut self, count: usize, mean: f64, squares: f64) {
        let (shift, before) = (mean - self.mean, self.numbers as f64);
        self.numbers = self.numbers.saturating_add(count);
        let share = count as f64 / self.numbers.max(1) as f64;
        self.mean += shift * share;
        self.squares += squares + shift * shift * before * share;
    }

    fn add(&mut self, other: &Self) {
        self.add_numbers(other.numbers, other.mean, other.squares);
        self.missing = self.missing.saturating_add(other.missing);
        self.texts = self.texts.saturating_add(other.texts);
        for (text, &count) in &other.categories {
            let total = self.categories.entry(text.clone()).or_insert(0);
            *total = total.saturating_add(count);
        }
    }

    /// Nothing for a column without a number or a common category.
    fn into_column(self) -> Option<Column> {
        let coding = match (self.numbers, commonest(self.categories.into_iter())) {
            (0, categories) if categories.is_empty() => return None,
            (0, categories) => Coding::Category { categories: categories.into_keys().collect() },
            (count, _) => {
                let deviation = (self.squares / count as f64).sqrt() as f32;
                Coding::Number { mean: self.mean as f32, deviation: if deviation > 1e-30 { deviation } else { 1.0 } }
            }
        };
        Some(Column { name: self.name, coding, marks_missing: self.missing > 0 })
    }
}

fn commonest(counts: impl Iterator<Item = (String, usize)>) -> BTreeMap<String, usize> {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.into_iter().take(MOST_CATEGORIES).collect()
}

impl Column {
    /// From each named client's profiles.
    pub fn agree(clients: &[(&str, &[ColumnProfile])]) -> Result<Vec<Self>> {
        let Some(&(first, profiles)) = clients.first() else { return Ok(Vec::new()) };
        let mut totals = profiles.to_vec();
        for &(client, profiles) in &clients[1..] {
            if !totals.iter().map(|total| &total.name).eq(profiles.iter().map(|own| &own.name)) {
                let is_in = |name: &String, all: &[ColumnProfile]| all.iter().any(|profile| profile.name == *name);
                let mut names = totals.iter().chain(profiles).map(|profile| &profile.name);
                let lone = names.find(|name| !is_in(name, &totals) || !is_in(name, profiles));
                refuse!(
                    "only one of the clients `{first}` and `{client}` has the column `{}`; rename it, or list it in \
                     `data.ignore_columns`",
                    lone.map_or("", String::as_str)
                );
            }
            for (total, own) in totals.iter_mut().zip(profiles) {
                total.add(own);
                if total.numbers > 0 && total.texts > 0 {
                    refuse!(
                        "the column `{}` holds numbers at some clients and text at others, such as `{client}`; mend \
                         it, or list it in `data.categorical_columns`",
                        own.name
                    );
                }
            }
        }
        let columns: Vec<Self> = totals.into_iter().filter_map(ColumnProfile::into_column).collect();
        if columns.is_empty() {
            refuse!("no column holds numbers, or categories that occur {FEWEST_OF_CATEGORY} times at a client");
        }
        Ok(columns)
    }

    pub fn is_sound(&self) -> bool {
        match &self.coding {
            Coding::Number { mean, deviation } => mean.is_finite() && deviation.is_finite() && *deviation > 0.0,
            Coding::Category { categories } => !categories.is_empty() && categories.is_sorted(),
        }
    }

    /// The number of inputs that it becomes.
    pub fn width(&self) -> usize {
        usize::from(self.marks_missing)
            + match &self.coding {
                Coding::Number { .. } => 1,
                Coding::Category { categories } => categories.len(),
            }
    }

    /// Fills [`Self::width`] inputs, which start as zeros.
    pub fn encode(&self, cell: Cell, inputs: &mut [f32]) -> Result<()> {
        match (cell, &self.coding) {
            (Cell::Missing, _) if self.marks_missing => inputs[inputs.len() - 1] = 1.0,
            (Cell::Missing, _) => {}
            (Cell::Number(number), Coding::Number { mean, deviation }) => {
                inputs[0] = ((number - mean) / deviation).clamp(-FURTHEST, FURTHEST);
            }
            (Cell::Category(text), Coding::Number { .. }) => {
                refuse!("the column `{}` holds `{text}`, and the model needs a number there", self.name)
            }
            (Cell::Number(number), Coding::Category { .. }) => {
                self.encode(Cell::Category(&number.to_string()), inputs)?
            }
            (Cell::Category(text), Coding::Category { categories }) => {
                if let Ok(index) = categories.binary_search_by(|known| known.as_str().cmp(text)) {
                    inputs[index] = 1.0;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::table::Heading;

    #[test]
    fn clients_agree_on_what_pooling_would_give_and_rare_values_stay_at_home() {
        let categories = Some(["red", "ann smith", "blue"].map(String::from).to_vec());
        let headings =
            vec![Heading { name: "color".into(), categories }, Heading { name: "x".into(), categories: None }];
        let rows = [[0.0, 2.0], [0.0, 4.0], [0.0, 4.0], [1.0, 4.0], [2.0, 5.0], [2.0, 5.0], [2.0, 7.0], [0.0, 9.0]];
        let shifted = rows.iter().flat_map(|[color, x]| [*color, x + 1e6]).chain([1.0, f32::NAN]);
        let table = Table::new(headings, shifted.collect());
        let profiles = [&[0, 1, 2, 3, 8][..], &[4, 5, 6, 7]].map(|rows| ColumnProfile::all(&table, rows));
        assert!(!serde_json::to_string(&profiles).unwrap().contains("smith"));
        assert_eq!(ColumnProfile::all(&table, &[0, 1, 8])[1].mean, 0.0);

        let columns = Column::agree(&[("a", &profiles[0]), ("b", &profiles[1])]).unwrap();
        assert_eq!(columns[1].coding, Coding::Number { mean: 1e6 + 5.0, deviation: 2.0 });
        let encoded = |row| {
            let mut inputs = [0.0; 4];
            columns[0].encode(table.cell(row, 0), &mut inputs[..2]).unwrap();
            columns[1].encode(table.cell(row, 1), &mut inputs[2..]).unwrap();
            inputs
        };
        assert_eq!([0, 6, 8].map(encoded), [[0.0, 1.0, -1.5, 0.0], [1.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]]);
    }
}

//! How clients agree on a table's columns, and on the vocabulary of its categories.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Coding, Column, ColumnSums, Preprocessing};
use crate::Result;
use crate::data::{Cell, Inputs, Table};
use crate::support::error::refuse;

/// A client names a category only if this many of its training rows have it. That keeps names and
/// record numbers at home.
pub const FEWEST_OF_CATEGORY: usize = 3;
const MOST_CATEGORIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Holds {
    Nothing,
    Numbers,
    Text,
}

/// What one client, or all of them, tell of a table by name.
#[derive(Clone, Debug, Default)]
pub struct ColumnNames {
    pub names: Vec<String>,
    pub holds: Vec<Holds>,
    /// By column, the common categories with their counts.
    pub categories: BTreeMap<String, BTreeMap<String, usize>>,
}

/// The mean and the spread of one or two numbers are those numbers.
pub(super) fn may_tell(numbers: usize, rows: usize, fewest: usize) -> bool {
    numbers >= fewest.min(rows)
}

fn commonest(counts: impl Iterator<Item = (String, usize)>) -> BTreeMap<String, usize> {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_by_key(|&(_, count)| Reverse(count));
    counts.into_iter().take(MOST_CATEGORIES).collect()
}

impl ColumnNames {
    pub fn of(table: &Table, rows: &[usize]) -> Self {
        let mut own = Self::default();
        for (column, heading) in table.columns.iter().enumerate() {
            let (mut numbers, mut counts) = (0, BTreeMap::new());
            for &row in rows {
                match table.cell(row, column) {
                    Cell::Missing => {}
                    Cell::Number(_) => numbers += 1,
                    Cell::Category(text) => *counts.entry(text).or_insert(0) += 1,
                }
            }
            own.names.push(heading.name.clone());
            own.holds.push(match counts.is_empty() {
                true if may_tell(numbers, rows.len(), FEWEST_OF_CATEGORY) => Holds::Numbers,
                true => Holds::Nothing,
                false => Holds::Text,
            });
            let common = counts.into_iter().filter(|&(_, count)| count >= FEWEST_OF_CATEGORY);
            let common = commonest(common.map(|(text, count)| (text.to_owned(), count)));
            own.categories.extend((!common.is_empty()).then(|| (heading.name.clone(), common)));
        }
        own
    }

    /// The coding that one site would choose by itself.
    pub fn own_columns(inputs: &Inputs, rows: &[usize], is_robust: bool) -> Option<Vec<Column>> {
        let names = Self::of(inputs.table()?, rows);
        let sums = |center: Vec<f64>| {
            ColumnSums::from_totals(&ColumnSums::of(inputs, rows, &center, FEWEST_OF_CATEGORY, is_robust), center)
        };
        let first = sums(vec![0.0; names.names.len()]);
        names.into_columns(&first.better_center().map_or(first, sums)).ok()
    }

    /// Adds those of `client` to those of the clients from `first` on.
    pub fn add(&mut self, own: Self, [first, client]: [&str; 2]) -> Result<()> {
        if self.names != own.names {
            let mut names = self.names.iter().chain(&own.names);
            let lone = names.find(|name| !self.names.contains(name) || !own.names.contains(name));
            refuse!(
                "only one of the clients `{first}` and `{client}` has the column `{}`; rename it, or list it in \
                 `data.ignore_columns`",
                lone.map_or("", String::as_str)
            );
        }
        for ((all, own), name) in self.holds.iter_mut().zip(own.holds).zip(&self.names) {
            match (*all, own) {
                (Holds::Nothing, _) => *all = own,
                (Holds::Numbers, Holds::Text) | (Holds::Text, Holds::Numbers) => refuse!(
                    "the column `{name}` holds numbers at some clients and text at others, such as `{client}`; mend \
                     it, or list it in `data.categorical_columns`"
                ),
                _ => {}
            }
        }
        for (column, counts) in own.categories {
            let totals = self.categories.entry(column).or_default();
            for (text, count) in counts {
                let total = totals.entry(text).or_insert(0);
                *total = total.saturating_add(count);
            }
        }
        Ok(())
    }

    /// Refuses what a site that comes later tells of its table, or its lack of one, unless the agreed coding takes it.
    pub fn check_fit(own: Option<&Self>, agreed: &Preprocessing) -> Result<()> {
        let (columns, own) = match (agreed, own) {
            (Preprocessing::Columns(columns), Some(own)) => (columns, own),
            (Preprocessing::Columns(_), None) => refuse!("the federation has a table or vectors, and this is images"),
            (_, Some(_)) => refuse!("the federation has images, and this is a table or vectors"),
            (_, None) => return Ok(()),
        };
        let places: BTreeMap<&String, usize> = own.names.iter().zip(0..).collect();
        for Column { name, coding, .. } in columns {
            match places.get(name).map(|&place| own.holds.get(place)) {
                None => refuse!("the federation has the column `{name}`, and the new data lacks it"),
                Some(Some(Holds::Text)) if coding.is_number() => {
                    refuse!("the column `{name}` holds numbers in the federation, and text in the new data")
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// A column without a number or a common category is left out.
    pub fn into_columns(mut self, sums: &ColumnSums) -> Result<Vec<Column>> {
        let column = |(index, name): (usize, String)| {
            let coding = match (sums.scale(index), self.categories.remove(&name)) {
                (Some(scale), _) => Coding::Number(scale),
                (None, counts) => Coding::Category { categories: commonest(counts?.into_iter()).into_keys().collect() },
            };
            Some(Column { name, coding, marks_missing: sums.has_missing(index) })
        };
        let columns: Vec<Column> = self.names.into_iter().enumerate().filter_map(column).collect();
        if columns.is_empty() {
            refuse!("no column holds numbers, or categories that occur {FEWEST_OF_CATEGORY} times at a client");
        }
        Ok(columns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Heading;
    use crate::encoder::Scale;

    #[test]
    fn clients_agree_on_what_pooling_would_give_and_rare_values_stay_at_home() {
        let categories = Some(["red", "ann smith", "blue"].map(String::from).to_vec());
        let headings =
            vec![Heading { name: "color".into(), categories }, Heading { name: "x".into(), categories: None }];
        let rows = [[0.0, 2.0], [0.0, 4.0], [0.0, 4.0], [1.0, 4.0], [2.0, 5.0], [2.0, 5.0], [2.0, 7.0], [0.0, 9.0]];
        let shifted = rows.iter().flat_map(|[color, x]| [*color, x + 1e6]).chain([1.0, f64::NAN]);
        let inputs = Inputs::Table(Table::new(headings, shifted.collect()));
        let (table, clients) = (inputs.table().unwrap(), [&[0, 1, 2, 3, 8][..], &[4, 5, 6, 7]]);
        let [mut names, second] = clients.map(|rows| ColumnNames::of(table, rows));
        assert!(!format!("{names:?}").contains("smith"));
        assert_eq!(ColumnSums::of(&inputs, &[0, 1, 8], &[0.0; 2], 3, false)["sum"].as_slice(), [0.0; 2]);

        let totals = |center: Vec<f64>| {
            let [mut sums, more] = clients.map(|rows| ColumnSums::of(&inputs, rows, &center, 3, false));
            sums.values_mut().zip(more.values()).for_each(|(sum, more)| *sum += more);
            ColumnSums::from_totals(&sums, center)
        };
        let sums = totals(totals(vec![0.0; 2]).better_center().unwrap());
        assert!(sums.better_center().is_none());
        names.add(second, ["a", "b"]).unwrap();
        let columns = names.into_columns(&sums).unwrap();
        assert_eq!(
            columns[1].coding,
            Coding::Number(Scale { offset: 0.0, mean: 1e6 + 5.0, deviation: 2.0, has_wild_cells: false })
        );
        let encoded = |row| {
            let mut inputs = [0.0; 4];
            columns[0].encode(table.cell(row, 0), &mut inputs[..2]).unwrap();
            columns[1].encode(table.cell(row, 1), &mut inputs[2..]).unwrap();
            inputs
        };
        assert_eq!([0, 6, 8].map(encoded), [[0.0, 1.0, -1.5, 0.0], [1.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]]);
    }
}

//! How a table's cells become a network's inputs.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::data::Cell;
use crate::support::error::refuse;

/// In deviations from the mean: far enough to stand out, and near enough not to overflow.
pub const FURTHEST: f32 = 1e3;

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

impl Column {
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

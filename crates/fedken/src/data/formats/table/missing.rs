//! The ways in which a missing value is written.

use super::numbers::without_zero_decimals;
use crate::data::TableSettings;
use crate::support::spelling;
use crate::support::text::folded;

/// In lower case.
const FIRST_WORDS: [&str; 12] = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "?", "-", "–"];
/// From SAS, Stata, SPSS, Excel, pandas, Julia and databases.
const MORE_WORDS: [&str; 17] = [
    ".", "..", "._", "--", "—", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#nv", "nat", "-nan",
    "\\n", "(null)", "missing",
];
/// Among categories, these may as well be one.
const DOUBTFUL: [&str; 6] = ["na", "none", "null", "-", "nat", "missing"];

/// What counts as missing in one column.
pub struct Missing<'a> {
    settings: &'a TableSettings,
    codes: Vec<String>,
}

pub fn is_doubtful(cell: &str) -> bool {
    DOUBTFUL.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

impl<'a> Missing<'a> {
    pub fn in_column(name: &str, settings: &'a TableSettings) -> Self {
        let codes = settings.missing_values.iter().chain(settings.missing_in.get(name).into_iter().flatten());
        Self { settings, codes: codes.map(|code| settings.spelling()(code)).collect() }
    }

    pub fn has(&self, cell: &str) -> bool {
        self.is_word(cell) || self.is_code(cell)
    }

    /// Whether it is what some program writes.
    pub fn is_word(&self, cell: &str) -> bool {
        let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
        // Stata and SAS have .a to .z.
        let is_later =
            || is_among(&MORE_WORDS) || matches!(cell.as_bytes(), [b'.', letter] if letter.is_ascii_alphabetic());
        cell.len() <= 7
            && !cell.starts_with(|first: char| first.is_ascii_digit())
            && (is_among(&FIRST_WORDS) || (!self.settings.has_first_rules && is_later()))
            && !self.settings.not_missing.iter().any(|word| word.eq_ignore_ascii_case(cell))
    }

    /// Whether it is one of the user's own.
    pub fn is_code(&self, cell: &str) -> bool {
        let is_listed = |key: String| self.codes.contains(&key);
        match self.settings.has_first_rules {
            _ if self.codes.is_empty() => false,
            true => [cell, without_zero_decimals(cell)].map(folded).into_iter().any(is_listed),
            false => is_listed(spelling::key(&folded(cell))),
        }
    }
}

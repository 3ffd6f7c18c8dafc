//! A table as text, whichever format it came from.

use std::collections::BTreeSet;

use crate::Result;
use crate::data::limits;
use crate::support::error::refuse;
use crate::support::text::{folded, listed, shortened};

/// A line that is no whole row.
pub struct Fault {
    pub index: usize,
    pub problem: String,
    pub cells: Vec<String>,
}

/// What a reader of a table looks for in it.
pub struct Wishes<'a> {
    /// The names by which a header is known.
    pub expected: BTreeSet<&'a str>,
    pub is_needed: &'a dyn Fn(&str) -> bool,
    pub text_column: Option<&'a str>,
    /// A sheet is handed on once it holds about so many bytes.
    pub piece_bytes: usize,
}

pub struct Sheet {
    /// Folded. One may be empty.
    pub names: Vec<String>,
    /// The decimal mark, where the format fixes it.
    pub decimal: Option<char>,
    /// Whether it may come from a country that writes 1.234 for a thousand and more.
    pub has_semicolons: bool,
    pub faults: Vec<Fault>,
    pub notes: Vec<String>,
    /// The most that its cells may hold.
    pub most_bytes: u64,
    /// That of the next row.
    pub next_index: usize,
    /// Each row's index among all rows of the file.
    pub indices: Vec<usize>,
    /// `line` or `row`.
    unit: &'static str,
    /// All cells, trimmed, one after another.
    text: String,
    ends: Vec<u32>,
    lines: Vec<u64>,
}

impl Sheet {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, unit: &'static str, wishes: &Wishes) -> Result<Self> {
        let names: Vec<String> = names.map(folded).collect();
        limits::check_table(1, names.len())?;
        let mut seen = BTreeSet::new();
        if let Some(name) =
            names.iter().find(|name| !name.is_empty() && !seen.insert(*name) && (wishes.is_needed)(name))
        {
            refuse!(
                "it has two columns named `{}`; rename one, or list the name in `data.ignore_columns`",
                shortened(name)
            );
        }
        let (faults, notes, text, lines) = Default::default();
        Ok(Self {
            names,
            decimal: None,
            has_semicolons: false,
            most_bytes: limits::TABLE_BYTES,
            next_index: 0,
            notes,
            indices: Vec::new(),
            faults,
            unit,
            text,
            ends: vec![0],
            lines,
        })
    }

    /// Makes room at once, since growing would hold a large table twice.
    pub fn reserve(&mut self, rows: usize, bytes: usize) {
        self.text.reserve(bytes);
        self.ends.reserve((rows * self.names.len()).min(bytes + 1));
    }

    /// Cells past the last name are dropped, and missing ones are empty.
    pub fn push(&mut self, line: u64, mut cells: impl Iterator<Item = impl AsRef<str>>) -> Result<()> {
        limits::check_table(self.lines.len() as u64 + 1, self.names.len())?;
        for _ in &self.names {
            self.text.push_str(cells.next().as_ref().map_or("", |cell| cell.as_ref().trim()));
            if self.text.len() as u64 > self.most_bytes {
                refuse!(
                    "its cells hold over {} bytes, which is the limit for a file of its size; give a part of it",
                    self.most_bytes
                );
            }
            self.ends.push(self.text.len() as u32);
        }
        self.lines.push(line);
        self.indices.push(self.next_index);
        self.next_index += 1;
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of::<u32>() * self.ends.len()
    }

    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        let index = row * self.names.len() + column;
        &self.text[self.ends[index] as usize..self.ends[index + 1] as usize]
    }

    pub fn filled(&self, column: usize) -> impl Iterator<Item = &str> {
        (0..self.rows()).map(move |row| self.cell(row, column)).filter(|cell| !cell.is_empty())
    }

    /// Where a row is, for messages.
    pub fn place(&self, row: usize) -> String {
        format!("{} {}", self.unit, self.lines[row])
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|own| own == name)
    }

    /// The column that a key names.
    pub fn require(&self, name: &str, key: &str) -> Result<usize> {
        match self.find(name) {
            Some(column) => Ok(column),
            None => refuse!("it has no column `{name}`; set `{key}` to one of {}", self.listing()),
        }
    }

    pub fn listing(&self) -> String {
        listed(self.names.iter().filter(|name| !name.is_empty()).map(|name| format!("`{}`", shortened(name))))
    }
}

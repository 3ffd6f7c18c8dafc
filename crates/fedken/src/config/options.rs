//! Typed reading of settings, with errors that say where the faulty value was written.

use std::fmt::Display;
use std::ops::{Bound, RangeBounds};
use std::path::PathBuf;

use toml::Value;

use super::Config;
use super::document::Entry;
use crate::support::files;
use crate::support::text::{listed, nearest, shortened};
use crate::{Error, Result};

/// A method's view of the settings: its own keys, by their short names.
pub struct Options<'a> {
    config: &'a Config,
    prefix: &'a str,
}

impl<'a> Options<'a> {
    pub(crate) fn new(config: &'a Config, prefix: &'a str) -> Self {
        Self { config, prefix }
    }

    /// The other keys, by their full names.
    pub fn all(&self) -> Self {
        Self::new(self.config, "")
    }

    /// Whether the key has a value, which one without a default may not.
    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_ok()
    }

    /// `true` or `false`.
    pub fn flag(&self, key: &str) -> Result<bool> {
        match self.text(key).unwrap_or_default().to_lowercase().as_str() {
            "true" => Ok(true),
            "false" => Ok(false),
            _ => Err(self.invalid(key, "must be true or false")),
        }
    }

    /// A finite number within `range`.
    pub fn number(&self, key: &str, range: impl RangeBounds<f64>) -> Result<f64> {
        let number = self.text(key).ok().and_then(|text| text.parse::<f64>().ok());
        let number = number.filter(|number| (*number as f32).is_finite() && range.contains(number));
        number.ok_or_else(|| self.invalid(key, format!("must be a finite number{}", describe(&range))))
    }

    /// A finite number above zero.
    pub fn positive(&self, key: &str) -> Result<f64> {
        self.number(key, (Bound::Excluded(0.0), Bound::Unbounded))
    }

    /// A whole number within `range`.
    pub fn count(&self, key: &str, range: impl RangeBounds<usize>) -> Result<usize> {
        let count = match self.entry(key)?.value {
            Value::Integer(count) => usize::try_from(count).ok(),
            Value::Float(count) if count.fract() == 0.0 && (0.0..1e15).contains(&count) => Some(count as usize),
            Value::String(ref text) => text.trim().parse().ok(),
            _ => None,
        };
        let count = count.filter(|count| range.contains(count));
        count.ok_or_else(|| self.invalid(key, format!("must be a whole number{}", describe(&range))))
    }

    /// The value that goes with the chosen word. Letter case does not matter.
    pub fn choice<T: Clone>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        self.pick(key, &self.text(key)?, choices)
    }

    /// A single value, as text.
    pub fn text(&self, key: &str) -> Result<String> {
        let entry = self.entry(key)?;
        entry.typed.clone().or_else(|| scalar(&entry.value)).ok_or_else(|| self.invalid(key, "must be a single value"))
    }

    /// An array, or words between commas.
    pub fn list(&self, key: &str) -> Result<Vec<String>> {
        if let Value::Array(items) = &self.entry(key)?.value {
            let items = items.iter().map(scalar).collect::<Option<_>>();
            return items.ok_or_else(|| self.invalid(key, "must be a list of names"));
        }
        // A shell takes the quotes out of ["a", "b"], and what is left is not TOML.
        let text = self.text(key)?;
        let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(&text);
        Ok(text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(String::from).collect())
    }

    /// An absolute path. A relative one starts from the file that it was written in.
    pub fn path(&self, key: &str) -> Result<PathBuf> {
        let text = self.text(key)?;
        if text.is_empty() {
            return Err(self.invalid(key, "must be a path"));
        }
        let path = match (text.strip_prefix("~/"), std::env::home_dir(), text.strip_prefix("dataset:")) {
            (Some(rest), Some(home), _) => home.join(rest),
            (_, _, Some(name)) => files::fetched_folder(name),
            _ => self.entry(key)?.base.join(text),
        };
        std::path::absolute(&path).map_err(|error| Error::io("find", &path, &error))
    }

    /// An error that names the key, where it was set, and its value.
    pub fn invalid(&self, key: &str, problem: impl Display) -> Error {
        match self.entry(key) {
            Ok(Entry { origin, value, typed, .. }) => {
                let value = shortened(&typed.clone().unwrap_or_else(|| value.to_string()));
                let place = origin.as_ref().map(|origin| format!("{origin}: ")).unwrap_or_default();
                Error::input(format!("{place}`{}{key}` is {value}, but {problem}", self.prefix))
            }
            Err(missing) => missing,
        }
    }

    pub(crate) fn pick<T: Clone>(&self, key: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
        if let Some((_, value)) = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim())) {
            return Ok(value.clone());
        }
        let names = || choices.iter().map(|(name, _)| *name);
        let close = nearest(word, names()).filter(|name| strsim::jaro_winkler(name, &word.to_lowercase()) > 0.8);
        let hint = close.map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default();
        Err(self.invalid(key, format!("must be one of {}{hint}", listed(names()))))
    }

    /// What `read` gives, if the key has a value.
    pub(crate) fn optional<T>(&self, key: &str, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.has(key).then(|| read(key)).transpose()
    }

    /// What `read` gives for each key of a table whose names the user chooses.
    pub(crate) fn table<T>(&self, key: &str, read: impl Fn(&str) -> Result<T>) -> Result<Vec<(String, T)>> {
        let prefix = format!("{}{key}.", self.prefix);
        let names = self.config.entries.keys().filter_map(|full| full.strip_prefix(&prefix));
        names.map(|name| Ok((name.to_owned(), read(&format!("{key}.{name}"))?))).collect()
    }

    fn entry(&self, key: &str) -> Result<&'a Entry> {
        let key = format!("{}{key}", self.prefix);
        self.config.entries.get(&key).ok_or_else(|| Error::input(format!("`{key}` must be set")))
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string()),
    }
}

fn describe<T: Display>(range: &impl RangeBounds<T>) -> String {
    let limit = |bound, included, excluded| match bound {
        Bound::Included(value) => Some(format!(" {included} {value}")),
        Bound::Excluded(value) => Some(format!(" {excluded} {value}")),
        Bound::Unbounded => None,
    };
    let limits = [limit(range.start_bound(), "from", "above"), limit(range.end_bound(), "up to", "under")];
    limits.into_iter().flatten().collect::<Vec<_>>().join(" and")
}

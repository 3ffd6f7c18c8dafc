//! What the user wrote: values by dotted key, each with the place that it came from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::general_keys;

use crate::support::text::shortened;
use crate::{Error, Result};

const LONGEST_KEY: usize = 1000;

/// The settings of a run, not yet checked. A key that is not set takes its default.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(crate) entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: Value,
    /// A value from the command line as it was typed, so that the folder `007` stays `007`.
    pub typed: Option<String>,
    /// Where it was set, for messages; `None` for a default.
    pub origin: Option<String>,
    /// Its line in a file, or zero.
    pub line: usize,
    /// What a relative path in it starts from.
    pub base: PathBuf,
}

impl Entry {
    pub fn is_from_flag(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.starts_with("--set"))
    }

    pub fn is_preset(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.starts_with("preset:"))
    }
}

/// Gives the origin and the line of a key.
type Origin<'a> = dyn Fn(&str) -> (Option<String>, usize) + 'a;

impl Config {
    pub(crate) fn of_data(path: &Path) -> Result<Self> {
        let text = path.to_str().ok_or_else(|| Error::in_file(path, "the path is not valid Unicode; rename it"))?;
        let mut config = Self::default();
        config.insert("data.path", Value::from(text), None, &|_| (Some("the source".to_owned()), 0), Path::new(""));
        Ok(config)
    }

    /// The settings with `for.NAME.KEY` in place of `KEY`, unless `KEY` was set over it.
    pub(crate) fn for_algorithm(&self, name: &str) -> Self {
        let mut config = self.only(|key| !key.starts_with("for."));

        let prefix = format!("for.{}.", name.to_lowercase());
        for (key, entry) in self.section(&prefix).entries {
            let key = &key[prefix.len()..];
            let rank = |entry: &Entry| (!entry.is_preset(), entry.is_from_flag());
            if config.entries.get(key).is_none_or(|general| rank(general) <= rank(&entry)) {
                config.entries.insert(key.to_owned(), entry);
            }
        }
        config
    }

    /// Sets one key. A value that is not valid TOML is a string, and a path is relative to the
    /// working directory.
    pub fn set(&mut self, key: &str, value: &str) -> &mut Self {
        let (key, value) = (key.trim(), value.trim());
        self.insert_typed(key, value, Some(format!("--set {key}={value}")));
        self
    }

    /// Sets one key from `KEY=VALUE`.
    pub fn assign(&mut self, assignment: &str) -> Result<&mut Self> {
        match assignment.split_once('=') {
            Some((key, value)) => Ok(self.set(key, value)),
            None => refuse!("`{assignment}` has no `=`; write KEY=VALUE, as in training.rounds=50"),
        }
    }

    pub(crate) fn parse(text: &str, name: &str, base: &Path) -> Result<Self> {
        let line_ends: Vec<usize> = text.match_indices('\n').map(|(place, _)| place).collect();
        let line_at = |place: usize| 1 + line_ends.partition_point(|&end| end < place);
        let invalid = |error: toml::de::Error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let quoted = text.lines().nth(line - 1).unwrap_or_default();
            let hint = if quoted.contains('\\') { ". In a path, write / for \\, or use 'single quotes'" } else { "" };
            let (quoted, message) = (shortened(quoted), error.message());
            Error::input(format!("{name} is not valid TOML: line {line}, `{quoted}`: {message}{hint}"))
        };
        let mut lines = BTreeMap::new();
        find_lines(DeTable::parse(text).map_err(invalid)?.get_ref(), "", &line_at, &mut lines)?;
        let origin = |key: &str| {
            let line = lines.get(key).copied().unwrap_or(0);
            (Some(format!("{name}, line {line}")), line)
        };
        let mut config = Self::default();
        for (key, value) in text.parse::<Table>().map_err(invalid)? {
            config.insert(&key, value, None, &origin, base);
        }
        Ok(config)
    }

    pub(crate) fn set_default(&mut self, key: &str, default: &str) {
        if !default.is_empty() && !self.entries.contains_key(key) {
            self.insert_typed(key, default, None);
        }
    }

    pub(crate) fn set_general_defaults(&mut self) {
        general_keys().iter().for_each(|key| self.set_default(&key.name, &key.default));
    }

    /// The entries whose keys pass `wanted`.
    pub(crate) fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        let entries = self.entries.iter().filter(|(key, _)| wanted(key));
        Self { entries: entries.map(|(key, entry)| (key.clone(), entry.clone())).collect() }
    }

    /// Each value as TOML.
    pub(crate) fn texts(&self) -> BTreeMap<String, String> {
        self.entries.iter().map(|(key, entry)| (key.clone(), entry.value.to_string())).collect()
    }

    /// Whether the user set this key.
    pub(crate) fn is_given(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.origin.is_some())
    }

    /// Whether the user set this key, and not through a preset.
    pub(crate) fn is_chosen(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.origin.is_some() && !entry.is_preset())
    }

    /// The entries whose keys begin with `prefix`.
    pub(crate) fn section(&self, prefix: &str) -> Self {
        self.only(|key| key.starts_with(prefix))
    }

    /// The entries as TOML, each under the table of its first word.
    pub(crate) fn to_toml(&self) -> String {
        self.to_toml_marking_defaults("")
    }

    /// [`Self::to_toml`], with `mark` after each value that the user did not set.
    pub(crate) fn to_toml_marking_defaults(&self, mark: &str) -> String {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(key, _)| key.contains('.'));
        let (mut text, mut open_table) = (String::new(), "");
        for (key, entry) in entries {
            let (table, rest) = key.split_once('.').unwrap_or(("", key));
            if table != open_table {
                text += &format!("\n[{table}]\n");
                open_table = table;
            }
            let words: Vec<String> = rest.splitn(2, '.').map(quoted_if_needed).collect();
            let mark = if entry.origin.is_none() { mark } else { "" };
            text += &format!("{} = {}{mark}\n", words.join("."), entry.value);
        }
        text.trim_start().to_owned()
    }

    pub(crate) fn insert_typed(&mut self, key: &str, text: &str, origin: Option<String>) {
        let value = text.parse::<Value>().ok().filter(|value| !value.is_datetime()).unwrap_or_else(|| text.into());
        let typed = (!value.is_str() && !value.is_array()).then(|| text.to_owned());
        if value.is_table() {
            self.entries.retain(|known, _| !known.starts_with(&format!("{key}.")));
        }
        self.insert(key, value, typed, &|_| (origin.clone(), 0), Path::new(""));
    }

    fn insert(&mut self, key: &str, value: Value, typed: Option<String>, origin: &Origin, base: &Path) {
        match value {
            // An empty table is nothing, but an empty row is one that keeps the shared settings.
            Value::Table(table) if !(table.is_empty() && key.starts_with("rows.")) => {
                for (name, value) in table {
                    self.insert(&format!("{key}.{name}"), value, None, origin, base);
                }
            }
            value => {
                let (origin, line) = origin(key);
                self.entries.insert(key.to_owned(), Entry { value, typed, origin, line, base: base.to_owned() });
            }
        }
    }
}

fn quoted_if_needed(word: &str) -> String {
    let bare = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if bare { word.to_owned() } else { serde_json::Value::from(word).to_string() }
}

fn find_lines(
    table: &DeTable,
    prefix: &str,
    line_at: &dyn Fn(usize) -> usize,
    lines: &mut BTreeMap<String, usize>,
) -> Result<()> {
    for (name, value) in table {
        let (key, line) = (format!("{prefix}{}", name.get_ref()), line_at(name.span().start));
        if key.len() > LONGEST_KEY {
            let key = shortened(&key);
            refuse!("line {line} of the settings has the key `{key}`, and the limit is {LONGEST_KEY} bytes");
        }
        if let DeValue::Table(inner) = value.get_ref() {
            find_lines(inner, &format!("{key}."), line_at, lines)?;
        }
        lines.insert(key, line);
    }
    Ok(())
}

//! The rows of a comparison, from `[rows.NAME]` tables and from `--vary`.

use std::collections::BTreeSet;

use toml::Value;

use crate::Result;
use crate::config::{Config, Entry, general_keys};
use crate::privacy::{Privacy, Unit};
use crate::support::text::short_hash;

const MOST_RUNS: usize = 10_000;
/// The name of the one row where only the seed varies.
pub const UNVARIED: &str = "as given";

#[derive(Clone)]
pub struct Row {
    pub name: String,
    /// For each point of the row's sweep: the swept keys with their values, and the whole configuration.
    pub candidates: Vec<(Vec<(String, String)>, Config)>,
}

impl Row {
    pub fn definition(&self) -> String {
        short_hash(&self.candidates.iter().map(|(_, config)| config.to_toml()).collect::<String>())
    }

    fn configs(&mut self) -> impl Iterator<Item = &mut Config> {
        self.candidates.iter_mut().map(|(_, config)| config)
    }

    fn sweep(&mut self, key: &str, entry: &Entry) -> Result<()> {
        let origin = entry.origin.as_deref().unwrap_or_default();
        let values = match &entry.value {
            Value::Array(values) if !values.is_empty() && values.len() * self.candidates.len() <= MOST_RUNS => values,
            _ => refuse!("{origin}: `sweep.{key}` must be a list of values to choose from"),
        };
        if ["seed", "data.", "partition.", "unknown.holdout_classes"].iter().any(|start| key.starts_with(start))
            && key != "data.image_size"
        {
            refuse!("{origin}: `{key}` changes the validation data, so it cannot be swept");
        }
        let extend = |(chosen, config): &(Vec<(String, String)>, Config), value: &Value| {
            let (mut chosen, mut config) = (chosen.clone(), config.clone());
            chosen.push((key.to_owned(), value.as_str().map_or_else(|| value.to_string(), String::from)));
            config.entries.insert(key.to_owned(), Entry { value: value.clone(), typed: None, ..entry.clone() });
            (chosen, config)
        };
        self.candidates =
            self.candidates.iter().flat_map(|candidate| values.iter().map(|value| extend(candidate, value))).collect();
        Ok(())
    }
}

/// The settings that all rows share, and the rows.
pub fn expand(config: &Config, vary: &[String]) -> Result<(Config, Vec<Row>)> {
    let mut base = config.clone();
    base.entries.retain(|key, _| !key.starts_with("rows."));
    let blank = |name: &str| Row { name: name.to_owned(), candidates: vec![(Vec::new(), base.clone())] };
    let mut written: Vec<_> = config.section("rows.").entries.into_iter().collect();
    written.sort_by_key(|(_, entry)| entry.line);
    let mut rows: Vec<Row> = Vec::new();
    for (full, entry) in &written {
        let (name, key) = split_name(&full["rows.".len()..]);
        let position = rows.iter().position(|row| row.name == name).unwrap_or_else(|| {
            rows.push(blank(name));
            rows.len() - 1
        });
        match key.strip_prefix("sweep.") {
            Some(key) => rows[position].sweep(key, entry)?,
            None if key.is_empty() && entry.value.is_table() => {}
            None => rows[position].configs().for_each(|config| _ = config.entries.insert(key.into(), entry.clone())),
        }
    }
    if rows.is_empty() {
        rows.push(blank(if vary.is_empty() { UNVARIED } else { "" }));
    }

    let mut varied = BTreeSet::new();
    for assignment in vary {
        let Some((key, values)) = assignment.split_once('=').map(|(key, values)| (key.trim(), split_values(values)))
        else {
            refuse!("--vary {assignment} has no `=`; write KEY=A,B, as in algorithm.name=fedavg,fedper");
        };
        if !varied.insert(key) || values.is_empty() || values.iter().collect::<BTreeSet<_>>().len() < values.len() {
            refuse!("--vary {assignment} must name its key once, with one or more different values");
        }
        if let Some((full, _)) = written.iter().find(|(full, _)| full.ends_with(&format!(".{key}"))) {
            refuse!("--vary {assignment} would replace `{full}`; set that key in the rows or vary it, not both");
        }
        if rows.len() * values.len() > MOST_RUNS {
            refuse!("--vary makes over {MOST_RUNS} rows");
        }
        let variant = |row: &Row, value: &str| {
            let mut row = row.clone();
            // A method's name explains itself, and a number does not.
            let label = match key.rsplit('.').next() {
                Some("name" | "detector" | "regularizer") => value.to_owned(),
                short => format!("{}={value}", short.unwrap_or(key)),
            };
            row.name = format!("{} {label}", row.name).trim_start().to_owned();
            row.configs().for_each(|config| config.insert_typed(key, value, Some(format!("--vary {key}"))));
            row
        };
        rows = rows.iter().flat_map(|row| values.iter().map(|value| variant(row, value))).collect();
    }
    split_alike(&mut rows);
    Ok((base, rows))
}

/// Differential privacy below the level of sites splits the data by content. If one row does, all must, so that their
/// results can be paired.
fn split_alike(rows: &mut [Row]) {
    let splits_by_content = |(_, config): &(_, Config)| {
        Privacy::read(&mut config.clone())
            .is_ok_and(|privacy| privacy.budget.is_some_and(|budget| budget.unit != Unit::Site))
    };
    if rows.iter().flat_map(|row| &row.candidates).any(splits_by_content) {
        rows.iter_mut().flat_map(Row::configs).for_each(|config| config.set_default("data.splitting", "by-content"));
    }
}

/// Splits `NAME.KEY`. A row's name may hold dots, so it ends where a section of the configuration begins.
fn split_name(text: &str) -> (&str, &str) {
    let keys = general_keys();
    let is_section = |word: &str| word == "sweep" || keys.iter().any(|key| key.name.split('.').next() == Some(word));
    let cuts = || text.match_indices('.').map(|(dot, _)| (&text[..dot], &text[dot + 1..]));
    let plain =
        cuts().next().filter(|(_, rest)| !rest.starts_with(|first: char| first.is_ascii_digit() || first == ' '));
    cuts().find(|(_, rest)| rest.split('.').next().is_some_and(is_section)).or(plain).unwrap_or((text, ""))
}

/// Splits at commas, but not at those inside brackets.
fn split_values(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let values = text.split(|character| {
        depth += i32::from("[{".contains(character)) - i32::from("]}".contains(character));
        character == ',' && depth == 0
    });
    values.map(str::trim).filter(|value| !value.is_empty()).collect()
}

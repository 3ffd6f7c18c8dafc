//! Warnings about rows of a comparison that could mislead.

use std::collections::BTreeMap;

use super::rows::Row;
use crate::config::Config;
use crate::settings::Settings;
use crate::support::text::listed;

/// Warns of keys from `--set` that a named row overrides.
pub fn about_overruled(config: &Config) -> Option<String> {
    let from_flags = config.entries.iter().filter(|(_, entry)| entry.is_from_flag()).map(|(key, _)| key);
    let in_rows = config.section("rows.");
    let overruled: Vec<String> = from_flags
        .filter(|key| in_rows.entries.keys().any(|own| own.ends_with(&format!(".{key}"))))
        .map(|key| format!("`{key}`"))
        .collect();
    (!overruled.is_empty())
        .then(|| format!("rows that set these keep their own value, whatever --set says: {}", listed(overruled)))
}

/// Warns if rows differ in their detector. A regularizer implies one, whose effect would pass for the regularizer's.
pub fn about_detectors<'a>(rows: impl Iterator<Item = (&'a Row, &'a Settings)>) -> Option<String> {
    let (mut users, mut all_chosen) = (BTreeMap::<&str, Vec<&str>>::new(), true);
    for (row, settings) in rows {
        users.entry(&settings.detection.detectors[0].name).or_default().push(&row.name);
        all_chosen &= settings.config.is_given("unknown.detector");
    }
    let each: Vec<String> = users.iter().map(|(detector, rows)| format!("`{detector}` for {}", listed(rows))).collect();
    let remedy = "--set unknown.detector=NAME gives all the same";
    (users.len() > 1 && !all_chosen)
        .then(|| format!("the rows differ in their detector too: {}. {remedy}", each.join("; ")))
}

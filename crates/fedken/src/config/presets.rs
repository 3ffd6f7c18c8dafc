//! The settings of the papers' experiments.

use crate::support::text::listed;
use crate::{Listing, Result};

macro_rules! presets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("presets/", $name, ".toml")))),*]
    };
}

const PRESETS: &[(&str, &str)] = presets![
    "fed-co2/cifar10-classes",
    "fed-co2/cifar10-dirichlet",
    "fed-co2/cifar100-classes",
    "fed-co2/cifar100-dirichlet",
    "fed-co2/office-caltech10",
    "fed-co2/domainnet",
    "fed-co2/digits",
    "foster/cifar10",
    "foster/cifar100",
    "foster/stl10",
    "foster/domainnet",
];

/// The presets, each described by its first line.
pub fn presets() -> Vec<Listing> {
    let title = |text: &'static str| text.lines().next().unwrap_or_default().trim_start_matches("# ");
    PRESETS.iter().map(|(name, text)| Listing::new(name, title(text))).collect()
}

/// The TOML text of a preset.
pub fn preset(name: &str) -> Result<&'static str> {
    match PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        Some((_, text)) => Ok(text),
        None => refuse!("there is no preset `{name}`; choose from {}", listed(PRESETS.iter().map(|(name, _)| name))),
    }
}

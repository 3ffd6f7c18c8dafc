//! The report's section on single samples: those that someone should review, and a few of each class.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};

use super::page::{percent, table};
use crate::evaluation::{Case, Suspects};

/// Sample images, encoded as PNG.
#[derive(Default)]
pub struct Pictures {
    pub by_class: Vec<(String, Vec<Vec<u8>>)>,
    pub by_sample: BTreeMap<usize, Vec<u8>>,
}

fn image(png: &[u8], about: &str) -> Markup {
    html! { img.sample alt=(about) src={ "data:image/png;base64," (BASE64_STANDARD.encode(png)) }; }
}

/// A sample's picture, if there is one, and the last parts of its path.
fn file(case: &Case, pictures: &Pictures) -> Markup {
    let parts: Vec<_> = Path::new(&case.input).iter().map(|part| part.to_string_lossy()).collect();
    let shown = parts[parts.len().saturating_sub(if case.input.ends_with(']') { 2 } else { 3 })..].join("/");
    html! { @if let Some(png) = pictures.by_sample.get(&case.sample) { (image(png, &case.true_label)) } (shown) }
}

fn cases(cases: &[Case], pictures: &Pictures) -> Markup {
    let row = |case: &Case| {
        let (label, confidence, own) = case.answer.as_ref()?;
        Some(html! {
            td.text.file { (file(case, pictures)) } td.name { (case.site) }
            td.name { (case.true_label) " " span.soft { (percent(Some((*own).into()))) } }
            td.name { (label) " " span.soft { (percent(Some((*confidence).into()))) } }
        })
    };
    table(&["sample", "site", "its label", "the model's"], cases.iter().filter_map(row))
}

pub fn section(suspects: &Suspects, has_folds: bool, pictures: &Pictures) -> Markup {
    html! {
        @if suspects.cases().next().is_some() {
            h2 { "Samples to look at" }
            p.soft {
                (if has_folds { "Every sample was answered by a model that had not trained on it." } else { "Only test samples were answered; with --folds, all are." })
                " Each label is followed by the model's probability of it. Rows of a table count from 0, and predictions.csv has all answers."
            }
        }
        @if !suspects.wrong_labels.is_empty() { h3 { "Likeliest to have a wrong label" } (cases(&suspects.wrong_labels, pictures)) }
        @if !suspects.mistakes.is_empty() { h3.later { "The surest other mistakes" } (cases(&suspects.mistakes, pictures)) }
        @if !suspects.duplicates.is_empty() {
            h3.later { "Duplicates (" (suspects.duplicates.len()) " of " (suspects.duplicate_sets) " sets)" }
            ul { @for set in &suspects.duplicates { li.file {
                @for (place, case) in set.iter().enumerate() { @if place > 0 { " = " } (file(case, pictures)) " " span.soft { "(" (case.true_label) ")" } }
            } } }
        }
        @if !pictures.by_class.is_empty() {
            h2 { "Samples" }
            @for (class, pngs) in &pictures.by_class { h3 { (class) } p.samples { @for png in pngs { (image(png, class)) } } }
        }
    }
}

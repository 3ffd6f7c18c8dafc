//! The report of a comparison.

use std::path::Path;

use maud::{Markup, html};

use super::curves;
use super::page::{page, percent, table};
use super::plot::COLORS;
use crate::Result;
use crate::compare::{Comparison, ComparisonRow};
use crate::run::{Folder, REPORT};
use crate::support::files;
use crate::support::text::counted;

pub fn write(out: &Path, comparison: &Comparison) -> Result<()> {
    let trained: Vec<&ComparisonRow> = comparison.rows.iter().filter(|row| !row.runs.is_empty()).collect();
    let mut firsts: Vec<&ComparisonRow> = Vec::new();
    for &row in &trained {
        if firsts.iter().all(|first| first.runs[0] != row.runs[0]) {
            firsts.push(row);
        }
    }
    let traces = firsts.iter().take(COLORS).map(|row| {
        let folder = Folder(out.join(&row.runs[0]));
        Ok((row.name.as_str(), folder.traces(folder.summary()?.rounds)?))
    });
    let traces = traces.collect::<Result<Vec<_>>>()?;
    let content = html! {
        div.grid {
            (best(comparison, "Which row is the most accurate?", |column| column == "accuracy"))
            (best(comparison, "Which finds unknown inputs best?", |column| column.starts_with("auroc")))
        }
        h2 { "Results" }
        p.soft { (comparison.title()) "." }
        (grid(&comparison.results()))
        @if let (Some(baseline), Some(differences)) = (&comparison.baseline, comparison.differences()) {
            h2 { "Differences from " (baseline) }
            p.soft { "Paired by seed." }
            (grid(&differences))
        }
        @if !traces.is_empty() { (curves::section(&traces, &format!("The first seed of {} of the {} rows that train differently.", traces.len(), firsts.len()))) }
        h2 { "Runs" }
        p.soft { "Each run's own report has its sites, confusions, scores and settings. Rows that differ only in scoring share a run, which shows the detector of the first. The links work in this folder." }
        ul { @for row in &trained { li {
            (row.name) ":" @for (run, number) in row.runs.iter().zip(1..) { " " a href={ "./" (run) "/" (REPORT) } { "run " (number) } }
        } } }
    };
    let subtitle =
        format!("{}, with {} each", counted(comparison.rows.len(), "row"), counted(comparison.seeds, "seed"));
    files::write(&out.join(REPORT), page("fedken comparison", &subtitle, content).as_bytes())
}

fn grid(cells: &[Vec<String>]) -> Markup {
    table(
        &cells[0],
        cells[1..].iter().map(|row| html! { th title=(row[0]) { (row[0]) } @for cell in &row[1..] { td { (cell) } } }),
    )
}

/// The winner of the first column that is `wanted`, and whether the seeds bear it out.
fn best(comparison: &Comparison, question: &str, wanted: fn(&str) -> bool) -> Markup {
    let column = comparison.columns.iter().find(|column| wanted(column));
    let mut cells: Vec<_> =
        comparison.rows.iter().filter_map(|row| Some((&row.name, &row.cells.get(column?)?.spread))).collect();
    cells.sort_by(|a, b| b.1.mean.total_cmp(&a.1.mean));
    html! { @if let (Some(column), Some((name, first))) = (column, cells.first()) { div.card {
        h3 { (question) }
        p.answer { (name) }
        p { "Its " (column) " is " (percent(Some(first.mean))) "." @if let Some((second, spread)) = cells.get(1) { " Next is " (second) ", with " (percent(Some(spread.mean))) "." } }
        @if let Some((_, second)) = cells.get(1) { p.soft {
            @if comparison.seeds == 1 { "One seed cannot tell a real lead from chance." } @else {
                "It leads in " (first.values.iter().zip(&second.values).filter(|(first, second)| first > second).count()) " of " (comparison.seeds) " seeds."
            }
        } }
    } } }
}

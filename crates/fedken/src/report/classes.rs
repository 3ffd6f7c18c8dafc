//! The report's sections on each site's classes and on confusion matrices.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::page::{percent, table};
use super::plot::color;
use crate::evaluation::{ClassSummary, Summary};
use crate::support::numbers::thinned;
use crate::support::text::{in_natural_order, natural_order};

/// A grid with more rows or columns than this has no room for numbers.
const MOST_CELLS: usize = 30;
const MOST_DRAWN: usize = 120;
const MOST_OWN_MATRICES: usize = 12;

/// A heat map of counts, each shaded by its share of the largest in its row.
fn heat_map(columns: &[&String], rows: &[(&String, Vec<usize>)]) -> Markup {
    let shade = |count: usize, row: &[usize]| count as f64 / row.iter().copied().fold(1, usize::max) as f64;
    if columns.len().max(rows.len()) > MOST_CELLS {
        return html! {
            svg viewBox={ "0 0 " (columns.len()) " " (rows.len()) } preserveAspectRatio="none" shape-rendering="crispEdges"
                style="height:20rem;border:1px solid var(--line);box-sizing:border-box" role="img" aria-label="Samples by site and class" {
                g fill=(color(0)) { @for (y, (_, row)) in rows.iter().enumerate() {
                    @for (x, &count) in row.iter().enumerate().filter(|(_, count)| **count > 0) {
                        rect x=(x) y=(y) width="1" height="1" opacity=(format!("{:.1}", 0.1 + 0.9 * shade(count, row))) {}
                    }
                } }
            }
        };
    }
    html! { div.scroll { table.heat {
        thead { tr { th {} @for name in columns { th title=(name) { span { (name) } } } } }
        tbody { @for (name, row) in rows { tr {
            th title=(name) { (name) }
            @for &count in row {
                @if count == 0 { td.soft { "·" } } @else { td style=(format!("--v:{:.0}%", 8.0 + 47.0 * shade(count, row))) { (count) } }
            }
        } } }
    } } }
}

pub fn holdings(summary: &Summary) -> Markup {
    let all = in_natural_order(summary.clients.iter().flat_map(|client| client.info.counts.keys()));
    let classes = thinned(&all, MOST_DRAWN);
    let mut clients: Vec<_> = summary.clients.iter().map(|client| &client.info).collect();
    let is_large = clients.len().max(all.len()) > MOST_CELLS;
    if is_large {
        clients.sort_by_cached_key(|info| {
            info.counts.iter().max_by_key(|(_, count)| **count).map(|(class, _)| natural_order(class))
        });
    }
    let counts = |counts: &BTreeMap<String, usize>| {
        classes.iter().map(|class| counts.get(*class).copied().unwrap_or(0)).collect()
    };
    let rows: Vec<_> =
        thinned(&clients, MOST_DRAWN).into_iter().map(|info| (&info.name, counts(&info.counts))).collect();
    html! {
        h2 { "Who holds what" }
        (heat_map(&classes, &rows))
        p.soft {
            "Samples of each class at each site, in all parts."
            @if is_large {
                " Rows are " (rows.len()) " of the " (clients.len()) " sites, ordered by their largest class, and columns "
                (classes.len()) " of the " (all.len()) " classes, from " (classes[0]) " to " (classes[classes.len() - 1]) "."
            }
        }
    }
}

pub fn confusions(summary: &Summary) -> Markup {
    let clients = if (2..=MOST_OWN_MATRICES).contains(&summary.clients.len()) { &summary.clients[..] } else { &[] };
    html! { @if !summary.by_class.is_empty() {
        h2 { "Confusions" }
        p.soft { "Test samples of all sites, by true class and then by the label that they were given." }
        (matrix(&summary.by_class))
        @if !clients.is_empty() { details {
            summary { "Site by site" }
            div.grid { @for client in clients.iter().filter(|client| !client.by_class.is_empty()) {
                figure { h3 { "Site " (client.info.name) } (matrix(&client.by_class)) }
            } }
        } }
    } }
}

fn matrix(by_class: &BTreeMap<String, ClassSummary>) -> Markup {
    let labels = in_natural_order(by_class.iter().flat_map(|(name, class)| class.mistaken_for.keys().chain([name])));
    if labels.len() > MOST_CELLS {
        let mut pairs = Vec::new();
        for (name, class) in by_class {
            pairs.extend(class.mistaken_for.iter().map(|(label, &count)| (name, label, count, class.test)));
        }
        pairs.sort_by_key(|&(_, _, count, _)| std::cmp::Reverse(count));
        let rows = pairs.into_iter().take(15).map(|(name, label, count, total)| {
            html! { th { (name) } td { (label) } td { (count) } td { (percent(Some(count as f64 / total as f64))) } }
        });
        return table(&["class (the commonest mistakes)", "taken for", "times", "of its samples"], rows);
    }
    let row = |name| {
        let class: &ClassSummary = by_class.get(name)?;
        let count = |label: &&String| {
            if *label == name { class.correct } else { class.mistaken_for.get(*label).copied().unwrap_or(0) }
        };
        Some((name, labels.iter().map(count).collect()))
    };
    heat_map(&labels, &labels.iter().copied().filter_map(row).collect::<Vec<_>>())
}

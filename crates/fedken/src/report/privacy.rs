//! What left each site, and how it was protected.

use maud::{Markup, html};

use super::page::{bytes, table};
use crate::evaluation::{Guarantee, Summary};

pub fn section(summary: &Summary) -> Markup {
    let most = summary.clients.iter().map(|client| client.bytes_uploaded).max();
    let parts =
        summary.steps.iter().flat_map(|step| step.sends.iter().map(move |part| (&part.shared, step.handling(part))));
    html! {
        @if let Some(privacy) = &summary.privacy { (guarantee(privacy)) }
        h2 { "What left each site" }
        p {
            "To train, all sites together sent " (bytes(summary.cost.bytes_uploaded))
            @if let Some(most) = most { ", and none more than " (bytes(most)) }
            ". For detectors and thresholds they sent " (bytes(summary.cost.detector_bytes_uploaded)) "."
        }
        (table(&["how", "kind", "values each time", ""], parts.map(|(item, kind)| html! {
            th { (item.how) } td { (kind) } td { @if let Some(values) = item.values { (values) } } td.text { (item.what) }
        })))
        @if summary.privacy.is_none() { p.soft {
            "The server reads all of this, and other sites read what is published. This run has no differential privacy and no \
             secure sums: weights and statistics can reveal things about the data behind them."
        } }
    }
}

fn guarantee(privacy: &Guarantee) -> Markup {
    html! {
        h2 { "Privacy" }
        div.grid {
            @for (title, sentences) in [("What is protected", &privacy.covered), ("What is not covered", &privacy.not_covered)] {
                div.card { h3 { (title) } ul { @for sentence in sentences { li { (sentence) } } } }
            }
        }
        @if !privacy.mechanisms.is_empty() {
            (table(&["what gets noise", "noise multiplier", "times"], privacy.mechanisms.iter().map(|mechanism| html! {
                th { (mechanism.step) } td { (format!("{:.3}", mechanism.noise_multiplier)) } td { (mechanism.count) }
            })))
        }
    }
}

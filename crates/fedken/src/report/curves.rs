//! Learning curves.

use maud::{Markup, html};

use super::plot::{Axis, Plot, Ticks, color};

use crate::evaluation::{Summary, Trace};

const MOST_POINTS: usize = 200;

pub fn caption(summary: &Summary) -> &'static str {
    match summary.weighs_models() {
        true => "The loss is that of the best shared model so far, on rows that it did not train on.",
        false => "",
    }
}

/// Each run has a name, which is shown if there are several.
pub fn section(runs: &[(&str, Vec<Trace>)], caption: &str) -> Markup {
    let chart = |title, ticks, value: fn(&Trace) -> Option<f64>, caption| {
        let lines: Vec<Vec<[f64; 2]>> = runs.iter().map(|(_, traces)| line(traces, value)).collect();
        let all = |axis: usize| lines.iter().flatten().map(move |point| point[axis]);
        let floor = (ticks == Ticks::Plain).then_some(0.0);
        let mut plot = Plot::new(Axis::over("round", Ticks::Whole, all(0)), Axis::over("", ticks, all(1).chain(floor)));
        for (index, (line, (name, _))) in lines.iter().zip(runs).enumerate() {
            plot.line(line, &color(index));
            if runs.len() > 1 {
                plot.name("━", &color(index), name);
            }
        }
        all(0).next().map(|_| plot.figure(title, caption))
    };
    let charts = [
        chart(
            "Validation accuracy",
            Ticks::Percent,
            |trace| trace.validation_accuracy,
            "The mean over sites, before any fine-tuning or vote.",
        ),
        chart("Training loss", Ticks::Plain, |trace| Some(trace.loss), "The mean over a round's sites."),
    ];
    html! {
        h2 { "Learning" }
        @if !caption.is_empty() { p.soft { (caption) } }
        div.grid { @for chart in charts.into_iter().flatten() { (chart) } }
    }
}

/// Neighbors are averaged where there are more points than a chart can show.
fn line(traces: &[Trace], value: fn(&Trace) -> Option<f64>) -> Vec<[f64; 2]> {
    let points: Vec<[f64; 2]> = traces.iter().filter_map(|trace| Some([trace.round as f64, value(trace)?])).collect();
    let center =
        |near: &[[f64; 2]]| [0, 1].map(|axis| near.iter().map(|point| point[axis]).sum::<f64>() / near.len() as f64);
    points.chunks(points.len().div_ceil(MOST_POINTS).max(1)).map(center).collect()
}

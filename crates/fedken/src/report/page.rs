//! The page around a report, and the forms of numbers and tables on it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

/// The browser is told to load nothing, whatever the page holds.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub fn page(title: &str, subtitle: &str, content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { h1 { (title) } p.soft { (subtitle) } (content) }
        }
    };
    page.into_string()
}

/// A table whose `rows` must each begin with a `th`.
pub fn table(headings: &[impl AsRef<str>], rows: impl IntoIterator<Item = Markup>) -> Markup {
    html! {
        div.scroll { table.rows {
            thead { tr { @for heading in headings { th { (heading.as_ref()) } } } }
            tbody { @for row in rows { tr { (row) } } }
        } }
    }
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or("–".into(), |share| format!("{:.1}%", 100.0 * share))
}

pub fn decimal(value: Option<f64>) -> String {
    value.map_or("–".into(), |value| format!("{value:.3}"))
}

pub fn range(interval: Option<[f64; 2]>) -> String {
    interval.map(|[low, high]| format!("{:.0}–{:.0}%", 100.0 * low, 100.0 * high)).unwrap_or_default()
}

/// A difference of shares, in points and in the color of its sign.
pub fn points(difference: Option<f64>) -> Markup {
    let Some(points) = difference.map(|difference| (1000.0 * difference).round() / 10.0 + 0.0) else {
        return html! { "–" };
    };
    html! { span .good[points > 0.0] .bad[points < 0.0] { (format!("{points:+.1}").replace('-', "−")) } }
}

pub fn bytes(count: u64) -> String {
    match count as f64 {
        count if count < 1e6 => format!("{:.1} kB", count / 1e3),
        count if count < 1e9 => format!("{:.1} MB", count / 1e6),
        count => format!("{:.2} GB", count / 1e9),
    }
}

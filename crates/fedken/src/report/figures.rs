//! A report's charts as files that stand alone, for a paper.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::plot::SIZE;
use crate::store::REPORT;
use crate::support::files;
use crate::{Error, Result};

const LEGEND_LINE: f64 = 14.0;
const STYLE: &str = "<style>text{font:11px sans-serif}.rule{stroke:#d5dae0}.mark{stroke:#1d2329;stroke-dasharray:4 3;fill:none}</style>";

/// Writes each chart of a report as an SVG file. The charts are cut from the page itself, which patterns can do safely
/// because all of its text is escaped.
pub fn write(folder: &Path) -> Result<PathBuf> {
    let pattern = |text: &str| Regex::new(text).map_err(|error| Error::system(error.to_string()));
    let chart = pattern(r#"<figure><h3>([^<]*)</h3><svg viewBox[^>]*>(.*?)</svg><ul class="legend">(.*?)</ul>"#)?;
    let entry = pattern(r#"<li><span style="color:([^"]*)">([^<]*)</span>([^<]*)</li>"#)?;
    let color = pattern(r"(--[a-z0-9]+): (#[0-9a-f]+)")?;
    let page = String::from_utf8_lossy(&files::read(&folder.join(REPORT))?).into_owned();
    let out = folder.join("figures");
    for (found, number) in chart.captures_iter(&page).zip(1..) {
        let (mut shapes, mut height) = (found[2].to_owned(), SIZE[1]);
        for line in entry.captures_iter(&found[3]) {
            height += LEGEND_LINE;
            let (_, [fill, symbol, name]) = line.extract();
            shapes += &format!(r#"<text x="44" y="{height}"><tspan fill="{fill}">{symbol}</tspan>{name}</text>"#);
        }
        // Many SVG viewers lack CSS variables, so each becomes its first color in the style sheet: the light theme's.
        let shapes = color
            .captures_iter(include_str!("style.css"))
            .fold(shapes, |all, set| all.replace(&format!("var({})", &set[1]), &set[2]));
        let words =
            found[1].split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(6);
        let name = words.map(|word| word[..word.len().min(20)].to_lowercase()).collect::<Vec<_>>().join("-");
        let svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}"><title>{}</title>{STYLE}{shapes}</svg>"#,
            SIZE[0],
            height + 4.0,
            &found[1]
        );
        files::write(&out.join(format!("{number}-{name}.svg")), svg.replace(char::is_control, " ").as_bytes())?;
    }
    Ok(out)
}

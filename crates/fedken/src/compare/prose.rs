//! A comparison's table for a page or a paper: as Markdown, and as LaTeX.

use super::{Cell, Comparison};

const LEVEL: f64 = 0.05;
/// The measures of which less is better, and then those that have no best.
const LOSSES: [&str; 7] = ["log_loss", "brier", "calibration_error", "missed_at_5", "alarms_at_95", "bytes", "time"];
const UNRANKED: [&str; 2] = ["false_alarm_rate", "majority_accuracy"];

fn escaped(text: &str, escape: fn(char) -> Option<String>) -> String {
    text.chars()
        .map(
            |character| if character.is_control() { " ".into() } else { escape(character).unwrap_or(character.into()) },
        )
        .collect()
}

pub fn markdown(text: &str) -> String {
    escaped(text, |character| "\\|*`<>[]&".contains(character).then(|| format!("\\{character}")))
}

pub fn to_markdown(title: &str, cells: &[Vec<String>]) -> String {
    let mut lines: Vec<String> = cells
        .iter()
        .map(|row| format!("| {} |\n", row.iter().map(|cell| markdown(cell)).collect::<Vec<_>>().join(" | ")))
        .collect();
    lines.insert(1, format!("|---|{}\n", "---:|".repeat(cells[0].len() - 1)));
    format!("{}:\n\n{}", markdown(title), lines.concat())
}

fn latex(text: &str) -> String {
    let escaped = escaped(text, |character| match character {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => Some(format!("\\{character}")),
        '\\' => Some("\\textbackslash{}".into()),
        '~' | '^' => Some(format!("\\{character}{{}}")),
        '<' | '>' | '|' | '[' | ']' | '*' => Some(format!("${character}$")),
        '±' => Some("$\\pm$".into()),
        _ => None,
    });
    escaped.strip_prefix('-').map_or(escaped.clone(), |rest| format!("$-${rest}"))
}

/// `auroc:textures (%)` as `AUROC, textures (%)`.
fn readable(heading: &str) -> String {
    let (measure, rest) = heading.split_at(heading.find([':', '@', ' ']).unwrap_or(heading.len()));
    let measure = match measure {
        "row" => "Method".to_owned(),
        "auroc" => "AUROC".to_owned(),
        "aupr_in" => "AUPR-In".to_owned(),
        "plain_aupr_in" => "AUPR-In".to_owned(),
        "plain_aupr_out" => "AUPR-Out".to_owned(),
        "class_auroc" => "Class AUROC".to_owned(),
        "macro_f1" => "Macro F1".to_owned(),
        "beat_alone" => "Sites that gain".to_owned(),
        "worst_decile_accuracy" => "Worst tenth".to_owned(),
        "bytes" => "Uploaded".to_owned(),
        other => other
            .replace('_', " ")
            .chars()
            .enumerate()
            .map(|(place, letter)| if place == 0 { letter.to_ascii_uppercase() } else { letter })
            .collect(),
    };
    measure + &rest.replacen(':', ", ", 1).replacen('@', " by ", 1)
}

fn tabular(
    title: &str,
    cells: &[Vec<String>],
    mark: impl Fn(usize, usize, String) -> String,
    notes: &[String],
) -> String {
    let line = |cells: Vec<String>| cells.join(" & ") + " \\\\\n";
    let headings = line(cells[0].iter().map(|heading| latex(&readable(heading))).collect());
    let marked = |(row, cells): (usize, &Vec<String>)| {
        line(cells.iter().enumerate().map(|(column, cell)| mark(row, column, latex(cell))).collect())
    };
    let (layout, body) =
        ("r".repeat(cells[0].len() - 1), cells[1..].iter().enumerate().map(marked).collect::<String>());
    let notes: String = notes.iter().map(|note| format!("\\par{{\\footnotesize {note}}}\n")).collect();
    format!(
        "% {}. It needs \\usepackage{{booktabs}}.\n\\begin{{tabular}}{{l{layout}}}\n\\toprule\n{headings}\\midrule\n{body}\\bottomrule\n\\end{{tabular}}\n{notes}",
        latex(title)
    )
}

impl Comparison {
    /// Each default that departs from a method's paper, with the rows that have it.
    #[doc(hidden)]
    pub fn footnotes(&self) -> Vec<String> {
        let rows = |departure: &String| {
            self.rows
                .iter()
                .filter(|row| row.departures.contains(departure))
                .map(|row| row.name.as_str())
                .collect::<Vec<_>>()
        };
        self.departures().iter().map(|departure| format!("{}: {departure}", rows(departure).join(", "))).collect()
    }

    fn departures(&self) -> Vec<String> {
        crate::support::text::distinct(self.rows.iter().flat_map(|row| row.departures.clone()).collect())
    }

    fn is_best(&self, column: &str, cell: &Cell) -> bool {
        let sign = if LOSSES.iter().any(|loss| column.starts_with(loss)) { -1.0 } else { 1.0 };
        let mut all = self.rows.iter().filter_map(|row| row.cells.get(column));
        self.rows.len() > 1
            && !UNRANKED.contains(&column)
            && all.all(|other| sign * other.spread.mean <= sign * cell.spread.mean)
    }

    pub(super) fn to_latex(&self) -> String {
        let departures = self.departures();
        let mark = |row: usize, column: usize, text: String| {
            let row = &self.rows[row];
            let Some(name) = column.checked_sub(1).map(|column| &self.columns[column]) else {
                let numbers: Vec<String> = departures
                    .iter()
                    .zip(1..)
                    .filter(|(departure, _)| row.departures.contains(departure))
                    .map(|(_, number)| format!("{number}"))
                    .collect();
                return if numbers.is_empty() { text } else { format!("{text}$^{{{}}}$", numbers.join(",")) };
            };
            let Some(cell) = row.cells.get(name) else { return text };
            let text = if self.is_best(name, cell) { format!("\\textbf{{{text}}}") } else { text };
            if cell.p_value.is_some_and(|p| p <= LEVEL) { text + "$^\\dagger$" } else { text }
        };
        let mut notes: Vec<String> = departures
            .iter()
            .zip(1..)
            .map(|(departure, number)| format!("$^{{{number}}}${}", latex(departure)))
            .collect();
        notes.extend(self.baseline.iter().filter(|_| self.seeds > 1).map(|name| {
            format!("$^\\dagger$Differs from {} by a $t$-test at 5\\%, paired by seed and not corrected for the number of cells.", latex(name))
        }));
        let differences = self.baseline.as_ref().zip(self.differences());
        let differences = differences
            .map(|(name, cells)| tabular(&format!("Paired differences from {name}"), &cells, |_, _, text| text, &[]));
        [tabular(&self.title(), &self.results(), mark, &notes)]
            .into_iter()
            .chain(differences)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

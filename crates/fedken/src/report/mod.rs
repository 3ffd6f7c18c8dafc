//! The report of a run or a comparison: one HTML file, with no script and no outside request.

mod answers;
mod classes;
mod clients;
mod comparison;
mod curves;
mod details;
mod detection;
mod page;
mod plot;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{Markup, html};

pub use comparison::write as write_comparison;
pub use details::Details;

use crate::compare::COMPARISON;
use crate::data::Framing;
use crate::evaluation::Summary;
use crate::run::{Folder, REPORT, Run};
use crate::support::error::refuse;
use crate::support::files;
use crate::support::text::counted;
use crate::{Result, Runtime};
use page::{bytes, page, table};

const MOST_NOTES: usize = 30;
const IMAGES_PER_CLASS: usize = 6;
const MOST_PICTURED_CLASSES: usize = 100;

/// Whether a report shows any of the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Samples {
    /// It does not, so that it can be passed around.
    Hidden,
    /// It shows a few images of each class, which are read from the run's data.
    Shown,
}

/// A class's name, with some of its images as PNG.
type Pictures = (String, Vec<Vec<u8>>);

/// Writes `report.html` in the folder of a run or a comparison, and gives its path.
pub fn report(folder: impl AsRef<Path>, samples: Samples, runtime: &Runtime) -> Result<PathBuf> {
    let folder = folder.as_ref();
    if folder.join(COMPARISON).is_file() {
        if samples == Samples::Shown {
            refuse!(
                "a comparison's report shows no images; give one of the folders in {}",
                folder.join("runs").display()
            );
        }
        write_comparison(folder, &files::read_json(&folder.join(COMPARISON))?)?;
    } else {
        let run = Run::open(folder)?;
        let pictures =
            if samples == Samples::Shown { runtime.install(|| pictures(&run, runtime))? } else { Vec::new() };
        write_run(&run.folder, run.summary(), &run.folder.details()?, &pictures)?;
    }
    Ok(folder.join(REPORT))
}

fn pictures(run: &Run, runtime: &Runtime) -> Result<Vec<Pictures>> {
    let mut settings = run.settings(runtime)?;
    (settings.data.reading.body, settings.data.reading.framing) =
        (None, Framing { image_size: 96, crop: Some(1.0), bicubic: false });
    let dataset = run.dataset(&settings, runtime)?;
    let Some(images) = dataset.inputs.images() else {
        refuse!("the run's data is a table, so there are no images to show")
    };
    let mut by_class: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    (0..images.len()).for_each(|sample| by_class.entry(dataset.class_of(sample)).or_default().push(sample));
    let pictures = |(class, samples): (usize, Vec<usize>)| {
        let pngs = page::thinned(&samples, IMAGES_PER_CLASS).into_iter().map(|sample| images.png(sample));
        Ok((dataset.classes[class].clone(), pngs.collect::<Result<_>>()?))
    };
    by_class.into_iter().take(MOST_PICTURED_CLASSES).map(pictures).collect()
}

pub fn write_run(folder: &Folder, summary: &Summary, details: &Details, pictures: &[Pictures]) -> Result<()> {
    // A skipped file's name can say who is in it.
    let notes: Vec<&String> = summary.notes.iter().filter(|note| !note.starts_with("skipped ")).collect();
    let content = html! {
        (answers::section(summary))
        @if !notes.is_empty() || !summary.skipped.is_empty() { details {
            summary { "Notes on the data and the run" }
            ul {
                @for note in notes.iter().take(MOST_NOTES) { li { (note) } }
                @if notes.len() > MOST_NOTES { li { "more are in summary.json" } }
                @if !summary.skipped.is_empty() { li { "skipped files or rows, which summary.json lists: " (summary.skipped.len()) } }
            }
        } }
        (curves::section(&[("", folder.traces(summary.rounds)?)], ""))
        (classes::holdings(summary))
        (clients::section(summary))
        (classes::confusions(summary))
        (detection::section(summary, details))
        (traffic(summary))
        @if !pictures.is_empty() {
            h2 { "Samples" }
            @for (class, pngs) in pictures {
                h3 { (class) }
                p.samples { @for png in pngs { img alt=(class) src={ "data:image/png;base64," (BASE64_STANDARD.encode(png)) }; } }
            }
        }
        h2 { "Settings" }
        details { summary { "Every key, defaults included" } pre { (folder.config()?.to_toml()) } }
        p.soft { "fedken " (env!("CARGO_PKG_VERSION")) ", weights " (summary.weights_sha256) }
    };
    let [algorithm, regularizer, model] =
        [&summary.algorithm, &summary.regularizer, &summary.model].map(|name| name.as_deref().unwrap_or(""));
    let with = if regularizer == "none" { String::new() } else { format!(" with {regularizer}") };
    let (sites, rounds) = (counted(summary.clients.len(), "site"), counted(summary.rounds, "round"));
    let subtitle =
        format!("{algorithm}{with} on {model}: {sites}, {rounds}, {:.0} s", summary.cost.wall_seconds.ceil());
    files::write(&folder.0.join(REPORT), page("fedken report", &subtitle, content).as_bytes())
}

fn traffic(summary: &Summary) -> Markup {
    let most = summary.clients.iter().map(|client| client.bytes_uploaded).max().unwrap_or(0);
    html! {
        h2 { "What left each site" }
        p {
            "In the rounds, all sites together sent " (bytes(summary.cost.bytes_uploaded)) ", and none more than " (bytes(most))
            ". After the rounds they sent " (bytes(summary.cost.detector_bytes_uploaded)) " of statistics and scores."
        }
        (table(&["how", "values a round", ""], summary.shared.iter().map(|item| html! {
            th { (item.how) } td { @if let Some(values) = item.values { (values) } } td.text { (item.what) }
        })))
        p.soft {
            "The server reads all of this, and other sites read what is published. There is no differential privacy and no \
             secure aggregation: weights and statistics can reveal things about the data behind them."
        }
    }
}

//! What a column of a comparison reads from a summary.

use std::collections::BTreeSet;

use crate::Result;
use crate::config::{Config, Options};
use crate::evaluation::{DetectionMeasures, Summary};
use crate::run::Job;
use crate::settings::{EXTERNAL_SET, HOLDOUT_SET};
use crate::support::numbers::mean;
use crate::support::text::listed;

type Read = fn(&Summary) -> Option<f64>;

const PLAIN: [(&str, Read); 19] = [
    ("balanced_accuracy", |summary| summary.balanced_accuracy),
    ("accuracy", |summary| summary.test.accuracy),
    ("pooled_accuracy", |summary| summary.test.pooled_accuracy),
    ("worst_decile_accuracy", |summary| summary.test.worst_decile_accuracy),
    ("validation_accuracy", |summary| summary.validation_accuracy),
    ("late_accuracy", |summary| summary.late_accuracy),
    ("late_pooled_accuracy", |summary| summary.late_pooled_accuracy),
    ("holdout_accuracy", |summary| mean(summary.holdout_sites.iter().filter_map(|site| site.accuracy))),
    ("alone_accuracy", |summary| summary.alone.as_ref()?.test.accuracy),
    ("beat_alone", |summary| summary.alone.as_ref()?.beaten),
    ("false_alarm_rate", |summary| summary.false_alarm_rate),
    ("log_loss", |summary| summary.quality.log_loss),
    ("brier", |summary| summary.quality.brier),
    ("calibration_error", |summary| summary.quality.calibration_error),
    ("class_auroc", |summary| summary.quality.class_auroc),
    ("macro_f1", |summary| summary.quality.macro_f1),
    ("majority_accuracy", |summary| summary.quality.majority_accuracy),
    ("bytes", |summary| Some((summary.cost.bytes_uploaded + summary.cost.detector_bytes_uploaded) as f64)),
    ("time", |summary| Some(summary.cost.train_wall_seconds)),
];

pub struct Column {
    pub name: String,
    source: Source,
}

/// Where a column's values come from. `Detection` without a set is the mean over the sets that the user gave, and
/// without a detector it uses the row's own.
enum Source {
    Plain(Read),
    Client(String),
    Detection { measure: usize, set: Option<String>, detector: Option<String> },
}

impl Column {
    /// Reads a plain name, `accuracy:CLIENT`, or `MEASURE[:SET][@DETECTOR]`.
    pub fn parse(name: &str) -> Result<Self> {
        let (rest, detector) = name.split_once('@').map_or((name, None), |(rest, detector)| (rest, Some(detector)));
        let (measure, set) = rest.split_once(':').map_or((rest, None), |(measure, set)| (measure, Some(set.into())));
        let source = if let Some((_, read)) = PLAIN.iter().find(|(plain, _)| *plain == name) {
            Source::Plain(*read)
        } else if let Some(client) = name.strip_prefix("accuracy:") {
            Source::Client(client.to_owned())
        } else if let Some(measure) = DetectionMeasures::NAMES.iter().position(|known| *known == measure) {
            Source::Detection { measure, set, detector: detector.map(str::to_lowercase) }
        } else {
            refuse!(
                "there is no column `{name}`; choose from {}, accuracy:CLIENT, and MEASURE[:SET][@DETECTOR] with one of {} (the two with 5 and 95 are the meanings of FPR95)",
                listed(PLAIN.map(|(name, _)| name)),
                listed(DetectionMeasures::NAMES)
            );
        };
        Ok(Self { name: name.to_owned(), source })
    }

    /// The default columns, without those for which no summary has a value.
    pub fn usual(summaries: &[&Summary]) -> Vec<Self> {
        let sets: BTreeSet<&String> =
            summaries.iter().flat_map(|summary| summary.unknown.values()).flat_map(|sets| sets.keys()).collect();
        let first = ["accuracy", "late_pooled_accuracy", "worst_decile_accuracy", "holdout_accuracy", "beat_alone"];
        let aurocs = sets.into_iter().map(|set| format!("auroc:{set}"));
        let names = first.map(String::from).into_iter().chain(aurocs).chain(["bytes".into(), "time".into()]);
        let columns = names.filter_map(|name| Self::parse(&name).ok());
        columns.filter(|column| summaries.iter().any(|summary| column.read(summary).is_some())).collect()
    }

    pub fn needs_alone(&self) -> bool {
        ["alone_accuracy", "beat_alone"].contains(&self.name.as_str())
    }

    /// Refuses a client or a set that the job does not have.
    pub fn check(&self, job: &Job) -> Result<()> {
        let (wanted, known): (&String, Vec<&str>) = match &self.source {
            Source::Client(name) => (name, job.division.clients.iter().map(|client| client.name.as_str()).collect()),
            Source::Detection { set: Some(set), .. } => {
                let given = job.settings.detection.sets.iter().map(|(name, _)| name.as_str());
                (set, given.chain([EXTERNAL_SET, HOLDOUT_SET]).collect())
            }
            _ => return Ok(()),
        };
        if !known.contains(&wanted.as_str()) {
            refuse!("the column `{}` asks for `{wanted}`, which is not one of {}", self.name, listed(known));
        }
        Ok(())
    }

    pub fn read(&self, summary: &Summary) -> Option<f64> {
        match &self.source {
            Source::Plain(read) => read(summary),
            Source::Client(name) => summary.clients.iter().find(|client| &client.info.name == name)?.accuracy,
            Source::Detection { measure, set, detector } => {
                let sets = summary.unknown.get(detector.as_ref().unwrap_or(&summary.detector))?;
                let wanted = |name: &str| set.as_deref().map_or(name != EXTERNAL_SET, |set| set == name);
                let chosen = sets.iter().filter(|(name, _)| wanted(name));
                mean(chosen.filter_map(|(_, measures)| measures.values()[*measure]))
            }
        }
    }
}

/// Adds the detectors that columns name to `evaluation.detectors`, so that runs score them.
pub fn add_detectors(columns: &[Column], config: &mut Config) -> Result<()> {
    const KEY: &str = "evaluation.detectors";
    for column in columns {
        if let Source::Detection { detector: Some(detector), .. } = &column.source {
            let options = Options::new(config, "");
            let mut names = options.optional(KEY, |key| options.list(key))?.unwrap_or_default();
            names.push(detector.clone());
            config.insert_typed(KEY, &names.join(","), Some(format!("the column `{}`", column.name)));
        }
    }
    Ok(())
}

//! Scoring a run or an exported model again, without training.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Job, Run};
use crate::config::{Config, Detection, EXTERNAL_SET, HOLDOUT_SET};
use crate::data::{ClientData, Dataset, Division, Inputs, Part, ReadSettings, Table};
use crate::evaluation::{Exam, Fitted, SiteModel, Summary};
use crate::support::error::refuse;
use crate::support::parallel;
use crate::support::random::Random;
use crate::unknown::NamedDetector;
use crate::{Result, Runtime};

/// What to score on, beyond what a run was scored on already.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Evaluation {
    /// Labelled data: new data, or a run's own in a new place.
    pub data: Option<PathBuf>,
    /// More unknown sets, by name.
    pub unknown: Vec<(String, PathBuf)>,
    /// More detectors.
    pub detectors: Vec<String>,
}

/// Scores a run's folder or an exported model's file. Nothing is written.
pub fn evaluate(source: impl AsRef<Path>, request: &Evaluation, runtime: &Runtime) -> Result<Summary> {
    let source = source.as_ref();
    runtime.install(|| match source.is_dir() {
        true => evaluate_run(&Run::open(source)?, request, runtime),
        false => evaluate_model(SiteModel::load(source, &runtime.registry)?, request, runtime),
    })
}

impl Evaluation {
    fn extend(&self, detection: &mut Detection, config: &Config, runtime: &Runtime) -> Result<()> {
        for name in &self.detectors {
            let detector = NamedDetector::find(name, config, &runtime.registry)?;
            if detection.detectors.iter().all(|known| known.name != detector.name) {
                detection.detectors.push(detector);
            }
        }
        let mut names = BTreeSet::from([EXTERNAL_SET, HOLDOUT_SET, ""]);
        if let Some((name, _)) = self.unknown.iter().find(|(name, _)| !names.insert(name)) {
            refuse!("the name `{name}` is taken; give that unknown set another");
        }
        detection.sets.retain(|(name, _)| !names.contains(name.as_str()));
        detection.sets.extend(self.unknown.iter().cloned());
        Ok(())
    }
}

fn evaluate_run(run: &Run, request: &Evaluation, runtime: &Runtime) -> Result<Summary> {
    let mut settings = run.settings(runtime)?;
    request.extend(&mut settings.detection, &settings.config, runtime)?;
    let read = |path: &PathBuf| Dataset::read(path, &settings.data.reading, runtime).map(Arc::new);
    let rescore = |job: Job| {
        runtime.tell(&job.notes);
        run.rescore(&job, runtime)
    };
    let dataset = match request.data.as_ref().map(read).transpose()? {
        None => return rescore(run.job(settings, runtime)?),
        Some(dataset) if dataset.fingerprint() == run.inputs.data => {
            return rescore(run.job_on(settings, dataset, runtime)?);
        }
        Some(dataset) => dataset,
    };
    // Only the detectors that were asked for now, since new data can fit none.
    settings.detection.detectors.truncate(1);
    request.extend(&mut settings.detection, &settings.config, runtime)?;
    let models = parallel::map(0..run.summary().clients.len(), |index| run.model_at(index, runtime))?;
    let training = Summary { late_accuracy: None, late_pooled_accuracy: None, ..run.summary().clone() };
    on_new_data(training, &models, dataset, (&settings.detection, &models[0].reading()?), runtime)
}

fn evaluate_model(model: SiteModel, request: &Evaluation, runtime: &Runtime) -> Result<Summary> {
    let mut detection = Detection {
        detectors: vec![model.detector.named.clone()],
        voter: None,
        false_alarm_rate: model.false_alarm_rate,
        calibrate_by_class: false,
        pool_small_sites: false,
        share_statistics: false,
        sets: Vec::new(),
    };
    request.extend(&mut detection, &Config::default(), runtime)?;
    let reading = model.reading()?;
    let dataset = match &request.data {
        Some(path) => Dataset::read(path, &reading, runtime)?,
        None if request.unknown.is_empty() => {
            refuse!("an exported model holds no data; give --data PATH, or --unknown NAME=PATH")
        }
        None => Dataset::of(Inputs::Table(Table::default())),
    };
    let training = Summary { rounds: model.rounds, kept_round: model.rounds, ..Summary::default() };
    on_new_data(training, &[model], Arc::new(dataset), (&detection, &reading), runtime)
}

/// Each model gets its own site's samples if the data has that site, and else all of them; of
/// those, the test part if there is one.
fn on_new_data(
    training: Summary,
    models: &[SiteModel],
    dataset: Arc<Dataset>,
    (detection, reading): (&Detection, &ReadSettings),
    runtime: &Runtime,
) -> Result<Summary> {
    if let Some(named) = detection.detectors[1..].iter().find(|named| named.detector.learns()) {
        refuse!(
            "`{0}` learns from training data; use `fedken export --detector {0}`, and evaluate that model",
            named.name
        );
    }
    let records = &dataset.records;
    let has_test: BTreeSet<usize> =
        records.iter().filter(|record| record.part == Part::Test).map(|record| record.site).collect();
    let is_test = |&sample: &usize| records[sample].part == Part::Test || !has_test.contains(&records[sample].site);
    let pool: Vec<usize> = (0..records.len()).filter(is_test).collect();
    let client = |model: &SiteModel| {
        let parts = [Vec::new(), Vec::new(), Vec::new(), model.own_samples(&dataset, pool.iter().copied())];
        ClientData { name: model.client.clone(), dataset: dataset.clone(), parts }
    };
    let division = Division {
        clients: models.iter().map(client).collect(),
        dataset: dataset.clone(),
        withheld: BTreeSet::new(),
        outliers: None,
        is_dealt: false,
        notes: Vec::new(),
    };
    let exam = Exam::new(detection, &division, reading, &Random::new(0), runtime)?.with_pool(pool.clone());

    let mut notes = dataset.notes.clone();
    notes.extend(models.iter().filter_map(SiteModel::warning).take(3));
    if pool.iter().any(|&sample| records[sample].part != Part::Test) {
        notes.push(
            "the data has no test part, so all of it is scored; any of it that was trained on flatters the result"
                .into(),
        );
    }
    if !pool.is_empty() && division.clients.iter().all(|client| client.part(Part::Test).is_empty()) {
        notes.push(
            "the data has no sample of a class that the model knows, so there is no accuracy; classes match by name"
                .into(),
        );
    }
    runtime.tell(&notes);
    let scored = models.iter().zip(&division.clients).enumerate();
    let clients = parallel::map(scored, |(index, (model, data))| {
        let others = detection.detectors[1..].iter().cloned().map(Fitted::blank);
        exam.score(
            index,
            (model, &std::iter::once(model.detector.clone()).chain(others).collect::<Vec<_>>()),
            data,
            runtime,
        )
    })?;
    Ok(Summary { notes, skipped: exam.skipped.clone(), ..training }.with_scores(clients, detection))
}

//! A new client's model from a finished run, without the others training again.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::job::{divide, trains_alone_too};
use super::trial::trial;
use super::{Run, SharedState, advice};
use crate::config::Settings;
use crate::data::{Dataset, Division, Part, PartitionSettings};
use crate::engine::{Matrix, archive};
use crate::evaluation::{Exam, SiteModel, Summary, Tally};
use crate::federation::message::{BROADCAST, Download};
use crate::federation::{Blueprint, Client, OutlierSamples};
use crate::model::Section;
use crate::support::error::refuse;
use crate::support::text::listed;
use crate::unknown::regularizer::Outliers;
use crate::{Result, Runtime};

/// Passes that train the last layer where a client brings classes of its own.
const NEW_CLASS_EPOCHS: usize = 10;
const MOST_LENDERS: usize = 50;

/// What [`Run::join`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Joined {
    /// The new client's model, calibrated.
    pub model: SiteModel,
    /// Its results on its own test data.
    pub summary: Summary,
}

/// Divides data that is all of one client, or that holds it among others.
pub fn divide_site(settings: &Settings, name: &str, dataset: Dataset, runtime: &Runtime) -> Result<Division> {
    let mut settings = settings.clone();
    settings.partition = PartitionSettings::default();
    // Only other clients may have some of the withheld classes.
    settings.data.holdout_classes.retain(|class| dataset.find_class(class).is_some());
    divide(&settings, Arc::new(dataset.into_site(name, settings.data.reading.memory)?), runtime)
}

/// How the one client of `division` does when it trains alone for so many rounds, if that is wanted and means something.
pub fn alone_at_site(
    settings: &Settings,
    division: &Division,
    rounds: usize,
    runtime: &Runtime,
) -> Result<Option<Tally>> {
    if !trains_alone_too(settings, division) || division.clients[0].own_classes().len() < 2 {
        return Ok(None);
    }
    let mut alone = settings.alone(&runtime.registry)?;
    alone.training.rounds = rounds.max(1);
    alone.evaluation.keep_best &= !division.clients[0].part(Part::Validation).is_empty();
    let tallies = trial(&alone, division, |progress| progress.run("training alone", runtime, |_| Ok(())), runtime)?;
    Ok(tallies.into_values().next())
}

impl Run {
    /// Calibration scores for a small client to borrow, where the run pooled none but its models are at hand.
    fn stored_scores(&self, runtime: &Runtime) -> Result<Vec<Vec<f64>>> {
        let present =
            (0..self.summary().clients.len().min(MOST_LENDERS)).filter(|&index| self.folder.model_path(index).exists());
        let scores = |index| {
            Ok(self.model_at(index, runtime)?.detector.calibration.scores().map(<[f64]>::to_vec).collect::<Vec<_>>())
        };
        Ok(present.map(scores).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Trains a personal model and a threshold for one more client, on `data`, from the run's shared
    /// weights. The run does not change, and nothing leaves the new client. Each of `assignments`
    /// is a `KEY=VALUE` that changes how its data is read or split.
    pub fn join(
        &self,
        client: &str,
        data: impl AsRef<Path>,
        assignments: &[String],
        runtime: &Runtime,
    ) -> Result<Joined> {
        let (start, data) = (Instant::now(), data.as_ref());
        let mut config = self.folder.config()?;
        for assignment in assignments {
            let key = assignment.split('=').next().unwrap_or_default().trim();
            if key == "data.image_size"
                || !["data.", "evaluation.alone", "unknown.false_alarm_rate", "unknown.exposure.path"]
                    .iter()
                    .any(|start| key.starts_with(start))
            {
                refuse!(
                    "`{key}` is the run's; a new client can set the keys of `data`, `evaluation.alone`, `unknown.false_alarm_rate` and `unknown.exposure.path`"
                );
            }
            config.assign(assignment)?;
        }
        let mut settings = self.settings_from(&config, runtime)?;
        if settings.regularizer.method.outliers() == Outliers::ExternalClasses {
            refuse!("the run's regularizer trains on other clients' samples, which a new client does not have");
        }
        settings.data.path = data.to_owned();
        settings.training.clients_per_round = None;
        // They belong to the run's own clients.
        settings.detection.sets.clear();
        settings.detection.detectors.truncate(1);
        let mut shared = SharedState::load(&self.folder.shared_path())?;
        runtime.install(|| {
            let reading = settings.data.reading.for_preprocessing(&shared.agreement.preprocessing);
            let mut dataset = Dataset::read_site(data, client, &reading, runtime)?;
            if let Some(site) = self
                .summary()
                .clients
                .iter()
                .map(|known| &known.info.name)
                .find(|site| dataset.classes.contains(site) && !shared.agreement.classes.contains(site))
            {
                refuse!(
                    "{} has a folder for the client `{site}` and none for `{client}`; give the new client's own folder",
                    data.display()
                );
            }
            dataset.adopt_spellings(&shared.agreement.classes);
            let division = divide_site(&settings, client, dataset, runtime)?;
            let (own, random) = (&division.clients[0], settings.random());
            let exam = Exam::new(&settings.detection, &division, &reading, &random, runtime)?;
            let mut notes = [division.dataset.notes.clone(), advice::about_samples(&division, &exam)].concat();
            notes.extend(exam.skipped.iter().map(ToString::to_string));

            let new: Vec<String> =
                own.own_class_names().into_iter().filter(|class| !shared.agreement.classes.contains(class)).collect();
            if !new.is_empty() {
                notes.push(format!(
                    "no client of the run had these classes, so they rest on this one's data alone: {}",
                    listed(&new)
                ));
            }
            if settings.detection.borrows(own) && shared.common.pool.is_empty() {
                shared.common.pool = vec![self.stored_scores(runtime)?];
            }
            let (newcomer, result) = train_newcomer(&settings, &mut shared, &division, new, runtime)?;
            let (model, mut summary) =
                exam.complete(newcomer.finish(&result, runtime)?, own, &shared.common, &random, runtime)?;
            summary.notes = notes.into_iter().chain(model.warning()).collect();
            runtime.tell(&summary.notes);
            if let Some(tally) = alone_at_site(&settings, &division, own_rounds(&settings, &shared.download), runtime)?
            {
                summary.add_alone(&[tally]);
            }
            summary.cost.wall_seconds = start.elapsed().as_secs_f64();
            Ok(Joined { model, summary })
        })
    }
}

/// As many rounds as the run's own clients were drawn for.
fn own_rounds(settings: &Settings, download: &Download) -> usize {
    ((settings.training.rounds as f32 * download.participation).round() as usize).max(1)
}

/// Gives the client after its rounds, and the message that its model is made from.
fn train_newcomer(
    settings: &Settings,
    shared: &mut SharedState,
    division: &Division,
    new_classes: Vec<String>,
    runtime: &Runtime,
) -> Result<(Client, Vec<u8>)> {
    let added = new_classes.len();
    shared.agreement.classes.extend(new_classes);
    let blueprint = Arc::new(Blueprint::new(settings, shared.agreement.clone())?);
    let outliers = OutlierSamples::given(division.outliers.clone());
    let mut client = Client::new(blueprint.clone(), division.clients[0].clone(), outliers)?;
    if added > 0 {
        // What a regularizer broadcast is tied to the old number of classes.
        shared.tensors.retain(|name, _| !name.starts_with(BROADCAST));
        for entry in blueprint.declaration.entries.iter().filter(|entry| entry.role.section == Section::Out) {
            for (_, matrix) in shared.tensors.iter_mut().filter(|(name, _)| name.ends_with(&entry.name)) {
                *matrix = matrix.beside(&Matrix::filled(matrix.rows(), added, 0.0));
            }
        }
        let result = archive::encode(&shared.download, &shared.tensors)?;
        shared.tensors.extend(client.with_trained_out_layers(&result, NEW_CLASS_EPOCHS, runtime)?);
    }
    // Each round starts from the same shared weights, and only what is private moves on.
    let rounds = if client.has_private_weights() { own_rounds(settings, &shared.download) } else { 0 };
    runtime.stage("training", rounds);
    for round in (0..rounds).map(|own| own * settings.training.rounds / rounds) {
        client.train(&archive::encode(&Download { round, ..shared.download.clone() }, &shared.tensors)?, runtime)?;
        runtime.advance()?;
    }
    Ok((client, archive::encode(&shared.download, &shared.tensors)?))
}

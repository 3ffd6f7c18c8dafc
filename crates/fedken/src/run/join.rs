//! A new client's model from a finished run, without the others training again.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::{Run, advice, alone_at_site, divide_site};
use crate::client::{BROADCAST, Client, Download, Finishing, OutlierSamples, RunPlan, SharedState};
use crate::config::Meaning::Joining;
use crate::data::Division;
use crate::engine::Matrix;
use crate::evaluation::{ClientSummary, Summary, Tabulation, TestSets};
use crate::model::Section;
use crate::predictor::SiteModel;
use crate::settings::Settings;
use crate::support::error::refuse;
use crate::support::text::listed;
use crate::unknown::Pool;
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

impl Run {
    /// Calibration scores for a small client to borrow, where the run pooled none but its models are at hand.
    fn stored_scores(&self, runtime: &Runtime) -> Result<Pool> {
        let (models, mut pool) = (self.models()?, Pool::default());
        for index in (0..self.summary().client_count().min(MOST_LENDERS)).filter(|&index| models.path(index).exists()) {
            pool.add(self.model_at(index, runtime)?.detector.calibration.scores().map(<[f64]>::to_vec).collect());
        }
        Ok(pool)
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
            if !Joining.of(key) {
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
        let mut shared = self.shared()?;
        runtime.install(|| {
            let reader = settings.reader().for_model(&shared.agreement.preprocessing);
            let mut dataset = reader.site(data, client, runtime)?;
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
            let test_sets = TestSets::new(&settings.detection, &division, &reader, &random, runtime)?;
            let mut notes = [division.dataset.notes.clone(), advice::about_samples(&division, &test_sets)].concat();
            notes.extend(advice::about_wild_cells(&division, settings.data.scales_robustly));
            notes.extend(test_sets.skipped.iter().map(ToString::to_string));

            let new: Vec<String> =
                own.own_class_names().into_iter().filter(|class| !shared.agreement.classes.contains(class)).collect();
            if !new.is_empty() {
                notes.push(format!(
                    "no client of the run had these classes, so they rest on this one's data alone: {}",
                    listed(&new)
                ));
            }
            if settings.detection.borrows(own) && shared.pools.is_empty() {
                shared.pools = vec![self.stored_scores(runtime)?];
            }
            let (plan, newcomer) = train_newcomer(&settings, &mut shared, &division, new, runtime)?;
            let finishing = Finishing::new(&plan, own, &shared, runtime);
            let model = finishing.model(|| Ok(Arc::new(newcomer)))?;
            let fit = finishing.fit(&model, || finishing.profiles(&model).map(Arc::new))?;
            let (model, detectors) = finishing.complete(model, fit);
            notes.extend(model.warning());
            runtime.tell(&notes);
            let results = ClientSummary {
                own_weight: finishing.own_weight()?,
                alone_accuracy: alone_at_site(&settings, &division, own_rounds(&settings, &shared.download), runtime)?,
                ..test_sets.score(0, (&model, &detectors), own, runtime)?
            };
            let training = Summary { notes, skipped: test_sets.skipped, ..Summary::of_model(&model) };
            let (mut summary, _) = Tabulation::of([results]).finish(training, &settings.detection);
            summary.cost.wall_seconds = start.elapsed().as_secs_f64();
            Ok(Joined { model, summary })
        })
    }
}

/// As many rounds as the run's own clients were drawn for.
fn own_rounds(settings: &Settings, download: &Download) -> usize {
    ((settings.training.rounds as f32 * download.participation).round() as usize).max(1)
}

/// Gives the client after its rounds, and makes `shared` fit its classes.
fn train_newcomer(
    settings: &Settings,
    shared: &mut SharedState,
    division: &Division,
    new_classes: Vec<String>,
    runtime: &Runtime,
) -> Result<(Arc<RunPlan>, Client)> {
    let (added, data) = (new_classes.len(), division.clients[0].clone());
    shared.agreement.classes.extend(new_classes);
    shared.class_sums = shared.class_sums.take().map(|sums| sums.widened(shared.agreement.classes.len()));
    shared.absent.push(data.name.clone());
    let plan = Arc::new(RunPlan::new(settings, shared.agreement.clone())?);
    let (mut client, result) =
        (Client::new(plan.clone(), data, OutlierSamples::given(division.outliers.clone())), &mut shared.download);
    if settings.training.rounds == 0 {
        return Ok((plan, client));
    }
    if added > 0 {
        for entry in plan.routes.entries.iter().filter(|entry| entry.role.section == Section::Out) {
            for (_, matrix) in result.tensors.iter_mut().filter(|(name, _)| name.ends_with(&entry.name)) {
                *matrix = matrix.beside(&Matrix::filled(matrix.rows(), added, 0.0));
            }
        }
    }
    if settings.ensemble().is_some() {
        return Ok((plan, client));
    }
    if added > 0 {
        // What a regularizer broadcast is tied to the old number of classes.
        result.tensors.retain(|name, _| !name.starts_with(BROADCAST));
        let trained = client.with_trained_out_layers(result, NEW_CLASS_EPOCHS, runtime)?;
        result.tensors.extend(trained);
    }
    // Each round starts from the same shared weights, and only what is private moves on.
    let rounds = if client.has_private_weights() { own_rounds(settings, result) } else { 0 };
    runtime.monitor.stage("training", rounds);
    for round in (0..rounds).map(|own| own * settings.training.rounds / rounds) {
        client.train(&Download { round, ..result.clone() }, runtime)?;
        runtime.monitor.advance()?;
    }
    Ok((plan, client))
}

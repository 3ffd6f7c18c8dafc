//! A finished run.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::{Fingerprint, Folder, Job};
use crate::config::{Config, Settings};
use crate::data::Dataset;
use crate::evaluation::{SiteModel, Summary};
use crate::model::Pretrained;
use crate::support::text::listed;
use crate::unknown::NamedDetector;
use crate::{Error, Result, Runtime};

/// A finished run in its folder.
#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) folder: Folder,
    pub(super) inputs: Fingerprint,
    summary: Summary,
    pretrained: OnceLock<Result<Option<Arc<Pretrained>>>>,
}

impl Run {
    /// Opens the folder that [`train`](crate::train) wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let folder = Folder(path.as_ref().to_owned());
        Ok(Self { inputs: folder.manifest()?.inputs, summary: folder.summary()?, folder, pretrained: OnceLock::new() })
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.folder.0
    }

    /// Its results.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// A client's model, as it was trained and calibrated.
    pub fn model(&self, client: &str, runtime: &Runtime) -> Result<SiteModel> {
        self.model_with(client, None, None, runtime)
    }

    /// A client's model with another detector or another false-alarm rate. A new detector is
    /// fitted and calibrated on the run's data, which must be where it was.
    pub fn model_with(
        &self,
        client: &str,
        detector: Option<&str>,
        false_alarm_rate: Option<f64>,
        runtime: &Runtime,
    ) -> Result<SiteModel> {
        let index = self.client_index(client)?;
        let mut model = self.model_at(index, runtime)?;
        if let Some(rate) = false_alarm_rate {
            model = model.with_false_alarm_rate(rate)?;
        }
        if let Some(name) = detector.filter(|name| !name.eq_ignore_ascii_case(model.detector())) {
            let mut settings = self.settings(runtime)?;
            settings.detection.detectors = vec![NamedDetector::find(name, &settings.config, &runtime.registry)?];
            settings.detection.false_alarm_rate = model.false_alarm_rate;
            settings.detection.sets.clear();
            settings.detection.voter = None;
            let fits =
                runtime.install(|| self.job(settings, runtime)?.fit(|index| self.model_at(index, runtime), runtime))?;
            model.detector = fits.get(index)?.detectors.swap_remove(0);
        }
        Ok(model)
    }

    pub(super) fn model_at(&self, index: usize, runtime: &Runtime) -> Result<SiteModel> {
        self.check_is_simulated()?;
        let path = self.folder.model_path(index);
        let model = SiteModel::read(&path, self.pretrained()?, &runtime.registry)?;
        if self.summary.clients.get(index).is_none_or(|client| client.weights_sha256 != model.weights_sha256()) {
            return Err(Error::in_file(
                &path,
                "does not hold the weights that the run stored; it is damaged or was replaced",
            ));
        }
        Ok(model)
    }

    pub(crate) fn settings(&self, runtime: &Runtime) -> Result<Settings> {
        self.settings_from(&self.folder.config()?, runtime)
    }

    pub(super) fn settings_from(&self, config: &Config, runtime: &Runtime) -> Result<Settings> {
        let settings = Settings::new(config, &runtime.registry)?;
        Ok(self.pretrained()?.into_iter().fold(settings, Settings::with_pretrained))
    }

    /// The run's own copy, so that it does not depend on a cache or a download.
    fn pretrained(&self) -> Result<Option<Arc<Pretrained>>> {
        let load = |_| Pretrained::load(&self.folder.pretrained_path()).map(Arc::new);
        self.pretrained.get_or_init(|| self.inputs.pretrained.as_ref().map(load).transpose()).clone()
    }

    /// Reads the run's data again, and divides it as it was.
    pub(super) fn job(&self, settings: Settings, runtime: &Runtime) -> Result<Job> {
        let dataset = self.dataset(&settings, runtime)?;
        self.job_on(settings, Arc::new(dataset), runtime)
    }

    pub(crate) fn dataset(&self, settings: &Settings, runtime: &Runtime) -> Result<Dataset> {
        self.check_is_simulated()?;
        let place = format!(
            "the run's data (if it has moved, change its `path` in {})",
            self.path().join("config.toml").display()
        );
        Dataset::read(&settings.data.path, &settings.data.reading, runtime).map_err(|error| error.within(place))
    }

    pub(super) fn job_on(&self, settings: Settings, dataset: Arc<Dataset>, runtime: &Runtime) -> Result<Job> {
        if dataset.fingerprint() != self.inputs.data {
            return Err(Error::in_file(
                &settings.data.path,
                format!(
                    "has changed since the run was trained ({}), so the run's splits no longer fit it",
                    self.inputs.data_difference(&dataset.census())
                ),
            ));
        }
        let job = Job::new(settings, dataset, runtime)?;
        if job.division.fingerprint() != self.inputs.split {
            return Err(Error::in_file(
                self.path(),
                "its config.toml, or a file named there, no longer gives the split that it was trained on",
            ));
        }
        Ok(job)
    }

    /// Scores the stored models with the job's detectors, on the data that they were trained with.
    pub(crate) fn rescore(&self, job: &Job, runtime: &Runtime) -> Result<Summary> {
        let training = Summary { notes: job.notes.clone(), ..self.summary.clone() };
        let model_at = |index| self.model_at(index, runtime);
        let mut summary = job.score(training, &job.fit(model_at, runtime)?, model_at, runtime)?;
        summary.keep_from(&self.summary);
        Ok(summary)
    }

    fn check_is_simulated(&self) -> Result<()> {
        match self.inputs.is_of_deployment() {
            true => {
                Err(Error::in_file(self.path(), "is a coordinator's run, and the data and the models are at the sites"))
            }
            false => Ok(()),
        }
    }

    fn client_index(&self, client: &str) -> Result<usize> {
        let names = || self.summary.clients.iter().map(|client| client.info.name.as_str());
        let missing =
            || Error::in_file(self.path(), format!("has no client `{client}`; its clients are {}", listed(names())));
        names().position(|name| name == client).ok_or_else(missing)
    }
}

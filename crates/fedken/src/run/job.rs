//! Settings and data, brought together and checked, before anything is trained or written.

use std::sync::Arc;

use super::{Fingerprint, advice};
use crate::config::Settings;
use crate::data::{Dataset, Division, Part, Unlabelled};
use crate::evaluation::{Cost, Exam, Fits, SiteModel, Summary};
use crate::federation::{Shared, Simulator};
use crate::support::parallel;
use crate::unknown::regularizer::Outliers;
use crate::{Result, Runtime};

/// Up to this many training samples, clients also train alone unless told not to.
const SMALL_DATA: usize = 10_000;

pub struct Job {
    pub settings: Settings,
    pub division: Division,
    /// Before the first round.
    pub simulator: Simulator,
    pub exam: Exam,
    pub notes: Vec<String>,
}

impl Job {
    pub fn read(settings: Settings, runtime: &Runtime) -> Result<Self> {
        let dataset = Dataset::read(&settings.data.path, &settings.data.reading, runtime)?;
        Self::new(settings, Arc::new(dataset), runtime)
    }

    pub fn new(settings: Settings, dataset: Arc<Dataset>, runtime: &Runtime) -> Result<Self> {
        let division = divide(&settings, dataset, runtime)?;
        let simulator = Simulator::new(&settings, &division)?;
        let exam = Exam::new(
            &settings.detection,
            &division,
            &settings.data.reading.beside(&division.dataset.inputs),
            &settings.random(),
            runtime,
        )?;
        let mut notes = [&settings.notes[..], &division.dataset.notes, &division.notes].concat();
        notes.extend(exam.skipped.iter().map(ToString::to_string));
        notes.extend(advice::before_training(&settings, &division, &simulator, &exam));
        Ok(Self { settings, division, simulator, exam, notes })
    }

    pub fn inputs(&self) -> Fingerprint {
        Fingerprint::of(&self.settings, &self.division, &self.exam)
    }

    /// All that leaves a client.
    pub fn shared(&self) -> Vec<Shared> {
        self.simulator.blueprint.shared(self.division.clients.iter().any(|data| self.settings.detection.borrows(data)))
    }

    pub fn fit(&self, model_at: impl Fn(usize) -> Result<SiteModel> + Sync, runtime: &Runtime) -> Result<Fits> {
        self.settings.detection.fit(&self.division.clients, model_at, &self.settings.random(), runtime)
    }

    /// Scores finished models with the detectors that were fitted to them.
    pub fn score(
        &self,
        training: Summary,
        fits: &Fits,
        model_at: impl Fn(usize) -> Result<SiteModel> + Sync,
        runtime: &Runtime,
    ) -> Result<Summary> {
        runtime.stage("scoring", self.division.clients.len());
        let clients = parallel::map(self.division.clients.iter().enumerate(), |(index, data)| {
            runtime.advance()?;
            self.exam.score(index, (&model_at(index)?, &fits.get(index)?.detectors), data, runtime)
        })?;
        let cost = Cost { detector_bytes_uploaded: fits.bytes_uploaded, ..training.cost };
        let summary = Summary { cost, shared: self.shared(), skipped: self.exam.skipped.clone(), ..training };
        Ok(summary.with_scores(clients, &self.settings.detection))
    }

    pub fn trains_alone_too(&self) -> bool {
        trains_alone_too(&self.settings, &self.division)
    }
}

pub fn divide(settings: &Settings, dataset: Arc<Dataset>, runtime: &Runtime) -> Result<Division> {
    let mut division = Division::new(dataset, &settings.data, &settings.partition, &settings.random())?;
    if let Outliers::File(path) = settings.regularizer.method.outliers() {
        let reading = settings.data.reading.beside(&division.dataset.inputs);
        division.outliers = Some(Arc::new(Unlabelled::read(&path, &reading, runtime)?.inputs));
    }
    Ok(division)
}

pub fn trains_alone_too(settings: &Settings, division: &Division) -> bool {
    let samples: usize = division.clients.iter().map(|client| client.part(Part::Train).len()).sum();
    settings.evaluation.alone.unwrap_or(samples <= SMALL_DATA)
}

//! From what was shared to a client's whole model: networks → detectors → threshold.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::ensemble::{BudgetedEnsemble, SiteEnsemble};
use super::gaussian::OwnGaussians;
use super::{Client, RunPlan, SharedState};
use crate::data::{ClientData, Part};
use crate::engine::{Tensors, bytes_of};
use crate::model::Vote;
use crate::predictor::{Fitted, Profiles, SiteModel};
use crate::unknown::detector::Exchange;
use crate::unknown::statistics::CLASS_STATISTICS;
use crate::unknown::{Calibration, KnownScores, NamedDetector, Pool};
use crate::{Result, Runtime};

/// By detector, the groups of calibration scores: one of all classes, or one per class.
type ScoreGroups = Vec<Vec<Vec<f64>>>;

/// What one client learns after the rounds, before it calibrates.
#[derive(Clone)]
pub struct Fit {
    /// In the order of the settings.
    detectors: Vec<Fitted>,
    vote: Option<Vote>,
    pub scores: ScoreGroups,
}

impl Fit {
    pub fn bytes(&self) -> usize {
        bytes_of(self.detectors.iter().flat_map(|detector| detector.state.values()))
    }
}

pub struct Finishing<'a> {
    plan: &'a RunPlan,
    data: &'a ClientData,
    shared: &'a SharedState,
    runtime: &'a Runtime,
    gaussians: OnceCell<Result<Option<OwnGaussians<'a>>>>,
}

impl<'a> Finishing<'a> {
    pub fn new(plan: &'a RunPlan, data: &'a ClientData, shared: &'a SharedState, runtime: &'a Runtime) -> Self {
        Self { plan, data, shared, runtime, gaussians: OnceCell::new() }
    }

    fn gaussians(&self) -> Result<Option<&OwnGaussians<'a>>> {
        let own = |gaussian| OwnGaussians::new(gaussian, self.plan, self.data, self.shared, self.runtime);
        let found = self.gaussians.get_or_init(|| self.plan.gaussian().map(own).transpose());
        found.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn budgeted(&self) -> Result<Option<BudgetedEnsemble<'a>>> {
        let applies = self.plan.settings.ensemble().and(self.plan.settings.privacy.budget);
        applies.map(|_| BudgetedEnsemble::new(self.plan, self.data, self.shared, self.runtime)).transpose()
    }

    /// How many times it counts its own statistics, under `gaussian`.
    pub fn own_weight(&self) -> Result<Option<f64>> {
        Ok(self.gaussians()?.map(|gaussians| gaussians.own_weight))
    }

    /// Its model, still without a detector. `client` is asked for only if there were rounds.
    pub fn model(&self, client: impl FnOnce() -> Result<Arc<Client>>) -> Result<SiteModel> {
        if let Some(ensemble) = self.plan.settings.ensemble() {
            if let Some(budgeted) = self.budgeted()? {
                return budgeted.model(ensemble, self.shared, self.runtime);
            }
            return SiteEnsemble::new(ensemble, self.plan, self.data, &self.shared.download, self.runtime)?
                .model(self.data);
        }
        match self.gaussians()? {
            Some(gaussians) => gaussians.model(self.plan, &self.data.name),
            None => client()?.finish(&self.shared.download, self.runtime),
        }
    }

    pub fn profiles(&self, model: &SiteModel) -> Result<Profiles> {
        let RunPlan { classes, admission, settings, .. } = self.plan;
        let rules = (settings.privacy.min_count, admission.fewest_in_part);
        Profiles::gather(model, self.data, (classes, rules), &settings.random(), self.runtime)
    }

    /// `profiles` is asked for only if something learns from them, and then once.
    pub fn fit(&self, model: &SiteModel, profiles: impl Fn() -> Result<Arc<Profiles>>) -> Result<Fit> {
        let (detection, gathered) = (&self.plan.settings.detection, OnceCell::new());
        let profiles = || gathered.get_or_init(&profiles).clone();
        let translated = self.budgeted()?.map(|budgeted| budgeted.statistics(self.runtime)).transpose()?.flatten();
        let statistics = self.gaussians()?.map(|gaussians| &*gaussians.statistics).or(translated.as_ref());
        let mut results: BTreeMap<String, Tensors> = BTreeMap::new();
        let mut result_of = |exchange: &dyn Exchange| {
            let description = exchange.description();
            let shared = statistics.filter(|_| description == CLASS_STATISTICS);
            let shared = shared.or(self.shared.results.get(&description).filter(|_| model.common_features));
            if let Some(result) = shared.filter(|result| !result.is_empty()).or(results.get(&description)) {
                return Ok::<_, crate::Error>(result.clone());
            }
            let alone = profiles()?.exchange_alone(exchange)?;
            Ok(results.entry(description).or_insert(alone).clone())
        };
        let own_classes: Vec<String> = model.own_classes().cloned().collect();
        let mut fit = |named: &NamedDetector| {
            let detector = &named.detector;
            let state = match statistics.and_then(|statistics| detector.fit_to_statistics(&own_classes, statistics)) {
                Some(state) => state,
                None if detector.learns() => {
                    let shared = detector.exchange().map_or(Ok(Tensors::new()), |exchange| result_of(&*exchange))?;
                    detector.fit(&profiles()?.fitting(&shared))?
                }
                None => Tensors::new(),
            };
            Ok(Fitted { state, ..Fitted::blank(named.clone()) })
        };
        let detectors = detection.detectors.iter().map(&mut fit).collect::<Result<Vec<_>>>()?;
        // A stored model keeps the vote that it has.
        let voter = detection.voter.as_ref().filter(|_| model.classifier.vote.is_none());
        let vote = voter.map(|voter| voter.fit(&profiles()?.fitting(&result_of(&*voter.statistics)?)));
        Ok(Fit { vote: vote.transpose()?, scores: self.known_scores(model, &detectors)?, detectors })
    }

    fn known_scores(&self, model: &SiteModel, detectors: &[Fitted]) -> Result<ScoreGroups> {
        let (samples, dataset) = (self.data.known(Part::Calibration), &self.data.dataset);
        let (detection, own) = (&self.plan.settings.detection, model.own_classes().cloned().collect::<Vec<_>>());
        let leaves_out = |fitted: &Fitted| detection.leaves_out_for(&fitted.named, self.data);
        let gaussians = self.gaussians()?.filter(|_| detectors.iter().any(leaves_out));
        let left_out =
            gaussians.map(|gaussians| gaussians.distances_left_out(self.plan, self.data, &own)).transpose()?.flatten();
        let groups = |(scores, fitted): (Vec<f64>, &Fitted)| {
            let mut known: KnownScores =
                self.data.own_class_names().into_iter().map(|name| (name, Vec::new())).collect();
            let more = left_out.iter().zip(fitted.named.detector.of_distances().filter(|_| leaves_out(fitted)));
            let more =
                more.flat_map(|((samples, distances), score)| score(distances, own.len()).into_iter().zip(samples));
            for (score, &sample) in scores.into_iter().zip(&samples).chain(more) {
                known.entry(dataset.classes[dataset.class_of(sample)].clone()).or_default().push(score);
            }
            Calibration::groups(known, detection.calibrate_by_class)
        };
        let scores = model.run(&dataset.inputs, &samples, detectors, self.runtime)?.scores;
        Ok(scores.into_iter().zip(detectors).map(groups).collect())
    }

    /// The whole model, and all detectors with their thresholds. The first is the model's own.
    pub fn complete(&self, mut model: SiteModel, fit: Fit) -> Result<(SiteModel, Vec<Fitted>)> {
        let (Fit { mut detectors, vote, scores }, settings, empty) = (fit, &self.plan.settings, Pool::default());
        let assumed = (settings.privacy.is_on() && settings.detection.pool_small_sites).then(Pool::assumed);
        for (index, (detector, own)) in detectors.iter_mut().zip(&scores).enumerate() {
            let (pool, random) =
                (assumed.as_ref().or(self.shared.pools.get(index)).unwrap_or(&empty), settings.random().stream("pool"));
            let rate = settings.detection.false_alarm_rate;
            let calibration = Calibration::new(own, pool, rate, random.stream(&self.data.name));
            let leaves_out = settings.detection.leaves_out_for(&detector.named, self.data);
            detector.calibration = if leaves_out { calibration.with_left_out(rate) } else { calibration };
        }
        model.classifier.vote = model.classifier.vote.or(vote);
        let (min_count, thin_classes) = (Some(settings.privacy.min_count.0), self.plan.thin_classes(self.shared));
        let mut model = SiteModel { detector: detectors[0].clone(), min_count, thin_classes, ..model };
        let statistics = self.gaussians()?.map(|own| &*own.statistics).or(self.shared.results.get(CLASS_STATISTICS));
        let shared = statistics.into_iter().flat_map(Tensors::keys).filter_map(|name| name.strip_prefix("mean/"));
        model.service.other_classes =
            shared.filter(|class| model.own_classes().all(|own| own != class)).map(String::from).collect();
        let (dataset, samples) = (&self.data.dataset, self.data.known(Part::Calibration));
        model.prepare_service(
            (&dataset.inputs, &samples),
            |sample| dataset.person(sample),
            |sample| Some(&dataset.classes[dataset.class_of(sample)]),
            self.runtime,
        )?;
        Ok((model, detectors))
    }
}

//! The order of the steps, which is the same for every backend.

use std::sync::Arc;
use std::time::Instant;

use cpu_time::ProcessTime;

use super::protected::Stage;
use super::steps::{calibrate, columns, finish, hello, histograms, share, statistics, train, validate};
use super::{Backend, Roster, Server};
use crate::client::{Download, RunPlan, SharedState};
use crate::data::Inputs;
use crate::encoder::{Coding, Preprocessing};
use crate::evaluation::{ClientSummary, Guarantee, History, Trace};
use crate::protocol::{Declared, DeclaredStep, Gathering};
use crate::settings::Settings;
use crate::support::text::listed;
use crate::unknown::regularizer::Outliers;
use crate::unknown::statistics::CLASS_STATISTICS;
use crate::{Error, Event, Result, Runtime};

/// A federation whose sites have agreed.
#[derive(Clone)]
pub struct Program {
    pub plan: Arc<RunPlan>,
    pub roster: Roster,
}

/// The coordinator between two rounds.
pub struct Progress {
    pub latest: Server,
    /// The state with the best validation accuracy, if that is the one to keep.
    pub best: Option<(f64, Server)>,
    pub history: History,
}

impl Progress {
    pub fn kept(&self) -> &Server {
        self.best.as_ref().map_or(&self.latest, |(_, best)| best)
    }
}

/// What the steps between the rounds and the last one gave.
pub struct Gathered {
    pub shared: SharedState,
    /// That sites sent for detectors and thresholds.
    pub bytes: u64,
}

impl Program {
    pub fn new(settings: &Settings, roster: Roster) -> Result<Self> {
        Ok(Self { plan: Arc::new(RunPlan::new(settings, roster.agreement.clone())?), roster })
    }

    /// For a simulation, whose sites have one table between them. Noise can make a column of text look like numbers.
    pub fn fitted_to(mut self, inputs: &Inputs) -> Result<Self> {
        if self.plan.settings.privacy.budget.is_none() {
            return Ok(self);
        }
        self.roster.agreement.preprocessing = self.plan.preprocessing.fitted_to(inputs);
        Self::new(&self.plan.settings, self.roster)
    }

    /// What its protections promise, if it has any.
    pub fn guarantee(&self, is_real: bool) -> Option<Guarantee> {
        Guarantee::of(&self.plan.settings, &self.declarations(), self.roster.members.len(), is_real)
    }

    /// Every step that it asks, in order, with all that leaves a site.
    pub fn declarations(&self) -> Vec<DeclaredStep> {
        let mut steps = Self::steps_of(&self.plan, self.roster.columns, !self.roster.lenders.is_empty());
        steps.splice(1..1, self.roster.counts.iter().cloned());
        steps
    }

    /// The same without the counts, for a table or features of so many columns, and with or without sites that lend their scores.
    pub fn steps_of(plan: &RunPlan, columns: Option<usize>, has_lenders: bool) -> Vec<DeclaredStep> {
        let settings = &plan.settings;
        let table = if let Preprocessing::Columns(columns) = &plan.preprocessing { Some(columns) } else { None };
        let columns = columns.filter(|_| settings.kept_preprocessing().is_none());
        let has_categories =
            table.iter().copied().flatten().any(|column| matches!(column.coding, Coding::Category { .. }));
        let mut hello = hello::declare(settings, table.is_some(), has_categories);
        if plan.routes.publishes() {
            // What a site publishes goes to its peers under its name and with its classes.
            hello.sends[0].shared.how = "published".into();
        }
        let pools_data = settings.algorithm.method.pools_data();
        let raw =
            DeclaredStep::new("pool", [Declared::new(Gathering::Collect, "its training samples and labels", "raw")]);
        let histograms =
            |is_second| table.and(columns).and_then(|width| histograms::declare(settings, width, is_second));
        let steps = [
            Some(hello),
            columns.and_then(|width| columns::declare(settings, width)),
            histograms(false),
            histograms(true),
            (pools_data || settings.regularizer.method.outliers() == Outliers::ExternalClasses).then_some(raw),
            train::declare(plan).filter(|_| !pools_data),
            validate::declare(settings, settings.evaluation.tests_after(settings.training.rounds)),
            statistics::declare(plan),
        ];
        let last = [calibrate::declare(settings).filter(|_| has_lenders), Some(finish::declare(settings))];
        steps
            .into_iter()
            .flatten()
            .chain(share::declare(plan).into_values())
            .chain(last.into_iter().flatten())
            .chain(Stage::declare_all().into_iter().filter(|_| settings.privacy.secure_sum))
            .collect()
    }

    /// Before the first round.
    pub fn start(&self) -> Progress {
        let pools_data = self.plan.settings.algorithm.method.pools_data();
        let members = if pools_data { self.roster.pooled() } else { self.roster.members.clone() };
        Progress { latest: Server::new(self.plan.clone(), members), best: None, history: History::default() }
    }

    /// Runs the rounds that are left. If one fails, `progress` is as it was before that round.
    pub fn run_rounds(
        &self,
        backend: &mut dyn Backend,
        progress: &mut Progress,
        stage: &str,
        runtime: &Runtime,
        mut after_round: impl FnMut(&Progress) -> Result<()>,
    ) -> Result<()> {
        self.announce_rounds(progress, stage, runtime);
        while self.has_rounds_left(progress) {
            self.run_round(backend, progress, runtime)?;
            after_round(progress)?;
            runtime.monitor.advance()?;
        }
        Ok(())
    }

    pub fn announce_rounds(&self, progress: &Progress, stage: &str, runtime: &Runtime) {
        if let rounds @ 1.. = self.plan.settings.training.rounds {
            runtime.monitor.stage(stage, rounds);
            runtime.monitor.emit(Event::Advanced(progress.latest.round as u64));
        }
    }

    pub fn has_rounds_left(&self, progress: &Progress) -> bool {
        progress.latest.round < self.plan.settings.training.rounds && !progress.history.has_converged()
    }

    pub fn run_round(&self, backend: &mut dyn Backend, progress: &mut Progress, runtime: &Runtime) -> Result<()> {
        let (rounds, evaluation) = (self.plan.settings.training.rounds, &self.plan.settings.evaluation);
        let Some(declared) = train::declare(&self.plan) else { return Ok(()) };
        let (start, processor, mut next) = (Instant::now(), ProcessTime::now(), progress.latest.clone());
        let round = next.round + 1;
        let in_round = |error: Error| error.within(format!("round {round}"));
        let (totals, inbox) = train::run(backend, &declared, &next).map_err(in_round)?;
        let mut trace = next.end_round(&declared, &totals, inbox).map_err(in_round)?;
        let cpu_seconds = processor.elapsed().as_secs_f64();
        trace.seconds = start.elapsed().as_secs_f64();
        if evaluation.validates_after(round, rounds) {
            validate::run(backend, &next, &mut trace).map_err(in_round)?;
        }
        if let Some(accuracy) = trace.validation_accuracy {
            runtime.monitor.emit(Event::Validated(accuracy));
            if evaluation.keep_best && progress.best.as_ref().is_none_or(|(record, _)| accuracy > *record) {
                progress.best = Some((accuracy, next.clone()));
            }
        }
        progress.history.count_uploads(&totals);
        progress.history.cpu_seconds += cpu_seconds;
        progress.history.traces.push(trace);
        progress.latest = next;
        backend.end_round(progress)
    }

    /// All that sites work out together after the rounds that gave `result`.
    pub fn gather(
        &self,
        backend: &mut dyn Backend,
        result: Download,
        history: &mut History,
        runtime: &Runtime,
    ) -> Result<Gathered> {
        let (plan, members) = (&self.plan, &self.roster.members);
        let mut shared = SharedState::new(plan.agreement(), result);
        if let Some(declared) = statistics::declare(plan) {
            let (start, processor) = (Instant::now(), ProcessTime::now());
            let totals = statistics::run(backend, &declared, plan, members, runtime)?;
            let absent = (0..members.len()).filter(|site| totals.sites.binary_search(site).is_err());
            shared.absent = absent.map(|site| members[site].name.clone()).collect();
            let (sums, pooled) = statistics::absorb(plan, &totals).unzip();
            shared.class_sums = sums;
            shared.results.extend(pooled.flatten().map(|pooled| (CLASS_STATISTICS.to_owned(), pooled)));
            history.count_uploads(&totals);
            history.cpu_seconds += processor.elapsed().as_secs_f64();
            let images = totals.sites.iter().map(|&site| members[site].samples as u64).sum();
            history.exchange = Some(Trace { images, seconds: start.elapsed().as_secs_f64(), ..Trace::default() });
        }
        let mut bytes = share::run(backend, plan, &mut shared, runtime)?;
        if let Some(declared) = calibrate::declare(&plan.settings).filter(|_| !self.roster.lenders.is_empty()) {
            bytes += calibrate::run(backend, &declared, (plan, &self.roster.lenders), &mut shared, runtime)?;
        }
        Ok(Gathered { shared, bytes })
    }

    /// Has each of `sites` make its model, and hands over the results of any that does not keep them. Gives those that answered.
    pub fn finish(
        &self,
        backend: &mut dyn Backend,
        shared: &SharedState,
        sites: Vec<usize>,
        mut collect: impl FnMut(usize, ClientSummary) + Send,
        runtime: &Runtime,
    ) -> Result<Vec<usize>> {
        let collect = |site, results: Option<_>| results.into_iter().for_each(|results| collect(site, results));
        finish::run(backend, (&self.plan, &self.roster.members), shared, sites, collect, runtime)
    }

    /// What the user should know of the totals.
    pub fn notes(&self, shared: &SharedState) -> Vec<String> {
        let has_budget = self.plan.settings.privacy.budget.is_some();
        let thin = self.plan.thin_classes(shared);
        let about_thin = format!(
            "the shared means of these classes rest on under three samples, and so all but show them: {}. A higher \
             `privacy.min_count` leaves such classes out",
            listed(&thin)
        );
        let about_absent = format!("the class statistics lack those of {}; see faults.jsonl", listed(&shared.absent));
        [
            self.about_noise(shared).filter(|_| has_budget),
            (!thin.is_empty() && shared.class_sums.is_some() && !has_budget).then_some(about_thin),
            (!shared.absent.is_empty()).then_some(about_absent),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// What the noise has hidden.
    fn about_noise(&self, shared: &SharedState) -> Option<String> {
        let columns = match (&self.plan.preprocessing, self.roster.columns) {
            (Preprocessing::Columns(used), Some(all)) if used.len() < all => {
                Some(format!("{} of the {all} columns", all - used.len()))
            }
            _ => None,
        };
        let counts = shared.class_sums.iter().flat_map(|sums| sums.counts.iter().zip(&self.plan.classes));
        let classes = listed(counts.filter(|(count, _)| **count == 0.0).map(|(_, class)| class));
        let hidden: Vec<String> =
            columns.into_iter().chain((!classes.is_empty()).then(|| format!("the classes {classes}"))).collect();
        (!hidden.is_empty()).then(|| {
            format!(
                "there are too few samples to show {} through the noise, so the shared model lacks them. A larger \
                 `privacy.epsilon` helps, and so do secure sums with `privacy.dropouts` = 0",
                hidden.join(" and ")
            )
        })
    }
}

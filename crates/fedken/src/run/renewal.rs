//! Models that follow the minimum count, from a run that was stored before there was one.

use std::sync::Arc;

use super::{Job, Run};
use crate::client::{RunPlan, SharedState};
use crate::config::Config;
use crate::data::{ClientData, Grouping, Part};
use crate::encoder::{Coding, Preprocessing};
use crate::federation::Gathered;
use crate::predictor::{Fitted, SiteModel};
use crate::privacy::MinCount;
use crate::settings::Settings;
use crate::simulation::Simulator;
use crate::store::migration;
use crate::unknown::statistics::CLASS_STATISTICS;
use crate::{ClientSummary, ErrorKind, Result, Runtime};

const EARLIER: &str = "the run is from before `privacy.min_count`";

/// Whether a model is nothing but networks that were trained in rounds.
fn is_of_networks(model: &SiteModel) -> bool {
    model.rounds > 0 && model.classifier.companions.is_none()
}

impl Run {
    /// The client's model made again under the rule. Networks stay as they are, and what is quick to learn is learned
    /// again. Unless another detector `is_asked_for`, it does what it can without the run's data.
    pub(super) fn renewed(
        &self,
        stored: SiteModel,
        index: usize,
        settings: Settings,
        is_asked_for: bool,
        runtime: &Runtime,
    ) -> Result<SiteModel> {
        let made = self.job(settings, runtime).and_then(|job| {
            runtime.tell(&[format!("{EARLIER}, so the model is made again under that rule")]);
            self.made_again(job, index, is_of_networks(&stored), runtime)
        });
        match made {
            Err(error) if error.kind() == ErrorKind::Input && !is_asked_for => {
                runtime.tell(&[format!("{EARLIER}, and cannot be made again: {error}")]);
                self.without_data(stored, index, runtime)
            }
            made => made,
        }
    }

    fn made_again(&self, job: Job, index: usize, keeps_networks: bool, runtime: &Runtime) -> Result<SiteModel> {
        let privacy = &job.settings.privacy;
        if keeps_networks {
            let stored = |index| {
                let mut model = self.model_at(index, runtime)?;
                // A vote is a linear function of the class means, and so could show one of few people.
                let has_scarce = !job.division.clients[index].scarce_classes(privacy.min_count.0).is_empty();
                model.classifier.vote.take_if(|_| has_scarce);
                model.service = Default::default();
                Ok(SiteModel { preprocessing: job.program.plan.preprocessing.clone(), ..model })
            };
            let finish = |simulator: &Simulator, gathered: &Gathered| job.model_of(index, simulator, gathered, runtime);
            return self.replay_on(&stored, &job, finish, runtime);
        }
        // Asking again would spend the budget again.
        if privacy.budget.is_some() {
            let gathered = Gathered { shared: self.shared()?, bytes: 0 };
            return job.model_of(index, &job.simulator(runtime), &gathered, runtime);
        }
        let (mut settings, name) = (job.settings.for_accuracy(&runtime.registry)?, &job.division.clients[index].name);
        settings.detection = job.settings.detection.clone();
        let job = Job::new(settings, Arc::clone(&job.division.dataset), runtime)?;
        let (simulator, mut progress) = (job.simulator(runtime), job.program.start());
        job.program.run_rounds(&mut simulator.backend(), &mut progress, "training again", runtime, |_| Ok(()))?;
        let gathered =
            job.program.gather(&mut simulator.backend(), progress.kept().result()?, &mut progress.history, runtime)?;
        let index = job.division.clients.iter().position(|client| client.name == *name).unwrap_or(index);
        job.model_of(index, &simulator, &gathered, runtime)
    }

    /// Networks, with a detector of the shared statistics and no threshold. Any other model stays as it is, and so
    /// cannot be written.
    fn without_data(&self, mut stored: SiteModel, index: usize, runtime: &Runtime) -> Result<SiteModel> {
        let (shared, follows_rule) = self.disclosable_shared(runtime)?;
        if !follows_rule || !stored.thin_classes.is_empty() || !is_of_networks(&stored) {
            return Ok(stored);
        }
        // Of a class's samples in all parts, at least half are trained on.
        let is_common = |own: &ClientSummary| own.info.counts.values().all(|&count| count >= 2 * MinCount::default().0);
        stored.classifier.vote.take_if(|_| !self.summary().clients.get(index).is_some_and(is_common));
        let own: Vec<String> = stored.own_classes().cloned().collect();
        let [distance, energy] =
            ["class-distance", "energy"].map(|name| runtime.registry.detector(name, &Config::default()));
        let distance = distance?;
        let statistics = shared.results.get(CLASS_STATISTICS).filter(|_| stored.common_features);
        let detector = match statistics.and_then(|all| distance.detector.fit_to_statistics(&own, all)) {
            Some(state) => Fitted { state, ..Fitted::blank(distance) },
            None => Fitted::blank(energy?),
        };
        let preprocessing =
            stored.preprocessing.clone().naming_only(|column, name| shared.agreement.preprocessing.names(column, name));
        Ok(SiteModel {
            detector,
            preprocessing,
            service: Default::default(),
            min_count: Some(stored.rule().0),
            ..stored
        })
    }

    /// What the sites worked out together, under the rule as far as that can be told, and whether it can.
    pub(super) fn disclosable_shared(&self, runtime: &Runtime) -> Result<(SharedState, bool)> {
        let (mut shared, settings) = (self.shared()?, self.settings_under_rule(runtime)?);
        if migration::follows_min_count(&self.manifest) || settings.privacy.budget.is_some() {
            return Ok((shared, true));
        }
        let rule = settings.privacy.min_count;
        let plan = RunPlan::new(&settings, shared.agreement.clone())?;
        let rows = plan.class_counts(&shared).map(|counts| counts.iter().sum::<f64>());
        let mut people = rows.unwrap_or(self.summary().clients.iter().map(|client| client.info.train as f64).sum());
        // The statistics count rows, so only the data can tell how many people those are.
        let mut is_known = matches!(settings.data.reading.grouping, Grouping::None);
        let mut rare = Vec::new();
        if !is_known && let Ok(Job { division, program, .. }) = self.job(settings.clone(), runtime) {
            let count = |own: &ClientData| own.dataset.people(own.part(Part::Train).to_vec()) as f64;
            (people, is_known) = (division.clients.iter().map(count).sum(), true);
            shared.agreement.preprocessing = program.plan.agreement().preprocessing;
            let mut counts = vec![0.0; division.dataset.classes.len()];
            for (class, samples) in division.clients.iter().flat_map(|own| own.training_by_class()) {
                counts[class] += division.dataset.people(samples) as f64;
            }
            let classes = division.dataset.classes.iter().zip(counts);
            rare.extend(classes.filter(|&(_, count)| !rule.is_met(count)).map(|(class, _)| class.clone()));
        } else if let Preprocessing::Columns(columns) = &mut shared.agreement.preprocessing {
            let center = shared.results.get(CLASS_STATISTICS).map_or(Vec::new(), |all| all["center"].to_vec());
            let mut start =
                center.len().checked_sub(columns.iter().map(|column| column.width()).sum()).filter(|_| people > 0.0);
            for column in columns {
                is_known &= start.is_some() || !matches!(column.coding, Coding::Category { .. });
                column.forget_names(|place, _| {
                    start.is_none_or(|start| rule.is_met((f64::from(center[start + place]) * people).round()))
                });
                start = start.map(|start| start + column.width());
            }
        }
        let plan = RunPlan::new(&settings, shared.agreement.clone())?;
        plan.strategy().limit_statistics(&plan, &mut shared, people, &rare);
        Ok((shared, is_known))
    }
}

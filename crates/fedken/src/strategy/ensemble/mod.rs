//! The default for tables: a linear model, boosted trees and a network, each in a shared form and in a site's own,
//! which every site weighs by cross-validation.
//!
//! Each model is held once for every fold, and that copy never sees the fold's rows at any site. So a site can score
//! it honestly on those rows, shared part included. The copies are averaged for prediction.

mod bins;
mod boosting;
mod budgeted;
mod candidates;
mod coordination;
mod descent;
mod linear;
mod networks;
mod round;
mod rows;
mod shared;
mod site;
#[cfg(test)]
mod tests;
mod trees;

use bins::Bins;
use boosting::{Booster, Growth};
use budgeted::BudgetedEnsemble;
use coordination::Coordination;
use linear::{Penalty, Regression, mean_over_folds};
use rows::{FOLDS, Rows};
use shared::{Family, SharedModels, Summands};
use site::{Adapted, SiteEnsemble, Sum, stopping_early};

use super::gaussian::{ClassTotals, check_width, totals};
use super::interface::share_nothing;
use super::neural::check_foreign;
use super::{Rounds, Strategy};
use crate::algorithm::{ModelSpec, Sharing, Start};
use crate::client::{Client, ClientContext, Download, OwnStatistics, RunPlan, SharedState, Update};
use crate::config::{Config, Method};
use crate::data::ClientData;
use crate::engine::{Shapes, Tensors};
use crate::federation::{Query, RoundEnd};
use crate::model::{Architecture, Role, Shape, mlp};
use crate::predictor::SiteModel;
use crate::settings::Settings;
use crate::targets::Logits;
use crate::{Result, Runtime};

/// The beginnings of the keys for which it has its own way.
const UNUSED: [&str; 14] = [
    "algorithm.statistics_vote",
    "evaluation.every",
    "evaluation.keep",
    "evaluation.test_from_round",
    "server.aggregator",
    "server.clip",
    "server.trim",
    "training.augment",
    "training.clients_per_round",
    "training.drop_last",
    "training.fewest_steps",
    "training.fine_tune",
    "training.logit_norm",
    "unknown.regularizer",
];

pub fn method() -> Method<dyn Strategy> {
    let description =
        "for tables: a linear model, boosted trees and a network, which each site weighs by cross-validation";
    Method::strategy("ensemble", description, |options| {
        let (mut shares, names) = ([false; 3], Family::ALL.map(|family| (family.name(), family)));
        for word in options.list("shares")?.into_iter().filter(|word| word != "none") {
            shares[options.pick("shares", &word, &names)? as usize] = true;
        }
        let shares_statistics = options.all().flag("unknown.share_statistics")?;
        [Family::Linear, Family::Trees].into_iter().for_each(|family| shares[family as usize] &= shares_statistics);
        let is_budgeted = options.all().has("privacy.epsilon");
        if is_budgeted && (shares[Family::Trees as usize] || shares[Family::Network as usize]) {
            return Err(options.invalid("shares", "a budget covers only the linear model; leave it out"));
        }
        Ok(Ensemble { shares, is_budgeted, network: mlp::without_norm(&options.all())? })
    })
    .key("shares", "linear,trees,network", "the models that sites train together; each also trains all three by itself")
    .implies_under_budget("algorithm.shares", "linear")
    .implies("data.validation", "0")
    .implies("evaluation.alone", "true")
    .implies("training.rounds", "20")
    .implies("training.optimizer", "adam")
    .implies("training.learning_rate", "0.003")
    .implies("training.local_epochs", "4")
    .implies("training.batch_size", "64")
    .implies("training.schedule", "constant")
    .implies("server.optimizer", "momentum")
    .implies("server.momentum", "0.4")
}

pub struct Ensemble {
    shares: [bool; 3],
    /// Under a privacy budget it has no rounds, and asks once for the totals of `gaussian`.
    is_budgeted: bool,
    network: Architecture,
}

impl Ensemble {
    fn shares(&self, family: Family) -> bool {
        self.shares[family as usize]
    }
}

impl Strategy for Ensemble {
    fn queries(&self) -> Vec<Box<dyn Query>> {
        let totals = || Box::new(ClassTotals { pooled: None }) as _;
        (self.is_budgeted && self.shares(Family::Linear)).then(totals).into_iter().collect()
    }

    fn personalize(&self, client: &ClientContext) -> Result<SiteModel> {
        let ClientContext { plan, data, shared, runtime, .. } = *client;
        match self.is_budgeted {
            true => BudgetedEnsemble::new(client)?.model(self),
            false => SiteEnsemble::new(self, plan, data, &shared.download, runtime)?.model(data),
        }
    }

    fn rounds(&self) -> Option<&dyn Rounds> {
        (!self.is_budgeted && self.shares.contains(&true)).then_some(self)
    }

    fn uses(&self, key: &str) -> bool {
        !UNUSED.iter().any(|unused| key.starts_with(unused))
    }

    fn alone(&self, _: &Settings, config: &mut Config) {
        share_nothing(config).set("algorithm.shares", "[]");
    }

    fn check_inputs(&self, settings: &Settings, shape: Shape) -> Result<()> {
        if !shape.is_vector() {
            refuse!(
                "`ensemble` takes tables, vectors or an encoder's features; for images, leave `algorithm.name` out"
            );
        }
        self.queries().iter().try_for_each(|_| check_width(settings, shape))
    }

    fn check(&self, plan: &RunPlan) -> Result<()> {
        check_foreign(&plan.settings, &plan.initial)
    }

    fn advice(&self, plan: &RunPlan) -> Option<String> {
        let classes = plan.classes.len();
        let lacks_trees = self.shares(Family::Trees) && Growth::shared(plan.inputs(), classes).is_none();
        lacks_trees.then(|| format!("{classes} classes are too many for shared trees, so each client has only its own"))
    }

    fn architecture(&self) -> Option<Architecture> {
        Some(self.network.clone())
    }

    fn models(&self) -> Vec<ModelSpec> {
        let of_fold =
            |fold| ModelSpec { name: format!("fold-{fold}"), ..ModelSpec::new("each fold's network,", Start::Common) };
        (1..=FOLDS).map(of_fold).collect()
    }

    fn sharing(&self, _: usize, _: Role) -> Sharing {
        Sharing::averaged_if(self.shares(Family::Network))
    }

    fn has_common_features(&self, _: &RunPlan) -> bool {
        self.shares(Family::Network)
    }

    fn cross_validates(&self) -> bool {
        true
    }

    fn has_costly_models(&self, _: &RunPlan) -> bool {
        true
    }

    fn own_statistics(&self, client: &ClientContext) -> Result<Option<Box<dyn OwnStatistics>>> {
        let statistics = self.is_budgeted.then(|| BudgetedEnsemble::new(client)?.statistics()).transpose()?;
        Ok(statistics.flatten().map(|statistics| Box::new(statistics) as _))
    }

    fn class_counts(&self, plan: &RunPlan, shared: &SharedState) -> Option<Vec<f64>> {
        totals(plan, shared).map(|totals| totals.counts.as_slice().to_vec())
    }

    fn has_global_model(&self, _: &RunPlan) -> bool {
        self.shares.contains(&true)
    }

    fn global_model(&self, plan: &RunPlan, shared: &SharedState) -> Result<SiteModel> {
        self.shared_sum(plan, shared)
    }
}

impl Rounds for Ensemble {
    fn sums(&self, plan: &RunPlan) -> Vec<(String, Shapes)> {
        Summands::declared(self, plan.inputs(), plan.classes.len())
    }

    fn train(&self, client: &mut Client, download: &Download, runtime: &Runtime) -> Result<Update> {
        let update = SiteEnsemble::new(self, &client.plan, &client.data, download, runtime)?.update()?;
        client.end_round(download.round, &Tensors::new()).map(|()| update)
    }

    fn end_round(&self, end: RoundEnd) -> Result<()> {
        let RoundEnd { plan, round, totals, sums, averaged, memory, broadcast, trace } = end;
        let (width, classes, rule) = (plan.inputs(), plan.classes.len(), plan.settings.privacy.min_count);
        let mut shared = SharedModels::read(self, broadcast, width, classes)?;
        let mut coordination = Coordination { memory, width, classes, rule };
        coordination.advance(&mut shared, averaged, (&sums, &totals.sites), (&plan.settings.random(), round));
        (*broadcast, trace.converged) = (shared.to_tensors(), !shared.is_learning.contains(&true));
        trace.loss = shared.losses.into_iter().filter(|loss| loss.is_finite()).reduce(f64::min).unwrap_or(0.0);
        Ok(())
    }

    fn folds(&self, plan: &RunPlan, data: &ClientData) -> Vec<(usize, usize)> {
        let (samples, rows) = site::blank_rows(plan, data);
        samples.into_iter().zip(rows.folds).collect()
    }

    fn restore_best(&self, memory: &Tensors, averaged: &mut Tensors, broadcast: &mut Tensors) {
        Coordination::go_back(memory, averaged, broadcast);
    }

    fn inherit(&self, plan: &RunPlan, broadcast: &Tensors) -> Result<Tensors> {
        SharedModels::renewed(self, broadcast, plan.inputs(), plan.classes.len()).map(|models| models.to_tensors())
    }
}

//! A client's part in `gaussian`: its sums, and its own model from the totals.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{RunPlan, SharedState};
use crate::algorithm::Classes;
use crate::algorithm::gaussian::{BIAS, ClassSums, FEWEST_TO_WEIGH, Gaussian, LeftOut, MOST_LEFT_OUT, Mixture, WEIGHT};
use crate::data::ClientData;
use crate::encoder::Preprocessing;
use crate::engine::algebra::to_double;
use crate::engine::{Matrix, Tensors};
use crate::model::Network;
use crate::predictor::SiteModel;
use crate::privacy::Unit;
use crate::support::error::refuse;
use crate::unknown::statistics::{view, with_whitened_means};
use crate::{Result, Runtime};

/// The Gaussians as one client sees them.
pub struct OwnGaussians<'a> {
    pub statistics: Cow<'a, Tensors>,
    pub own_weight: f64,
    classes: Classes,
    log_prior: Vec<(usize, f64)>,
    /// The samples behind each class's mean: of all sites, and its own among them.
    counts: Vec<[f64; 2]>,
}

impl RunPlan {
    /// With the shrinkage that suits this run's inputs.
    pub fn gaussian(&self) -> Option<Gaussian> {
        let (given, are_features) =
            (self.settings.gaussian()?, matches!(self.preprocessing, Preprocessing::Features(_)));
        Some(Gaussian { shrinkage: given.shrinkage.or(are_features.then_some(1.0)), ..given })
    }

    /// The sums of the classes that a client has enough samples of to share.
    pub fn shared_sums(&self, data: &ClientData, runtime: &Runtime) -> Result<ClassSums> {
        if let Some(budget) = self.settings.privacy.budget {
            return self.bounded_sums(data, budget.unit, runtime);
        }
        let mut labelled = self.labelled(data);
        let counts = self.site(&labelled).class_counts;
        labelled.retain(|&(_, class)| counts[class] >= self.settings.detection.fewest_shared);
        self.class_sums(data, &labelled, runtime)
    }

    /// Every unit of the data counts as one sample, and no row is longer than the public radius.
    fn bounded_sums(&self, data: &ClientData, unit: Unit, runtime: &Runtime) -> Result<ClassSums> {
        let mut sums = ClassSums::zeros(self.classes.len(), self.preprocessing.shape().size());
        let weights: BTreeMap<usize, f64> = unit.weights(data).into_iter().collect();
        for batch in self.labelled(data).chunks(self.preprocessing.batch_size()) {
            runtime.monitor.check_stop()?;
            let labels = batch.iter().map(|(sample, class)| (*class, weights[sample]));
            sums.add_bounded(self.rows(data, batch)?, labels, self.preprocessing.radius());
        }
        Ok(sums)
    }

    /// The noisy totals as the sums of the other sites. This one knows its own exactly.
    pub(super) fn others_sums(
        &self,
        totals: &ClassSums,
        data: &ClientData,
        shared: &SharedState,
        runtime: &Runtime,
    ) -> Result<ClassSums> {
        if totals.sums.shape() != (self.classes.len(), self.preprocessing.shape().size()) {
            refuse!("the shared sums do not fit the agreed classes and inputs");
        }
        if shared.absent.contains(&data.name) {
            Ok(totals.clone())
        } else {
            Ok(totals.without(&self.shared_sums(data, runtime)?))
        }
    }

    pub(super) fn class_sums(
        &self,
        data: &ClientData,
        labelled: &[(usize, usize)],
        runtime: &Runtime,
    ) -> Result<ClassSums> {
        let mut sums = ClassSums::zeros(self.classes.len(), self.preprocessing.shape().size());
        for batch in labelled.chunks(self.preprocessing.batch_size()) {
            runtime.monitor.check_stop()?;
            sums.add(&self.rows(data, batch)?, batch.iter().map(|&(_, class)| class));
        }
        Ok(sums)
    }

    /// The training samples that a client leaves out in turn.
    fn left_out(&self, data: &ClientData) -> Vec<(usize, usize)> {
        self.settings.random().stream("left out").stream(&data.name).subset(&self.labelled(data), MOST_LEFT_OUT)
    }

    fn rows(&self, data: &ClientData, labelled: &[(usize, usize)]) -> Result<nalgebra::DMatrix<f64>> {
        let samples: Vec<usize> = labelled.iter().map(|&(sample, _)| sample).collect();
        Ok(to_double(&self.preprocessing.batch(&data.dataset.inputs, &samples, None)?))
    }

    /// The statistics that follow from the totals.
    pub fn pooled_statistics(&self, gaussian: Gaussian, totals: &ClassSums) -> Tensors {
        with_whitened_means(gaussian.fit(totals, totals.counts.sum().max(1.0)).to_tensors(&self.classes))
    }

    /// The classifier of these statistics. A class that `log_prior` lacks gets no prior.
    pub(super) fn linear_network(&self, statistics: &Tensors, log_prior: &[(usize, f64)]) -> Result<Network> {
        let (like_weight, like_bias) = self.initial.out_layer();
        let found = |name: &str, like: &Matrix| statistics.get(name).filter(|matrix| matrix.shape() == like.shape());
        let (Some(weight), Some(bias)) = (found(WEIGHT, like_weight), found(BIAS, like_bias)) else {
            refuse!("the shared statistics do not fit the agreed classes and inputs");
        };
        let mut bias = bias.to_vec();
        log_prior.iter().for_each(|&(class, log_prior)| bias[class] += log_prior as f32);
        Ok(self.initial.with_out_layer(weight.clone(), Matrix::row(bias)))
    }

    /// Each of `classes` with the logarithm of its count, or with nothing if classes are to count alike.
    pub(super) fn log_prior(&self, classes: &[usize], count: impl Fn(usize) -> f64) -> Vec<(usize, f64)> {
        let is_balanced = self.settings.training.balance_classes;
        classes.iter().map(|&class| (class, if is_balanced { 0.0 } else { count(class).max(1e-30).ln() })).collect()
    }
}

impl<'a> OwnGaussians<'a> {
    pub fn new(
        gaussian: Gaussian,
        plan: &RunPlan,
        data: &ClientData,
        shared: &'a SharedState,
        runtime: &Runtime,
    ) -> Result<Self> {
        let (labelled, detection) = (plan.labelled(data), &plan.settings.detection);
        let (site, width) = (plan.site(&labelled), plan.preprocessing.shape().size());
        let nothing = || ClassSums::zeros(plan.classes.len(), width);
        let is_noisy = plan.settings.privacy.budget.is_some();
        let totals = match &shared.class_sums {
            Some(totals) if is_noisy => Cow::Owned(plan.others_sums(totals, data, shared, runtime)?),
            Some(totals) => Cow::Borrowed(totals),
            None => Cow::Owned(nothing()),
        };
        if totals.sums.shape() != (plan.classes.len(), width) {
            refuse!("the shared sums do not fit the agreed classes and inputs");
        }
        let took_part = !is_noisy && shared.class_sums.is_some() && !shared.absent.contains(&data.name);
        let is_shared = |class: usize| took_part && site.class_counts[class] >= detection.fewest_shared;
        let counted = |(class, &own): (usize, &usize)| {
            [totals.counts[class] + if is_shared(class) { 0.0 } else { own as f64 }, own as f64]
        };
        let counts: Vec<[f64; 2]> = site.class_counts.iter().enumerate().map(counted).collect();
        let count = |class: usize| counts[class][usize::from(plan.settings.training.masked)];
        let log_prior = plan.log_prior(site.classes.visible(), count);

        let fixed = gaussian.own_weight.or((labelled.len() < FEWEST_TO_WEIGH).then_some(1.0));
        let (sent, kept): (Vec<_>, Vec<_>) = labelled.iter().partition(|&&(_, class)| is_shared(class));
        let pooled = shared.results.get(&detection.class_statistics).filter(|_| kept.is_empty());
        let of = |statistics, own_weight, log_prior| Self {
            statistics,
            own_weight,
            classes: site.classes.clone(),
            log_prior,
            counts: counts.clone(),
        };
        if let Some(pooled) = pooled.filter(|_| fixed == Some(1.0)) {
            return Ok(of(Cow::Borrowed(pooled), 1.0, log_prior));
        }
        let [sent, kept] = [sent, kept].map(|labelled| plan.class_sums(data, &labelled, runtime));
        let mixture = Mixture { totals: &totals, shared: sent?, kept: kept? };
        let weight = match fixed {
            Some(weight) => weight,
            None => {
                let left_out = plan.left_out(data);
                let labels: Vec<usize> = left_out.iter().map(|&(_, class)| class).collect();
                mixture.best_weight(gaussian, (&plan.rows(data, &left_out)?, &labels), &log_prior)
            }
        };
        let own = || Cow::Owned(with_whitened_means(mixture.fit(gaussian, weight).to_tensors(&plan.classes)));
        Ok(of(pooled.filter(|_| weight == 1.0).map_or_else(own, Cow::Borrowed), weight, log_prior))
    }

    /// The samples behind the mean of each class.
    pub fn counts(&self) -> impl Iterator<Item = f64> {
        self.counts.iter().map(|&[all, _]| all)
    }

    /// Some training samples, with a row of squared distances for each as if it had been left out. The columns are
    /// those of a detector's state, in which `own` come first.
    pub fn distances_left_out(
        &self,
        plan: &RunPlan,
        data: &ClientData,
        own: &[String],
    ) -> Result<Option<(Vec<usize>, Matrix)>> {
        let (Some(state), labelled) = (view(own, &self.statistics), plan.left_out(data)) else { return Ok(None) };
        let samples: Vec<usize> = labelled.iter().map(|&(sample, _)| sample).collect();
        let points = (plan.preprocessing.batch(&data.dataset.inputs, &samples, None)? - &state["center"])
            .matmul(&state["whiten"]);
        let weighted = |&[all, own]: &[f64; 2]| all + (self.own_weight - 1.0) * own;
        let (classes, total) = (state["means"].rows(), self.counts.iter().map(weighted).sum());
        let [points, means] = [&points, &state["means"]].map(|rows| to_double(rows).transpose());
        let (left_out, mut kept, mut distances) = (LeftOut { points, means, total }, Vec::new(), Vec::new());
        // A sample's copies are left out with it.
        let (digests, mut copies) = (data.dataset.inputs.digests(), BTreeMap::new());
        plan.labelled(data)
            .into_iter()
            .for_each(|(sample, class)| *copies.entry((digests[sample], class)).or_insert(0.0) += 1.0);
        for (row, &(sample, class)) in labelled.iter().enumerate() {
            let weight = self.own_weight * copies[&(digests[sample], class)];
            let label = own.iter().position(|name| *name == plan.classes[class]);
            if let Some(found) = label
                .and_then(|label| left_out.distances(row, (label, weighted(&self.counts[class])), weight, 0..classes))
            {
                kept.push(sample);
                distances.extend(found.into_iter().map(|distance| distance.min(1e30) as f32));
            }
        }
        Ok((!kept.is_empty()).then(|| Matrix::new(kept.len(), classes, distances)).map(|distances| (kept, distances)))
    }

    pub fn model(&self, plan: &RunPlan, client: &str) -> Result<SiteModel> {
        plan.site_model(client, &[plan.linear_network(&self.statistics, &self.log_prior)?], &self.classes, 0)
    }
}

//! A client's part in `gaussian`: its sums, and its own model from the totals.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{RunPlan, SharedState};
use crate::algorithm::Classes;
use crate::algorithm::gaussian::{BIAS, ClassSums, FEWEST_TO_WEIGH, Gaussian, LeftOut, MOST_LEFT_OUT, Mixture, WEIGHT};
use crate::data::{ClientData, Source};
use crate::encoder::Preprocessing;
use crate::engine::algebra::to_double;
use crate::engine::{Matrix, Tensors};
use crate::model::Network;
use crate::predictor::SiteModel;
use crate::privacy::Unit;
use crate::support::error::refuse;
use crate::unknown::statistics::{CLASS_STATISTICS, view, with_whitened_means};
use crate::{Result, Runtime};

/// The count of a class that is never answered.
const NEVER: f64 = 1e-30;

/// The Gaussians as one client sees them.
pub struct OwnGaussians<'a> {
    pub statistics: Cow<'a, Tensors>,
    pub own_weight: f64,
    classes: Classes,
    log_prior: Vec<(usize, f64)>,
    /// The samples behind each class's mean, each by its weight.
    counts: Vec<f64>,
    /// Those that count `own_weight` times, in ascending order.
    own_part: Vec<(usize, usize)>,
    resolution: f64,
}

impl RunPlan {
    /// With the shrinkage that suits this run's inputs.
    pub fn gaussian(&self) -> Option<Gaussian> {
        let (given, are_features) =
            (self.settings.gaussian()?, matches!(self.preprocessing, Preprocessing::Features(_)));
        Some(Gaussian { shrinkage: given.shrinkage.or(are_features.then_some(1.0)), ..given })
    }

    /// What a client adds to the totals.
    pub fn shared_sums(&self, data: &ClientData, runtime: &Runtime) -> Result<ClassSums> {
        let (mut labelled, shareable) = (self.labelled(data), data.shareable(&self.admission));
        labelled.retain(|(sample, _)| shareable.binary_search(sample).is_ok());
        match self.settings.privacy.budget {
            Some(budget) => self.bounded_sums(data, &labelled, budget.unit, runtime),
            None => self.class_sums(data, &labelled, runtime),
        }
    }

    /// Every unit of the data counts as one sample, and no row is longer than the public radius.
    fn bounded_sums(
        &self,
        data: &ClientData,
        labelled: &[(usize, usize)],
        unit: Unit,
        runtime: &Runtime,
    ) -> Result<ClassSums> {
        let mut sums = ClassSums::zeros(self.classes.len(), self.preprocessing.shape().size());
        let weights: BTreeMap<usize, f64> = unit.weights(data).into_iter().collect();
        for batch in labelled.chunks(self.preprocessing.batch_size()) {
            runtime.monitor.check_stop()?;
            let labels = batch.iter().map(|(sample, class)| (*class, weights[sample]));
            sums.add_bounded(self.rows(data, batch)?, labels, self.preprocessing.radius());
        }
        Ok(sums)
    }

    /// The totals that a client's own sums can be added to, and whether they have those already. From noisy totals it
    /// takes out what it knows exactly, apart from classes of so few people that the difference would show them.
    pub(super) fn totals_for<'a>(
        &self,
        data: &ClientData,
        shared: &'a SharedState,
        runtime: &Runtime,
    ) -> Result<(Cow<'a, ClassSums>, bool)> {
        let (classes, width) = (self.classes.len(), self.preprocessing.shape().size());
        let Some(totals) = &shared.class_sums else { return Ok((Cow::Owned(ClassSums::zeros(classes, width)), false)) };
        if totals.sums.shape() != (classes, width) {
            refuse!("the shared sums do not fit the agreed classes and inputs");
        }
        let took_part = !shared.absent.contains(&data.name);
        let Some(budget) = self.settings.privacy.budget.filter(|_| took_part) else {
            return Ok((Cow::Borrowed(totals), took_part));
        };
        let (mut labelled, scarce) = (self.labelled(data), data.scarce_classes(self.settings.privacy.min_count.0));
        labelled.retain(|&(_, class)| !scarce.contains(&self.classes[class]));
        Ok((Cow::Owned(totals.without(&self.bounded_sums(data, &labelled, budget.unit, runtime)?)), false))
    }

    /// The training samples whose sums a client's model may show apart from the totals, in ascending order.
    pub(super) fn own_part(&self, data: &ClientData, in_total: bool) -> Vec<(usize, usize)> {
        let mut part = Vec::new();
        for (class, samples) in data.training_by_class() {
            let sources: Vec<Source> = samples.iter().map(|&sample| data.dataset.source(sample)).collect();
            let (places, class) = (
                self.settings.privacy.min_count.own_part(&sources, in_total),
                self.class_index(&data.dataset.classes[class]),
            );
            part.extend(places.into_iter().filter_map(|place| Some((samples[place], class?))));
        }
        part.sort_unstable();
        part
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
        Ok(ClassSums { people: data.dataset.people(labelled.iter().map(|&(sample, _)| sample)) as f64, ..sums })
    }

    /// Those of these training samples that a client leaves out in turn.
    fn left_out(&self, data: &ClientData, labelled: &[(usize, usize)]) -> Vec<(usize, usize)> {
        self.settings.random().stream("left out").stream(&data.name).subset(labelled, MOST_LEFT_OUT)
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
        classes.iter().map(|&class| (class, if is_balanced { 0.0 } else { count(class).max(NEVER).ln() })).collect()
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
        let (site, rule) = (plan.site(&plan.labelled(data)), plan.settings.privacy.min_count);
        let (totals, is_counted) = plan.totals_for(data, shared, runtime)?;
        let own_part = plan.own_part(data, is_counted);
        let fixed = gaussian.own_weight.or((own_part.len() < FEWEST_TO_WEIGH).then_some(1.0));
        let pooled = shared.results.get(CLASS_STATISTICS).filter(|_| is_counted);
        let summed = if pooled.is_some() && fixed == Some(1.0) { &[] } else { &own_part[..] };
        let own = plan.class_sums(data, summed, runtime)?.disclosable(rule, plan.preprocessing.units());
        let mixture = Mixture { totals, own, is_counted, rule };

        let counts_at = |weight: f64| &mixture.totals.counts + &mixture.own.counts * (weight - f64::from(is_counted));
        let (all, is_masked) = (counts_at(1.0), plan.settings.training.masked);
        let count = |class: usize| if is_masked { site.class_counts[class] as f64 } else { all[class] };
        let mut log_prior = plan.log_prior(site.classes.visible(), count);
        // Without a mean, a class cannot be answered.
        log_prior.iter_mut().filter(|(class, _)| all[*class] == 0.0).for_each(|(_, prior)| *prior = NEVER.ln());
        let own_weight = match fixed {
            Some(weight) => weight,
            None => {
                let left_out = plan.left_out(data, &own_part);
                let labels: Vec<usize> = left_out.iter().map(|&(_, class)| class).collect();
                mixture.best_weight(gaussian, (&plan.rows(data, &left_out)?, &labels), &log_prior)
            }
        };
        let own = || Cow::Owned(with_whitened_means(mixture.fit(gaussian, own_weight).to_tensors(&plan.classes)));
        Ok(Self {
            statistics: pooled.filter(|_| own_weight == 1.0).map_or_else(own, Cow::Borrowed),
            own_weight,
            classes: site.classes,
            log_prior,
            counts: counts_at(own_weight).as_slice().to_vec(),
            own_part,
            resolution: mixture.resolution(own_weight),
        })
    }

    /// Some training samples, with a row of squared distances for each as if it had been left out. The columns are
    /// those of a detector's state, in which `own` come first.
    pub fn distances_left_out(
        &self,
        plan: &RunPlan,
        data: &ClientData,
        own: &[String],
    ) -> Result<Option<(Vec<usize>, Matrix)>> {
        let (Some(state), labelled) = (view(own, &self.statistics), plan.left_out(data, &plan.labelled(data))) else {
            return Ok(None);
        };
        let samples: Vec<usize> = labelled.iter().map(|&(sample, _)| sample).collect();
        let points = (plan.preprocessing.batch(&data.dataset.inputs, &samples, None)? - &state["center"])
            .matmul(&state["whiten"]);
        let (classes, total) = (state["means"].rows(), self.counts.iter().sum());
        let [points, means] = [&points, &state["means"]].map(|rows| to_double(rows).transpose());
        let (left_out, mut kept, mut distances) =
            (LeftOut { points, means, total, resolution: self.resolution }, Vec::new(), Vec::new());
        // A sample's copies are left out with it.
        let (digests, mut copies) = (data.dataset.inputs.digests(), BTreeMap::new());
        plan.labelled(data)
            .into_iter()
            .for_each(|(sample, class)| *copies.entry((digests[sample], class)).or_insert(0.0) += 1.0);
        for (row, &(sample, class)) in labelled.iter().enumerate() {
            let weight = if self.own_part.binary_search(&(sample, class)).is_ok() { self.own_weight } else { 1.0 };
            let weight = weight * copies[&(digests[sample], class)];
            let label = own.iter().position(|name| *name == plan.classes[class]);
            if let Some(found) =
                label.and_then(|label| left_out.distances(row, (label, self.counts[class]), weight, 0..classes))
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

//! A site's part in `ensemble`: its sums in a round, and its own model from the shared ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use nalgebra::DMatrix;

use super::{Ensemble, FOLDS, Family, Logits, Rows, SharedModels, budgeted, mean_over_folds, totals};
use crate::algorithm::Classes;
use crate::client::{BROADCAST, Download, RunPlan, SharedState};
use crate::data::ClientData;
use crate::engine::algebra::{from_double, to_double};
use crate::engine::archive;
use crate::model::{Companions, Forest, Network};
use crate::predictor::SiteModel;
use crate::support::numbers::thinned;
use crate::support::parallel;
use crate::support::random::Random;
use crate::{Result, Runtime};

/// A site holds at most so many input values, 256 MB, and beyond that takes an even sample of its rows.
const MOST_VALUES: usize = 1 << 26;
/// A site's intercepts are fitted on at most so many rows.
const MOST_FOR_INTERCEPTS: usize = 2000;
/// A site stops training a model after so many looks at its held-out rows that showed no gain.
const PATIENCE: usize = 2;

/// The intercepts that suit a fold's model at a site, and with them its logits for the rows that it left out.
pub type Adapted = (Vec<f32>, Logits);

/// A site's rows, and the shared models as it received them.
pub struct SiteEnsemble<'a> {
    pub ensemble: &'a Ensemble,
    pub plan: &'a RunPlan,
    pub rows: Rows,
    pub shared: SharedModels,
    /// The shared network of each fold.
    pub networks: Vec<Network>,
    pub round: usize,
    pub random: Random,
    pub runtime: &'a Runtime,
}

/// Models whose logits add up: a linear one with its intercepts in the last row, trees, and networks with their shares.
pub struct Sum {
    pub coefficients: DMatrix<f64>,
    pub forest: Forest,
    pub networks: Vec<Network>,
}

impl Sum {
    pub fn linear(coefficients: DMatrix<f64>) -> Self {
        Self { coefficients, forest: Forest::default(), networks: Vec::new() }
    }

    /// The mean over folds of these intercepts, and nothing else.
    pub fn of_intercepts<'i>(width: usize, classes: usize, by_fold: impl Iterator<Item = &'i Vec<f32>>) -> Self {
        let mut coefficients = DMatrix::zeros(width + 1, classes);
        for (class, &intercept) in by_fold.flat_map(|intercepts| intercepts.iter().enumerate()) {
            coefficients[(width, class)] += f64::from(intercept) / FOLDS as f64;
        }
        Self::linear(coefficients)
    }

    /// Adds a model whose trees and networks are those of all folds, and so count a fold's share each.
    pub fn add(&mut self, more: Self, weight: f64) {
        let (classes, share) = ((0..self.coefficients.ncols()).collect::<Vec<_>>(), weight as f32 / FOLDS as f32);
        if weight > 0.0 {
            self.coefficients += more.coefficients * weight;
            self.forest.trees.extend(more.forest.select(&classes, share).trees);
            self.networks.extend(more.networks.iter().map(|network| network.with_share(share)));
        }
    }

    /// `first` gives the features that detectors read.
    pub fn into_model(
        mut self,
        plan: &RunPlan,
        first: &Network,
        (client, classes): (&str, &Classes),
        rounds: usize,
    ) -> Result<SiteModel> {
        let is_first =
            |network: &Network| network.tensors().zip(first.tensors()).all(|((_, own), (_, other))| own.is_same(other));
        if !self.networks.first().is_some_and(is_first) {
            self.networks.insert(0, first.with_share(0.0));
        }
        let mut model = plan.site_model(client, &self.networks, classes, rounds)?;
        let width = self.coefficients.nrows() - 1;
        let [weight, bias] =
            [(0, width), (width, 1)].map(|(first, count)| from_double(&self.coefficients.rows(first, count).into()));
        model.classifier.companions = Some(Companions { weight, bias, forest: Arc::new(self.forest) });
        Ok(model)
    }
}

fn stream(plan: &RunPlan, data: &ClientData) -> Random {
    plan.settings.random().stream("ensemble").stream(&data.name)
}

/// The samples that a site learns from, and their rows without the inputs. In an update each keeps its fold, since
/// the shared models of the other folds have seen it.
pub fn blank_rows(plan: &RunPlan, data: &ClientData) -> (Vec<usize>, Rows) {
    let (labelled, width) = (plan.labelled(data), plan.initial.input().size());
    let classes = plan.site(&labelled).classes.visible().to_vec();
    let (samples, labels): (Vec<usize>, Vec<usize>) = thinned(&labelled, (MOST_VALUES / width).max(1))
        .into_iter()
        .filter_map(|(sample, class)| Some((sample, classes.binary_search(&class).ok()?)))
        .unzip();
    let group = |sample: usize| data.dataset.records[sample].group;
    let groups: Vec<Option<usize>> = samples.iter().map(|&sample| group(sample)).collect();
    let mut folds = Rows::deal(&labels, groups.iter().copied(), &mut stream(plan, data).stream("folds"));
    if plan.settings.earlier.is_some() {
        let earlier = |sample: usize| data.dataset.earlier_place(sample)?.fold.map(|fold| usize::from(fold) % FOLDS);
        let of_group: BTreeMap<usize, usize> =
            samples.iter().filter_map(|&sample| group(sample).zip(earlier(sample))).collect();
        for (fold, &sample) in folds.iter_mut().zip(&samples) {
            *fold = earlier(sample).or_else(|| of_group.get(&group(sample)?).copied()).unwrap_or(*fold);
        }
    }
    let (scarce, own) = (data.scarce_classes(plan.settings.privacy.min_count.0), data.own_class_names());
    // A class that the site lacks has no rows to show.
    let is_common = |&class: &usize| {
        !scarce.contains(&plan.classes[class]) && (own.contains(&plan.classes[class]) || scarce.is_empty())
    };
    let is_common = classes.iter().map(is_common).collect();
    (samples, Rows { width, inputs: Vec::new(), classes, labels, folds, groups, is_common })
}

impl Ensemble {
    fn shared_models(&self, plan: &RunPlan, download: &Download) -> Result<(SharedModels, Vec<Network>)> {
        let networks = plan.shared_networks(download)?;
        let (width, sent) = (plan.initial.input().size(), archive::under(BROADCAST, &download.tensors));
        Ok((SharedModels::read(self, &sent, width, plan.classes.len())?, networks))
    }

    /// The shared models, each by its loss over all sites.
    pub(super) fn shared_sum(&self, plan: &RunPlan, state: &SharedState) -> Result<SiteModel> {
        let download = &state.download;
        let (mut shared, networks) = self.shared_models(plan, download)?;
        totals(plan, state).into_iter().for_each(|totals| shared.take_linear(&budgeted::with_prior(totals)));
        let (shares, count) = (shared.shares(), plan.classes.len());
        let mut sum = Sum::linear(mean_over_folds(&shared.coefficients) * shares[Family::Linear as usize]);
        let intercepts = DMatrix::from_row_slice(1, 3, &shares) * to_double(&shared.intercepts);
        let last = sum.coefficients.nrows() - 1;
        sum.coefficients.set_row(last, &(sum.coefficients.row(last) + intercepts.row(0)));
        let nothing = || Sum::linear(DMatrix::zeros(last + 1, count));
        let forest = Forest { trees: shared.forests.into_iter().flat_map(|forest| forest.trees).collect() };
        sum.add(Sum { forest, ..nothing() }, shares[Family::Trees as usize]);
        sum.add(Sum { networks: networks.clone(), ..nothing() }, shares[Family::Network as usize]);
        sum.into_model(plan, &networks[0], (RunPlan::GLOBAL, &Classes::all(count)), download.round)
    }
}

impl<'a> SiteEnsemble<'a> {
    pub fn new(
        ensemble: &'a Ensemble,
        plan: &'a RunPlan,
        data: &ClientData,
        download: &Download,
        runtime: &'a Runtime,
    ) -> Result<Self> {
        let (samples, mut rows) = blank_rows(plan, data);
        rows.inputs.reserve(samples.len() * rows.width);
        for batch in plan.preprocessing.batches(&data.dataset.inputs, &samples) {
            batch?.read(|values| rows.inputs.extend_from_slice(values));
        }
        let ((shared, networks), random) = (ensemble.shared_models(plan, download)?, stream(plan, data));
        Ok(Self { ensemble, plan, rows, shared, networks, round: download.round, random, runtime })
    }

    pub fn adapted(&self, fold: usize, logits_of: impl Fn(&[usize]) -> Logits) -> Adapted {
        let intercepts = logits_of(&thinned(&self.rows.training(fold), MOST_FOR_INTERCEPTS)).intercepts();
        let held_out = logits_of(&self.rows.held_out(fold)).shifted(&intercepts);
        (intercepts, held_out)
    }
}

/// Takes the models of all folds a stretch further, again and again, and gives what `look` saw of them when their
/// loss on held-out rows was least. That may be before the first stretch.
pub fn stopping_early<M: Send, S: Send>(
    mut models: Vec<M>,
    most: usize,
    advance: impl Fn(&mut M) -> Result<()> + Sync,
    look: impl Fn(&M) -> (S, Logits) + Sync,
) -> Result<(Vec<S>, Logits)> {
    let together = |seen: Vec<(S, Logits)>| {
        let (states, logits): (Vec<S>, Vec<Logits>) = seen.into_iter().unzip();
        let logits = Logits::stacked(logits);
        (logits.loss(), states, logits)
    };
    let (mut best, mut stale) = (together(models.iter().map(&look).collect()), 0);
    for _ in 0..most {
        let seen = parallel::helped(&mut models, |model| advance(model).map(|()| look(model)));
        let next = together(seen.into_iter().collect::<Result<_>>()?);
        // Gains that are next to nothing would go on for ever where classes can be told apart without fail.
        stale = if next.0 < best.0 - 1e-3 * next.2.rows() as f64 { 0 } else { stale + 1 };
        best = if next.0 < best.0 { next } else { best };
        if stale == PATIENCE {
            break;
        }
    }
    Ok((best.1, best.2))
}

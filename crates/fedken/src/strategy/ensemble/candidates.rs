//! A site's model: what it can make of the shared models and what it can learn alone, weighed on held-out rows.

use nalgebra::DMatrix;

use super::trees::Binned;
use super::{FOLDS, Family, Logits, Penalty, Regression, SiteEnsemble, Sum};
use crate::Result;
use crate::data::ClientData;
use crate::model::Forest;
use crate::predictor::{CrossValidation, SiteModel};
use crate::targets::{Target, weigh};

/// Before its own rows say otherwise, a site gives so much to the models that it learned alone.
const EXPECTED_OF_OWN: f64 = 0.15;
/// The weight expected of a site's own models when only a noisy linear model is shared.
const EXPECTED_BESIDE_NOISE: f64 = 0.6;

struct Candidate {
    name: String,
    expected: f64,
    model: Sum,
    held_out: Logits,
}

/// The best on held-out rows of the solutions under these penalties, which go from strong to weak.
fn best_linear(regression: &Regression, anchor: &DMatrix<f64>, penalties: &[Penalty]) -> (Sum, Logits) {
    let mut best: Option<(f64, DMatrix<f64>, Logits)> = None;
    for penalty in penalties {
        let solution = regression.solve(anchor, penalty, best.as_ref().map_or(anchor, |(_, last, _)| last).clone());
        let solution = regression.without_scarce(solution, anchor);
        let held_out = regression.held_out(&solution);
        if best.as_ref().is_some_and(|(record, ..)| held_out.loss() >= *record) {
            break;
        }
        best = Some((held_out.loss(), solution, held_out));
    }
    let (_, solution, held_out) = best.expect("there are penalties to try");
    (Sum::linear(regression.averaged(&solution)), held_out)
}

impl SiteEnsemble<'_> {
    fn candidates(&self) -> Result<Vec<Candidate>> {
        let (rows, shares, mut all) = (&self.rows, self.shared.shares(), Vec::new());
        let is_shared = |family: Family| self.shared.losses[family as usize].is_finite();
        let own_share = match self.ensemble.is_budgeted {
            _ if !Family::ALL.into_iter().any(is_shared) => 1.0,
            true => EXPECTED_BESIDE_NOISE,
            false => EXPECTED_OF_OWN,
        };
        let mut add = |family: Family, shared: bool, (model, held_out)| {
            let name = format!("{} {}", if shared { "shared" } else { "own" }, family.name());
            let expected = if shared { (1.0 - own_share) * shares[family as usize] } else { own_share / 3.0 };
            all.push(Candidate { name, expected, model, held_out });
        };

        let (own, binned) = (Regression::own(rows), Binned::of(rows, self.plan.settings.privacy.min_count));
        if is_shared(Family::Linear) {
            let penalties = [10.0, 1.0, 0.1].map(|times| Penalty::of_own_part(rows.width, times));
            let anchor = self.shared.coefficients_of(&rows.classes);
            add(Family::Linear, true, best_linear(&Regression::agreed(rows), &anchor, &penalties));
        }
        let penalties = [30.0, 6.0, 1.2, 0.25].map(|slopes| Penalty::new(rows.width, slopes, 0.5));
        add(Family::Linear, false, best_linear(&own, &own.zeros(), &penalties));
        if is_shared(Family::Trees) {
            add(Family::Trees, true, self.own_trees(&self.shared.forests, &binned)?);
        }
        add(Family::Trees, false, self.own_trees(&vec![Forest::default(); FOLDS], &binned)?);
        if is_shared(Family::Network) {
            add(Family::Network, true, self.own_networks(Some(&self.networks))?);
        }
        if rows.can_learn_alone() {
            add(Family::Network, false, self.own_networks(None)?);
        }
        Ok(all)
    }

    /// The site's model, still without a detector.
    pub fn model(&self, data: &ClientData) -> Result<SiteModel> {
        let (candidates, site) = (self.candidates()?, self.plan.site(&self.plan.labelled(data)));
        let (held_out, expected): (Vec<&Logits>, Vec<f64>) =
            candidates.iter().map(|candidate| (&candidate.held_out, candidate.expected)).unzip();
        let (weights, together) = weigh(&held_out, &expected);
        let validation = CrossValidation {
            accuracy: together.target.measure(&together.values),
            weights: candidates.iter().map(|candidate| candidate.name.clone()).zip(weights.iter().copied()).collect(),
        };
        let common_features = self.shared.losses[Family::Network as usize].is_finite();
        let own = candidates.iter().find_map(|candidate| candidate.model.networks.first());
        let first = own.filter(|_| !common_features).unwrap_or(&self.networks[0]).clone();

        let (width, classes) = (self.rows.width, &self.rows.classes);
        let mut sum = Sum::linear(DMatrix::zeros(width + 1, classes.len()));
        candidates.into_iter().zip(weights).for_each(|(candidate, weight)| sum.add(candidate.model, weight));
        if self.plan.settings.training.balance_classes {
            for (place, &class) in classes.iter().enumerate().filter(|&(_, &class)| site.class_counts[class] > 0) {
                sum.coefficients[(width, place)] -= (site.class_counts[class] as f64).ln();
            }
        }
        let model = sum.into_model(self.plan, &first, (&data.name, &site.classes), self.round)?;
        Ok(SiteModel { common_features, cross_validation: Some(validation), ..model })
    }
}

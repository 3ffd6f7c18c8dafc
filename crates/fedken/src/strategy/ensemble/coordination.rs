//! The coordinator's half of a round. It sees totals alone.

use super::descent::{Descent, Preconditioner};
use super::linear::Penalty;
use super::{Bins, Booster, Family, Growth, SharedModels, Summands};
use crate::engine::algebra::to_double;
use crate::engine::{Matrix, Tensors, archive};
use crate::privacy::MinCount;
use crate::support::random::Random;

/// The linear model is done when no shared coefficient would move further than this.
const TOLERANCE: f64 = 2e-3;
/// Trees and networks stop after so many rounds without a better loss on held-out rows.
const PATIENCE: f32 = 4.0;
const DESCENT: &str = "descent";
/// The sites whose gradients the descent remembers.
const SITES: &str = "sites";
const FULLEST: &str = "fullest round";
/// By family, the rounds since its best.
const STALE: &str = "stale";
const BEST_NETWORKS: &str = "best networks";
const BEST_MODELS: &str = "best trees";

/// What the coordinator keeps from round to round besides the shared models.
pub struct Coordination<'a> {
    pub memory: &'a mut Tensors,
    pub width: usize,
    pub classes: usize,
    pub rule: MinCount,
}

fn stale_rounds(memory: &Tensors) -> Vec<f32> {
    memory.get(STALE).map_or(vec![0.0; 3], Matrix::to_vec)
}

impl Coordination<'_> {
    /// The stream from which sites and coordinator draw the same choices for a fold's trees.
    pub fn stream(root: &Random, round: usize, fold: usize) -> Random {
        root.stream("shared trees").stream(round).stream(fold)
    }

    /// `sums` are of `sites`, and describe `models` and `networks` as they were sent.
    pub fn advance(
        &mut self,
        models: &mut SharedModels,
        networks: &Tensors,
        (sums, sites): (&Tensors, &[usize]),
        (root, round): (&Random, usize),
    ) {
        let sites = Matrix::row(sites.iter().map(|&site| site as f32).collect());
        self.judge(models, networks, sums, &sites);
        if models.is_learning[Family::Linear as usize] {
            models.is_learning[Family::Linear as usize] = self.descend(models, sums, &sites) > TOLERANCE;
        }
        let growth = Growth::shared(self.width, self.classes);
        if let Some(growth) = growth.filter(|_| models.is_learning[Family::Trees as usize]) {
            let (growth, bins) = (growth.under(self.rule), Bins::agreed());
            for (fold, histograms) in sums[Summands::HISTOGRAMS].to_vec().chunks_exact(growth.values()).enumerate() {
                let booster = Booster::new(growth, &bins, &mut Self::stream(root, round, fold));
                booster.grow(&mut models.forests[fold], histograms);
            }
        }
    }

    /// Keeps what has the best loss so far, and stops what has not had it for long. Only losses of the same sites can
    /// be compared, so a round counts if it has those of the fullest one.
    fn judge(&mut self, models: &mut SharedModels, networks: &Tensors, sums: &Tensors, sites: &Matrix) {
        let is_fullest = self.memory.get(FULLEST).is_none_or(|fullest| fullest.columns() < sites.columns());
        self.memory.extend(is_fullest.then(|| (FULLEST.to_owned(), sites.clone())));
        if !self.memory[FULLEST].is_same(sites) {
            return;
        }
        let (totals, mut stale) = (sums[Summands::LOSSES].to_vec(), stale_rounds(self.memory));
        let (mut intercepts, measured) = (models.intercepts.to_vec(), sums[Summands::INTERCEPTS].to_vec());
        for (index, family) in Family::ALL.into_iter().enumerate() {
            let (rows, loss) = (totals[index], f64::from(totals[3 + index] / totals[index]));
            models.is_learning[index] &= rows > 0.0;
            if !models.is_learning[index] {
                continue;
            }
            stale[index] += 1.0;
            if family == Family::Linear || is_fullest || loss < models.losses[index] {
                (models.losses[index], stale[index]) = (loss, 0.0);
                (index * self.classes..(index + 1) * self.classes)
                    .for_each(|place| intercepts[place] = measured[place] / rows);
                match family {
                    Family::Linear => {}
                    Family::Trees => self.keep(BEST_MODELS, &models.to_tensors()),
                    Family::Network => self.keep(BEST_NETWORKS, networks),
                }
            }
            models.is_learning[index] = stale[index] < PATIENCE;
        }
        models.intercepts = Matrix::new(3, self.classes, intercepts);
        self.memory.insert(STALE.into(), Matrix::row(stale));
    }

    fn keep(&mut self, prefix: &str, tensors: &Tensors) {
        self.memory.retain(|name, _| !name.starts_with(prefix));
        self.memory.extend(archive::nested(prefix, tensors));
    }

    /// Gives the largest change of a coefficient.
    fn descend(&mut self, models: &mut SharedModels, sums: &Tensors, sites: &Matrix) -> f64 {
        let (penalty, mut descent) = (Penalty::of_shared_part(self.width), Descent::from(models.coefficients.clone()));
        // Other sites have another optimum.
        if self.memory.insert(SITES.into(), sites.clone()).is_some_and(|earlier| earlier.is_same(sites)) {
            descent = descent.with_memory(&archive::under(DESCENT, self.memory));
        }
        let gradient = to_double(&sums[Summands::GRADIENT]) + penalty.times(&descent.point);
        let curvature = penalty.added_to(to_double(&sums[Summands::CURVATURE]));
        let change = descent.step(gradient, &Preconditioner::of(curvature));
        self.keep(DESCENT, &descent.memory());
        models.coefficients = descent.point;
        change
    }

    /// Puts back the trees and the networks that were best on held-out rows. Those that were still improving stay.
    pub fn go_back(memory: &Tensors, networks: &mut Tensors, models: &mut Tensors) {
        let stale = stale_rounds(memory);
        if stale[Family::Network as usize] > 0.0 {
            networks.extend(archive::under(BEST_NETWORKS, memory));
        }
        if stale[Family::Trees as usize] > 0.0 {
            let is_of_trees = |name: &String| name.contains('/');
            models.retain(|name, _| !is_of_trees(name));
            models.extend(archive::under(BEST_MODELS, memory).into_iter().filter(|(name, _)| is_of_trees(name)));
        }
    }
}

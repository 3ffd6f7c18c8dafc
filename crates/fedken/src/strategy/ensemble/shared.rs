//! What the coordinator sends of the shared models, and what a site sends back.

use nalgebra::DMatrix;

use super::linear::WIDEST_CURVATURE;
use super::{Ensemble, FOLDS, Growth};
use crate::Result;
use crate::engine::algebra::{from_double, to_double};
use crate::engine::{Matrix, Shapes, Tensors, archive};
use crate::model::Forest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Linear,
    Trees,
    Network,
}

impl Family {
    pub const ALL: [Self; 3] = [Self::Linear, Self::Trees, Self::Network];

    pub fn name(self) -> &'static str {
        ["linear", "trees", "network"][self as usize]
    }
}

/// A family whose loss is a fifteenth above the least deserves 1/e of that one's share.
const SHARPNESS: f64 = 15.0;
const COEFFICIENTS: &str = "coefficients";
const STANDING: &str = "standing";
const INTERCEPTS: &str = "intercepts";

/// All shared models but the networks, which are averaged as under any algorithm.
#[derive(Clone)]
pub struct SharedModels {
    pub coefficients: DMatrix<f64>,
    pub forests: Vec<Forest>,
    /// By family, whether it still trains.
    pub is_learning: [bool; 3],
    /// By family, the mean loss on held-out rows of all sites; infinite if it was never shared.
    pub losses: [f64; 3],
    /// By family and class, the mean of what sites add to its logits.
    pub intercepts: Matrix,
}

impl SharedModels {
    /// `tensors` are empty before the first round. They may know fewer classes than a newcomer brings.
    pub fn read(ensemble: &Ensemble, tensors: &Tensors, width: usize, classes: usize) -> Result<Self> {
        let forests =
            (0..FOLDS).map(|fold| Forest::from_tensors(&archive::under(&fold.to_string(), tensors), width, classes));
        let mut models = Self {
            coefficients: DMatrix::zeros(width + 1, FOLDS * classes),
            forests: forests.collect::<Result<_>>()?,
            is_learning: Family::ALL.map(|family| ensemble.shares(family)),
            losses: [f64::INFINITY; 3],
            intercepts: Matrix::filled(3, classes, 0.0),
        };
        models.is_learning[Family::Trees as usize] &= Growth::shared(width, classes).is_some();
        match [COEFFICIENTS, STANDING, INTERCEPTS].map(|name| tensors.get(name)) {
            [None, None, None] => Ok(models),
            [Some(coefficients), Some(standing), Some(intercepts)]
                if coefficients.shape() == [width + 1, FOLDS * intercepts.columns()]
                    && standing.shape() == [2, 3]
                    && intercepts.rows() == 3 =>
            {
                let standing = to_double(standing);
                Ok(Self {
                    coefficients: to_double(coefficients),
                    // No coordinator can make a site share what its own settings keep at home.
                    is_learning: [0, 1, 2].map(|family| standing[(0, family)] > 0.0 && models.is_learning[family]),
                    losses: [0, 1, 2]
                        .map(|family| Some(standing[(1, family)]).filter(|&loss| loss >= 0.0).unwrap_or(f64::INFINITY)),
                    intercepts: intercepts.clone(),
                    ..models
                })
            }
            _ => refuse!("the shared models do not fit the agreed classes and inputs"),
        }
    }

    /// The same models, to learn on from other rows, and perhaps of more classes.
    pub fn renewed(ensemble: &Ensemble, tensors: &Tensors, width: usize, classes: usize) -> Result<Self> {
        let (old, all): (_, Vec<usize>) = (Self::read(ensemble, tensors, width, classes)?, (0..classes).collect());
        Ok(Self {
            coefficients: old.coefficients_of(&all),
            forests: old.forests.iter().map(|forest| forest.select(&all, 1.0)).collect(),
            ..Self::read(ensemble, &Tensors::new(), width, classes)?
        })
    }

    pub fn to_tensors(&self) -> Tensors {
        let losses = self.losses.map(|loss| if loss.is_finite() { loss as f32 } else { -1.0 });
        let mut tensors = Tensors::from([
            (COEFFICIENTS.into(), from_double(&self.coefficients)),
            (STANDING.into(), Matrix::new(2, 3, [self.is_learning.map(f32::from), losses].concat())),
            (INTERCEPTS.into(), self.intercepts.clone()),
        ]);
        for (fold, forest) in self.forests.iter().enumerate() {
            tensors.extend(archive::nested(&fold.to_string(), &forest.to_tensors()));
        }
        tensors
    }

    /// Makes these coefficients those of every fold, and the linear model the only shared one.
    pub fn take_linear(&mut self, coefficients: &DMatrix<f64>) {
        let classes = coefficients.ncols();
        self.coefficients = DMatrix::from_fn(coefficients.nrows(), FOLDS * classes, |row, column| {
            coefficients[(row, column % classes)]
        });
        self.losses = [1.0, f64::INFINITY, f64::INFINITY];
    }

    /// The coefficients of these classes alone. A class that the federation lacks gets zeros.
    pub fn coefficients_of(&self, classes: &[usize]) -> DMatrix<f64> {
        let all = self.coefficients.ncols() / FOLDS;
        DMatrix::from_fn(self.coefficients.nrows(), FOLDS * classes.len(), |row, column| {
            let (fold, class) = (column / classes.len(), classes[column % classes.len()]);
            if class < all { self.coefficients[(row, fold * all + class)] } else { 0.0 }
        })
    }

    /// The share that each family deserves by its loss; all are zero if none was shared.
    pub fn shares(&self) -> [f64; 3] {
        let least = self.losses.into_iter().fold(f64::INFINITY, f64::min) + 1e-3;
        let merits =
            self.losses.map(|loss| if loss.is_finite() { (-SHARPNESS * (loss + 1e-3) / least).exp() } else { 0.0 });
        merits.map(|merit| merit / merits.iter().sum::<f64>().max(f64::MIN_POSITIVE))
    }
}

/// The names of a site's sums in a round.
pub struct Summands;

impl Summands {
    pub const GRADIENT: &str = "linear/gradient";
    pub const CURVATURE: &str = "linear/curvature";
    pub const HISTOGRAMS: &str = "trees/histograms";
    /// By family, the site's rows, and below them its mean loss on those that it left out, times their number.
    pub const LOSSES: &str = "losses";
    /// By family and class, times the site's rows.
    pub const INTERCEPTS: &str = "intercepts";

    /// Each part in words, with its shapes.
    pub fn declared(ensemble: &Ensemble, width: usize, classes: usize) -> Vec<(String, Shapes)> {
        let mut parts = Vec::new();
        let mut add = |what: &str, shapes: &[(&str, [usize; 2])]| {
            parts.push((what.to_owned(), shapes.iter().map(|&(name, shape)| (name.to_owned(), shape)).collect()));
        };
        if ensemble.shares(Family::Linear) {
            let curvature = [width + 1, if width <= WIDEST_CURVATURE { width + 1 } else { 1 }];
            let shapes = [(Self::GRADIENT, [width + 1, FOLDS * classes]), (Self::CURVATURE, curvature)];
            add("linear model: the gradient and curvature of the shared part", &shapes);
        }
        if let Some(growth) = Growth::shared(width, classes).filter(|_| ensemble.shares(Family::Trees)) {
            let shapes = [(Self::HISTOGRAMS, [FOLDS, growth.values()])];
            add("trees: histograms of its rows' errors, by branch and column", &shapes);
        }
        let shapes = [(Self::LOSSES, [2, 3]), (Self::INTERCEPTS, [3, classes])];
        add("each shared model's loss on held-out rows, and how the site shifts its classes", &shapes);
        parts
    }
}

//! Sun et al., "Out-of-Distribution Detection with Deep Nearest Neighbors", 2022.

use super::Formula;
use crate::Result;
use crate::engine::algebra::at_most;
use crate::method::{Detector, Evidence, Fitting, Matrix, Method, Profile, Tensors};

const BANK: &str = "neighbors";

pub fn method() -> Method<dyn Detector> {
    Method::detector("knn", "a large cosine distance to the client's own training features", |options| {
        Ok(Knn { rank: options.count("k", 1..)? })
    })
    .key("k", "5", "which nearest neighbor counts")
}

pub struct Knn {
    pub rank: usize,
}

impl Knn {
    pub fn bank(training: &Profile) -> (String, Matrix) {
        (BANK.to_owned(), at_most(training.widest, &training.features).unit_rows())
    }

    pub fn distances(&self, state: &Tensors, features: &Matrix) -> Vec<f64> {
        let bank = &state[BANK];
        at_most(bank.columns(), features).unit_rows().matmul(&bank.transpose()).map_rows(|cosines| {
            let (mut cosines, index) = (cosines.to_vec(), self.rank.min(cosines.len()) - 1);
            1.0 - f64::from(*cosines.select_nth_unstable_by(index, |a, b| b.total_cmp(a)).1)
        })
    }
}

impl Detector for Knn {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        self.distances(evidence.state, evidence.features)
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        Ok(Tensors::from([Self::bank(fitting.training)]))
    }

    fn keeps_samples(&self) -> bool {
        true
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::Knn { rank: self.rank })
    }
}

//! Sun et al., "Out-of-Distribution Detection with Deep Nearest Neighbors", 2022.

use super::Formula;
use crate::Result;
use crate::engine::algebra::at_most;
use crate::method::{Detector, Evidence, Fitting, Matrix, Method, Tensors};

/// The name of the stored features of single training samples, each of unit length.
pub const NEIGHBORS: &str = "neighbors";

pub fn method() -> Method<dyn Detector> {
    let description = "a large cosine distance to the client's own training features, which it keeps";
    Method::detector("knn", description, |options| Ok(Knn { rank: options.count("k", 1..)? })).key(
        "k",
        "5",
        "which nearest neighbor counts",
    )
}

struct Knn {
    rank: usize,
}

/// For each row of `features`, the cosine distance to its `rank`-th nearest row of `bank`.
pub fn cosine_distances((bank, rank): (&Matrix, usize), features: &Matrix) -> Vec<f64> {
    at_most(bank.columns(), features).unit_rows().matmul(&bank.transpose()).map_rows(|cosines| {
        let (mut cosines, index) = (cosines.to_vec(), rank.min(cosines.len()) - 1);
        1.0 - f64::from(*cosines.select_nth_unstable_by(index, |a, b| b.total_cmp(a)).1)
    })
}

impl Detector for Knn {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        cosine_distances((&evidence.state[NEIGHBORS], self.rank), evidence.features)
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, Fitting { training, .. }: &Fitting) -> Result<Tensors> {
        Ok([(NEIGHBORS.to_owned(), at_most(training.widest, &training.features).unit_rows())].into())
    }

    fn keeps_samples(&self) -> bool {
        true
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::Knn { rank: self.rank })
    }
}

//! ViM: Wang et al., "ViM: Out-Of-Distribution with Virtual-logit Matching", 2022.

use super::Formula;
use crate::Result;
use crate::engine::algebra::{at_most, from_double, to_double};
use crate::method::{Detector, Evidence, Fitting, Matrix, Method, Tensors};
use crate::support::numbers::{argsort, largest};

const ORIGIN: &str = "origin";
/// The projection on the directions outside the principal subspace, scaled so that a length in them is a logit.
const RESIDUAL: &str = "residual";

pub fn method() -> Method<dyn Detector> {
    Method::detector("vim", "energy, plus how far the features lie outside their principal subspace", |options| {
        Ok(Vim { principal_share: options.number("principal_share", 0.0..1.0)? })
    })
    .key("principal_share", "0.5", "the share of the feature directions that form the principal subspace")
}

struct Vim {
    principal_share: f64,
}

fn lengths(matrix: &Matrix) -> Matrix {
    (matrix * matrix).row_sums().sqrt()
}

impl Detector for Vim {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let centered = evidence.features - &evidence.state[ORIGIN];
        let outside = evidence.classifier.within_limit(&centered).matmul(&evidence.state[RESIDUAL]);
        (lengths(&outside) - evidence.logits.log_sum_exp()).map_rows(|score| score[0].into())
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        let (training, head) = (fitting.training, to_double(&fitting.training.head));
        let (weight, bias) = (head.rows(0, head.nrows() - 1).into_owned(), head.rows(head.nrows() - 1, 1));
        // The origin is the feature vector whose logits are all zero.
        let origin = from_double(&-(bias * weight.pseudo_inverse(1e-6).map_err(crate::Error::system)?));
        let centered = at_most(training.widest, &(&training.features - &origin));
        let eigen = to_double(&centered.transpose().matmul(&centered)).symmetric_eigen();
        let order = argsort(centered.columns(), |direction| -eigen.eigenvalues[direction]);
        // Few samples span few directions, and some of those must stay outside the subspace to measure the scale on.
        let principal = (self.principal_share * centered.columns().min(centered.rows()) as f64) as usize;
        let people = training.people(&(0..centered.rows()).collect::<Vec<_>>());
        let outside =
            eigen.eigenvectors.select_columns(&order[principal.min(training.min_count.directions(people as f64))..]);
        // Only the projection is stored, since single eigenvectors would show which directions the samples reach.
        let residual = from_double(&(&outside * outside.transpose()));

        let best_logits: f32 = training.logits.map_rows(largest).iter().sum();
        let scale = best_logits.abs() / lengths(&centered.matmul(&residual)).sum().to_vec()[0].max(1e-6);
        Ok(Tensors::from([(ORIGIN.to_owned(), origin), (RESIDUAL.to_owned(), residual * scale)]))
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::Vim)
    }
}

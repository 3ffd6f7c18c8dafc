//! The vote: linear discriminant analysis on the federation's class statistics, blended with the networks' logits.
//!
//! The vote is a linear function of the descriptors. It is fitted as a detector is, and then becomes part of the
//! classifier.

use std::sync::Arc;

use super::statistics::{ClassStatistics, gaussians, useful_statistics};
use crate::Result;
use crate::method::{Exchange, Fitting, Matrix, Options, Tensors};
use crate::model::{Vote, best_share};

#[derive(Clone)]
pub struct Voter {
    pub statistics: Arc<dyn Exchange>,
    balanced: bool,
}

impl Voter {
    pub fn read(options: &Options) -> Result<Self> {
        Ok(Self { statistics: ClassStatistics::read(options)?, balanced: options.flag("training.balance_classes")? })
    }

    /// The discriminant among the first `own` classes of `state`, with equal priors and a share of one half in the
    /// blend.
    pub fn without_prior(state: &Tensors, own: usize) -> Vote {
        let means = state["means"].select_rows(&(0..own).collect::<Vec<_>>());
        let weight = state["whiten"].matmul(&means.transpose());
        let bias = -(state["center"].matmul(&weight) + (&means * &means).row_sums().transpose() / 2.0);
        Vote { weight, bias, share: Matrix::filled(1, 1, 0.5) }
    }

    pub fn fit(&self, fitting: &Fitting) -> Result<Vote> {
        let training = fitting.training;
        let state = gaussians(training, &useful_statistics(fitting, false)?);
        let Vote { weight, bias, .. } = Self::without_prior(&state, training.classes.len());
        let log_counts = Matrix::row(training.counts.iter().map(|&count| (count as f32).ln()).collect());
        // Networks that were trained balanced have no prior in their logits, so the prior joins the loss instead.
        let (bias, missing_prior) =
            if self.balanced { (bias, log_counts) } else { (bias + &log_counts, log_counts * 0.0) };

        let share = fitting.validation.map_or(0.5, |known| {
            let loss =
                |logits: &Matrix| (logits + &missing_prior).cross_entropy(known.labels.iter().copied().map(Some));
            best_share(&(known.descriptors.matmul(&weight) + &bias), &known.logits, loss)
        });
        Ok(Vote { weight, bias, share: Matrix::filled(1, 1, share) })
    }
}

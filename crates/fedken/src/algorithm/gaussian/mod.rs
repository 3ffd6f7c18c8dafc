//! A Gaussian for each class with one covariance, from one exchange of sums: linear discriminant analysis. The result
//! is the pooled model, however the samples are divided. Related work: Fed3R (Fanì et al., 2024).

mod fit;
mod noised;
mod own_weight;
mod sums;
#[cfg(test)]
mod tests;

pub use fit::{BIAS, WEIGHT};
pub use own_weight::{FEWEST_TO_WEIGH, LeftOut, MOST_LEFT_OUT, Mixture};
pub use sums::ClassSums;

use crate::method::{Algorithm, Method, Role, Sharing};

pub fn method() -> Method<dyn Algorithm> {
    Method::algorithm("gaussian", "a linear model from one exchange of class statistics, with no rounds", |options| {
        Ok(Gaussian {
            shrinkage: options.optional("shrinkage", |key| options.number(key, 1e-9..))?,
            own_weight: options.optional("own_weight", |key| options.number(key, 1.0..=1e9))?,
        })
    })
    .key(
        "shrinkage",
        "",
        "the multiple of the mean variance that joins each variance; by default 1 for an encoder's features, and otherwise the inputs over the samples",
    )
    .key("own_weight", "", "how many times a site counts its own statistics; by default it chooses by leave-one-out")
    .implies("data.validation", "0")
    .implies("unknown.detector", "class-distance")
    .implies("unknown.small_sites", "leave-one-out")
    .implies("storage.compact", "true")
}

/// It cannot be named outside this crate.
#[derive(Clone, Copy, Debug)]
pub struct Gaussian {
    pub shrinkage: Option<f64>,
    pub own_weight: Option<f64>,
}

impl Algorithm for Gaussian {
    fn sharing(&self, _: usize, _: Role) -> Sharing {
        Sharing::Private
    }

    fn as_gaussian(&self) -> Option<Gaussian> {
        Some(*self)
    }
}

//! Random streams that depend on what they are for, and never on threads or the order of work.

use std::fmt::Display;

use rand::seq::SliceRandom;
use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma, StandardNormal};
use sha2::{Digest, Sha256};

/// A reproducible stream of random numbers.
#[derive(Clone, Debug)]
pub struct Random(ChaCha8Rng);

impl Random {
    /// The root stream of a seed.
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// An independent stream, named by a purpose, a round or a client. Earlier draws from `self` do not affect it.
    #[must_use]
    pub fn stream(&self, name: impl Display) -> Self {
        let hash = Sha256::new().chain_update(self.0.get_seed()).chain_update(name.to_string());
        Self(ChaCha8Rng::from_seed(hash.finalize().into()))
    }

    /// A uniform draw from the open interval (0, 1).
    pub fn uniform(&mut self) -> f64 {
        self.0.sample(rand::distr::Open01)
    }

    /// A draw from the standard normal distribution.
    pub fn normal(&mut self) -> f32 {
        self.0.sample(StandardNormal)
    }

    /// A uniform draw from `0..count`, which must not be empty.
    pub fn below(&mut self, count: usize) -> usize {
        self.0.random_range(0..count as u64) as usize
    }

    /// Puts `items` in a uniformly random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        items.shuffle(&mut self.0);
    }

    /// At most `count` different numbers of `0..total`, in ascending order.
    pub fn choose(&mut self, total: usize, count: usize) -> Vec<usize> {
        let mut chosen = rand::seq::index::sample(&mut self.0, total, count.min(total)).into_vec();
        chosen.sort_unstable();
        chosen
    }

    /// A random choice of at most `count` of `items`, in their order.
    pub(crate) fn subset<T: Clone>(&mut self, items: &[T], count: usize) -> Vec<T> {
        self.choose(items.len(), count).into_iter().map(|index| items[index].clone()).collect()
    }

    pub(crate) fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }

    /// A draw from the symmetric Dirichlet distribution, by way of logarithms: at small `alpha` the
    /// gamma draws themselves all round to zero.
    pub(crate) fn dirichlet(&mut self, alpha: f64, count: usize) -> Vec<f64> {
        let gamma = Gamma::new(alpha + 1.0, 1.0).expect("alpha is checked to be positive");
        let logs: Vec<f64> = (0..count).map(|_| gamma.sample(&mut self.0).ln() + self.uniform().ln() / alpha).collect();
        let largest = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let shares: Vec<f64> = logs.iter().map(|log| (log - largest).exp().max(f64::MIN_POSITIVE)).collect();
        let total: f64 = shares.iter().sum();
        shares.iter().map(|share| share / total).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_depends_on_its_name_and_not_on_earlier_draws() {
        let mut used = Random::new(1);
        used.uniform();
        assert_eq!(used.stream("a").uniform(), Random::new(1).stream("a").uniform());
        assert_ne!(used.stream("a").uniform(), used.stream("b").uniform());
        assert_ne!(used.stream(1).stream(12).uniform(), used.stream(11).stream(2).uniform());
    }

    #[test]
    fn dirichlet_shares_have_the_textbook_variance() {
        let mut random = Random::new(2);
        for alpha in [0.001, 0.3, 10.0] {
            let variance = (0..20_000).map(|_| (random.dirichlet(alpha, 4)[0] - 0.25).powi(2)).sum::<f64>() / 20_000.0;
            let expected = 0.25 * 0.75 / (4.0 * alpha + 1.0);
            assert!((variance / expected - 1.0).abs() < 0.05, "{alpha}: {variance} against {expected}");
        }
    }
}

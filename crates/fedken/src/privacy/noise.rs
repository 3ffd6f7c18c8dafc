//! Discrete Gaussian noise (Canonne, Kamath and Steinke, 2020), from the exact sampler of `prio`.
//!
//! The sites' shares of noise add up to one discrete Gaussian (Kairouz, Liu and Steinke, 2021), which is a continuous
//! Gaussian followed by a random rounding (Peikert, 2010), each to within 10⁻³⁰ at the widths used here. So the
//! accountant for continuous noise holds.

use prio::dp::Rational;
use prio::dp::distributions::DiscreteGaussian;
use rand::distr::Distribution;

use super::secret_stream;
use crate::protocol::{Mechanism, STEP};
use crate::support::monitor::Monitor;
use crate::support::parallel;
use crate::{Error, Result};

/// The floating-point error that is allowed for in a contribution's L2 norm of 1.
const SLACK: f64 = 1e-5;
/// The variance that the random rounding takes, and the least deviation of a site's noise, in fixed-point steps.
const ROUNDING_VARIANCE: f64 = 4.0;
const NARROWEST: f64 = 16.0;
const VALUES_PER_THREAD: usize = 1024;
const VALUES_AT_ONCE: usize = 1 << 14;

/// The L2 sensitivity of a vector of this many `words`, in fixed-point steps. Rounding may add a step to each word.
pub fn sensitivity(words: usize) -> f64 {
    (1.0 + SLACK) / STEP + (words as f64).sqrt()
}

/// The deviation of one site's noise in fixed-point steps, such that any `sharers` sites together add enough.
pub fn share(mechanism: &Mechanism, words: usize, sharers: usize) -> f64 {
    let variance = (mechanism.noise_multiplier * sensitivity(words)).powi(2) + ROUNDING_VARIANCE;
    (variance / sharers as f64).sqrt().max(NARROWEST)
}

pub fn add(words: &mut [u64], deviation: f64, monitor: &Monitor) -> Result<()> {
    let failed = |error: &dyn std::fmt::Display| Error::system(format!("cannot draw noise ({error})"));
    let sampler = Rational::from_unsigned(deviation.ceil() as u64, 1).and_then(DiscreteGaussian::new);
    let sampler = sampler.map_err(|error| failed(&error))?;
    let add_to = |words: &mut [u64]| {
        let mut stream = secret_stream()?;
        words.iter_mut().try_for_each(|word| {
            let noise = i64::try_from(sampler.sample(&mut stream)).map_err(|error| failed(&error))?;
            *word = word.wrapping_add_signed(noise);
            Ok(())
        })
    };
    words.chunks_mut(VALUES_AT_ONCE).try_for_each(|words| {
        monitor.check_stop()?;
        parallel::helped(words.chunks_mut(VALUES_PER_THREAD), add_to).into_iter().collect()
    })
}

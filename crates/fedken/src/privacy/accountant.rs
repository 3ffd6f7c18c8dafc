//! Exact differential privacy accounting for Gaussian noise (Balle and Wang, 2018; Dong, Roth and Su, 2022).
//!
//! A mechanism with the noise multiplier z has the *cost* 1/z². Costs add up, also under adaptive composition, and a
//! total cost gives the same (ε, δ) as one mechanism of that cost.

use std::f64::consts::{SQRT_2, TAU};

use statrs::function::erf::erfc;

use crate::protocol::Mechanism;

/// A relative safety margin on δ, far above the error from floating-point rounding and from the noise being discrete.
const MARGIN: f64 = 1e-5;

fn tail(x: f64) -> f64 {
    0.5 * erfc(x / SQRT_2)
}

fn delta_at(epsilon: f64, cost: f64) -> f64 {
    let shift = cost.sqrt();
    let (near, far) = (epsilon / shift - shift / 2.0, epsilon / shift + shift / 2.0);
    // e^ε overflows where the far tail underflows, so there a lower bound replaces their product.
    let product = match far {
        ..30.0 => epsilon.exp() * tail(far),
        _ => (-near * near / 2.0).exp() / TAU.sqrt() * far / (far * far + 1.0),
    };
    tail(near) - product
}

/// Bisects on a logarithmic scale, and returns a narrow range in which `is_past` turns true.
fn bisect(is_past: impl Fn(f64) -> bool) -> [f64; 2] {
    (0..100).fold([1e-18_f64, 1e18], |[low, high], _| {
        let middle = (low * high).sqrt();
        if is_past(middle) { [low, middle] } else { [middle, high] }
    })
}

/// The ε that holds after spending `cost`, rounded up.
pub fn epsilon_of(cost: f64, delta: f64) -> f64 {
    if cost == 0.0 { 0.0 } else { bisect(|epsilon| delta_at(epsilon, cost) <= delta * (1.0 - MARGIN))[1] }
}

/// The cost that can be spent within a budget of (ε, δ), rounded down.
pub fn cost_within(epsilon: f64, delta: f64) -> f64 {
    bisect(|cost| delta_at(epsilon, cost) > delta * (1.0 - 2.0 * MARGIN))[0]
}

impl Mechanism {
    /// The privacy cost of one use of the mechanism.
    pub(crate) fn cost(&self) -> f64 {
        self.noise_multiplier.powi(-2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Deserialize)]
    struct Case {
        /// Noise multipliers with their counts.
        mechanisms: Vec<(f64, f64)>,
        delta: f64,
        exact: f64,
        pld: f64,
    }

    /// The reference values are from `scripts/make_accountant_reference.py`.
    #[test]
    fn epsilon_is_never_under_the_true_one_and_within_a_percent_of_dp_accounting() {
        let cases: Vec<Case> = serde_json::from_str(include_str!("accountant.json")).unwrap();
        assert!(cases.len() > 100);
        for Case { mechanisms, delta, exact, pld } in cases {
            let found = epsilon_of(mechanisms.iter().map(|(noise, count)| count / noise.powi(2)).sum(), delta);
            assert!(
                found >= exact && (found / pld - 1.0).abs() < 0.01,
                "{mechanisms:?}, {delta}: {found}, {exact}, {pld}"
            );
        }
    }

    #[test]
    fn a_budget_is_used_up_and_not_passed() {
        for epsilon in [1e-3, 0.1, 1.0, 8.0, 300.0, 1e6] {
            for delta in [1e-12, 1e-5, 0.01] {
                let spent = epsilon_of(cost_within(epsilon, delta), delta);
                assert!((0.999 * epsilon..=epsilon).contains(&spent), "{epsilon}, {delta}: {spent}");
            }
        }
    }
}

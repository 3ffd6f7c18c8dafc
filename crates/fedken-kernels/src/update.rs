//! Optimizer updates in place, in one pass each, with PyTorch's conventions.

use pulp::{Simd, WithSimd};

use crate::InstructionSet;

/// One step of stochastic gradient descent.
#[derive(Clone, Copy, Debug)]
pub struct Sgd {
    /// The learning rate.
    pub rate: f32,
    /// The share of the velocity that is kept.
    pub momentum: f32,
    /// Whether to look ahead along the velocity.
    pub nesterov: bool,
    /// The coefficient of L2 weight decay, which is added to the gradient.
    pub weight_decay: f32,
}

impl Sgd {
    /// Moves `weights`. Without momentum `velocity` is not touched, and may be empty.
    pub fn apply(self, set: InstructionSet, weights: &mut [f32], gradient: &[f32], velocity: &mut [f32]) {
        let Self { rate, momentum, nesterov, weight_decay } = self;
        assert!(weights.len() == gradient.len() && (momentum == 0.0 || velocity.len() == weights.len()));
        set.run(Vectorized(
            #[inline(always)]
            move || {
                let pairs = weights.iter_mut().zip(gradient);
                if momentum == 0.0 {
                    for (weight, gradient) in pairs {
                        *weight -= rate * (gradient + weight_decay * *weight);
                    }
                    return;
                }
                for ((weight, gradient), velocity) in pairs.zip(velocity) {
                    let gradient = gradient + weight_decay * *weight;
                    *velocity = flush(momentum * *velocity + gradient);
                    *weight -= rate * if nesterov { gradient + momentum * *velocity } else { *velocity };
                }
            },
        ));
    }
}

/// One step of Adam, with β₁ = 0.9, β₂ = 0.999 and ε = 1e-8.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    /// The learning rate.
    pub rate: f32,
    /// The coefficient of L2 weight decay, which is added to the gradient.
    pub weight_decay: f32,
    /// The number of this step, from 1.
    pub step: u32,
}

impl Adam {
    /// Moves `weights`. `moments` holds the first moments and then the second ones.
    pub fn apply(self, set: InstructionSet, weights: &mut [f32], gradient: &[f32], moments: &mut [f32]) {
        assert!(weights.len() == gradient.len() && moments.len() == 2 * weights.len());
        let rate = self.rate / (1.0 - 0.9_f64.powf(self.step.into())) as f32;
        let unbias = (1.0 - 0.999_f64.powf(self.step.into())).sqrt().recip() as f32;
        let (first, second) = moments.split_at_mut(weights.len());
        set.run(Vectorized(
            #[inline(always)]
            move || {
                let moments = first.iter_mut().zip(second);
                for ((weight, gradient), (first, second)) in weights.iter_mut().zip(gradient).zip(moments) {
                    let gradient = gradient + self.weight_decay * *weight;
                    *first = flush(0.9 * *first + 0.1 * gradient);
                    *second = flush(0.999 * *second + 0.001 * gradient * gradient);
                    *weight = flush(*weight - rate * *first / (second.sqrt() * unbias + 1e-8));
                }
            },
        ));
    }
}

/// Flushes tiny values to zero. A decaying moment would reach subnormal numbers, which many processors multiply slowly.
#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.abs() < 1e-30 { 0.0 } else { value }
}

/// A plain loop that the compiler vectorizes for the chosen instructions.
pub(crate) struct Vectorized<F>(pub F);

impl<F: FnOnce()> WithSimd for Vectorized<F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        self.0();
    }
}

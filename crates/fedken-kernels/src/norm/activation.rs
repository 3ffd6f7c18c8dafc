//! Normalization and ReLU of one strip of channels.

use pulp::Simd;

use super::Norm;
use crate::Statistics;
use crate::lanes::Strip;

/// Normalization as `(x - mean) · scale + beta`.
pub struct Affine<'a> {
    mean: &'a [f32],
    pub inverse_deviation: Vec<f32>,
    pub scale: Vec<f32>,
    beta: &'a [f32],
}

impl<'a> Affine<'a> {
    pub fn new(statistics: &'a Statistics, gamma: &[f32], beta: &'a [f32]) -> Self {
        let inverse_deviation: Vec<f32> =
            statistics.variance.iter().map(|variance| (variance + Norm::EPSILON).sqrt().recip()).collect();
        let scale = gamma.iter().zip(&inverse_deviation).map(|(a, b)| a * b).collect();
        Self { mean: &statistics.mean, inverse_deviation, scale, beta }
    }

    #[inline(always)]
    pub fn strips<S: Simd>(&self, simd: S, channels: usize, relu: bool) -> Vec<Activation<S>> {
        Strip::across(simd, channels).map(|strip| self.strip(simd, strip, relu)).collect()
    }

    #[inline(always)]
    fn strip<S: Simd>(&self, simd: S, strip: Strip<S>, relu: bool) -> Activation<S> {
        Activation {
            simd,
            mean: strip.load(self.mean, 0),
            scale: strip.load(&self.scale, 0),
            beta: strip.load(self.beta, 0),
            floor: simd.splat_f32s(if relu { 0.0 } else { f32::NEG_INFINITY }),
        }
    }
}

/// Normalization and ReLU for one strip of channels.
#[derive(Clone, Copy)]
pub struct Activation<S: Simd> {
    simd: S,
    mean: S::f32s,
    pub scale: S::f32s,
    beta: S::f32s,
    floor: S::f32s,
}

impl<S: Simd> Activation<S> {
    #[inline(always)]
    pub fn centered(self, x: S::f32s) -> S::f32s {
        self.simd.sub_f32s(x, self.mean)
    }

    #[inline(always)]
    pub fn normalized(self, x: S::f32s) -> S::f32s {
        self.simd.mul_add_e_f32s(self.centered(x), self.scale, self.beta)
    }

    /// ReLU, written as a selection so that a NaN stays a NaN and divergence is noticed.
    #[inline(always)]
    pub fn clamp(self, y: S::f32s) -> S::f32s {
        self.simd.select_f32s(self.simd.less_than_f32s(y, self.floor), self.floor, y)
    }

    /// The gradient where ReLU let `x` through, and zero elsewhere.
    #[inline(always)]
    pub fn gate(self, x: S::f32s, gradient: S::f32s) -> S::f32s {
        let open = self.simd.greater_than_f32s(self.normalized(x), self.floor);
        self.simd.select_f32s(open, gradient, self.simd.splat_f32s(0.0))
    }
}

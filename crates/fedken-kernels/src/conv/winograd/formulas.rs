//! The small matrices of F(4, 3), written out as arithmetic on vectors of channels.
//!
//! Along one axis, four outputs are `Aᵀ (G weights ⊙ Bᵀ inputs)`. The six points in the middle are
//! values of polynomials at 0, ±`NEAR`, ±`FAR` and infinity.

use pulp::Simd;

// The usual 1 and 2 spare a few multiplications, but lose several times as much to rounding.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;
const NEAR_2: f32 = NEAR * NEAR;
const FAR_2: f32 = FAR * FAR;

// The denominators of Lagrange's interpolation, which `G` carries.
const ZERO_SCALE: f32 = 1.0 / (NEAR_2 * FAR_2);
const NEAR_SCALE: f32 = 0.5 / (NEAR_2 * (NEAR_2 - FAR_2));
const FAR_SCALE: f32 = 0.5 / (FAR_2 * (FAR_2 - NEAR_2));

/// A fixed linear map from `FROM` vectors to `TO` vectors.
pub trait Formula<const FROM: usize, const TO: usize>: Copy {
    fn apply<S: Simd>(self, simd: S, values: [S::f32s; FROM]) -> [S::f32s; TO];
}

/// `Bᵀ`.
#[derive(Clone, Copy)]
pub struct InputToPoints;

impl Formula<6, 6> for InputToPoints {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; 6]) -> [S::f32s; 6] {
        let (near_even, near_odd) = (add_scaled(simd, x[4], -FAR_2, x[2]), add_scaled(simd, x[3], -FAR_2, x[1]));
        let (far_even, far_odd) = (add_scaled(simd, x[4], -NEAR_2, x[2]), add_scaled(simd, x[3], -NEAR_2, x[1]));
        [
            add_scaled(simd, near_even, -NEAR_2, add_scaled(simd, x[2], -FAR_2, x[0])),
            add_scaled(simd, near_even, NEAR, near_odd),
            add_scaled(simd, near_even, -NEAR, near_odd),
            add_scaled(simd, far_even, FAR, far_odd),
            add_scaled(simd, far_even, -FAR, far_odd),
            add_scaled(simd, add_scaled(simd, x[5], -FAR_2, x[3]), -NEAR_2, near_odd),
        ]
    }
}

/// `Aᵀ`. A seventh value is a bias.
#[derive(Clone, Copy)]
pub struct PointsToOutput;

impl Formula<6, 4> for PointsToOutput {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; 6]) -> [S::f32s; 4] {
        let [near_even, near_odd] = sum_and_difference(simd, x[1], x[2]);
        let [far_even, far_odd] = sum_and_difference(simd, x[3], x[4]);
        [
            simd.add_f32s(simd.add_f32s(x[0], near_even), far_even),
            add_scaled(simd, scaled(simd, NEAR, near_odd), FAR, far_odd),
            add_scaled(simd, scaled(simd, NEAR_2, near_even), FAR_2, far_even),
            add_scaled(simd, add_scaled(simd, x[5], NEAR * NEAR_2, near_odd), FAR * FAR_2, far_odd),
        ]
    }
}

impl Formula<7, 4> for PointsToOutput {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, [points @ .., bias]: [S::f32s; 7]) -> [S::f32s; 4] {
        let mut outputs = Formula::<6, 4>::apply(self, simd, points);
        for output in &mut outputs {
            *output = simd.add_f32s(*output, bias);
        }
        outputs
    }
}

/// `A`, for the gradient at the output.
#[derive(Clone, Copy)]
pub struct OutputToPoints;

impl Formula<4, 6> for OutputToPoints {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; 4]) -> [S::f32s; 6] {
        let (near_even, near_odd) = (add_scaled(simd, x[0], NEAR_2, x[2]), add_scaled(simd, x[1], NEAR_2, x[3]));
        let (far_even, far_odd) = (add_scaled(simd, x[0], FAR_2, x[2]), add_scaled(simd, x[1], FAR_2, x[3]));
        [
            x[0],
            add_scaled(simd, near_even, NEAR, near_odd),
            add_scaled(simd, near_even, -NEAR, near_odd),
            add_scaled(simd, far_even, FAR, far_odd),
            add_scaled(simd, far_even, -FAR, far_odd),
            x[3],
        ]
    }
}

/// `G`.
#[derive(Clone, Copy)]
pub struct WeightsToPoints;

impl Formula<3, 6> for WeightsToPoints {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; 3]) -> [S::f32s; 6] {
        let near_even = scaled(simd, NEAR_SCALE, add_scaled(simd, x[0], NEAR_2, x[2]));
        let far_even = scaled(simd, FAR_SCALE, add_scaled(simd, x[0], FAR_2, x[2]));
        [
            scaled(simd, ZERO_SCALE, x[0]),
            add_scaled(simd, near_even, NEAR_SCALE * NEAR, x[1]),
            add_scaled(simd, near_even, -NEAR_SCALE * NEAR, x[1]),
            add_scaled(simd, far_even, FAR_SCALE * FAR, x[1]),
            add_scaled(simd, far_even, -FAR_SCALE * FAR, x[1]),
            x[2],
        ]
    }
}

/// `Gᵀ`, for the gradient at the weights.
#[derive(Clone, Copy)]
pub struct PointsToWeights;

impl Formula<6, 3> for PointsToWeights {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; 6]) -> [S::f32s; 3] {
        let [near_even, near_odd] = sum_and_difference(simd, x[1], x[2]);
        let [far_even, far_odd] = sum_and_difference(simd, x[3], x[4]);
        let (near_even, far_even) = (scaled(simd, NEAR_SCALE, near_even), scaled(simd, FAR_SCALE, far_even));
        [
            add_scaled(simd, simd.add_f32s(near_even, far_even), ZERO_SCALE, x[0]),
            add_scaled(simd, scaled(simd, NEAR_SCALE * NEAR, near_odd), FAR_SCALE * FAR, far_odd),
            add_scaled(simd, add_scaled(simd, x[5], NEAR_2, near_even), FAR_2, far_even),
        ]
    }
}

#[inline(always)]
fn scaled<S: Simd>(simd: S, factor: f32, x: S::f32s) -> S::f32s {
    simd.mul_f32s(simd.splat_f32s(factor), x)
}

#[inline(always)]
fn add_scaled<S: Simd>(simd: S, base: S::f32s, factor: f32, x: S::f32s) -> S::f32s {
    simd.mul_add_e_f32s(simd.splat_f32s(factor), x, base)
}

#[inline(always)]
fn sum_and_difference<S: Simd>(simd: S, a: S::f32s, b: S::f32s) -> [S::f32s; 2] {
    [simd.add_f32s(a, b), simd.sub_f32s(a, b)]
}

//! The small matrices of F(4, 3) and F(4, 5), as arithmetic on vectors of channels.
//!
//! Along one axis, four outputs are `Aᵀ (G weights ⊙ Bᵀ inputs)`. The `SIDE` points in the middle are
//! values of polynomials at 0, at pairs of opposite places, and at infinity. Every loop here has a
//! constant length, and is unrolled.

use pulp::Simd;

/// The positive interpolation point of each ± pair. For six points the usual 1 and 2 would round several times worse.
const fn places(side: usize) -> &'static [f32] {
    if side == 6 { &[0.625, 1.5] } else { &[0.5, 1.0, 2.0] }
}

/// One over the denominators of Lagrange's interpolation, for 0 and then for each pair.
const fn scales(side: usize) -> [f32; 4] {
    let (places, mut scales) = (places(side), [1.0; 4]);
    let mut pair = 0;
    while pair < places.len() {
        let square = places[pair] * places[pair];
        scales[0] /= -square;
        let mut other = 0;
        while other < places.len() {
            scales[1 + pair] /= if other == pair { 2.0 * square } else { square - places[other] * places[other] };
            other += 1;
        }
        pair += 1;
    }
    scales
}

/// A fixed linear map from `FROM` vectors to `TO` vectors.
pub trait Formula<const FROM: usize, const TO: usize>: Copy {
    /// Whether the map's results are added to the target, and do not replace it.
    const ADDS: bool = false;
    fn apply<S: Simd>(self, simd: S, values: [S::f32s; FROM]) -> [S::f32s; TO];
}

/// `Bᵀ`. Each row holds the coefficients of a polynomial that is zero at all the other places.
#[derive(Clone, Copy)]
pub struct InputToPoints;

impl<const SIDE: usize> Formula<SIDE, SIDE> for InputToPoints {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; SIDE]) -> [S::f32s; SIDE] {
        let (places, mut points) = (places(SIDE), x);
        for pair in 0..places.len() {
            // Each other pair multiplies the polynomial by (x² − place²). What no point reads is never computed.
            let mut rest = x;
            for (other, place) in places.iter().enumerate() {
                if other != pair {
                    for at in 0..SIDE - 2 {
                        rest[at] = add_scaled(simd, rest[at + 2], -place * place, rest[at]);
                    }
                }
            }
            points[1 + 2 * pair] = add_scaled(simd, rest[2], places[pair], rest[1]);
            points[2 + 2 * pair] = add_scaled(simd, rest[2], -places[pair], rest[1]);
            if pair == 0 {
                points[0] = add_scaled(simd, rest[2], -places[0] * places[0], rest[0]);
                points[SIDE - 1] = add_scaled(simd, rest[3], -places[0] * places[0], rest[1]);
            }
        }
        points
    }
}

/// The values of a polynomial at the points. That is `A`, and with the scales it is `G`.
#[derive(Clone, Copy)]
pub struct Evaluate<const SCALED: bool>;

pub const OUTPUT_TO_POINTS: Evaluate<false> = Evaluate;
pub const WEIGHTS_TO_POINTS: Evaluate<true> = Evaluate;

impl<const SCALED: bool, const TERMS: usize, const SIDE: usize> Formula<TERMS, SIDE> for Evaluate<SCALED> {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; TERMS]) -> [S::f32s; SIDE] {
        let (places, scales) = const { (places(SIDE), if SCALED { scales(SIDE) } else { [1.0; 4] }) };
        let mut points = [x[TERMS - 1]; SIDE];
        points[0] = scaled(simd, scales[0], x[0]);
        for pair in 0..places.len() {
            let (mut even_and_odd, mut power) = ([x[0], x[1]], 1.0);
            for term in 2..TERMS {
                power *= if term % 2 == 0 { places[pair] * places[pair] } else { 1.0 };
                even_and_odd[term % 2] = add_scaled(simd, even_and_odd[term % 2], power, x[term]);
            }
            let ([even, odd], scale) = (even_and_odd, scales[1 + pair]);
            points[1 + 2 * pair] = add_scaled(simd, scaled(simd, scale, even), scale * places[pair], odd);
            points[2 + 2 * pair] = add_scaled(simd, scaled(simd, scale, even), -scale * places[pair], odd);
        }
        points
    }
}

/// The transpose of [`Evaluate`]: `Aᵀ`, and with the scales `Gᵀ`.
#[derive(Clone, Copy)]
pub struct Combine<const SCALED: bool, const ADDS: bool>;

pub const POINTS_TO_OUTPUT: Combine<false, false> = Combine;
pub const POINTS_ONTO_BIAS: Combine<false, true> = Combine;
pub const POINTS_TO_WEIGHTS: Combine<true, false> = Combine;

impl<const SCALED: bool, const ADDS: bool, const SIDE: usize, const TERMS: usize> Formula<SIDE, TERMS>
    for Combine<SCALED, ADDS>
{
    const ADDS: bool = ADDS;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, x: [S::f32s; SIDE]) -> [S::f32s; TERMS] {
        let (places, scales) = const { (places(SIDE), if SCALED { scales(SIDE) } else { [1.0; 4] }) };
        // Adding to a negative zero changes nothing, so the compiler leaves that step out.
        let mut terms = [simd.splat_f32s(-0.0); TERMS];
        (terms[0], terms[TERMS - 1]) = (scaled(simd, scales[0], x[0]), x[SIDE - 1]);
        for pair in 0..places.len() {
            let (plus, minus) = (x[1 + 2 * pair], x[2 + 2 * pair]);
            let (even_and_odd, mut power) =
                ([simd.add_f32s(plus, minus), simd.sub_f32s(plus, minus)], scales[1 + pair]);
            for term in 0..TERMS {
                terms[term] = add_scaled(simd, terms[term], power, even_and_odd[term % 2]);
                power *= places[pair];
            }
        }
        terms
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

//! The forward pass, which notes the winner of each window.

use pulp::{Simd, WithSimd};

use super::Norm;
use super::activation::Affine;
use super::windows::{Windows, along_window};
use crate::filling::Filling;
use crate::lanes::{Strip, block_len};

pub struct Forward<'a, 'to> {
    pub norm: &'a Norm,
    pub windows: Option<&'a Windows>,
    pub input: &'a [f32],
    pub affine: &'a Affine<'a>,
    pub values: &'a mut Filling<'to>,
    pub winners: &'a mut Filling<'to>,
}

impl WithSimd for Forward<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { norm, windows, input, affine, values, winners } = self;
        let channels = norm.channels;
        let Some(windows) = windows else {
            let mut activations = affine.strips(simd, channels, norm.relu);
            for block in input.chunks(block_len(channels)) {
                let values = values.grow(block.len());
                for (input, values) in block.chunks_exact(channels).zip(values.chunks_exact_mut(channels)) {
                    Strip::along_row(
                        simd,
                        channels,
                        &mut activations,
                        #[inline(always)]
                        |strip, activation| {
                            strip.store(values, 0, activation.clamp(activation.normalized(strip.load(input, 0))));
                        },
                    );
                }
            }
            return;
        };

        // Normalization is monotonic, so a window is won by its largest or its smallest input.
        let mut strips = Vec::new();
        for activation in affine.strips(simd, channels, norm.relu) {
            let falling = simd.less_than_f32s(activation.scale, simd.splat_f32s(0.0));
            strips.push((activation, simd.select_f32s(falling, simd.splat_f32s(-1.0), simd.splat_f32s(1.0))));
        }
        for image in input.chunks_exact(norm.input_len()) {
            let values = values.grow(norm.output_len()).chunks_exact_mut(channels);
            let winners = winners.grow(norm.output_len()).chunks_exact_mut(channels);
            for ((window, values), winners) in windows.iter().zip(values).zip(winners) {
                along_window(
                    simd,
                    channels,
                    window,
                    &mut strips,
                    #[inline(always)]
                    |strip, window, &mut (activation, sign)| {
                        let mut best = simd.splat_f32s(f32::NEG_INFINITY);
                        for &pixel in window {
                            best = simd.max_f32s(best, simd.mul_f32s(sign, strip.load(image, pixel as usize)));
                        }
                        let winner = simd.mul_f32s(sign, best);
                        strip.store(winners, 0, winner);
                        strip.store(values, 0, activation.clamp(activation.normalized(winner)));
                    },
                );
            }
        }
    }
}

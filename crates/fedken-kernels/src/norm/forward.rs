//! The forward pass, which notes the winner of each window.

use pulp::{Simd, WithSimd};

use super::activation::Affine;
use super::windows::along_window;
use super::{Norm, NormOutput, grow};
use crate::lanes::{Strip, block_len};

pub struct Forward<'a> {
    pub norm: &'a Norm,
    pub input: &'a [f32],
    pub affine: &'a Affine<'a>,
}

impl WithSimd for Forward<'_> {
    type Output = NormOutput;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> NormOutput {
        let Self { norm, input, affine } = self;
        let channels = norm.channels;
        let len = input.len() / norm.input_len() * norm.output_len();
        let mut values = Vec::with_capacity(len);
        let Some(windows) = norm.windows() else {
            let mut activations = affine.strips(simd, channels, norm.relu);
            for block in input.chunks(block_len(channels)) {
                let values = grow(&mut values, block.len());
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
            return NormOutput { values, winners: Vec::new() };
        };

        let mut winners = Vec::with_capacity(len);
        // Normalization is monotonic, so a window is won by its largest or its smallest input.
        let mut strips = Vec::new();
        for activation in affine.strips(simd, channels, norm.relu) {
            let falling = simd.less_than_f32s(activation.scale, simd.splat_f32s(0.0));
            strips.push((activation, simd.select_f32s(falling, simd.splat_f32s(-1.0), simd.splat_f32s(1.0))));
        }
        for image in input.chunks_exact(norm.input_len()) {
            let values = grow(&mut values, norm.output_len()).chunks_exact_mut(channels);
            let winners = grow(&mut winners, norm.output_len()).chunks_exact_mut(channels);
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
        NormOutput { values, winners }
    }
}

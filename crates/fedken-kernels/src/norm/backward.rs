//! The backward pass: the sums over the batch, and then the gradient at the input.

use pulp::{Simd, WithSimd};

use super::activation::Affine;
use super::windows::{Windows, along_window};
use super::{Norm, NormGradients};
use crate::filling::{Filling, by_rows, rows_of};
use crate::lanes::{Strip, block_len};
use crate::statistics::{Sums, in_pieces};
use crate::threads::parts_for;

impl Norm {
    pub(super) fn gradients(
        &self,
        affine: &Affine,
        from_batch: bool,
        [input, winners, gradient]: [&[f32]; 3],
    ) -> NormGradients {
        let channels = self.channels;
        let [sums, products] = in_pieces(gradient.len(), channels, |piece| {
            self.set.run(Passed { norm: self, affine, winners: &winners[piece.clone()], gradient: &gradient[piece] })
        });
        let beta: Vec<f32> = sums.iter().map(|&sum| sum as f32).collect();
        let gamma: Vec<f32> =
            products.iter().zip(&affine.inverse_deviation).map(|(&sum, inverse)| sum as f32 * inverse).collect();

        // Through the batch's statistics every input gets `slope · (x - mean) + offset`.
        let share = if from_batch { -(channels as f32) / input.len() as f32 } else { 0.0 };
        let offsets: Vec<f32> = (0..channels).map(|c| share * affine.scale[c] * beta[c]).collect();
        let slopes: Vec<f32> =
            (0..channels).map(|c| share * affine.scale[c] * gamma[c] * affine.inverse_deviation[c]).collect();

        let windows = self.windows();
        let [input] =
            by_rows(input.len() / self.input_len(), [self.input_len()], parts_for(input.len()), |rows, [result]| {
                self.set.run(AtInput {
                    norm: self,
                    windows: windows.as_ref(),
                    affine,
                    shared: [&slopes, &offsets],
                    input: rows_of(input, self.input_len(), &rows),
                    winners: rows_of(winners, self.output_len(), &rows),
                    gradient: rows_of(gradient, self.output_len(), &rows),
                    result,
                });
            });
        NormGradients { input, gamma, beta }
    }
}

/// The sums of the gradient that ReLU lets through, and of its product with the centered input.
struct Passed<'a> {
    norm: &'a Norm,
    affine: &'a Affine<'a>,
    winners: &'a [f32],
    gradient: &'a [f32],
}

impl WithSimd for Passed<'_> {
    type Output = Sums;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Sums {
        let Self { norm, affine, winners, gradient } = self;
        let (channels, zero) = (norm.channels, simd.splat_f32s(0.0));
        let (mut sums, mut products) = (vec![0.0; channels], vec![0.0; channels]);
        let block = block_len(channels);
        let activations = affine.strips(simd, channels, norm.relu);
        let mut partial: Vec<_> = activations.iter().map(|&activation| (activation, zero, zero)).collect();
        for (winners, gradient) in winners.chunks(block).zip(gradient.chunks(block)) {
            for (winners, gradient) in winners.chunks_exact(channels).zip(gradient.chunks_exact(channels)) {
                Strip::along_row(
                    simd,
                    channels,
                    &mut partial,
                    #[inline(always)]
                    |strip, (activation, sum, product)| {
                        let x = strip.load(winners, 0);
                        let passed = activation.gate(x, strip.load(gradient, 0));
                        *sum = simd.add_f32s(*sum, passed);
                        *product = simd.mul_add_e_f32s(passed, activation.centered(x), *product);
                    },
                );
            }
            for (strip, (_, sum, product)) in Strip::across(simd, channels).zip(&mut partial) {
                strip.tally(&mut sums, std::mem::replace(sum, zero));
                strip.tally(&mut products, std::mem::replace(product, zero));
            }
        }
        [sums, products]
    }
}

struct AtInput<'a, 'to> {
    norm: &'a Norm,
    windows: Option<&'a Windows>,
    affine: &'a Affine<'a>,
    shared: [&'a [f32]; 2],
    input: &'a [f32],
    winners: &'a [f32],
    gradient: &'a [f32],
    result: &'a mut Filling<'to>,
}

impl WithSimd for AtInput<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { norm, windows, affine, shared: [slopes, offsets], input, winners, gradient, result } = self;
        let (channels, block, zero) = (norm.channels, block_len(norm.channels), simd.splat_f32s(0.0));
        let mut strips: Vec<_> = Strip::across(simd, channels)
            .zip(affine.strips(simd, channels, norm.relu))
            .map(|(strip, activation)| (activation, strip.load(slopes, 0), strip.load(offsets, 0)))
            .collect();
        let Some(windows) = windows else {
            for (input, gradient) in input.chunks(block).zip(gradient.chunks(block)) {
                let rows = input.chunks_exact(channels).zip(gradient.chunks_exact(channels));
                for ((input, gradient), result) in rows.zip(result.grow(input.len()).chunks_exact_mut(channels)) {
                    Strip::along_row(
                        simd,
                        channels,
                        &mut strips,
                        #[inline(always)]
                        |strip, &mut (activation, slope, offset)| {
                            let x = strip.load(input, 0);
                            let shared = simd.mul_add_e_f32s(activation.centered(x), slope, offset);
                            let passed = activation.gate(x, strip.load(gradient, 0));
                            strip.store(result, 0, simd.mul_add_e_f32s(passed, activation.scale, shared));
                        },
                    );
                }
            }
            return;
        };

        let outputs = winners.chunks(norm.output_len()).zip(gradient.chunks(norm.output_len()));
        for (input, (winners, gradient)) in input.chunks(norm.input_len()).zip(outputs) {
            let start = result.len();
            let mut outputs =
                windows.iter().zip(winners.chunks_exact(channels).zip(gradient.chunks_exact(channels))).peekable();
            // A window's gradient is added right after its pixels got the statistics' gradient, while they are cached.
            for block in input.chunks(block) {
                for (input, result) in
                    block.chunks_exact(channels).zip(result.grow(block.len()).chunks_exact_mut(channels))
                {
                    Strip::along_row(
                        simd,
                        channels,
                        &mut strips,
                        #[inline(always)]
                        |strip, &mut (activation, slope, offset)| {
                            let centered = activation.centered(strip.load(input, 0));
                            strip.store(result, 0, simd.mul_add_e_f32s(centered, slope, offset));
                        },
                    );
                }
                let result = result.since(start);
                let input = &input[..result.len()];
                while let Some((window, (winners, gradient))) =
                    outputs.next_if(|(window, _)| window.last().is_none_or(|&pixel| (pixel as usize) < input.len()))
                {
                    along_window(
                        simd,
                        channels,
                        window,
                        &mut strips,
                        #[inline(always)]
                        |strip, window, &mut (activation, ..)| {
                            let winner = strip.load(winners, 0);
                            let passed = activation.gate(winner, strip.load(gradient, 0));
                            // Of equal inputs the first takes all of the gradient, as in PyTorch.
                            let mut left = simd.mul_f32s(passed, activation.scale);
                            for &pixel in window {
                                let pixel = pixel as usize;
                                let won = simd.equal_f32s(strip.load(input, pixel), winner);
                                let taken = simd.select_f32s(won, left, zero);
                                strip.store(result, pixel, simd.add_f32s(strip.load(result, pixel), taken));
                                left = simd.sub_f32s(left, taken);
                            }
                        },
                    );
                }
            }
        }
    }
}

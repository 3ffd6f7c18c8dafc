//! Batch normalization, ReLU and max pooling in one pass over the activations.

use pulp::{Simd, WithSimd};

use crate::lanes::{Strip, block_len};
use crate::{InstructionSet, Statistics, Window};

const EPSILON: f32 = 1e-5;

/// Normalization, then optionally ReLU, then optionally max pooling.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// The instructions to compute it with.
    pub set: InstructionSet,
    /// Rows of an input image; 1 for a dense layer.
    pub height: usize,
    /// Columns of an input image; 1 for a dense layer.
    pub width: usize,
    /// Channels.
    pub channels: usize,
    /// Whether negative values become zero.
    pub relu: bool,
    /// The pooling window.
    pub pool: Option<Window>,
}

/// What [`Norm::forward`] gives.
#[derive(Debug)]
pub struct NormOutput {
    /// The activations.
    pub values: Vec<f32>,
    /// The input that won each pooling window, for the backward pass. Empty without pooling.
    pub winners: Vec<f32>,
}

/// What [`Norm::backward`] gives.
#[derive(Debug)]
pub struct NormGradients {
    /// At the input.
    pub input: Vec<f32>,
    /// At the learned scale.
    pub gamma: Vec<f32>,
    /// At the learned shift.
    pub beta: Vec<f32>,
}

impl Norm {
    /// What is added to a variance before its root is taken.
    pub const EPSILON: f32 = EPSILON;

    /// Values in one input image.
    pub fn input_len(&self) -> usize {
        self.height * self.width * self.channels
    }

    /// Values in one output image.
    pub fn output_len(&self) -> usize {
        let side = |extent| self.pool.map_or(extent, |pool| pool.positions(extent));
        side(self.height) * side(self.width) * self.channels
    }

    /// Normalizes by `statistics`, which are the batch's own in training.
    pub fn forward(&self, input: &[f32], statistics: &Statistics, gamma: &[f32], beta: &[f32]) -> NormOutput {
        let affine = Affine::new(statistics, gamma, beta);
        self.set.run(Forward { norm: self, input, affine: &affine })
    }

    /// The gradients, given the one at the output. `from_batch` says that the statistics were the
    /// batch's own, and so depend on the input.
    pub fn backward(
        &self,
        (input, winners): (&[f32], &[f32]),
        (statistics, from_batch): (&Statistics, bool),
        (gamma, beta): (&[f32], &[f32]),
        gradient: &[f32],
    ) -> NormGradients {
        let affine = Affine::new(statistics, gamma, beta);
        let winners = if self.pool.is_some() { winners } else { input };
        assert_eq!(winners.len(), gradient.len());
        self.set.run(Backward { norm: self, input, winners, affine: &affine, from_batch, gradient })
    }

    fn windows(&self) -> Option<Windows> {
        let pool = self.pool?;
        assert!(u32::try_from(self.input_len()).is_ok());
        let mut windows = Windows { pixels: Vec::new(), ends: Vec::new() };
        for y in 0..pool.positions(self.height) {
            for x in 0..pool.positions(self.width) {
                for row in pool.covered(y, self.height) {
                    let columns = pool.covered(x, self.width);
                    windows.pixels.extend(columns.map(|column| ((row * self.width + column) * self.channels) as u32));
                }
                windows.ends.push(windows.pixels.len());
            }
        }
        Some(windows)
    }
}

/// The offsets in an image of the pixels of each pooling window.
struct Windows {
    pixels: Vec<u32>,
    ends: Vec<usize>,
}

impl Windows {
    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.pixels[std::mem::replace(&mut start, end)..end])
    }
}

/// Visits the strips of one window. The two usual sizes get loops of known length, which are unrolled.
#[inline(always)]
fn along_window<S: Simd, T>(
    simd: S,
    channels: usize,
    window: &[u32],
    states: &mut [T],
    mut visit: impl FnMut(Strip<S>, &[u32], &mut T),
) {
    if let Ok(window) = <[u32; 4]>::try_from(window) {
        Strip::along_row(
            simd,
            channels,
            states,
            #[inline(always)]
            |strip, state| visit(strip, &window, state),
        );
    } else if let Ok(window) = <[u32; 9]>::try_from(window) {
        Strip::along_row(
            simd,
            channels,
            states,
            #[inline(always)]
            |strip, state| visit(strip, &window, state),
        );
    } else {
        Strip::along_row(
            simd,
            channels,
            states,
            #[inline(always)]
            |strip, state| visit(strip, window, state),
        );
    }
}

/// Normalization as `(x - mean) · scale + beta`.
struct Affine<'a> {
    mean: &'a [f32],
    inverse_deviation: Vec<f32>,
    scale: Vec<f32>,
    beta: &'a [f32],
}

impl<'a> Affine<'a> {
    fn new(statistics: &'a Statistics, gamma: &[f32], beta: &'a [f32]) -> Self {
        let inverse_deviation: Vec<f32> =
            statistics.variance.iter().map(|variance| (variance + EPSILON).sqrt().recip()).collect();
        let scale = gamma.iter().zip(&inverse_deviation).map(|(a, b)| a * b).collect();
        Self { mean: &statistics.mean, inverse_deviation, scale, beta }
    }

    #[inline(always)]
    fn strips<S: Simd>(&self, simd: S, channels: usize, relu: bool) -> Vec<Activation<S>> {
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
struct Activation<S: Simd> {
    simd: S,
    mean: S::f32s,
    scale: S::f32s,
    beta: S::f32s,
    floor: S::f32s,
}

impl<S: Simd> Activation<S> {
    #[inline(always)]
    fn centered(self, x: S::f32s) -> S::f32s {
        self.simd.sub_f32s(x, self.mean)
    }

    #[inline(always)]
    fn normalized(self, x: S::f32s) -> S::f32s {
        self.simd.mul_add_e_f32s(self.centered(x), self.scale, self.beta)
    }

    /// Written as a selection so that a NaN stays one, and divergence is noticed.
    #[inline(always)]
    fn clamp(self, y: S::f32s) -> S::f32s {
        self.simd.select_f32s(self.simd.less_than_f32s(y, self.floor), self.floor, y)
    }

    /// The gradient where ReLU let `x` through, and zero elsewhere.
    #[inline(always)]
    fn gate(self, x: S::f32s, gradient: S::f32s) -> S::f32s {
        let open = self.simd.greater_than_f32s(self.normalized(x), self.floor);
        self.simd.select_f32s(open, gradient, self.simd.splat_f32s(0.0))
    }
}

/// Grows `values` by `len` zeros and lends them. Done block by block, the zeros never leave the cache.
#[inline(always)]
fn grow(values: &mut Vec<f32>, len: usize) -> &mut [f32] {
    let start = values.len();
    values.resize(start + len, 0.0);
    &mut values[start..]
}

struct Forward<'a> {
    norm: &'a Norm,
    input: &'a [f32],
    affine: &'a Affine<'a>,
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

struct Backward<'a> {
    norm: &'a Norm,
    input: &'a [f32],
    winners: &'a [f32],
    affine: &'a Affine<'a>,
    from_batch: bool,
    gradient: &'a [f32],
}

impl WithSimd for Backward<'_> {
    type Output = NormGradients;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> NormGradients {
        let Self { norm, input, winners, affine, from_batch, gradient } = self;
        let channels = norm.channels;
        let zero = simd.splat_f32s(0.0);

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
        let beta: Vec<f32> = sums.iter().map(|&sum| sum as f32).collect();
        let gamma: Vec<f32> =
            products.iter().zip(&affine.inverse_deviation).map(|(&sum, inverse)| sum as f32 * inverse).collect();

        // Through the batch's statistics every input gets `slope · (x - mean) + offset`.
        let share = if from_batch { -(channels as f32) / input.len() as f32 } else { 0.0 };
        let offsets: Vec<f32> = (0..channels).map(|c| share * affine.scale[c] * beta[c]).collect();
        let slopes: Vec<f32> =
            (0..channels).map(|c| share * affine.scale[c] * gamma[c] * affine.inverse_deviation[c]).collect();

        let mut result = Vec::with_capacity(input.len());
        let mut strips: Vec<_> = Strip::across(simd, channels)
            .zip(activations)
            .map(|(strip, activation)| (activation, strip.load(&slopes, 0), strip.load(&offsets, 0)))
            .collect();
        let Some(windows) = norm.windows() else {
            for (input, gradient) in input.chunks(block).zip(gradient.chunks(block)) {
                let rows = input.chunks_exact(channels).zip(gradient.chunks_exact(channels));
                for ((input, gradient), result) in rows.zip(grow(&mut result, input.len()).chunks_exact_mut(channels)) {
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
            return NormGradients { input: result, gamma, beta };
        };

        let outputs = winners.chunks(norm.output_len()).zip(gradient.chunks(norm.output_len()));
        for (input, (winners, gradient)) in input.chunks(norm.input_len()).zip(outputs) {
            let start = result.len();
            let mut outputs =
                windows.iter().zip(winners.chunks_exact(channels).zip(gradient.chunks_exact(channels))).peekable();
            // Each window follows as soon as its pixels have their shared part, while they are in the cache.
            for block in input.chunks(block) {
                for (input, result) in
                    block.chunks_exact(channels).zip(grow(&mut result, block.len()).chunks_exact_mut(channels))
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
                let result = &mut result[start..];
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
        NormGradients { input: result, gamma, beta }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel_statistics;
    use crate::testing::{Random, assert_close};

    #[test]
    fn a_training_pass_matches_a_plain_loop() {
        let random = &mut Random::new(1);
        for channels in [1, 5, 16, 19, 40, 300] {
            let count = 7 * 5 * (2 + random.below(6));
            let [input, gradient] = [(); 2].map(|()| random.noise(count * channels));
            let [gamma, beta] = [(); 2].map(|()| random.noise(channels));
            let (mut output, mut at_input) = (vec![0.0; input.len()], vec![0.0; input.len()]);
            let (mut at_gamma, mut at_beta) = (vec![0.0; channels], vec![0.0; channels]);
            for c in 0..channels {
                let places = (c..input.len()).step_by(channels);
                let x = |i: usize| f64::from(input[i]);
                let mean = places.clone().map(x).sum::<f64>() / count as f64;
                let variance = places.clone().map(|i| (x(i) - mean).powi(2)).sum::<f64>() / count as f64;
                let deviation = (variance + f64::from(EPSILON)).sqrt();
                let standard = |i| (x(i) - mean) / deviation;
                for i in places.clone() {
                    output[i] = (standard(i) * f64::from(gamma[c]) + f64::from(beta[c])).max(0.0);
                }
                let passed = |i: usize| if output[i] > 0.0 { f64::from(gradient[i]) } else { 0.0 };
                at_beta[c] = places.clone().map(passed).sum();
                at_gamma[c] = places.clone().map(|i| passed(i) * standard(i)).sum();
                for i in places {
                    let shared = (at_beta[c] + at_gamma[c] * standard(i)) / count as f64;
                    at_input[i] = (passed(i) - shared) * f64::from(gamma[c]) / deviation;
                }
            }
            for set in InstructionSet::available() {
                let norm = Norm { set, height: 7, width: 5, channels, relu: true, pool: None };
                let statistics = channel_statistics(set, &input, channels);
                assert_close(&norm.forward(&input, &statistics, &gamma, &beta).values, &output, 1e-5);
                let found = norm.backward((&input, &[]), (&statistics, true), (&gamma, &beta), &gradient);
                assert_close(&found.input, &at_input, 1e-5);
                assert_close(&found.gamma, &at_gamma, 1e-5);
                assert_close(&found.beta, &at_beta, 1e-5);
            }
        }
    }

    /// Pooling must equal the pass without it, with each window's gradient sent to its first largest value.
    #[test]
    fn pooling_picks_the_first_largest_value_of_each_window() {
        let random = &mut Random::new(2);
        for _ in 0..40 {
            let size = random.pick(&[2, 3, 4]);
            let pool = Window { size, stride: 1 + random.below(3), padding: random.below(size / 2 + 1) };
            let [height, width] = [(); 2].map(|()| size + random.below(12));
            let channels = random.pick(&[1, 5, 16, 19, 70]);
            // Few distinct inputs, so that there are ties.
            let input: Vec<f32> = (0..2 * height * width * channels).map(|_| random.below(9) as f32).collect();
            let [gamma, beta] = [(); 2].map(|()| random.noise(channels));
            for set in InstructionSet::available() {
                let plain = Norm { set, height, width, channels, relu: false, pool: None };
                let pooled = Norm { pool: Some(pool), ..plain };
                let statistics = channel_statistics(set, &input, channels);
                let values = plain.forward(&input, &statistics, &gamma, &beta).values;
                let found = pooled.forward(&input, &statistics, &gamma, &beta);
                let gradient = random.noise(2 * pooled.output_len());
                let mut sent = vec![0.0; input.len()];
                for (index, gradient) in gradient.iter().enumerate() {
                    let (image, place) = (index / pooled.output_len(), index % pooled.output_len() / channels);
                    let columns = pool.covered(place % pool.positions(width), width);
                    let winner = pool
                        .covered(place / pool.positions(width), height)
                        .flat_map(|y| columns.clone().map(move |x| (image * height + y) * width + x))
                        .map(|pixel| pixel * channels + index % channels)
                        .reduce(|best, at| if values[at] > values[best] { at } else { best })
                        .unwrap();
                    assert_eq!(found.values[index], values[winner]);
                    sent[winner] += gradient;
                }
                let expected = plain.backward((&input, &[]), (&statistics, true), (&gamma, &beta), &sent).input;
                let found = pooled.backward((&input, &found.winners), (&statistics, true), (&gamma, &beta), &gradient);
                assert_close(&found.input, &expected.into_iter().map(f64::from).collect::<Vec<_>>(), 1e-5);
            }
        }
    }
}

//! Every algorithm against a plain loop in `f64`.

use pulp::{Simd, WithSimd};

use super::*;
use crate::testing::{Random, assert_close};

const TOLERANCE: f64 = 1e-5;

struct Case {
    conv: Conv,
    input: Vec<f32>,
    weight: Vec<f32>,
    bias: Vec<f32>,
    gradient: Vec<f32>,
    /// The output, and the gradients at the weights and at the input.
    expected: [Vec<f64>; 3],
}

impl Case {
    fn new(random: &mut Random, conv: Conv, batch: usize) -> Self {
        println!("{conv:?}, batch {batch}");
        let [input, weight, bias, gradient] =
            [batch * conv.input_len(), conv.weight_len(), conv.outputs, batch * conv.output_len()]
                .map(|len| random.noise(len));
        let Conv { height, width, inputs, outputs, window, .. } = conv;
        let mut output: Vec<f64> = bias.iter().cycle().take(gradient.len()).map(|&bias| bias.into()).collect();
        let (mut at_weight, mut at_input) = (vec![0.0; weight.len()], vec![0.0; input.len()]);
        for pixel in 0..batch * conv.pixels() {
            let (image, place, across) = (pixel / conv.pixels(), pixel % conv.pixels(), window.positions(width));
            for tap in 0..window.size * window.size {
                let y = (place / across * window.stride + tap / window.size).wrapping_sub(window.padding);
                let x = (place % across * window.stride + tap % window.size).wrapping_sub(window.padding);
                if y >= height || x >= width {
                    continue;
                }
                for from in 0..inputs {
                    let i = ((image * height + y) * width + x) * inputs + from;
                    for to in 0..outputs {
                        let (w, o) = ((tap * inputs + from) * outputs + to, pixel * outputs + to);
                        output[o] += f64::from(input[i]) * f64::from(weight[w]);
                        at_weight[w] += f64::from(input[i]) * f64::from(gradient[o]);
                        at_input[i] += f64::from(weight[w]) * f64::from(gradient[o]);
                    }
                }
            }
        }
        Self { conv, input, weight, bias, gradient, expected: [output, at_weight, at_input] }
    }

    fn check_every_instruction_set(&self) {
        for set in InstructionSet::available() {
            let conv = Conv { set, ..self.conv };
            self.check([
                conv.forward(&self.input, &self.weight, &self.bias),
                conv.weight_gradient(&self.input, &self.gradient),
                conv.input_gradient(&self.weight, &self.gradient),
            ]);
        }
    }

    fn check_winograd(&self, simd: impl Simd) {
        let Self { conv, input, weight, bias, gradient, .. } = self;
        let whole = |_| 1;
        self.check([
            map_rows(input, [conv.input_len(), conv.output_len()], whole, |input, output| {
                winograd::Convolution::forward(conv, input, weight, bias, output).with_simd(simd)
            }),
            winograd::WeightGradient { conv, input, gradient }.with_simd(simd),
            map_rows(gradient, [conv.output_len(), conv.input_len()], whole, |gradient, result| {
                winograd::Convolution::backward(conv, weight, gradient, result).with_simd(simd)
            }),
        ]);
    }

    fn check(&self, found: [Vec<f32>; 3]) {
        for (found, expected) in found.iter().zip(&self.expected) {
            assert_close(found, expected, TOLERANCE);
        }
    }
}

fn three_by_three([height, width]: [usize; 2], [inputs, outputs]: [usize; 2], padding: usize) -> Conv {
    let window = Window { size: 3, stride: 1, padding };
    Conv { set: InstructionSet::best(), height, width, inputs, outputs, window }
}

/// A random window of a size that Winograd's transform takes.
fn tiled(random: &mut Random) -> Window {
    let size = random.pick(&[3, 5]);
    Window { size, stride: 1, padding: random.below(size) }
}

#[test]
fn any_window_matches_a_plain_loop() {
    let random = &mut Random::new(1);
    for _ in 0..60 {
        let size = random.pick(&[1, 2, 3, 3, 5]);
        let window = Window { size, stride: 1 + random.below(3), padding: random.below(size + 1) };
        let sides = [(); 2].map(|()| size + random.below(8));
        let channels = [(); 2].map(|()| random.pick(&[1, 3, 8, 19, 32]));
        let batch = 1 + random.below(3);
        Case::new(random, Conv { window, ..three_by_three(sides, channels, 0) }, batch).check_every_instruction_set();
    }
}

#[test]
fn winograd_matches_a_plain_loop() {
    let random = &mut Random::new(2);
    let mut checked = 0;
    while checked < 24 {
        let window = tiled(random);
        let sides = [(); 2].map(|()| window.size + random.below(14));
        let channels = [(); 2].map(|()| random.pick(&[16, 19, 24, 32, 37]));
        let (conv, batch) = (Conv { window, ..three_by_three(sides, channels, 0) }, 1 + random.below(4));
        if conv.suits_winograd() {
            Case::new(random, conv, batch).check_every_instruction_set();
            checked += 1;
        }
    }
}

#[test]
fn a_wide_strided_window_matches_a_plain_loop() {
    let random = &mut Random::new(8);
    let mut checked = 0;
    while checked < 16 {
        let (size, stride, inputs) = random.pick(&[(11, 4, 3), (9, 4, 1), (7, 3, 2), (5, 2, 5), (10, 2, 4)]);
        let window = Window { size, stride, padding: random.below(size) };
        let sides = [(); 2].map(|()| size + random.below(24));
        let conv = Conv { window, ..three_by_three(sides, [inputs, 19], 0) };
        if conv.suits_stacking() {
            Case::new(random, conv, 2).check_every_instruction_set();
            checked += 1;
        }
    }
}

/// Covers vector widths that this processor lacks, through pulp's emulation, and shapes too small to be chosen.
#[test]
fn winograd_is_right_at_every_vector_width() {
    let random = &mut Random::new(3);
    for _ in 0..30 {
        let window = tiled(random);
        let sides = [(); 2].map(|()| window.size.saturating_sub(2 * window.padding).max(1) + random.below(10));
        let channels = [(); 2].map(|()| random.pick(&[2, 3, 7, 9, 13, 16, 35]));
        let batch = 1 + random.below(4);
        let case = Case::new(random, Conv { window, ..three_by_three(sides, channels, 0) }, batch);
        case.check_winograd(pulp::Scalar);
        case.check_winograd(pulp::Scalar128b);
        case.check_winograd(pulp::Scalar256b);
        case.check_winograd(pulp::Scalar512b);
    }
}

/// The layer's weights need several slabs, and its tiles several groups.
#[test]
fn winograd_is_right_for_a_wide_layer() {
    let case = Case::new(&mut Random::new(4), three_by_three([1, 5], [131, 137], 1), 67);
    case.check_winograd(pulp::Scalar256b);
    case.check_winograd(pulp::Scalar512b);
}

#[test]
fn an_output_does_not_depend_on_the_rest_of_the_batch() {
    let random = &mut Random::new(5);
    for set in InstructionSet::available() {
        let conv = Conv { set, ..three_by_three([7, 11], [21, 35], 1) };
        assert!(conv.suits_winograd());
        let [mut input, weight, bias] =
            [9 * conv.input_len(), conv.weight_len(), conv.outputs].map(|len| random.noise(len));
        input[..conv.input_len()].fill(f32::NAN);
        let together = conv.forward(&input, &weight, &bias);
        for (image, output) in input.chunks(conv.input_len()).zip(together.chunks(conv.output_len())).skip(1) {
            assert_eq!(conv.forward(image, &weight, &bias), output);
        }
    }
}

#[test]
fn an_input_gradient_does_not_depend_on_the_rest_of_the_batch() {
    let random = &mut Random::new(7);
    for set in InstructionSet::available() {
        let winograd = Conv { set, ..three_by_three([7, 11], [21, 35], 1) };
        assert!(winograd.suits_winograd());
        let direct = (0..24).map(|_| {
            let size = random.pick(&[1, 2, 3, 5]);
            let window = Window { size, stride: 1 + random.below(2), padding: random.below(size) };
            let sides = [(); 2].map(|()| size + random.below(8));
            let channels = [random.pick(&[1, 3, 8, 15]), random.pick(&[2, 16, 35])];
            Conv { set, window, ..three_by_three(sides, channels, 0) }
        });
        for conv in direct.chain([winograd]).collect::<Vec<_>>() {
            let [mut gradient, weight] = [9 * conv.output_len(), conv.weight_len()].map(|len| random.noise(len));
            gradient[..conv.output_len()].fill(f32::NAN);
            let together = conv.input_gradient(&weight, &gradient);
            for (image, result) in gradient.chunks(conv.output_len()).zip(together.chunks(conv.input_len())).skip(1) {
                assert_eq!(conv.input_gradient(&weight, image), result, "{conv:?}");
            }
        }
    }
}

#[test]
fn an_empty_batch_has_no_output_and_no_gradient() {
    let conv = three_by_three([8, 8], [32, 32], 1);
    assert!(conv.suits_winograd());
    Case::new(&mut Random::new(6), conv, 0).check_every_instruction_set();
}

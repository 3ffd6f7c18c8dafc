//! Every pass against a plain loop in `f64`, and the promises about identical bits.

use pulp::{Simd, WithSimd};

use super::*;
use crate::testing::{Random, assert_close};

struct Case {
    dense: Dense,
    input: Vec<f32>,
    weight: Vec<f32>,
    bias: Vec<f32>,
    gradient: Vec<f32>,
}

/// The extremes, one layer large enough to be prefetched, and random shapes around the blocks' edges.
fn cases(seed: u64) -> Vec<Case> {
    let random = &mut Random::new(seed);
    let mut shapes = vec![[1, 1, 1], [5, 7, 0], [1, 1100, 2], [300, 1, 33], [131, 1030, 7]];
    for _ in 0..40 {
        let bounds = [random.pick(&[9, 70, 200]), random.pick(&[9, 70, 600]), random.pick(&[8, 20, 70])];
        shapes.push(bounds.map(|bound| 1 + random.below(bound)));
    }
    let case = |[inputs, outputs, batch]: [usize; 3]| {
        let [input, weight, bias, gradient] =
            [batch * inputs, inputs * outputs, outputs, batch * outputs].map(|len| random.noise(len));
        Case { dense: Dense { set: InstructionSet::best(), inputs, outputs }, input, weight, bias, gradient }
    };
    shapes.into_iter().map(case).collect()
}

impl Case {
    /// The output, and the gradients at the input, the weights and the bias.
    fn expected(&self) -> [Vec<f64>; 4] {
        let Self { dense: Dense { inputs, outputs, .. }, input, weight, bias, gradient } = self;
        let [mut output, mut at_input, mut at_weight, mut at_bias] =
            [gradient, input, weight, bias].map(|values| vec![0.0; values.len()]);
        for (o, output) in output.iter_mut().enumerate() {
            let (row, to) = (o / outputs, o % outputs);
            *output = f64::from(bias[to]);
            at_bias[to] += f64::from(gradient[o]);
            for from in 0..*inputs {
                let (i, w) = (row * inputs + from, from * outputs + to);
                *output += f64::from(input[i]) * f64::from(weight[w]);
                at_input[i] += f64::from(weight[w]) * f64::from(gradient[o]);
                at_weight[w] += f64::from(input[i]) * f64::from(gradient[o]);
            }
        }
        [output, at_input, at_weight, at_bias]
    }

    fn emulated(&self, simd: impl Simd) -> [Vec<f32>; 4] {
        let Self { dense, input, weight, bias, gradient } = self;
        let mut at_weight = vec![0.0; weight.len()];
        let destination = Destination::Store(&mut at_weight);
        WeightGradient { dense, input, gradient, first_row: 0, destination }.with_simd(simd);
        let output = Forward { dense, input, weight, bias }.with_simd(simd);
        [output, InputGradient { dense, weight, gradient }.with_simd(simd), at_weight, dense.bias_gradient(gradient)]
    }
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn every_vector_width_matches_a_plain_loop() {
    for case in cases(1) {
        let Case { dense, input, weight, bias, gradient } = &case;
        println!("{dense:?}, batch {}", input.len() / dense.inputs);
        let native = InstructionSet::available().into_iter().map(|set| {
            let dense = Dense { set, ..*dense };
            [
                dense.forward(input, weight, bias),
                dense.input_gradient(weight, gradient),
                dense.weight_gradient(input, gradient),
                dense.bias_gradient(gradient),
            ]
        });
        let emulated =
            [case.emulated(pulp::Scalar128b), case.emulated(pulp::Scalar256b), case.emulated(pulp::Scalar512b)];
        let expected = case.expected();
        for found in native.chain(emulated) {
            for (found, expected) in found.iter().zip(&expected) {
                assert_close(found, expected, 1e-5);
            }
        }
    }
}

#[test]
fn a_row_does_not_depend_on_the_rest_of_the_batch() {
    for Case { dense, mut input, weight, bias, mut gradient } in cases(2) {
        let Dense { inputs, outputs, .. } = dense;
        input.iter_mut().take(inputs).for_each(|value| *value = f32::NAN);
        gradient.iter_mut().take(outputs).for_each(|value| *value = f32::NAN);
        for set in InstructionSet::available() {
            let dense = Dense { set, ..dense };
            let (output, at_input) = (dense.forward(&input, &weight, &bias), dense.input_gradient(&weight, &gradient));
            for rows in [1, 11].into_iter().flat_map(|len| crate::lanes::pieces(1..input.len() / inputs, len)) {
                let [from, to] = [inputs, outputs].map(|len| rows.start * len..rows.end * len);
                assert_eq!(bits(&dense.forward(&input[from.clone()], &weight, &bias)), bits(&output[to.clone()]));
                assert_eq!(bits(&dense.input_gradient(&weight, &gradient[to])), bits(&at_input[from]));
            }
        }
    }
}

#[test]
fn an_update_equals_a_step_along_the_stored_gradient_however_rows_are_divided() {
    let random = &mut Random::new(3);
    for Case { dense, input, weight, gradient, .. } in cases(4) {
        for set in InstructionSet::available() {
            let dense = Dense { set, ..dense };
            let (momentum, nesterov) = random.pick(&[(0.0, false), (0.9, false), (0.9, true)]);
            let rule = Sgd { rate: 0.1, momentum, nesterov, weight_decay: random.pick(&[0.0, 0.01]) };
            let (mut weights, mut velocity) =
                (weight.clone(), random.noise(if momentum == 0.0 { 0 } else { weight.len() }));
            let (mut expected, mut expected_velocity) = (weights.clone(), velocity.clone());
            rule.apply(set, &mut expected, &dense.weight_gradient(&input, &gradient), &mut expected_velocity);

            let cut = random.below(dense.inputs + 1);
            for rows in [0..cut, cut..dense.inputs] {
                let part = rows.start * dense.outputs..rows.end * dense.outputs;
                let velocity = velocity.get_mut(part.clone()).unwrap_or_default();
                dense.update(rule, (&input, &gradient), rows.start, &mut weights[part], velocity);
            }
            assert_eq!((bits(&weights), bits(&velocity)), (bits(&expected), bits(&expected_velocity)));
        }
    }
}

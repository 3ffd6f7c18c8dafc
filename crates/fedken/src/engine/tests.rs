//! The fused kernels against Burn's own operations, on every instruction set that the machine has.

use fedken_kernels::{Conv, InstructionSet, Norm, Window};

use super::*;
use crate::support::random::Random;
use crate::testing::{assert_close, noise};

/// The gradient at each input of a fixed random weighting of the function's output, and then that output.
fn results(inputs: &[Matrix; 3], function: impl Fn(&[Matrix; 3]) -> Matrix) -> Vec<Matrix> {
    let variables = inputs.each_ref().map(Matrix::tracked);
    let output = function(&variables);
    assert_close(&function(inputs).to_vec(), &output.to_vec(), 1e-5);
    let weighting = noise(&mut Random::new(9), output.rows(), output.columns());
    let mut gradients = (&output * weighting).sum().backward().unwrap();
    variables.iter().map(|variable| gradients.take(variable).unwrap()).chain([output]).collect()
}

fn assert_same(inputs: [Matrix; 3], fused: impl Fn(&[Matrix; 3]) -> Matrix, stock: impl Fn(&[Matrix; 3]) -> Matrix) {
    for (ours, theirs) in results(&inputs, fused).iter().zip(results(&inputs, stock)) {
        assert_eq!(ours.shape(), theirs.shape());
        assert_close(&ours.to_vec(), &theirs.to_vec(), 2e-4);
    }
}

#[test]
fn convolution_and_its_gradients_match_stock_burn() {
    for set in InstructionSet::available() {
        let random = &mut Random::new(1);
        for _ in 0..120 {
            let size = [1, 2, 3, 5, 7, 11][random.below(6)];
            let window = Window { size, stride: 1 + random.below(4), padding: random.below(size / 2 + 1) };
            let [height, width] = [(); 2].map(|()| size + random.below(18));
            let inputs = [1, 3, 8, 16, 19][random.below(5)];
            let outputs = [1, 6, 16, 24, 32, 67][random.below(6)];
            let kernel = Conv { set, height, width, inputs, outputs, window };
            println!("{kernel:?}");
            let batch = 1 + random.below(9);
            let tensors = [(batch, kernel.input_len()), (size * size * inputs, outputs), (1, outputs)];
            assert_same(
                tensors.map(|(rows, columns)| noise(random, rows, columns)),
                |[input, weight, bias]| input.conv(kernel, weight, Some(bias)),
                |[input, weight, bias]| reference_ops::conv(kernel, input, weight, Some(bias)),
            );
        }
    }
}

#[test]
fn normalization_relu_and_pooling_match_stock_burn() {
    let pools = [None, Some((2, 2, 0)), Some((3, 2, 0)), Some((3, 2, 1)), Some((2, 1, 0))];
    for set in InstructionSet::available() {
        let random = &mut Random::new(2);
        for case in 0..160 {
            let pool = pools[case % 5].map(|(size, stride, padding)| Window { size, stride, padding });
            let dense = pool.is_none() && random.below(2) == 0;
            let [height, width] = [(); 2].map(|()| if dense { 1 } else { 3 + random.below(12) });
            let channels = [1, 5, 16, 32, 84, 120][random.below(6)];
            let kernel = Norm { set, height, width, channels, relu: random.below(4) > 0, pool };
            let from_batch = random.below(3) > 0;
            println!("{kernel:?}, from the batch: {from_batch}");
            let (mean, variance) = (noise(random, 1, channels), noise(random, 1, channels).exp());
            let batch = 4 + random.below(6);
            let tensors = [(batch, kernel.input_len()), (1, channels), (1, channels)];
            assert_same(
                tensors.map(|(rows, columns)| noise(random, rows, columns)),
                |[input, gamma, beta]| input.norm(kernel, (!from_batch).then_some([&mean, &variance]), [gamma, beta]).0,
                |[input, gamma, beta]| {
                    reference_ops::norm(kernel, input, (!from_batch).then_some([&mean, &variance]), [gamma, beta]).0
                },
            );
        }
    }
}

#[test]
fn of_equal_pixels_only_the_first_gets_the_gradient() {
    let pool = Some(Window { size: 2, stride: 2, padding: 0 });
    let kernel = Norm { set: instruction_set(), height: 2, width: 2, channels: 1, relu: true, pool };
    let gradient = Matrix::row(vec![1.0, 3.0, 3.0, 3.0]).gradient_of(|input| input.activate(kernel));
    assert_eq!(gradient.to_vec(), [0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn a_large_mean_does_not_swallow_a_small_variance() {
    let kernel = Norm { set: instruction_set(), height: 1, width: 1, channels: 1, relu: false, pool: None };
    let values = (0..10_000).map(|index| 4096.0 + (index % 2) as f32).collect();
    let (_, statistics) = Matrix::new(10_000, 1, values).norm(kernel, None, [&Matrix::filled(1, 1, 1.0); 2]);
    assert_eq!(statistics.map(|statistic| statistic.to_vec()[0]), [4096.5, 0.25]);
}

#[test]
fn two_optimizer_steps_match_a_hand_calculation() {
    let sgd = Optimizer::sgd(0.1, 0.5);
    let momentum = Optimizer { momentum: 0.9, ..sgd };
    // From w = 2 with gradients 1 and -3. With decay the first is 2, so plain SGD gives 1.8 and then
    // 1.8 + 0.1 · 2.1. Adam's second step is 0.1 · (-0.025 / 0.19) / √(0.0081985 / 0.001999).
    let cases = [
        (sgd, 2.01),
        (momentum, 1.83),
        (Optimizer { nesterov: true, ..momentum }, 1.8741),
        (Optimizer::adam(0.1, 0.5), 1.906_497),
    ];
    let paths = [Optimizer::update, Optimizer::update_by_stock];
    for ((optimizer, expected), update) in cases.into_iter().flat_map(|case| paths.map(|update| (case, update))) {
        let start = Matrix::filled(3, 7, 2.0);
        let mut state = OptimizerState::default();
        let weights = [1.0, -3.0].into_iter().fold(start.clone(), |weights, gradient| {
            update(&optimizer, weights, &Matrix::filled(3, 7, gradient), &mut state)
        });
        assert_close(&weights.to_vec(), &[expected; 21], 1e-5);
        assert_eq!(start.to_vec(), [2.0; 21], "a clone must not change");
    }
}

#[test]
fn dropout_keeps_the_mean_and_drops_its_share() {
    let (ones, random) = (Matrix::filled(100, 1000, 1.0), &mut Random::new(3));
    let [first, second] = [(); 2].map(|()| ones.dropout(0.3, random).to_vec());
    let share = |values: &mut dyn Iterator<Item = f32>| values.filter(|&value| value == 0.0).count() as f32 / 1e5;
    let both = [&second[..], &first[1..]].map(|other| share(&mut first.iter().zip(other).map(|(a, b)| a + b)));
    assert_close(
        &[share(&mut first.iter().copied()), first.iter().sum::<f32>() / 1e5, both[0], both[1]],
        &[0.3, 1.0, 0.09, 0.09],
        0.006,
    );
    assert_eq!(ones.gradient_of(|input| input.dropout(0.3, &mut Random::new(3))).to_vec(), first);
}

#[test]
fn a_dense_layer_and_its_update_by_factors_match_plain_products() {
    let random = &mut Random::new(4);
    let operands = [(9, 301), (301, 230), (1, 230)].map(|(rows, columns)| noise(random, rows, columns));
    assert_same(
        operands.clone(),
        |[input, weight, bias]| input.dense(weight, bias),
        |[input, weight, bias]| input.matmul(weight) + bias,
    );

    let ([input, weight, _], gradient) = (operands, noise(random, 9, 230));
    let optimizer = Optimizer { momentum: 0.9, nesterov: true, ..Optimizer::sgd(0.1, 0.01) };
    let (mut fused, mut plain) = ((weight.clone(), OptimizerState::default()), (weight, OptimizerState::default()));
    for _ in 0..3 {
        fused.0 = optimizer.update_by_factors(fused.0, [&input, &gradient], &mut fused.1);
        plain.0 = optimizer.update(plain.0, &input.transpose().matmul(&gradient), &mut plain.1);
    }
    assert_close(&fused.0.to_vec(), &plain.0.to_vec(), 1e-5);
}

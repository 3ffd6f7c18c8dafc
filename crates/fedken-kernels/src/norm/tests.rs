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
            let deviation = (variance + f64::from(Norm::EPSILON)).sqrt();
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

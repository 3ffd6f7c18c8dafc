use std::borrow::Cow;

use nalgebra::DMatrix;

use super::fit::{BIAS, WEIGHT};
use super::own_weight::{Mixture, logits_left_out};
use super::*;
use crate::engine::algebra::to_double;
use crate::privacy::MinCount;
use crate::support::random::Random;
use crate::testing::{assert_close, noise};

fn sums_of(samples: &DMatrix<f64>, labels: &[usize]) -> ClassSums {
    let mut sums = ClassSums::zeros(3, samples.ncols());
    sums.add(samples, labels.iter().copied());
    sums
}

/// Three classes that lie `apart` along the first column, all moved by `shift`.
fn site(random: &mut Random, rows: usize, apart: f64, shift: f64) -> (DMatrix<f64>, Vec<usize>) {
    let (mut samples, labels) = (to_double(&noise(random, rows, 4)), (0..rows).map(|row| row % 3).collect::<Vec<_>>());
    labels.iter().enumerate().for_each(|(row, &class)| samples[(row, 0)] += apart * class as f64 + shift);
    (samples, labels)
}

#[test]
fn the_classifier_matches_a_hand_calculation() {
    // The means are 1 and 5 and the variance is 1, or 2 once shrunk. The logit of the second class is 2x − 6 higher.
    let sums = sums_of(&DMatrix::from_column_slice(4, 1, &[0.0, 2.0, 4.0, 6.0]), &[0, 0, 1, 1]);
    let names = ["a", "b", "c"].map(String::from);
    let fitted = Gaussian { shrinkage: Some(1.0), own_weight: None }.fit(&sums, 4.0).to_tensors(&names);
    let [weight, bias] = [WEIGHT, BIAS].map(|name| fitted[name].to_vec());
    assert_close(&[weight[1] - weight[0], bias[1] - bias[0]], &[2.0, -6.0], 1e-6);
    assert_eq!((fitted["mean/b"].to_vec(), fitted.contains_key("mean/c")), (vec![5.0], false));
}

#[test]
fn sums_travel_whole_and_keep_a_column_with_a_large_offset() {
    let (samples, labels) = site(&mut Random::new(0), 60, 2.0, 0.0);
    let weights = [0.0, 1e5].map(|offset| {
        let sums = ClassSums::from_doubles(&sums_of(&samples.add_scalar(offset), &labels).to_doubles()).unwrap();
        Gaussian::default().fit(&sums, 60.0).to_tensors(&[]).remove(WEIGHT).unwrap().to_vec()
    });
    assert_close(&weights[1], &weights[0], 1e-4);
}

#[test]
fn leaving_out_by_formula_is_fitting_again_without_the_sample() {
    let random = &mut Random::new(1);
    let (gaussian, log_prior) = (Gaussian { shrinkage: Some(1e-9), own_weight: None }, [(0, 0.0), (1, -1.0), (2, 0.5)]);
    let ((others, their_labels), (samples, labels)) = (site(random, 30, 1.0, 0.0), site(random, 12, 1.0, 0.7));
    let totals = sums_of(&others, &their_labels);
    for weight in [1.0, 4.0] {
        let fitted = |own| {
            Mixture { totals: Cow::Borrowed(&totals), own, is_counted: false, rule: MinCount(1) }.fit(gaussian, weight)
        };
        let found =
            logits_left_out(&fitted(sums_of(&samples, &labels)), [weight, 1.0], (&samples, &labels), &log_prior);
        for row in 0..12 {
            let rest: Vec<usize> = (0..12).filter(|&other| other != row).map(|other| labels[other]).collect();
            let again = fitted(sums_of(&samples.clone().remove_row(row), &rest));
            let (point, means) = (again.whitened(&samples.rows(row, 1).into_owned()), &again.means * &again.whiten);
            let expected =
                log_prior.map(|(class, prior)| (prior - (&point - means.row(class)).norm_squared() / 2.0) as f32);
            let found: Vec<f32> = found[row].iter().flatten().map(|&logit| logit as f32).collect();
            assert_close(&found, &expected, 1e-5);
        }
    }
}

#[test]
fn a_site_leans_on_its_own_statistics_where_its_looks_differ() {
    let random = &mut Random::new(2);
    let weight = |shift: f64, random: &mut Random| {
        let ((others, their_labels), (samples, labels)) = (site(random, 900, 2.0, 0.0), site(random, 45, 2.0, shift));
        let shared = sums_of(&samples, &labels);
        let totals = &sums_of(&others, &their_labels).plus(1.0, &shared);
        let mixture = Mixture { totals: Cow::Borrowed(totals), own: shared, is_counted: true, rule: MinCount(1) };
        mixture.best_weight(Gaussian::default(), (&samples, &labels), &[(0, 0.0), (1, 0.0), (2, 0.0)])
    };
    let [alike, unlike] = [0.0, 3.0].map(|shift| (0..9).map(|_| weight(shift, random).log2()).sum::<f64>() / 9.0);
    assert!(alike < 4.0 && unlike > 7.0, "{alike} {unlike}");
}

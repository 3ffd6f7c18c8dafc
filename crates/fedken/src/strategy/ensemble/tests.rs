//! `ensemble` against calculations by hand.

use nalgebra::DMatrix;

use super::*;
use crate::engine::algebra::from_double;
use crate::engine::{Matrix, Tensors};
use crate::model::Forest;
use crate::privacy::MinCount;
use crate::support::random::Random;
use crate::targets::{ClassLabels, Target, weigh};
use crate::testing::assert_close;

fn sharing(shares: [bool; 3]) -> Ensemble {
    Ensemble { shares, is_budgeted: false, network: Architecture::new([], []) }
}

fn rows(width: usize, inputs: Vec<f32>, labels: Vec<usize>, classes: Vec<usize>) -> Rows {
    let (groups, is_common) = (vec![None; labels.len()], vec![true; classes.len()]);
    let folds = (0..labels.len()).map(|row| row % FOLDS).collect();
    Rows { width, inputs, classes, labels, folds, groups, is_common }
}

/// Each class is shifted along an input of its own, and each site along all.
fn site(random: &mut Random, count: usize, width: usize, classes: &[usize]) -> Rows {
    let (labels, shift): (Vec<usize>, _) = ((0..count).map(|_| random.below(classes.len())).collect(), random.normal());
    let cells =
        labels.iter().flat_map(|&label| (0..width).map(move |input| shift + f32::from(input == classes[label])));
    rows(width, cells.map(|cell| cell + random.normal()).collect(), labels, classes.to_vec())
}

/// The gradient of the cross-entropy on each fold's training rows, term by term.
fn gradient_by_hand(rows: &Rows, coefficients: &DMatrix<f64>) -> DMatrix<f64> {
    let (mut gradient, count) = (coefficients * 0.0, rows.classes.len());
    for (fold, row) in (0..FOLDS).flat_map(|fold| rows.training(fold).into_iter().map(move |row| (fold, row))) {
        let inputs: Vec<f64> = rows.row(row).iter().map(|&value| f64::from(value)).chain([1.0]).collect();
        let odds = |class| {
            inputs.iter().zip(&coefficients.column(fold * count + class)).map(|(x, w)| x * w).sum::<f64>().exp()
        };
        for class in 0..count {
            let error = odds(class) / (0..count).map(odds).sum::<f64>() - f64::from(class == rows.labels[row]);
            inputs.iter().enumerate().for_each(|(input, x)| gradient[(input, fold * count + class)] += error * x);
        }
    }
    gradient
}

#[test]
fn a_few_exchanges_reach_the_optimum_of_the_pooled_mixed_model() {
    for (width, most_rounds) in [(4, 10), (linear::WIDEST_CURVATURE + 1, 60)] {
        let (random, ensemble) = (&mut Random::new(0), &sharing([true, false, false]));
        let sites = [(90, &[0, 1, 2][..]), (25, &[0, 2]), (3, &[1, 2]), (1, &[1])]
            .map(|(count, own)| site(random, count, width, own));
        let (mut models, mut memory) =
            (SharedModels::read(ensemble, &Tensors::new(), width, 3).unwrap(), Tensors::new());
        let add = |total: &mut DMatrix<f64>, rows: &Rows, own: &DMatrix<f64>| {
            let columns = (0..FOLDS).flat_map(|fold| rows.classes.iter().map(move |class| 3 * fold + class));
            columns.zip(own.column_iter()).for_each(|(column, own)| total.column_mut(column).axpy(1.0, &own, 1.0));
        };
        let mut round = 0;
        while models.is_learning[0] {
            let (mut gradient, mut curvatures) = (&models.coefficients * 0.0, Vec::new());
            for rows in &sites {
                let [_, own, curvature] = Regression::agreed(rows).around(&models.coefficients_of(&rows.classes));
                add(&mut gradient, rows, &own);
                curvatures.push(curvature);
            }
            let sums = Tensors::from([
                (Summands::GRADIENT.into(), from_double(&gradient)),
                (Summands::CURVATURE.into(), from_double(&curvatures.into_iter().sum())),
                (Summands::LOSSES.into(), Matrix::filled(2, 3, 1.0)),
                (Summands::INTERCEPTS.into(), Matrix::filled(3, 3, 0.0)),
            ]);
            let mut coordination = Coordination { memory: &mut memory, width, classes: 3, rule: MinCount(1) };
            coordination.advance(&mut models, &Tensors::new(), (&sums, &[0, 1, 2, 3]), (random, round));
            round += 1;
            assert!(round <= most_rounds, "{width} inputs");
        }
        // At the optimum, the loss plus both penalties is level in each site's own part and in the shared one.
        let mut of_shared = Penalty::of_shared_part(width).times(&models.coefficients);
        assert!(of_shared.amax() > 0.1);
        for rows in &sites {
            let shared = models.coefficients_of(&rows.classes);
            let [whole, ..] = Regression::agreed(rows).around(&shared);
            let gradient = gradient_by_hand(rows, &whole);
            assert!((&gradient + Penalty::of_own_part(width, 1.0).times(&(whole - shared))).amax() < 0.02);
            add(&mut of_shared, rows, &gradient);
        }
        assert!(of_shared.amax() < 0.04, "{width} inputs: {}", of_shared.amax());
    }
}

#[test]
fn a_sites_own_linear_model_does_not_depend_on_the_agreed_scale() {
    let plain = site(&mut Random::new(1), 60, 2, &[0, 1]);
    let squeezed =
        rows(2, plain.inputs.iter().map(|value| value / 100.0 + 3.0).collect(), plain.labels.clone(), vec![0, 1]);
    let [first, second] = [plain, squeezed].map(|rows| {
        let own = Regression::own(&rows);
        let found = own.averaged(&own.solve(&own.zeros(), &Penalty::new(2, 1.0, 1.0), own.zeros()));
        let logit = |row: &[f32]| {
            (found[(0, 1)] * f64::from(row[0]) + found[(1, 1)] * f64::from(row[1]) + found[(2, 1)]) as f32
        };
        rows.inputs.chunks(2).map(logit).collect::<Vec<f32>>()
    });
    assert!(first.iter().any(|logit| logit.abs() > 0.5));
    assert_close(&first, &second, 1e-3);
}

fn histograms(booster: &Booster, forest: &Forest, rows: &Rows, chosen: &[usize]) -> Vec<f32> {
    let (inputs, mut logits) = (rows.inputs_of(chosen), rows.logits(chosen));
    forest.add_to(&inputs, rows.width, &mut logits.values);
    let codes = Bins::agreed().codes(&inputs, rows.width);
    let each = inputs.chunks(rows.width).zip(codes.chunks(rows.width)).zip(chosen);
    let coded = each.map(|((inputs, codes), &row)| (inputs, codes, rows.groups[row]));
    booster.histograms(forest, coded, &logits, &rows.classes)
}

#[test]
fn every_leaf_has_enough_people() {
    for seed in 0..6 {
        let random = &mut Random::new(seed);
        let mut rows = site(random, 120, 3, &[0, 1, 2]);
        rows.groups = (0..120).map(|_| (seed % 2 == 0).then(|| random.below(25))).collect();
        let (bins, all, mut forest) = (Bins::agreed(), (0..120).collect::<Vec<_>>(), Forest::default());
        for _ in 0..12 {
            let booster = Booster::new(Growth::shared(3, 3).unwrap().under(MinCount(7)), &bins, random);
            let sums = histograms(&booster, &forest, &rows, &all);
            booster.grow(&mut forest, &sums);
        }
        let mut leaves = std::collections::BTreeMap::<_, std::collections::BTreeSet<usize>>::new();
        for (index, tree) in forest.trees.iter().enumerate() {
            for &row in &all {
                let leaf = tree.node(rows.row(row), crate::model::forest::DEPTH);
                leaves.entry((index, leaf)).or_default().insert(rows.person(row));
            }
        }
        assert!(leaves.len() > 36 && leaves.values().all(|people| people.len() >= 7), "{leaves:?}");
    }
}

#[test]
fn the_first_split_is_a_newton_step_on_each_side() {
    // Below, 2 rows of 12 are of the second class, and above all 8. Each has the probability ½.
    let labels = [vec![0; 10], vec![1; 10]].concat();
    let (rows, bins) = (rows(1, [vec![-0.5; 12], vec![0.5; 8]].concat(), labels, vec![0, 1]), Bins::agreed());
    let (booster, mut forest) =
        (Booster::new(Growth::shared(1, 2).unwrap(), &bins, &mut Random::new(0)), Forest::default());
    let sums = histograms(&booster, &forest, &rows, &(0..20).collect::<Vec<_>>());
    booster.grow(&mut forest, &sums);
    let mut logits = [0.0; 4];
    forest.add_to(&[-0.5, 0.5], 1, &mut logits);
    assert_close(&logits, &[0.0, -0.3 * 4.0 / (3.0 + 3.0), 0.0, 0.3 * 4.0 / (2.0 + 3.0)], 1e-6);
}

#[test]
fn trees_from_summed_histograms_are_those_of_the_pooled_rows_and_learn_an_interaction() {
    let (random, bins) = (&mut Random::new(2), Bins::agreed());
    let inputs: Vec<f32> = (0..3 * 600).map(|_| random.normal()).collect();
    let label = |row: &[f32]| usize::from(row[0] > 0.3) + usize::from((row[1] > 0.0) == (row[2] > -0.4));
    let labels = inputs.chunks(3).map(label).collect();
    let rows = rows(3, inputs, labels, vec![0, 1, 2]);
    let (all, mut forest) = ((0..600).collect::<Vec<_>>(), Forest::default());
    for _ in 0..20 {
        let booster = Booster::new(Growth::shared(3, 3).unwrap(), &bins, random);
        let by_site = all.chunks(37).map(|chosen| Matrix::row(histograms(&booster, &forest, &rows, chosen)));
        let sums = by_site.reduce(|sum, more| sum + more).unwrap().to_vec();
        assert_close(&sums, &histograms(&booster, &forest, &rows, &all), 1e-4);
        booster.grow(&mut forest, &sums);
    }
    let mut logits = rows.logits(&all);
    forest.add_to(&rows.inputs, 3, &mut logits.values);
    let correct = logits.target.measure(&logits.values) * logits.rows() as f64;
    assert!(correct > 580.5, "{correct}");
    assert_eq!(Forest::from_tensors(&forest.to_tensors(), 3, 3).unwrap(), forest);
    assert!(Forest::from_tensors(&forest.to_tensors(), 2, 3).is_err());
}

#[test]
fn weights_undo_overconfidence_and_pass_over_noise() {
    let random = &mut Random::new(3);
    let odds: Vec<f32> = (0..20_000).map(|_| 2.0 * random.normal()).collect();
    let labels: Vec<usize> =
        odds.iter().map(|odds| usize::from(random.uniform() < f64::from(1.0 + (-odds).exp()).recip())).collect();
    let logits = |values: Vec<f32>| Logits {
        values: values.into_iter().flat_map(|value| [0.0, value]).collect(),
        target: ClassLabels { classes: 2, labels: labels.clone() },
    };
    let [bold, noise] =
        [odds.iter().map(|odds| 4.0 * odds).collect(), odds.iter().map(|_| random.normal()).collect()].map(logits);
    let (weights, together) = weigh(&[&noise, &bold], &[0.5, 0.5]);
    assert!(weights[0] < 0.04 && (weights[1] - 0.25).abs() < 0.01 && together.loss() < bold.loss(), "{weights:?}");
}

#[test]
fn folds_keep_groups_whole_and_share_out_each_class() {
    let labels: Vec<usize> = (0..100).map(|row| usize::from(row >= 90)).collect();
    let folds = Rows::deal(&labels, (0..100).map(|row| (row < 90).then_some(row % 30)), &mut Random::new(4));
    assert!((30..90).all(|row| folds[row] == folds[row - 30]));
    let count = |fold, class| (0..100).filter(|&row| (folds[row], labels[row]) == (fold, class)).count();
    assert!((0..FOLDS).all(|fold| [count(fold, 0), count(fold, 1)] == [18, 2]));
}

#[test]
fn a_round_without_a_site_sets_no_record_and_the_best_network_comes_back() {
    let ensemble = &sharing([false, false, true]);
    let (mut models, mut memory) = (SharedModels::read(ensemble, &Tensors::new(), 1, 2).unwrap(), Tensors::new());
    let networks = |round: usize| Tensors::from([("weight".into(), Matrix::row(vec![round as f32]))]);
    for (round, loss) in [0.7, 0.1, 0.6, 0.5, 0.55, 0.6, 0.6, 0.6].into_iter().enumerate() {
        assert!(models.is_learning[2]);
        let losses = Matrix::new(2, 3, vec![0.0, 0.0, 1.0, 0.0, 0.0, loss]);
        let intercepts = Matrix::filled(3, 2, 0.0);
        let sums = Tensors::from([(Summands::LOSSES.into(), losses), (Summands::INTERCEPTS.into(), intercepts)]);
        let sites = if round == 1 { &[0][..] } else { &[0, 1] };
        let mut coordination = Coordination { memory: &mut memory, width: 1, classes: 2, rule: MinCount(1) };
        coordination.advance(&mut models, &networks(round), (&sums, sites), (&Random::new(0), round));
    }
    let mut kept = networks(8);
    Coordination::go_back(&memory, &mut kept, &mut models.to_tensors());
    assert!(!models.is_learning[2] && kept["weight"].to_vec() == [3.0]);
}

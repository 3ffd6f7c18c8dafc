//! Properties of partitions and splits, over seeds.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::*;
use crate::Result;
use crate::testing::{dataset, settings};

/// Each site has 500 training and 100 test samples of each class, and classes come in superclasses of two.
fn divide(sites: usize, assignments: &[&str]) -> Result<Division> {
    let part = |index| if index % 6 == 0 { Part::Test } else { Part::Train };
    let mut data = dataset(1, (0..sites * 6000).map(|index| (index / 6000, part(index), index / 600 % 10)));
    data.superclasses = Some((0..10).map(|class| class / 2).collect());
    let settings = settings(assignments);
    Division::new(Arc::new(data), &settings.data, &settings.partition, &settings.random())
}

fn counts(client: &ClientData, parts: &[Part]) -> Vec<usize> {
    let classes = || parts.iter().flat_map(|&part| client.part(part)).map(|&sample| client.dataset.class_of(sample));
    (0..10).map(|class| classes().filter(|&found| found == class).count()).collect()
}

const NOT_TEST: [Part; 3] = [Part::Train, Part::Validation, Part::Calibration];

#[test]
fn every_sample_is_used_once_and_the_test_part_only_for_testing() {
    for seed in 0..5 {
        for kind in ["iid", "classes", "dirichlet", "pachinko"] {
            let division =
                divide(2, &[&format!("seed={seed}"), &format!("partition.kind={kind}"), "partition.clients=24"])
                    .unwrap();
            let mut seen = BTreeSet::new();
            for client in &division.clients {
                let records = client.parts.iter().flatten().map(|&sample| division.dataset.records[sample]);
                assert_eq!(records.map(|record| record.site).collect::<BTreeSet<_>>().len(), 1);
                for (part, sample) in
                    Part::ALL.into_iter().flat_map(|part| client.part(part).iter().map(move |&sample| (part, sample)))
                {
                    assert!(seen.insert(sample));
                    assert_eq!(part == Part::Test, division.dataset.records[sample].part == Part::Test);
                }
            }
            assert_eq!((division.clients.len(), seen.len()), (24, 12_000), "{kind}");
        }
    }
}

#[test]
fn classes_are_spread_evenly_and_test_data_follows_the_same_shares() {
    let division = divide(1, &["partition.classes_per_client=3", "partition.clients=20"]).unwrap();
    for class in 0..10 {
        assert_eq!(division.clients.iter().filter(|client| client.own_classes().contains(&class)).count(), 6);
    }
    for client in &division.clients {
        assert_eq!(client.own_classes().len(), 3);
        for (training, test) in counts(client, &NOT_TEST).into_iter().zip(counts(client, &[Part::Test])) {
            assert!(training.abs_diff(5 * test) <= 6, "{training} against {test}");
        }
    }
}

#[test]
fn a_smaller_alpha_is_more_skewed_and_leaves_no_client_empty() {
    let classes_held = |alpha: &str| {
        let division = divide(1, &[alpha, "partition.clients=100"]).unwrap();
        assert_eq!(division.clients.len(), 100);
        assert!(division.clients.iter().all(|client| counts(client, &NOT_TEST).iter().sum::<usize>() >= 10));
        division.clients.iter().map(|client| client.own_classes().len()).sum::<usize>()
    };
    let held = ["partition.alpha=0.01", "partition.alpha=0.3", "partition.alpha=100"].map(classes_held);
    assert!(held[0] < 200 && (400..750).contains(&held[1]) && held[2] == 1000, "{held:?}");
}

#[test]
fn a_cap_gives_a_full_client_no_further_class_and_so_adds_skew() {
    // The share of samples in their client's commonest class, from 100 draws of each rule in NumPy.
    for (capped, expected) in [(false, 0.453), (true, 0.533)] {
        let (mut commonest, mut overfull) = (0, 0);
        for seed in 0..10 {
            let assignments = [&format!("partition.capped={capped}"), "partition.clients=100", &format!("seed={seed}")];
            for client in divide(1, &assignments).unwrap().clients {
                let counts = counts(&client, &NOT_TEST);
                let last = counts.iter().rposition(|&count| count > 0).unwrap();
                // An even share is 50, and rounding can add a sample in each class.
                overfull += usize::from(counts[..last].iter().sum::<usize>() >= 60);
                commonest += counts.iter().max().unwrap();
            }
        }
        assert!((commonest as f64 / 50_000.0 - expected).abs() < 0.02, "{commonest}");
        assert_eq!(overfull == 0, capped);
    }
}

#[test]
fn a_cap_loses_no_sample_where_one_client_draws_a_whole_class() {
    for seed in 0..5 {
        let assignments = ["partition.capped=true", "partition.alpha=1e-9", &format!("seed={seed}")];
        let clients = divide(1, &assignments).unwrap().clients;
        assert_eq!(clients.iter().flat_map(|client| counts(client, &NOT_TEST)).sum::<usize>(), 5000);
    }
}

#[test]
fn pachinko_keeps_the_classes_of_a_superclass_together() {
    let imbalance = |kind: &str| -> usize {
        let division = divide(1, &[kind, "partition.clients=20"]).unwrap();
        let of_client =
            |client| counts(client, &NOT_TEST).chunks(2).map(|pair| pair[0].abs_diff(pair[1])).sum::<usize>();
        division.clients.iter().map(of_client).sum()
    };
    assert!(2 * imbalance("partition.kind=pachinko") < imbalance("partition.kind=dirichlet"));
}

#[test]
fn explicit_lists_decide_each_clients_classes() {
    let division = divide(1, &["partition.classes={ north = [0, 1], south = [1, 7] }"]).unwrap();
    let found: Vec<_> =
        division.clients.iter().map(|client| (client.name.as_str(), counts(client, &NOT_TEST))).collect();
    assert_eq!(
        found,
        [("north", vec![500, 250, 0, 0, 0, 0, 0, 0, 0, 0]), ("south", vec![0, 250, 0, 0, 0, 0, 0, 500, 0, 0])]
    );
    assert!(divide(1, &["partition.classes.north=[0, 12]"]).unwrap_err().to_string().contains("lists `12`"));
}

#[test]
fn sites_that_stay_whole_get_label_skew_too() {
    let division = divide(3, &["partition.alpha=0.3"]).unwrap();
    assert_eq!(division.clients.iter().map(|client| client.name.as_str()).collect::<Vec<_>>(), ["a", "b", "c"]);
    let all: Vec<Vec<usize>> = division.clients.iter().map(|client| counts(client, &NOT_TEST)).collect();
    assert!(all.iter().all(|counts| counts.iter().max().unwrap() > &(5 * counts.iter().min().unwrap())));
    assert!((0..10).all(|class| all.iter().map(|counts| counts[class]).sum::<usize>().abs_diff(500) < 15));
}

#[test]
fn shares_caps_and_withheld_classes_are_honored() {
    let assignments =
        ["data.validation=0.2", "data.calibration=0.05", "data.max_train=743", "unknown.holdout_classes=[8, 9]"];
    for client in divide(2, &assignments).unwrap().clients {
        assert_eq!(Part::ALL.map(|part| client.part(part).len()), [743, 800, 200, 800]);
        assert_eq!(counts(&client, &Part::ALL)[8..], [0, 0]);
    }
}

#[test]
fn impossible_partitions_are_refused_by_key() {
    for (assignment, key) in
        [("partition.classes_per_client=11", "classes_per_client"), ("partition.clients=7000", "partition.clients")]
    {
        assert!(divide(1, &[assignment]).unwrap_err().to_string().contains(key));
    }
}

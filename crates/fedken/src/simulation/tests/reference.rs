//! Against PyTorch and scikit-learn, whose answers `scripts/make_reference.py` wrote down.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::*;
use crate::evaluation::DetectionMeasures;
use crate::predictor::Fitted;
use crate::testing::assert_close;

#[derive(Deserialize)]
struct Reference {
    runs: Vec<Expected>,
    measures: Vec<Measures>,
}

#[derive(Deserialize)]
struct Expected {
    settings: BTreeMap<String, serde_json::Value>,
    logits: Vec<f32>,
    losses: Option<Vec<f32>>,
    scores: Option<BTreeMap<String, Vec<f32>>>,
}

#[derive(Deserialize)]
struct Measures {
    known: Vec<f64>,
    unknown: Vec<f64>,
    values: Vec<f32>,
}

fn reference() -> Reference {
    serde_json::from_str(include_str!("reference.json")).unwrap()
}

fn train_as(expected: &Expected, more: &[&str]) -> Finished {
    let assignments: Vec<String> = expected.settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
    println!("{assignments:?}");
    train(&assignments.iter().map(String::as_str).chain(more.iter().copied()).collect::<Vec<_>>())
}

#[test]
fn every_algorithm_has_pytorchs_losses_and_final_logits() {
    // These have tests of their own.
    let mut covered = BTreeSet::from(["gaussian", "ensemble", "duet"].map(String::from));
    for expected in reference().runs {
        let run = train_as(&expected, &[]);
        expected.losses.inspect(|losses| assert_close(&run.losses, losses, 1e-4));
        let images = &run.clients[0].data.dataset.inputs;
        let logits =
            run.models.iter().flat_map(|model| model.run(images, &[0, 1], &[], &Runtime::default()).unwrap().logits);
        assert_close(&logits.collect::<Vec<_>>(), &expected.logits, 1e-4);
        covered.insert(run.plan.settings.algorithm.name.clone());
    }
    assert_eq!(covered, Registry::default().algorithms().into_iter().map(|listing| listing.name).collect());
}

#[test]
fn duet_shares_the_network_of_blend_and_repeats_a_small_sites_passes() {
    let plain = ["training.augment=[]", "training.fewest_steps=0", "server.optimizer=average", "training.rounds=3"];
    let [duet, blend] =
        ["algorithm.name=duet", "algorithm.name=blend"].map(|name| train(&[&plain[..], &[name]].concat()));
    assert!(duet.losses == blend.losses && duet.models[0].classifier.members.len() == 3);
    let thrice = train(&["algorithm.name=fedavg", "training.batch_size=1000", "training.local_epochs=3"]);
    let repeated =
        ["algorithm.name=fedavg", "training.batch_size=1000", "training.local_epochs=1", "training.fewest_steps=3"];
    assert_eq!(train(&repeated).losses, thrice.losses);
}

#[test]
fn detectors_give_pytorchs_scores() {
    let expected = reference().runs.into_iter().find(|run| run.scores.is_some()).unwrap();
    let options = ["unknown.energy.temperature=2", "unknown.odin.temperature=10", "unknown.odin.epsilon=0.05"];
    let run = train_as(&expected, &[&options[..], &["evaluation.detectors=msp,energy,odin"]].concat());
    let images = &run.clients[0].data.dataset.inputs;
    let detectors = &run.plan.settings.detection.detectors.iter().cloned().map(Fitted::blank).collect::<Vec<_>>();
    let outputs = run.models[2].run(images, &[0, 1], detectors, &Runtime::default()).unwrap();
    assert_eq!(detectors.len(), 3);
    for (detector, scores) in detectors.iter().zip(outputs.scores) {
        let scores: Vec<f32> = scores.into_iter().map(|score| score as f32).collect();
        assert_close(&scores, &expected.scores.as_ref().unwrap()[&detector.named.name], 1e-4);
    }
}

#[test]
fn detection_measures_are_scikit_learns_with_and_without_ties() {
    for case in reference().measures {
        let found = DetectionMeasures::new(&case.known, &case.unknown, None).values();
        assert_close(&found.into_iter().flatten().map(|value| value as f32).collect::<Vec<_>>(), &case.values, 1e-6);
    }
}

//! Identities between methods, and which weights each term moves.

use std::collections::BTreeSet;

use super::*;
use crate::method::Section::{self, Body, Neck, Out};
use crate::testing::assert_close;

/// With one step a round, a term can move only the weights that its own gradient reaches.
const ONE_STEP: [&str; 2] = ["training.rounds=2", "training.local_epochs=1"];

/// The sections of each of a client's networks whose learned tensors differ between two runs.
fn moved(base: &[&str], change: &[&str], client: usize) -> Vec<Vec<Section>> {
    let [before, after] =
        [&[][..], change].map(|more| train(&[&ONE_STEP, base, more].concat()).models.swap_remove(client).classifier);
    let differing = |(before, after): (&crate::method::Network, &crate::method::Network)| {
        let pairs = before.tensors().zip(after.tensors());
        let changed =
            pairs.filter(|((role, before), (_, after))| role.is_learned() && before.to_vec() != after.to_vec());
        changed.map(|((role, _), _)| role.section).collect::<BTreeSet<_>>().into_iter().collect()
    };
    before.members.iter().zip(&after.members).map(differing).collect()
}

#[test]
fn methods_reduce_to_each_other() {
    let pairs: [(&[&str], &[&str]); 7] = [
        (&["algorithm.name=fedprox", "algorithm.mu=0"], &["algorithm.name=fedavg"]),
        (&["algorithm.name=moon", "algorithm.mu=0"], &["algorithm.name=fedavg"]),
        (&["algorithm.name=ditto", "algorithm.lambda=0"], &["algorithm.name=local"]),
        (&["algorithm.name=fed-co2", "algorithm.prediction=online"], &["algorithm.name=fedbn"]),
        (&["algorithm.name=fed-co2", "algorithm.prediction=offline"], &["algorithm.name=local"]),
        (
            &["algorithm.name=fedper", "unknown.regularizer=foster", "unknown.foster.weight=0"],
            &["algorithm.name=fedper"],
        ),
        (&["algorithm.name=fedper", "unknown.regularizer=vos", "unknown.vos.weight=0"], &["algorithm.name=fedper"]),
    ];
    for (one, other) in pairs {
        assert_eq!(train(one).hashes(), train(other).hashes(), "{one:?}");
    }
    assert_ne!(train(&["algorithm.name=fedavg"]).hashes(), train(&["algorithm.name=local"]).hashes());
}

fn single(algorithm: &str) -> Finished {
    finish(federation(&tiny_settings(&[&format!("algorithm.name={algorithm}"), "privacy.min_count=1"]), 1))
}

#[test]
fn a_federation_of_one_is_training_alone() {
    for name in ["fedavg", "fedper", "copa", "pooled"] {
        assert_eq!(single(name).hashes(), single("local").hashes(), "{name}");
    }
}

#[test]
fn scaffold_with_one_client_corrects_nothing_even_with_momentum() {
    assert_close(&single("scaffold").losses, &single("local").losses, 1e-5);
}

#[test]
fn fosters_term_moves_only_out_and_only_where_a_class_is_lacking() {
    const FOSTER: &str = "unknown.regularizer=foster";
    for name in ["algorithm.name=fedper", "algorithm.name=local"] {
        assert_eq!(moved(&[name], &[FOSTER], 0), [[Out]]);
        assert_eq!(moved(&[name], &[FOSTER], 2), [[]]);
    }
    assert_eq!(moved(&["algorithm.name=fed-co2"], &[FOSTER], 0), [vec![Out], vec![]]);
    for ablation in ["unknown.foster.density_filter=false", "unknown.foster.soft_labels=false"] {
        assert_eq!(moved(&["algorithm.name=fedper", FOSTER], &[ablation], 0), [[Out]]);
        assert_eq!(moved(&["algorithm.name=fedper"], &[FOSTER, ablation], 0), [[Out]]);
    }
}

#[test]
fn the_transfers_move_both_models_from_the_second_round() {
    let base = ["algorithm.name=fed-co2", "algorithm.offline_init=random"];
    assert_eq!(moved(&base, &["algorithm.inter_client=true"], 0), [[Body], [Body]]);
    assert_eq!(moved(&base, &["algorithm.intra_client=true"], 0), [[Body, Neck, Out], [Body, Neck, Out]]);
    let first_round = [&base[..], &["training.rounds=1"]].concat();
    assert_eq!(moved(&first_round, &["algorithm.inter_client=true", "algorithm.intra_client=true"], 0), [[], []]);
}

#[test]
fn vos_moves_everything_once_it_has_warmed_up() {
    let base = ["algorithm.name=local", "unknown.vos.warmup_share=1"];
    assert_eq!(moved(&base, &["unknown.regularizer=vos"], 0), [[]]);
    assert_eq!(moved(&base, &["unknown.regularizer=vos", "unknown.vos.warmup_steps=1"], 0), [[Body, Neck, Out]]);
    assert_eq!(moved(&base, &["unknown.regularizer=vos", "unknown.vos.warmup_share=0.5"], 0), [[Body, Neck, Out]]);
}

#[test]
fn a_client_that_sat_out_gets_statistics_of_the_present_weights() {
    let run = train(&["algorithm.name=fedbn", "training.clients_per_round=1", "training.rounds=4"]);
    for (client, model) in run.clients.iter().zip(&run.models) {
        let network = &model.classifier.members[0];
        let (inputs, samples) = (&client.data.dataset.inputs, client.data.part(Part::Train));
        let input = model.preprocessing.batches(inputs, samples).next().unwrap().unwrap();
        let mut learner = crate::method::Learner::new(network, crate::method::Optimizer::sgd(0.0, 0.0));
        // If the running statistics are the batch's own, a pass in training mode leaves them where they are.
        learner.forward(&input, &mut crate::method::Random::new(0));
        for ((_, before), (_, after)) in network.tensors().zip(learner.network().tensors()) {
            assert_close(&before.to_vec(), &after.to_vec(), 1e-5);
        }
    }
}

#[test]
fn averaged_statistics_stay_common_under_a_private_neck() {
    let run = train(&["algorithm.name=fedper", "algorithm.private_neck=true"]);
    let body = |client: usize| -> Vec<Vec<f32>> {
        let tensors = run.models[client].classifier.members[0].tensors();
        tensors.filter(|(role, _)| role.section == Body).map(|(_, matrix)| matrix.to_vec()).collect()
    };
    assert_eq!(body(0), body(1));
}

#[test]
fn a_blend_follows_whichever_logits_validation_favors() {
    let (right, wrong) = (Matrix::new(2, 2, vec![2.0, 0.0, 0.0, 2.0]), Matrix::new(2, 2, vec![0.0, 2.0, 2.0, 0.0]));
    let share =
        |first, second| crate::model::best_share(first, second, |logits| logits.cross_entropy([Some(0), Some(1)]));
    assert_eq!([share(&right, &wrong), share(&wrong, &right), share(&right, &right)], [1.0, 0.0, 0.5]);
}

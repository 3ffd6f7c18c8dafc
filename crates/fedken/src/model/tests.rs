use super::*;
use crate::method::{Matrix, Optimizer, Random};
use crate::testing::{assert_close, noise, settings};

fn network(name: &str, side: Option<usize>, classes: usize) -> crate::Result<Network> {
    let settings = settings(&[&format!("model.name={name}")]);
    let shape = Shape::image(side.unwrap_or(settings.data.reading.framing.image_size));
    Network::new(&settings.model.named.method.architecture(shape), shape, classes, &mut Random::new(0))
}

#[test]
fn parameter_counts_are_those_of_the_papers_networks_in_pytorch() {
    for (name, count) in [
        ("resnet18", 11_181_642),
        ("cnn", 121_686),
        ("digit-cnn", 14_219_210),
        ("alexnet", 57_063_498),
        ("wrn-40-2", 2_243_546),
    ] {
        assert_eq!(network(name, None, 10).unwrap().parameter_count(), count, "{name}");
    }
}

#[test]
fn cnn_takes_any_image_size_and_class_count() {
    for side in (1..=21).chain([28, 33, 64]) {
        let input = noise(&mut Random::new(1), 2, 3 * side * side);
        let logits = network("cnn", Some(side), side + 1).unwrap().forward(&input).logits;
        assert!(logits.shape() == [2, side + 1] && logits.is_finite());
    }
}

#[test]
fn folding_batch_norm_changes_no_output() {
    let random = &mut Random::new(4);
    for (name, norms_left) in [("cnn", 2), ("resnet18", 0)] {
        let start = network(name, Some(32), 3).unwrap();
        let shifted = |role: Role, matrix: &Matrix, _: &Matrix| match role.kind {
            Kind::Linear => matrix.clone(),
            _ => matrix + (noise(random, 1, matrix.columns()) * 0.3).exp() * 0.5,
        };
        let (network, input) = (start.combine(&start, shifted), noise(random, 3, 3 * 32 * 32));
        let folded = network.folded().unwrap();
        assert_eq!(folded.tensors().filter(|(role, _)| role.kind == Kind::NormAffine).count(), 2 * norms_left);
        assert_close(&folded.forward(&input).logits.to_vec(), &network.forward(&input).logits.to_vec(), 1e-4);
    }
}

#[test]
fn a_large_dense_weight_gets_the_same_step_whether_or_not_the_loss_uses_it_too() {
    let random = &mut Random::new(5);
    let start = Network::new(&Architecture::new([], []), Shape::vector(300), 250, random).unwrap();
    let (input, weight) = (noise(random, 7, 300), start.out_layer().0);
    let plain = weight.gradient_of(|weight| (input.matmul(weight) + start.out_layer().1).log_sum_exp());
    for pull in [None, Some(0.5)] {
        let mut learner = Learner::new(&start, Optimizer::sgd(0.1, 0.0));
        let loss = learner.forward(&input, random).logits.log_sum_exp().sum();
        let loss = pull.into_iter().fold(loss, |loss, pull| loss + learner.network().out_layer().0.sum() * pull);
        learner.step(loss);
        let expected = weight - (&plain + pull.unwrap_or(0.0)) * 0.1;
        assert_close(&learner.network().out_layer().0.to_vec(), &expected.to_vec(), 1e-5);
    }
}

#[test]
fn too_small_an_image_is_refused_with_the_key_to_change() {
    assert!(network("alexnet", Some(62), 10).unwrap_err().to_string().contains("data.image_size"));
}

#[test]
fn a_step_of_each_model_moves_every_weight_and_lowers_the_loss() {
    for (name, side) in [("cnn", 32), ("digit-cnn", 8), ("alexnet", 63), ("wrn-40-2", 8)] {
        let start = network(name, Some(side), 3).unwrap();
        let input = noise(&mut Random::new(2), 6, 3 * side * side);
        let mut learner = Learner::new(&start, Optimizer::sgd(1e-4, 0.0));
        let [before, after] = [(); 2].map(|()| {
            let loss =
                learner.forward(&input, &mut Random::new(3)).logits.cross_entropy((0..6).map(|row| Some(row % 3)));
            let value = loss.to_vec()[0];
            learner.step(loss);
            value
        });
        assert!(after < before, "{name}: {before} to {after}");
        let same = |a: &Matrix, b: &Matrix| a.to_vec() == b.to_vec();
        for ((tensor, _, old), (_, new)) in start.named().zip(learner.network().tensors()) {
            assert!(!tensor.ends_with("weight") || !same(old, new), "{name}: {tensor}");
        }
    }
}

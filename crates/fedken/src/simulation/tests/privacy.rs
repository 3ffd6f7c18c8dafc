//! What is in an upload's bytes.

use super::*;
use crate::engine::Tensors;
use crate::federation::requests::train::{self as round, Train};
use crate::method::{Algorithm, ModelSpec, Network, Phase, Role, Section, Sharing, Site, Step, Trained};

fn marker(model: usize, tensor: usize) -> f32 {
    1234.567 + (100 * model + tensor) as f32
}

/// An algorithm that ends its round by filling every tensor with a value of its own.
struct Marking(Arc<dyn Algorithm>);

impl Algorithm for Marking {
    fn models(&self) -> Vec<ModelSpec> {
        self.0.models()
    }

    fn sharing(&self, model: usize, role: Role) -> Sharing {
        self.0.sharing(model, role)
    }

    fn phases(&self, site: &Site) -> Vec<Phase> {
        self.0.phases(site)
    }

    fn parameters(&self, _: &Network) -> Tensors {
        Tensors::from([("marked".to_owned(), Matrix::filled(1, 4, marker(9, 0)))])
    }

    fn loss(&self, step: &Step) -> Matrix {
        step.cross_entropy()
    }

    fn after_training(&self, round: Trained) {
        for (model, network) in round.models.iter_mut().enumerate() {
            let mut tensors = 0..;
            *network = network.combine(network, |_, matrix, _| {
                Matrix::filled(matrix.rows(), matrix.columns(), marker(model, tensors.next().unwrap()))
            });
        }
    }
}

#[test]
fn private_tensors_never_reach_an_upload_and_all_others_do() {
    type Leaves = fn(usize, Role) -> bool;
    let cases: [(&[&str], Leaves); 15] = [
        (&["algorithm.name=duet"], |model, _| model == 0),
        (&["algorithm.name=local"], |_, _| false),
        (&["algorithm.name=local", "unknown.regularizer=vos"], |_, _| false),
        (&["algorithm.name=local", "unknown.regularizer=foster"], |_, _| false),
        (&["algorithm.name=fedavg"], |_, _| true),
        (&["algorithm.name=fedper"], |_, role| role.section != Section::Out),
        (&["algorithm.name=fedper", "algorithm.private_neck=true"], |_, role| role.section == Section::Body),
        (&["algorithm.name=fedrep"], |_, role| role.section != Section::Out),
        (&["algorithm.name=fedbn"], |_, role| role.kind == Kind::Linear),
        (&["algorithm.name=fedbn", "algorithm.norm_statistics=shared"], |_, role| role.kind != Kind::NormAffine),
        (&["algorithm.name=fed-co2", "unknown.regularizer=foster"], |model, role| {
            model == 0 && role.kind == Kind::Linear
        }),
        (&["algorithm.name=fed-co2", "algorithm.inter_client=true"], |model, role| match model {
            0 => role.kind == Kind::Linear,
            _ => role.section != Section::Body,
        }),
        (&["algorithm.name=moon"], |model, _| model == 0),
        (&["algorithm.name=ditto"], |model, _| model == 1),
        (&["algorithm.name=scaffold"], |model, role| model == 0 || (model == 1 && role.is_learned())),
    ];
    let marking = crate::algorithm::built_in()
        .into_iter()
        .map(|method| method.map::<dyn Algorithm>(|own| Arc::new(Marking(own))));
    let registry = marking.fold(crate::Registry::default(), crate::Registry::with_algorithm);
    for (assignments, leaves) in cases {
        let mut settings = tiny_settings(assignments);
        settings.algorithm = crate::testing::settings_in(&registry, assignments).unwrap().algorithm;
        let (program, division) = federation(&settings, 3);
        let request = Train(program.start().latest.download(0).unwrap());
        let upload = exact(&division, &program, &round::declare(&program.plan), &request);
        let holds = |marker: f32| upload.windows(4).any(|bytes| bytes == marker.to_le_bytes());
        assert!(!holds(marker(9, 0)));
        let (plan, mut values) = (&program.plan, 0);
        for model in 0..plan.models.len() {
            for (tensor, (role, matrix)) in plan.initial.tensors().enumerate() {
                let is_sent = holds(marker(model, tensor));
                assert_eq!(is_sent, leaves(model, role), "{assignments:?}: model {model}, {role:?}");
                values += usize::from(is_sent) * matrix.rows() * matrix.columns();
            }
        }
        // FOSTER adds the last layer times the client's claim to each class, and those claims.
        values += usize::from(assignments.contains(&"unknown.regularizer=foster")) * (6 + 1 + 1) * 3;
        assert_eq!(round::declare(plan).tensor_bytes(), 4 * values);
    }
}

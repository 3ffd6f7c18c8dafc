//! What is in an upload's bytes, and what the server accepts.

use super::*;
use crate::engine::{Tensors, archive};
use crate::federation::message::Upload;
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

fn first_upload(simulator: &mut Simulator) -> Vec<u8> {
    std::sync::Arc::make_mut(&mut simulator.clients[0])
        .train(&simulator.server.download(0).unwrap(), &Runtime::default())
        .unwrap()
}

#[test]
fn private_tensors_never_reach_an_upload_and_all_others_do() {
    type Leaves = fn(usize, Role) -> bool;
    let cases: [(&[&str], Leaves); 14] = [
        (&["algorithm.name=local"], |_, _| false),
        (&["algorithm.name=local", "unknown.regularizer=vos"], |_, _| false),
        (&["algorithm.name=local", "unknown.regularizer=foster"], |_, role| role.section == Section::Out),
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
    for (assignments, leaves) in cases {
        let mut settings = tiny_settings(assignments);
        settings.algorithm.method = Arc::new(Marking(settings.algorithm.method.clone()));
        let mut simulator = federation(&settings, 3);
        let upload = first_upload(&mut simulator);
        let holds = |marker: f32| upload.windows(4).any(|bytes| bytes == marker.to_le_bytes());
        assert!(!holds(marker(9, 0)));
        let (blueprint, mut values) = (&simulator.blueprint, 0);
        for model in 0..blueprint.models.len() {
            for (tensor, (role, matrix)) in blueprint.initial.tensors().enumerate() {
                assert_eq!(
                    holds(marker(model, tensor)),
                    leaves(model, role),
                    "{assignments:?}: model {model}, {role:?}"
                );
                values += usize::from(leaves(model, role)) * matrix.rows() * matrix.columns();
            }
        }
        assert_eq!(blueprint.shared(false).iter().filter_map(|shared| shared.values).sum::<usize>(), values);
    }
}

#[test]
fn the_server_refuses_an_upload_that_is_not_as_declared() {
    let mut simulator = federation(&tiny_settings(&["algorithm.name=fedper"]), 3);
    let upload = first_upload(&mut simulator);
    type Spoil = fn(&mut Upload, &mut Tensors);
    let cases: [(Spoil, &str); 4] = [
        (|header, _| header.round = 7, "for round 8"),
        (|_, tensors| drop(tensors.insert("model/neck.0.bias".into(), Matrix::filled(1, 5, 0.0))), "lacks the tensor"),
        (|_, tensors| drop(tensors.insert("model/out.0.bias".into(), Matrix::filled(1, 3, 0.0))), "are declared"),
        (|_, tensors| drop(tensors.insert("model/neck.0.bias".into(), Matrix::filled(1, 6, f32::NAN))), "not finite"),
    ];
    for (spoil, expected) in cases {
        let (mut header, mut tensors) = archive::decode(&upload).unwrap();
        spoil(&mut header, &mut tensors);
        let error = simulator.server.check(0, &archive::encode(&header, &tensors).unwrap()).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

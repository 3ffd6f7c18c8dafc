//! COPA, as Fed-CO2's authors run it: Wu and Gong, "Collaborative Optimization and Aggregation for
//! Decentralized Domain Generalization and Adaptation", 2021.

use crate::method::{Algorithm, Classes, Matrix, Method, Network, Outcome, Peer, Role, Section, Sharing, Step};

pub fn method() -> Method<dyn Algorithm> {
    Method::algorithm("copa", "shared features that must suit every client's last layer", |_| Ok(Copa))
}

struct Copa;

impl Algorithm for Copa {
    fn sharing(&self, _: usize, role: Role) -> Sharing {
        if role.section == Section::Out { Sharing::Published } else { Sharing::Averaged }
    }

    fn loss(&self, step: &Step) -> Matrix {
        step.peers.iter().fold(step.cross_entropy(), |loss, peer| {
            loss + peer.classes.cross_entropy(&peer.models[0].section(Section::Out, &step.output.features), step.labels)
        })
    }

    fn predictor(&self, outcome: &Outcome) -> Vec<Network> {
        let own = &outcome.models[0];
        vec![with_mean_head(own, Some(&outcome.site.classes), outcome.peers)]
    }

    fn predicts_with_peers(&self) -> bool {
        true
    }

    fn global_network(&self, models: &[Network], peers: &[Peer]) -> Option<Network> {
        Some(with_mean_head(&models[0], None, peers))
    }
}

/// `network` with the mean of all last layers, which gives the mean of their logits. A client's last layer counts only
/// for the classes that it was trained on.
fn with_mean_head(network: &Network, own: Option<&Classes>, peers: &[Peer]) -> Network {
    let counted = |(classes, head): (&Classes, &Network)| {
        let mask = Matrix::row((0..head.outputs()).map(|class| classes.visible().contains(&class).into()).collect());
        let (weight, bias) = head.out_layer();
        [weight * &mask, bias * &mask, mask]
    };
    let heads =
        own.map(|own| (own, network)).into_iter().chain(peers.iter().map(|peer| (&peer.classes, &peer.models[0])));
    let sums = heads.map(counted).reduce(|sums, head| std::array::from_fn(|index| &sums[index] + &head[index]));
    let Some([weight, bias, count]) = sums else { return network.clone() };
    let count = Matrix::row(count.to_vec().iter().map(|count| count.max(1.0)).collect());
    network.with_out_layer(weight / &count, bias / &count)
}

//! What goes with a network that trains itself.

use crate::Result;
use crate::config::Options;
use crate::model::Network;
use crate::settings::Settings;
use crate::support::text::listed;

/// The algorithms whose clients train by the plain loss, which the network's own replaces.
const ALGORITHMS: [&str; 11] =
    ["fedavg", "fedavgm", "fedadam", "fedper", "fedrep", "fedbabu", "fedbn", "blend", "duet", "local", "pooled"];

/// fedken has no gradients of such a network, so whatever needs them would do nothing.
pub fn check_foreign(settings: &Settings, network: &Network) -> Result<()> {
    let (Some(body), options) = (network.foreign(), Options::new(&settings.config, "")) else { return Ok(()) };
    body.fault().map_or(Ok(()), Err)?;
    let name = &settings.model.named.name;
    if !ALGORITHMS.contains(&settings.algorithm.name.as_str()) {
        refuse!(
            "`{}` has a loss of its own, and `{name}` trains by yours; choose from {}",
            settings.algorithm.name,
            listed(ALGORITHMS)
        );
    }
    let needs = [
        ("`unknown.regularizer`", settings.regularizer.name != "none"),
        ("`training.balance_classes`", options.flag("training.balance_classes")?),
        ("`training.logit_norm`", options.has("training.logit_norm")),
        ("the detector `odin`", settings.detection.detectors.iter().any(|named| named.name == "odin")),
    ];
    match needs.into_iter().find(|(_, is_set)| *is_set) {
        Some((what, _)) => refuse!("{what} needs gradients, and `{name}` keeps its own; leave it out"),
        None => Ok(()),
    }
}

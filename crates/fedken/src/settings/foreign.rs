//! What goes with a network that trains itself.

use super::Settings;
use crate::Result;
use crate::config::Options;
use crate::model::Network;
use crate::support::error::refuse;
use crate::support::text::listed;

/// Those whose clients train by the plain loss, which the network's own replaces.
const ALGORITHMS: [&str; 11] =
    ["fedavg", "fedavgm", "fedadam", "fedper", "fedrep", "fedbabu", "fedbn", "blend", "duet", "local", "pooled"];

impl Settings {
    /// fedken has no gradients of such a network, so whatever needs them would do nothing.
    pub fn check_foreign(&self, network: &Network) -> Result<()> {
        let (Some(body), options) = (network.foreign(), Options::new(&self.config, "")) else { return Ok(()) };
        body.fault().map_or(Ok(()), Err)?;
        let name = &self.model.named.name;
        if !ALGORITHMS.contains(&self.algorithm.name.as_str()) {
            refuse!(
                "`{}` has a loss of its own, and `{name}` trains by yours; choose from {}",
                self.algorithm.name,
                listed(ALGORITHMS)
            );
        }
        let needs = [
            ("`unknown.regularizer`", self.regularizer.name != "none"),
            ("`training.balance_classes`", options.flag("training.balance_classes")?),
            ("`training.logit_norm`", options.has("training.logit_norm")),
            ("the detector `odin`", self.detection.detectors.iter().any(|named| named.name == "odin")),
        ];
        match needs.into_iter().find(|(_, is_set)| *is_set) {
            Some((what, _)) => refuse!("{what} needs gradients, and `{name}` keeps its own; leave it out"),
            None => Ok(()),
        }
    }
}

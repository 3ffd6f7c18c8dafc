//! Scores of how unknown an input is, one file per paper.

mod energy;
mod foogd;
mod fused;
mod global_head;
mod interface;
mod knn;
mod mahalanobis;
mod max_logit;
mod msp;
mod odin;
mod posterior;
mod statistics;
#[cfg(test)]
mod tests;
mod vim;
mod vote;

use std::sync::Arc;

pub use interface::*;
pub use vote::Voter;

use crate::Result;
use crate::config::{Config, Options, general_keys};
use crate::registry::{Method, Registry};
use crate::support::error::refuse;
use crate::support::text::listed;

pub fn built_in() -> Vec<Method<dyn Detector>> {
    vec![
        fused::method(),
        msp::method(),
        max_logit::method(),
        energy::method(),
        odin::method(),
        knn::method(),
        vim::method(),
        mahalanobis::plain(),
        mahalanobis::relative(),
        posterior::method(),
        global_head::method(),
        foogd::method(),
    ]
}

/// A detector with the settings that build it again.
#[derive(Clone)]
pub struct NamedDetector {
    pub name: String,
    pub settings: Config,
    pub detector: Arc<dyn Detector>,
}

impl NamedDetector {
    pub fn build(method: &Method<dyn Detector>, config: &Config) -> Result<Self> {
        let about = &method.about;
        let mut all = config.clone();
        about.keys.iter().chain(&general_keys()).for_each(|key| all.set_default(&key.name, &key.default));
        let detector = (method.build)(&Options::new(&all, &about.prefix))?;
        let settings = all.section(&about.prefix);
        Ok(Self { name: about.name.clone(), settings, detector })
    }

    pub fn find(name: &str, config: &Config, registry: &Registry) -> Result<Self> {
        match registry.detectors.iter().find(|method| method.about.name.eq_ignore_ascii_case(name)) {
            Some(method) => Self::build(method, config),
            None => {
                let names = listed(registry.detectors.iter().map(|method| &method.about.name));
                refuse!("there is no detector `{name}`; choose from {names}")
            }
        }
    }
}

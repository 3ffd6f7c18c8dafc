//! What a protected sum is about, and who is in it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::KeyRing;
use crate::client::RunPlan;
use crate::federation::Question;
use crate::federation::steps::validate;
use crate::privacy::Privacy;
use crate::privacy::masking::Circle;
use crate::settings::Settings;
use crate::support::error::refuse;
use crate::support::text::{hex, short_hash};
use crate::{Error, Result};

/// A place in a run at which a site answers once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Count { stage: usize },
    Columns { again: bool },
    Train { round: usize },
    Validate { round: usize },
    Statistics,
    Share { exchange: String, round: usize },
}

impl Topic {
    /// Fit for a file's name.
    pub fn name(&self) -> String {
        match self {
            Self::Count { stage } => format!("count-{stage}"),
            Self::Columns { again } => format!("columns-{}", u8::from(*again)),
            Self::Train { round } => format!("train-{round}"),
            Self::Validate { round } => format!("validate-{round}"),
            Self::Statistics => "statistics".to_owned(),
            Self::Share { exchange, round } => format!("share-{}-{round}", short_hash(exchange)),
        }
    }

    /// It follows from the settings, so that no coordinator can pick a site's company.
    pub fn invited(&self, settings: &Settings, sites: usize) -> Vec<usize> {
        match *self {
            Self::Train { round } if round < settings.training.rounds => settings.drawn_for(round, sites),
            Self::Validate { round } if round <= settings.training.rounds => validate::asked(settings, round, sites),
            Self::Train { .. } | Self::Validate { .. } => Vec::new(),
            _ => (0..sites).collect(),
        }
    }
}

/// A topic, with a hash of all that its question holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub topic: Topic,
    pub digest: String,
    /// Of its secure sum.
    pub attempt: usize,
}

fn json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Error::system(error.to_string()))
}

impl Subject {
    pub fn of(question: &Question, plan: Option<&RunPlan>) -> Result<Self> {
        let (topic, contents) = match *question {
            Question::Count(request) => (Topic::Count { stage: request.stage() }, json(request)?),
            Question::Columns(request) => {
                (Topic::Columns { again: request.center.iter().any(|&center| center != 0.0) }, json(request)?)
            }
            Question::Histograms { windows } => (Topic::Columns { again: windows.is_some() }, json(&windows)?),
            Question::Train(ref download) => (Topic::Train { round: download.round }, download.encode()?),
            Question::Validate(result) => (Topic::Validate { round: result.round }, result.encode()?),
            Question::Statistics => (Topic::Statistics, Vec::new()),
            Question::Share { shared, exchange, round } => {
                (Topic::Share { exchange: exchange.to_owned(), round }, shared.encode()?)
            }
            _ => refuse!("that step has no sum to protect"),
        };
        let about = json(&(&topic, plan.map(RunPlan::agreement)))?;
        Ok(Self {
            digest: hex(&Sha256::new().chain_update(about).chain_update(contents).finalize()),
            topic,
            attempt: 0,
        })
    }

    /// The sum of these sites. Sites that were sent different questions, or go by different rules, refuse each other's keys.
    pub fn circle(&self, privacy: &Privacy, ring: &KeyRing, sites: &[usize]) -> Result<Circle> {
        let threshold = privacy.threshold(sites.len())?;
        let about = (
            "fedken secure sum 1",
            &ring.run,
            &ring.changed,
            self,
            sites,
            threshold,
            privacy.colluding,
            privacy.budget,
        );
        let members = sites.iter().map(|&site| (site, ring.keys[site])).collect();
        Ok(Circle { context: Sha256::digest(json(&about)?).into(), attempt: self.attempt, members, threshold })
    }

    /// The one that this site belongs in.
    pub fn circle_of(&self, site: usize, settings: &Settings, ring: &KeyRing) -> Result<Circle> {
        let circles = Privacy::circles(&self.topic.invited(settings, ring.keys.len()));
        match circles.iter().find(|circle| circle.contains(&site)) {
            Some(sites) => self.circle(&settings.privacy, ring, sites),
            None => refuse!("under this site's settings it has no part in that sum"),
        }
    }
}

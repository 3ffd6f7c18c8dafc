//! Everything that a site can be asked.

use super::Participant;
use super::steps::{calibrate, columns, finish, hello, share, statistics, train, validate};
use crate::Result;
use crate::client::{Download, SharedState};
use crate::protocol::DeclaredStep;
use crate::support::error::refuse;

#[derive(Clone)]
pub enum Question<'a> {
    Hello,
    Columns { center: &'a [f64] },
    Train(Download),
    Validate(&'a Download),
    Statistics,
    Share { shared: &'a SharedState, exchange: &'a str, round: usize },
    Calibrate(&'a SharedState),
    Finish(&'a SharedState),
}

impl Question<'_> {
    /// What an answer repeats, so that it cannot pass for the answer to an earlier one.
    pub fn round(&self) -> Option<usize> {
        match self {
            Self::Train(download) => Some(download.round),
            Self::Validate(result) => Some(result.round),
            Self::Share { round, .. } => Some(*round),
            _ => None,
        }
    }

    /// What the site's own settings let it send in answer, whatever the coordinator's are.
    pub fn declared_by(&self, site: &Participant) -> Result<DeclaredStep> {
        let inputs = &site.premises.data().dataset.inputs;
        let declared = match self {
            Self::Hello => Some(hello::declare(true, true)),
            Self::Columns { .. } => inputs.rows().and_then(|(width, _)| columns::declare(site.settings, width)),
            Self::Train(_) => train::declare(site.plan()?),
            Self::Validate(result) => {
                validate::declare(site.settings, site.settings.evaluation.tests_after(result.round))
            }
            Self::Statistics => statistics::declare(site.plan()?),
            Self::Share { exchange, .. } => share::declare(site.plan()?).remove(*exchange),
            Self::Calibrate(_) => calibrate::declare(site.settings),
            Self::Finish(_) => Some(finish::declare()),
        };
        match declared {
            Some(declared) => Ok(declared),
            None => refuse!("under this site's settings there is no such step, so it does not answer"),
        }
    }

    /// The only way in which anything leaves a site.
    pub fn answer(&self, declared: &DeclaredStep, site: &Participant) -> Result<Vec<u8>> {
        let message = match *self {
            Self::Hello => hello::answer(site),
            Self::Columns { center } => columns::answer(site, center)?,
            Self::Train(ref download) => train::answer(site, download)?,
            Self::Validate(result) => validate::answer(site, result)?,
            Self::Statistics => statistics::answer(site)?,
            Self::Share { shared, exchange, round } => share::answer(site, declared, shared, exchange, round)?,
            Self::Calibrate(shared) => calibrate::answer(site, shared)?,
            Self::Finish(shared) => finish::answer(site, shared)?,
        };
        declared.seal(message, self.round())
    }
}

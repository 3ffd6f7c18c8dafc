//! Everything that a site can be asked.

use super::Participant;
use super::protected::{self, KeyCall};
use super::steps::{calibrate, columns, count, finish, hello, histograms, share, statistics, train, validate};
use crate::Result;
use crate::client::{Download, SharedState};
use crate::encoder::Window;
use crate::privacy::masking::{Blob, BySite};
use crate::protocol::{DeclaredStep, Message};
use crate::support::error::refuse;

#[derive(Clone)]
pub enum Question<'a> {
    Hello,
    Count(&'a count::Count),
    Columns(&'a columns::Request),
    Histograms {
        windows: Option<&'a [Option<Window>]>,
    },
    Train(Download),
    Validate(&'a Download),
    Statistics,
    Share {
        shared: &'a SharedState,
        exchange: &'a str,
        round: usize,
    },
    Calibrate(&'a SharedState),
    Finish(&'a SharedState),
    Keys(&'a KeyCall),
    /// With the shares that the site's peers sealed for it.
    Masked(Box<Question<'a>>, BySite<Blob>),
}

impl Question<'_> {
    /// What an answer repeats, so that it cannot pass for the answer to an earlier one.
    pub fn round(&self) -> Option<usize> {
        match self {
            Self::Train(download) => Some(download.round),
            Self::Validate(result) => Some(result.round),
            Self::Share { round, .. } => Some(*round),
            Self::Masked(question, _) => question.round(),
            _ => None,
        }
    }

    /// What the site's own settings let it send in answer, whatever the coordinator's are.
    pub fn declared_by(&self, site: &Participant) -> Result<DeclaredStep> {
        let inputs = &site.premises.data().dataset.inputs;
        let declared = match self {
            Self::Hello => Some(hello::declare(site.settings, true, true)),
            Self::Count(request) => count::declare(site.settings, request),
            Self::Columns(_) => inputs.rows().and_then(|(width, _)| columns::declare(site.settings, width)),
            Self::Histograms { windows } => inputs
                .table()
                .and_then(|table| histograms::declare(site.settings, table.columns.len(), windows.is_some())),
            Self::Train(_) => train::declare(site.plan()?),
            Self::Validate(result) => {
                validate::declare(site.settings, site.settings.evaluation.tests_after(result.round))
            }
            Self::Statistics => statistics::declare(site.plan()?),
            Self::Share { exchange, .. } => share::declare(site.plan()?).remove(*exchange),
            Self::Calibrate(_) => calibrate::declare(site.settings),
            Self::Finish(_) => Some(finish::declare(site.settings)),
            Self::Keys(call) => Some(call.stage.declare()),
            Self::Masked(question, _) => return question.declared_by(site),
        };
        match declared.map(|declared| declared.between_real_sites()) {
            Some(declared) if !declared.sends.is_empty() || matches!(self, Self::Finish(_)) => Ok(declared),
            _ => refuse!("under this site's settings there is no such step, so it does not answer"),
        }
    }

    /// The only way in which anything of its data leaves a site.
    pub fn answer(&self, declared: &DeclaredStep, site: &Participant) -> Result<Vec<u8>> {
        let (question, letters) = match self {
            Self::Keys(call) => return call.answer(site.settings, site.vault),
            Self::Masked(question, letters) => (&**question, Some(letters)),
            question => (question, None),
        };
        site.settings.privacy.admit(declared)?;
        match declared.is_protected() {
            true => protected::answer(question, letters, declared, site),
            false => declared.seal(question.message(declared, site)?, question.round()),
        }
    }

    /// Before any protection.
    pub(super) fn message(&self, declared: &DeclaredStep, site: &Participant) -> Result<Message> {
        match *self {
            Self::Hello => hello::answer(site),
            Self::Count(request) => count::answer(site, request),
            Self::Columns(request) => columns::answer(site, request),
            Self::Histograms { windows } => histograms::answer(site, windows),
            Self::Train(ref download) => train::answer(site, download),
            Self::Validate(result) => validate::answer(site, result),
            Self::Statistics => statistics::answer(site),
            Self::Share { shared, exchange, round } => share::answer(site, declared, shared, exchange, round),
            Self::Calibrate(shared) => calibrate::answer(site, shared),
            Self::Finish(shared) => finish::answer(site, shared),
            Self::Keys(_) | Self::Masked(..) => refuse!("the request makes no sense"),
        }
    }
}

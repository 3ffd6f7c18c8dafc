//! A site while it answers one question.

use std::sync::Arc;

use super::protected::Vault;
use crate::client::{Client, Finishing, Fit, RunPlan, SharedState};
use crate::data::ClientData;
use crate::evaluation::ClientSummary;
use crate::predictor::{Fitted, Profiles, SiteModel};
use crate::settings::Settings;
use crate::support::memo::Memo;
use crate::{Error, Result, Runtime};

/// Where a backend keeps what belongs to one site between its answers. Nothing in here is sent.
pub trait Premises {
    fn data(&self) -> &ClientData;

    /// In an update, whether it has other samples to train on than it last added to a total.
    fn has_changed(&self) -> Result<bool>;

    /// The client as it was when so many rounds were done.
    fn client(&self, plan: &Arc<RunPlan>, rounds_done: usize) -> Result<Arc<Client>>;

    /// Gives `train` the client that trains the round after `rounds_done`, and keeps it as it then is.
    fn train(
        &self,
        plan: &Arc<RunPlan>,
        rounds_done: usize,
        train: &mut dyn FnMut(&mut Client) -> Result<()>,
    ) -> Result<()>;

    /// The model that `make` gives, which may be costly. A backend may have it already, and may keep it if it is
    /// `needed_again`.
    fn model(&self, plan: &RunPlan, make: &dyn Fn() -> Result<SiteModel>, needed_again: bool) -> Result<SiteModel>;

    /// For other results that a later step needs again.
    fn memo(&self) -> &Memo;

    /// Scores the finished model, and puts it where it belongs.
    fn settle(&self, model: &SiteModel, detectors: &[Fitted], own_weight: Option<f64>) -> Result<ClientSummary>;
}

pub struct Participant<'a> {
    pub premises: &'a dyn Premises,
    pub vault: &'a dyn Vault,
    pub settings: &'a Settings,
    /// None until the sites have agreed.
    pub plan: Option<&'a Arc<RunPlan>>,
    pub runtime: &'a Runtime,
}

/// A participant after the rounds.
pub struct Closing<'a> {
    pub finishing: Finishing<'a>,
    premises: &'a dyn Premises,
    plan: &'a Arc<RunPlan>,
    rounds_done: usize,
    /// Whether another step follows.
    needed_again: bool,
}

impl<'a> Participant<'a> {
    pub fn plan(&self) -> Result<&'a Arc<RunPlan>> {
        self.plan.ok_or_else(|| Error::input("the request does not say what the sites agreed on"))
    }

    /// Whether its own counts and results stay with it.
    pub fn keeps_results(&self) -> bool {
        self.vault.is_real() && self.settings.privacy.is_on()
    }

    pub fn closing(&self, shared: &'a SharedState, needed_again: bool) -> Result<Closing<'a>> {
        let (plan, premises) = (self.plan()?, self.premises);
        let finishing = Finishing::new(plan, premises.data(), shared, self.runtime);
        Ok(Closing { finishing, premises, plan, rounds_done: shared.download.round, needed_again })
    }
}

impl Closing<'_> {
    pub fn model(&self) -> Result<SiteModel> {
        let make = || self.finishing.model(|| self.premises.client(self.plan, self.rounds_done));
        self.premises.model(self.plan, &make, self.needed_again)
    }

    pub fn profiles(&self, model: &SiteModel) -> Result<Arc<Profiles>> {
        let bytes = |profiles: &Profiles| self.needed_again.then(|| profiles.bytes());
        self.premises.memo().get_or(&model.client, || self.finishing.profiles(model), bytes)
    }

    pub fn fit(&self, model: &SiteModel) -> Result<Arc<Fit>> {
        let bytes = |fit: &Fit| self.needed_again.then(|| fit.bytes());
        self.premises.memo().get_or(&model.client, || self.finishing.fit(model, || self.profiles(model)), bytes)
    }
}

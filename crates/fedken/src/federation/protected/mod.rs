//! A step whose sums get masks, noise or both. The requests themselves know nothing of either.

mod answer;
mod keys;
mod secure_sum;
mod topic;

use std::sync::Arc;

pub use answer::answer;
use ed25519_dalek::{SigningKey, VerifyingKey};
pub use keys::{KeyCall, Stage};
pub use secure_sum::{Journal, secure_sum};
pub use topic::{Audience, Basis, Subject, Topic};

use crate::Result;
use crate::privacy::masking::{Secrets, Survivors};
use crate::protocol::Mechanism;

/// What all who take part in a run's secure sums know beforehand.
#[derive(Clone)]
pub struct KeyRing {
    pub run: String,
    /// Each site's public key.
    pub keys: Arc<[VerifyingKey]>,
    /// In an update of real sites, those that are said to have changed. Each of them checks that it has.
    pub changed: Vec<usize>,
}

/// Where a backend keeps one site's keys, and what it has let out.
pub trait KeyStore {
    /// Whether the site is one of a deployment, which keeps its results to itself.
    fn is_real(&self) -> bool;

    /// The key ring, with the site's own number and key.
    fn identity(&self) -> Result<(KeyRing, usize, SigningKey)>;

    fn secrets(&self, topic: &Topic) -> Result<Option<Secrets>>;

    fn keep_secrets(&self, topic: &Topic, secrets: &Secrets) -> Result<()>;

    /// Refuses a total of an update in which too few sites have changed.
    fn check_company(&self, _subject: &Subject, _survivors: &Survivors) -> Result<()> {
        Ok(())
    }

    /// Refuses if the site has let this question be totalled over other sites, in any run that this one does not update.
    fn vouch(&self, _subject: &Subject, _survivors: &Survivors) -> Result<()> {
        Ok(())
    }

    /// How many sites' shares of noise it draws.
    fn noise_shares(&self) -> usize {
        1
    }

    /// The answer that `make` gives, once it is paid for. A topic never gets a second one.
    fn release(
        &self,
        _subject: &Subject,
        _noise: Option<&Mechanism>,
        make: &dyn Fn() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        make()
    }
}

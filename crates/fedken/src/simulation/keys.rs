//! Simulated sites' keys. They last as long as the simulator, and no budget is carried from one run to the next.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use ed25519_dalek::SigningKey;

use super::{SimulatedSite, locked};
use crate::Result;
use crate::federation::protected::{KeyRing, KeyStore, Topic};
use crate::privacy::masking::Secrets;
use crate::privacy::secret_bytes;

#[derive(Default)]
pub struct Keys {
    identities: OnceLock<Result<(KeyRing, Vec<SigningKey>)>>,
    /// Each site's secrets for the one sum that is under way.
    secrets: Mutex<BTreeMap<usize, Secrets>>,
}

impl Keys {
    pub fn identities(&self, sites: usize) -> Result<&(KeyRing, Vec<SigningKey>)> {
        let make = || {
            let own = (0..sites).map(|_| Ok(SigningKey::from_bytes(&secret_bytes()?))).collect::<Result<Vec<_>>>()?;
            let keys = own.iter().map(SigningKey::verifying_key).collect();
            Ok((KeyRing { run: "simulation".into(), keys, changed: Vec::new() }, own))
        };
        self.identities.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    pub fn begin_sum(&self) {
        locked(&self.secrets).clear();
    }
}

impl KeyStore for SimulatedSite<'_> {
    fn is_real(&self) -> bool {
        false
    }

    fn identity(&self) -> Result<(KeyRing, usize, SigningKey)> {
        let (ring, own) = self.simulator.keys.identities(self.simulator.division.clients.len())?;
        Ok((ring.clone(), self.index, own[self.index].clone()))
    }

    fn secrets(&self, _: &Topic) -> Result<Option<Secrets>> {
        Ok(locked(&self.simulator.keys.secrets).get(&self.index).cloned())
    }

    fn keep_secrets(&self, _: &Topic, secrets: &Secrets) -> Result<()> {
        locked(&self.simulator.keys.secrets).insert(self.index, secrets.clone());
        Ok(())
    }

    /// Exact noise is slow to draw, and no simulated site drops out. So the first draws for all, which gives the total the same noise.
    fn noise_shares(&self) -> usize {
        if self.asked[0] == self.index { self.asked.len() } else { 0 }
    }
}

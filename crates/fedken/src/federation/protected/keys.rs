//! The stages of a secure sum before and after the masked answer. None of them reads a site's data.

use serde::{Deserialize, Serialize};

use super::{Subject, Vault};
use crate::Result;
use crate::privacy::masking::{Advert, Blob, BySite, Party, Survivors};
use crate::protocol::Gathering::Collect;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Advertise,
    Share(BySite<Advert>),
    Confirm(Survivors),
    /// With the sites' signatures.
    Unmask(BySite<Blob>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KeyCall {
    pub subject: Subject,
    pub stage: Stage,
}

impl Stage {
    /// The step's name, its one field, and what that is.
    const PARTS: [[&str; 3]; 4] = [
        ["keys", "keys", "for each secure sum: two fresh public keys, signed"],
        ["key-shares", "letters", "shares of its two secrets, each sealed for another site"],
        ["survivors", "signature", "its signature on the list of the sites that answered"],
        ["unmask", "shares", "for each other site, a share of one of its secrets"],
    ];

    fn part(&self) -> [&'static str; 3] {
        Self::PARTS[match self {
            Self::Advertise => 0,
            Self::Share(_) => 1,
            Self::Confirm(_) => 2,
            Self::Unmask(_) => 3,
        }]
    }

    pub fn name(&self) -> &'static str {
        self.part()[0]
    }

    pub fn field(&self) -> &'static str {
        self.part()[1]
    }

    fn declare_part([name, field, what]: [&str; 3]) -> DeclaredStep {
        DeclaredStep::new(name, [Declared::new(Collect, what, "observed").with_fields(&[field])])
    }

    pub fn declare(&self) -> DeclaredStep {
        Self::declare_part(self.part())
    }

    pub fn declare_all() -> [DeclaredStep; 4] {
        Self::PARTS.map(Self::declare_part)
    }
}

impl KeyCall {
    pub fn answer(&self, settings: &Settings, vault: &dyn Vault) -> Result<Vec<u8>> {
        if !settings.privacy.secure_sum {
            refuse!("under this site's settings there are no secure sums, so it does not answer");
        }
        let ((ring, site, key), Subject { topic, .. }) = (vault.identity()?, &self.subject);
        let circle = self.subject.circle_of(site, settings, &ring)?;
        let mut party = Party::new(&circle, site, &key, vault.secrets(topic)?)?;
        let (message, field) = (Message::default(), self.stage.field());
        let message = match &self.stage {
            Stage::Advertise => message.with(field, party.advertise()),
            Stage::Share(adverts) => message.with(field, party.share(adverts)?),
            Stage::Confirm(survivors) => {
                vault.check_company(&self.subject, survivors)?;
                let signature = party.confirm(survivors)?;
                vault.vouch(&self.subject, survivors).map(|()| message.with(field, signature))?
            }
            Stage::Unmask(signatures) => message.with(field, party.unmask(signatures)?),
        };
        vault.keep_secrets(topic, &party.secrets)?;
        self.stage.declare().seal(message, None)
    }
}

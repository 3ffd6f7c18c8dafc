//! The stages of a secure sum before and after the masked answer. None of them reads a site's data.

use serde::{Deserialize, Serialize};

use super::{KeyStore, Subject};
use crate::Result;
use crate::federation::{Encoded, Participant, Request, Scope};
use crate::privacy::masking::{Advert, Blob, BySite, Party, Survivors};
use crate::protocol::{Declared, DeclaredStep, Message, Release};
use crate::settings::Settings;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Advertise,
    Share(BySite<Advert>),
    Confirm(Survivors),
    /// Holds the sites' signatures on the list of survivors.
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

    pub fn has_name(name: &str) -> bool {
        Self::PARTS.iter().any(|[own, ..]| *own == name)
    }

    pub fn name(&self) -> &'static str {
        self.part()[0]
    }

    pub fn field(&self) -> &'static str {
        self.part()[1]
    }

    fn declare_part([name, field, what]: [&str; 3]) -> DeclaredStep {
        DeclaredStep::new(name, [Declared::fields(what, &[field], Release::WithMasks)])
    }

    pub fn declare(&self) -> DeclaredStep {
        Self::declare_part(self.part())
    }

    pub fn declare_all() -> [DeclaredStep; 4] {
        Self::PARTS.map(Self::declare_part)
    }
}

impl Request for KeyCall {
    fn encode(&self) -> Result<Encoded> {
        Encoded::of(self, None)
    }

    fn declare(&self, _: Scope) -> Result<DeclaredStep> {
        Ok(self.stage.declare())
    }

    fn answer(&self, site: &Participant, _: &DeclaredStep) -> Result<Message> {
        self.message(site.scope.settings, site.keys)
    }
}

impl KeyCall {
    /// The answer needs no data, so a real site gives it without loading any.
    pub fn message(&self, settings: &Settings, keys: &dyn KeyStore) -> Result<Message> {
        if !settings.privacy.secure_sum {
            refuse!("under this site's settings there are no secure sums, so it does not answer");
        }
        let ((ring, site, key), Subject { topic, .. }) = (keys.identity()?, &self.subject);
        let circle = self.subject.circle_of(site, settings, &ring)?;
        let mut party = Party::new(&circle, site, &key, keys.secrets(topic)?)?;
        let (message, field) = (Message::default(), self.stage.field());
        let message = match &self.stage {
            Stage::Advertise => message.with(field, party.advertise()),
            Stage::Share(adverts) => message.with(field, party.share(adverts)?),
            Stage::Confirm(survivors) => {
                keys.check_company(&self.subject, survivors)?;
                let signature = party.confirm(survivors)?;
                keys.vouch(&self.subject, survivors).map(|()| message.with(field, signature))?
            }
            Stage::Unmask(signatures) => message.with(field, party.unmask(signatures)?),
        };
        keys.keep_secrets(topic, &party.secrets).map(|()| message)
    }
}

//! A site's sums on their way out: fixed point, then noise, then masks.

use super::Subject;
use crate::federation::{Participant, Question};
use crate::privacy::masking::{Blob, BySite, Party};
use crate::privacy::noise;
use crate::protocol::{DeclaredStep, FIRST_VALUE, Message};
use crate::support::error::refuse;
use crate::{ErrorKind, Result};

/// `letters` are the shares that a masked step brings from the site's peers.
pub fn answer(
    question: &Question,
    letters: Option<&BySite<Blob>>,
    declared: &DeclaredStep,
    site: &Participant,
) -> Result<Vec<u8>> {
    let (settings, vault) = (site.settings, site.vault);
    let subject = Subject::of(question, site.plan.map(|plan| &**plan))?;
    let secrets = vault.secrets(&subject.topic)?.filter(|_| declared.masked);
    let subject = Subject { attempt: secrets.as_ref().map_or(0, |secrets| secrets.attempt), ..subject };
    let seal = |sites: usize, party: Option<&Party>| {
        let make = || {
            let mut message = sums(question, declared, sites, site)?;
            if let Some(mechanism) = declared.noise.as_ref().filter(|_| vault.noise_shares() > 0) {
                let share = noise::share(mechanism, declared.words(), settings.privacy.sharers(sites)?);
                let deviation = share * (vault.noise_shares() as f64).sqrt();
                noise::add(&mut message.words[FIRST_VALUE..], deviation, &site.runtime.monitor)?;
            }
            party.map_or(Ok(()), |party| party.mask(&mut message.words))?;
            declared.seal(message, question.round())
        };
        vault.release(&subject, declared.noise.as_ref(), &make)
    };
    if !declared.masked {
        return seal(1, None);
    }
    let Some(letters) = letters else { refuse!("this site sends its sums only under masks") };
    let (ring, number, key) = vault.identity()?;
    let circle = subject.circle_of(number, settings, &ring)?;
    let mut party = Party::new(&circle, number, &key, secrets)?;
    party.receive(letters)?;
    vault.keep_secrets(&subject.topic, &party.secrets)?;
    seal(circle.members.len(), Some(&party))
}

/// Under a budget, a real site that cannot work out its sums sends noise alone. A coordinator could otherwise learn of
/// its data from which questions make it fail. Below the unit of a site, only a layout can be the cause, and no sample.
fn sums(question: &Question, declared: &DeclaredStep, sites: usize, site: &Participant) -> Result<Message> {
    let weight = site.settings.weight_of(site.premises.data().assigned(crate::data::Part::Train).len());
    let message = question
        .message(declared, site)
        .and_then(|mut message| declared.to_words(&mut message, weight, sites).map(|()| message));
    match message {
        Err(error) if declared.noise.is_some() && site.vault.is_real() && error.kind() == ErrorKind::Input => {
            site.runtime.tell(&[format!("this site adds nothing but noise to `{}`: {error}", declared.name)]);
            Ok(Message { words: declared.blank_words(), ..Message::default() })
        }
        other => other,
    }
}

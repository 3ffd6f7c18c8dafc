//! The only way in which anything of its data leaves a site: withheld parts out, then fixed point, noise and masks.

use super::Subject;
use crate::data::Part;
use crate::federation::{Participant, Request};
use crate::privacy::masking::{Blob, BySite, Party};
use crate::privacy::noise;
use crate::protocol::{DeclaredStep, FIRST_VALUE, Message};
use crate::{ErrorKind, Result};

/// The sealed answer. `letters` are the shares that a masked step brings from the site's peers.
pub fn answer(
    request: &dyn Request,
    letters: Option<&BySite<Blob>>,
    declared: &DeclaredStep,
    site: &Participant,
) -> Result<Vec<u8>> {
    let (settings, keys) = (site.scope.settings, site.keys);
    settings.privacy.admit(declared)?;
    if !declared.is_protected() {
        return declared.seal(message(request, declared, 1, site)?, request.round());
    }
    let subject = Subject::of(request, site.scope)?;
    let secrets = keys.secrets(&subject.topic)?.filter(|_| declared.masked);
    let subject = Subject { attempt: secrets.as_ref().map_or(0, |secrets| secrets.attempt), ..subject };
    let seal = |sites: usize, party: Option<&Party>| {
        let make = || {
            let mut message = message(request, declared, sites, site)?;
            if let Some(mechanism) = declared.noise.as_ref().filter(|_| keys.noise_shares() > 0) {
                let share = noise::share(mechanism, declared.words(), settings.privacy.sharers(sites)?);
                let deviation = share * (keys.noise_shares() as f64).sqrt();
                noise::add(&mut message.words[FIRST_VALUE..], deviation, &site.runtime.monitor)?;
            }
            party.map_or(Ok(()), |party| party.mask(&mut message.words))?;
            declared.seal(message, request.round())
        };
        keys.release(&subject, declared.noise.as_ref(), &make)
    };
    if !declared.masked {
        return seal(1, None);
    }
    let Some(letters) = letters else { refuse!("this site sends its sums only under masks") };
    let (ring, number, key) = keys.identity()?;
    let circle = subject.circle_of(number, settings, &ring)?;
    let mut party = Party::new(&circle, number, &key, secrets)?;
    party.receive(letters)?;
    keys.keep_secrets(&subject.topic, &party.secrets)?;
    seal(circle.members.len(), Some(&party))
}

/// The answer without its withheld parts, and with protected sums as words that `sites` can add up.
///
/// Under a budget, a real site that cannot answer sends zeros or nothing. A coordinator could otherwise learn of its
/// data from which requests make it fail. Below the unit of a site, only a layout can be the cause, and no sample.
fn message(request: &dyn Request, declared: &DeclaredStep, sites: usize, site: &Participant) -> Result<Message> {
    let settings = site.scope.settings;
    let make = || {
        let mut message = declared.withhold(match settings.privacy.budget.filter(|_| declared.noise.is_some()) {
            Some(budget) => request.bounded_answer(site, declared, budget)?,
            None => request.answer(site, declared)?,
        });
        if declared.is_protected() {
            declared.to_words(&mut message, settings.weight_of(site.host.data().assigned(Part::Train).len()), sites)?;
        }
        Ok::<_, crate::Error>(message)
    };
    let hides_faults = settings.privacy.budget.is_some() && site.keys.is_real();
    match make() {
        Err(error) if error.kind() != ErrorKind::Input || !hides_faults => Err(error),
        Err(error) if declared.noise.is_some() => {
            site.runtime.tell(&[format!("this site adds nothing but noise to `{}`: {error}", declared.name)]);
            Ok(Message { words: declared.blank_words(), ..Message::default() })
        }
        Err(error) if declared.sends.is_empty() => {
            site.runtime.tell(&[format!("this site has no model, and the coordinator is not told: {error}")]);
            Ok(Message::default())
        }
        other => other,
    }
}

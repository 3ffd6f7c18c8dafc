//! The coordinator's way through the stages of one secure sum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{KeyCall, Stage, Subject};
use crate::Result;
use crate::federation::{Backend, Call, Quorum, Scope};
use crate::privacy::masking::{Advert, Blob, BySite, Circle, LETTER_BYTES, SHARE_BYTES, Survivors, unmask};
use crate::protocol::{Message, add_words, from_bytes, to_bytes};

/// Sees what a site's message holds besides its sums.
type Collect<'a> = dyn FnMut(usize, Message) -> Result<()> + Send + 'a;

/// What a coordinator that restarts must know of a sum. Sites confirm one list of survivors alone, so once there is one
/// it must go on with that. Until then it begins again, with whoever is there.
#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    /// How many times the sum was begun.
    attempts: usize,
    adverts: BySite<Advert>,
    /// The sites that sent letters.
    sharers: Vec<usize>,
    /// The survivors, each with the bytes that it sent.
    sent: BySite<u64>,
    masked_total: Blob,
}

struct Asker<'a, 'b> {
    call: &'a Call<'b>,
    subject: Subject,
    circle: Circle,
}

fn keys_of<T>(by_site: &BySite<T>) -> Vec<usize> {
    by_site.keys().copied().collect()
}

fn check_blobs(blobs: &BySite<Blob>, sites: &[usize], bytes: usize) -> Result<()> {
    if !blobs.keys().eq(sites) || blobs.values().any(|blob| blob.0.len() != bytes) {
        refuse!("it does not hold a share for each site");
    }
    Ok(())
}

impl Asker<'_, '_> {
    /// The answers that pass `check`, from at least `fewest` of `sites`.
    fn ask<T: DeserializeOwned + Send>(
        &self,
        backend: &mut dyn Backend,
        stage: Stage,
        (sites, fewest): (Vec<usize>, usize),
        check: impl Fn(usize, &T) -> Result<()> + Sync,
    ) -> Result<BySite<T>> {
        let (field, label) = (stage.field(), format!("{} ({})", self.call.label, stage.name()));
        let mut answers = BySite::new();
        // These stages need no agreement, so none travels with them.
        let scope = Scope { plan: None, ..self.call.scope };
        let call = Call::new(scope, &label, sites, KeyCall { subject: self.subject.clone(), stage })?
            .screened(|site, message| check(site, &message.field(field)?))
            .waiting_for(Quorum::AtLeast(fewest));
        backend.ask(&call, &mut |site, message, _| {
            message.field(field).map(|answer| drop(answers.insert(site, answer)))
        })?;
        Ok(answers)
    }

    /// The stages up to the masked answers.
    fn gather(&self, backend: &mut dyn Backend, collect: &mut Collect) -> Result<Journal> {
        let (Self { call, circle, .. }, sites) = (self, keys_of(&self.circle.members));
        let fewest = backend.needed(call.quorum, sites.len()).max(circle.threshold);
        let adverts =
            self.ask(backend, Stage::Advertise, (sites, fewest), |site, advert| circle.check_advert(site, advert))?;
        let sites = keys_of(&adverts);
        let check = |_, letters: &_| check_blobs(letters, &sites, LETTER_BYTES);
        let letters: BySite<BySite<Blob>> =
            self.ask(backend, Stage::Share(adverts.clone()), (sites.clone(), fewest), check)?;

        let letters_for = |site: usize| letters.iter().map(|(&sender, own)| (sender, own[&site].clone())).collect();
        let masked = Call {
            scope: call.scope,
            declared: call.declared.clone(),
            label: call.label.clone(),
            sites: keys_of(&letters),
            quorum: Quorum::AtLeast(fewest),
            request: Box::new(|site| (call.request)(site).map(|request| request as _)),
            letters: Box::new(|site| Some(letters_for(site))),
            weight: Box::new(|_| 1.0),
            screen: Box::new(|_, _| Ok(())),
        };
        let (mut total, mut sent) = (Vec::new(), BySite::new());
        backend.ask(&masked, &mut |site, mut message, bytes| {
            add_words(&mut total, &std::mem::take(&mut message.words));
            sent.insert(site, bytes);
            collect(site, message)
        })?;
        let (attempts, sharers) = (circle.attempt + 1, keys_of(&letters));
        Ok(Journal { attempts, adverts, sharers, sent, masked_total: Blob(to_bytes(&total)) })
    }

    /// The stages that take the masks off the total.
    fn open(&self, backend: &mut dyn Backend, journal: &Journal) -> Result<Vec<u64>> {
        let (circle, survivors): (_, Survivors) = (&self.circle, journal.sent.keys().copied().collect());
        let check = |site, signature: &_| circle.check_confirmation(site, &survivors, signature);
        let signatures =
            self.ask(backend, Stage::Confirm(survivors.clone()), (keys_of(&journal.sent), circle.threshold), check)?;
        let (signers, mut opened) = ((keys_of(&signatures), circle.threshold), BySite::<Vec<Vec<u8>>>::new());
        let check = |_, shares: &_| check_blobs(shares, &journal.sharers, SHARE_BYTES);
        for (site, share) in self.ask(backend, Stage::Unmask(signatures), signers, check)?.into_values().flatten() {
            opened.entry(site).or_default().push(share.0);
        }
        let mut total = from_bytes(&journal.masked_total.0)?;
        unmask(circle, (&journal.adverts, &survivors), &opened, &mut total).map(|()| total)
    }
}

/// The total of the words of those of `sites` that answered, and the bytes that each of them sent.
pub fn secure_sum(
    backend: &mut dyn Backend,
    call: &Call,
    sites: &[usize],
    collect: &mut Collect,
) -> Result<(Vec<u64>, BySite<u64>)> {
    let subject = Subject::of(&*(call.request)(sites[0])?, call.scope)?;
    let name = format!("{}-{}", subject.topic.name(), sites[0]);
    let mut journal = backend.journal(&name)?;
    let is_gathered = !journal.sent.is_empty();
    let subject = Subject { attempt: journal.attempts.saturating_sub(is_gathered.into()), ..subject };
    let circle = subject.circle(&call.scope.settings.privacy, &backend.key_ring()?, sites)?;
    let asker = Asker { call, subject, circle };
    if !is_gathered {
        journal.attempts += 1;
        backend.keep_journal(&name, &journal)?;
        journal = asker.gather(backend, collect)?;
        backend.keep_journal(&name, &journal)?;
    }
    Ok((asker.open(backend, &journal)?, journal.sent))
}

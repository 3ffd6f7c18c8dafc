//! The coordinator's way through the stages of one secure sum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{KeyCall, Stage, Subject};
use crate::Result;
use crate::federation::{Attendance, Backend, Question, Step};
use crate::privacy::masking::{Advert, Blob, BySite, LETTER_BYTES, SHARE_BYTES, Survivors, unmask};
use crate::protocol::{Message, add_words, from_bytes, to_bytes};
use crate::support::error::refuse;

/// How far a sum has come. Sites answer each stage for one set of sites alone, so a coordinator that restarts must ask
/// just what it asked before.
#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    adverts: BySite<Advert>,
    /// By sender, and then by receiver.
    letters: BySite<BySite<Blob>>,
    /// The survivors, each with the bytes that it sent.
    sent: BySite<u64>,
    masked_total: Blob,
}

struct Asker<'a, 'b> {
    step: &'a Step<'b>,
    subject: Subject,
    threshold: usize,
}

impl Asker<'_, '_> {
    /// The answers that pass `check`, from at least the threshold of sites.
    fn ask<T: DeserializeOwned + Send>(
        &self,
        backend: &mut dyn Backend,
        stage: Stage,
        (sites, attendance): (Vec<usize>, Attendance),
        check: impl Fn(usize, &T) -> Result<()> + Sync,
    ) -> Result<BySite<T>> {
        let (declared, field, label) =
            (stage.declare(), stage.field(), format!("{} ({})", self.step.label, stage.name()));
        let (call, mut answers) = (KeyCall { subject: self.subject.clone(), stage }, BySite::new());
        let step = Step::new(&declared, &label, sites, Question::Keys(&call))
            .screened(|site, message| check(site, &message.field(field)?));
        let step = Step { attendance, fewest: self.threshold, ..step };
        backend.ask(&step, &mut |site, message, _| {
            message.field(field).map(|answer| drop(answers.insert(site, answer)))
        })?;
        Ok(answers)
    }
}

fn keys_of<T>(by_site: &BySite<T>) -> Vec<usize> {
    by_site.keys().copied().collect()
}

fn check_blobs<T>(blobs: &BySite<Blob>, sites: &BySite<T>, bytes: usize) -> Result<()> {
    if !blobs.keys().eq(sites.keys()) || blobs.values().any(|blob| blob.0.len() != bytes) {
        refuse!("it does not hold a share for each site");
    }
    Ok(())
}

/// The total of the words of those of `sites` that answered, and the bytes that each of them sent. `collect` sees what
/// else their messages hold.
pub fn secure_sum(
    backend: &mut dyn Backend,
    step: &Step,
    sites: Vec<usize>,
    collect: &mut (dyn FnMut(usize, Message) -> Result<()> + Send),
) -> Result<(Vec<u64>, BySite<u64>)> {
    let subject = Subject::of(&(step.question)(sites[0])?, step.plan.map(|plan| &**plan))?;
    let circle = subject.circle(backend.privacy(), &backend.key_ring()?, &sites)?;
    let name = format!("{}-{}", subject.topic.name(), sites[0]);
    let (asker, mut journal) = (Asker { step, subject, threshold: circle.threshold }, backend.journal(&name)?);
    if journal.adverts.is_empty() {
        journal.adverts = asker.ask(backend, Stage::Advertise, (sites, step.attendance), |site, advert| {
            circle.check_advert(site, advert)
        })?;
        backend.keep_journal(&name, &journal)?;
    }
    if journal.letters.is_empty() {
        let (stage, check) = (Stage::Share(journal.adverts.clone()), |_, letters: &_| {
            check_blobs(letters, &journal.adverts, LETTER_BYTES)
        });
        journal.letters = asker.ask(backend, stage, (keys_of(&journal.adverts), step.attendance), check)?;
        backend.keep_journal(&name, &journal)?;
    }
    if journal.sent.is_empty() {
        let (Journal { letters, sent, .. }, mut total) = (&mut journal, Vec::new());
        let question = |site: usize| {
            let letters = letters.iter().map(|(&sender, letters)| (sender, letters[&site].clone())).collect();
            Ok(Question::Masked(Box::new((step.question)(site)?), letters))
        };
        let masked = Step::new(step.declared, &step.label, keys_of(letters), Question::Hello);
        let masked = Step {
            plan: step.plan,
            attendance: step.attendance,
            fewest: circle.threshold,
            question: Box::new(question),
            ..masked
        };
        backend.ask(&masked, &mut |site, mut message, bytes| {
            add_words(&mut total, &std::mem::take(&mut message.words));
            sent.insert(site, bytes);
            collect(site, message)
        })?;
        drop(masked);
        journal.masked_total = Blob(to_bytes(&total));
        backend.keep_journal(&name, &journal)?;
    }

    let survivors: Survivors = journal.sent.keys().copied().collect();
    let check = |site, signature: &_| circle.check_confirmation(site, &survivors, signature);
    let signatures =
        asker.ask(backend, Stage::Confirm(survivors.clone()), (keys_of(&journal.sent), Attendance::Fewest), check)?;
    let check = |_, shares: &_| check_blobs(shares, &journal.letters, SHARE_BYTES);
    let signers = (keys_of(&signatures), Attendance::Fewest);
    let mut opened: BySite<Vec<Vec<u8>>> = BySite::new();
    for (site, share) in asker.ask(backend, Stage::Unmask(signatures), signers, check)?.into_values().flatten() {
        opened.entry(site).or_default().push(share.0);
    }
    let mut total = from_bytes(&journal.masked_total.0)?;
    unmask(&circle, (&journal.adverts, &survivors), &opened, &mut total).map(|()| (total, journal.sent))
}

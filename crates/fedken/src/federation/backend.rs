//! A step as the coordinator gives it to a backend.

use std::sync::Arc;

use super::protected::{Journal, KeyRing, secure_sum};
use super::{Presence, Progress, Question};
use crate::Result;
use crate::client::RunPlan;
use crate::privacy::{Privacy, noise};
use crate::protocol::{DeclaredStep, Message, STEP, Totals};

/// Takes each site that answered, with its message and that one's size in bytes.
pub type Receiver<'a> = dyn FnMut(usize, Message, u64) -> Result<()> + Send + 'a;

type Screen<'a> = dyn Fn(usize, &Message) -> Result<()> + Sync + 'a;

/// Carries steps to sites, which are known by their numbers.
pub trait Backend {
    fn sites(&self) -> usize;

    /// Whether the sites are those of a deployment, which read their files apart and keep what a protection lets them.
    fn is_real(&self) -> bool;

    fn privacy(&self) -> &Privacy;

    fn key_ring(&self) -> Result<KeyRing>;

    /// How many of so many sites must answer.
    fn needed(&self, _attendance: Attendance, asked: usize) -> usize {
        asked
    }

    /// From now on it asks no site that is late for any sum, and waits for enough of those that are new.
    fn follow(&mut self, _presence: &Presence) {}

    /// How far the secure sum of that name had come before a restart.
    fn journal(&self, _name: &str) -> Result<Journal> {
        Ok(Journal::default())
    }

    fn keep_journal(&mut self, _name: &str, _journal: &Journal) -> Result<()> {
        Ok(())
    }

    /// Hands over the answers in the order of the step's sites, each opened by its declaration.
    fn ask(&mut self, step: &Step, receive: &mut Receiver) -> Result<()>;

    /// A round is over, and is now the last of `progress`.
    fn end_round(&mut self, progress: &Progress) -> Result<()>;
}

/// Whom a step waits for, where sites can be missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attendance {
    /// Those that the run may begin with.
    Start,
    /// Apart from those that it began without.
    Everyone,
    Quorum,
    AtLeast(usize),
}

pub struct Step<'a> {
    pub declared: &'a DeclaredStep,
    /// For messages.
    pub label: String,
    /// None until the sites have agreed.
    pub plan: Option<&'a Arc<RunPlan>>,
    pub sites: Vec<usize>,
    pub attendance: Attendance,
    pub question: Box<dyn Fn(usize) -> Result<Question<'a>> + Sync + 'a>,
    /// A site's weight in an average.
    pub weight: Box<dyn Fn(usize) -> f64 + Sync + 'a>,
    /// Refuses an answer that is as declared, and that no sound site would give. Only real sites need it, and masks
    /// or noise leave nothing to check.
    pub screen: Box<Screen<'a>>,
}

impl<'a> Step<'a> {
    /// The same question for each of `sites`, who count alike.
    pub fn new(declared: &'a DeclaredStep, label: &str, sites: Vec<usize>, question: Question<'a>) -> Self {
        Self {
            declared,
            label: label.to_owned(),
            plan: None,
            sites,
            attendance: Attendance::Quorum,
            question: Box::new(move |_| Ok(question.clone())),
            weight: Box::new(|_| 1.0),
            screen: Box::new(|_, _| Ok(())),
        }
    }

    pub fn under(self, plan: &'a Arc<RunPlan>) -> Self {
        Self { plan: Some(plan), ..self }
    }

    pub fn screened(self, screen: impl Fn(usize, &Message) -> Result<()> + Sync + 'a) -> Self {
        Self { screen: Box::new(screen), ..self }
    }

    /// Gives the totals of the summed parts. `collect` sees each site's message without those.
    pub fn run(
        self,
        backend: &mut dyn Backend,
        mut collect: impl FnMut(usize, Message) -> Result<()> + Send,
    ) -> Result<Totals> {
        let (mut totals, declared, privacy) = (Totals::default(), self.declared, backend.privacy().clone());
        privacy.admit(declared)?;
        let variance = |sites| match &declared.noise {
            Some(mechanism) => privacy
                .sharers(sites)
                .map(|sharers| (noise::share(mechanism, declared.words(), sharers) * STEP).powi(2)),
            None => Ok(0.0),
        };
        if !declared.masked {
            backend.ask(&self, &mut |site, mut message, bytes| {
                totals.absorb(declared, &mut message, (self.weight)(site));
                if declared.is_protected() {
                    totals.absorb_words(declared, &message.words, 1)?;
                    totals.noise_variance += variance(1)?;
                }
                totals.sites.push(site);
                totals.bytes.push(bytes);
                collect(site, message)
            })?;
            return Ok(totals);
        }
        for sites in Privacy::circles(&self.sites) {
            let share = variance(sites.len())?;
            let (words, sent) = secure_sum(backend, &self, &sites, &mut |site, mut message| {
                totals.absorb(declared, &mut message, 0.0);
                collect(site, message)
            })?;
            totals.absorb_words(declared, &words, sent.len())?;
            totals.noise_variance += share * sent.len() as f64;
            totals.sites.extend(sent.keys());
            totals.bytes.extend(sent.values());
        }
        Ok(totals)
    }
}

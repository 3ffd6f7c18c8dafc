//! The backend that carries a federation's steps to real sites.

use std::path::PathBuf;

use super::key_ring;
use super::roll_call::{Call, RollCall};
use super::wire::{Request, Task, VERSION, federation_name, pack};
use crate::Result;
use crate::federation::protected::{Journal, KeyRing, Stage};
use crate::federation::{Attendance, Backend, Presence, Progress, Question, Receiver, Step};
use crate::privacy::Privacy;
use crate::settings::Settings;
use crate::support::files;

/// On top of an answer's tensors.
const MOST_JSON_BYTES: usize = 1 << 24;
/// For an exchange that does not declare its tensors.
const MOST_UNDECLARED_BYTES: usize = 1 << 30;

pub struct Carrier<'a> {
    pub settings: &'a Settings,
    pub roll: RollCall<'a>,
    pub run: String,
    pub fold: Option<usize>,
    /// Of the secure sums since the state was last stored.
    pub journals: PathBuf,
    pub best_round: Option<usize>,
    /// Whether the run has ended once, so that the last step is only for the sites that missed it.
    pub has_results: bool,
    pub presence: Presence,
}

impl Carrier<'_> {
    /// The groups of sites that are new in a secure sum, each with how many of them the sum must have.
    fn company(&self, step: &Step) -> Vec<(Vec<usize>, usize)> {
        let is_gathering =
            [Stage::Advertise, Stage::Share(Default::default())].iter().any(|stage| stage.name() == step.declared.name);
        let needed = |group: &Vec<usize>| {
            let asked: Vec<usize> = group.iter().copied().filter(|site| step.sites.contains(site)).collect();
            let fewest = self.settings.privacy.smallest_sum().min(asked.len());
            (asked, fewest)
        };
        let groups = [&self.presence.changed, &self.presence.admitted].into_iter();
        groups.filter(|_| is_gathering || step.declared.masked).map(needed).collect()
    }
}

impl Backend for Carrier<'_> {
    fn sites(&self) -> usize {
        self.roll.sites.len()
    }

    fn is_real(&self) -> bool {
        true
    }

    fn privacy(&self) -> &Privacy {
        &self.settings.privacy
    }

    fn key_ring(&self) -> Result<KeyRing> {
        Ok(key_ring(&self.settings.privacy, &federation_name(&self.run, self.fold), &self.presence.changed).0)
    }

    fn needed(&self, attendance: Attendance, asked: usize) -> usize {
        let Settings { privacy, evaluation, deployment, .. } = self.settings;
        let needed = match attendance {
            Attendance::AtLeast(fewest) => return fewest,
            Attendance::Start if privacy.secure_sum => {
                deployment.first_of(asked).max(privacy.threshold(asked).unwrap_or(asked))
            }
            Attendance::Start => deployment.first_of(asked),
            // The folds' totals add up to the whole, so a site that missed one of them would show in the difference.
            Attendance::Quorum if privacy.secure_sum && privacy.budget.is_none() && evaluation.folds.is_some() => asked,
            Attendance::Everyone => asked,
            Attendance::Quorum => deployment.quorum_of(asked),
        };
        needed.min(self.sites() - self.presence.late.len())
    }

    /// A fold of an update goes by who has changed in the update itself.
    fn follow(&mut self, presence: &Presence) {
        let changed = if self.fold.is_some() { &self.presence.changed } else { &presence.changed };
        self.presence = Presence { changed: changed.clone(), ..presence.clone() };
    }

    fn journal(&self, name: &str) -> Result<Journal> {
        let path = self.journals.join(format!("{name}.json"));
        if path.exists() { files::read_json(&path) } else { Ok(Journal::default()) }
    }

    fn keep_journal(&mut self, name: &str, journal: &Journal) -> Result<()> {
        files::write_json(&self.journals.join(format!("{name}.json")), journal)
    }

    fn ask(&mut self, step: &Step, receive: &mut Receiver) -> Result<()> {
        let Settings { deployment, evaluation, training, .. } = step.plan.map_or(self.settings, |plan| &plan.settings);
        let (mut requests, mut round, mut is_last) = (Vec::new(), None, false);
        for &site in &step.sites {
            let (question, is_late) = ((step.question)(site)?, self.presence.late.contains(&site));
            if is_late && !matches!(question, Question::Hello | Question::Finish(_)) {
                continue;
            }
            (round, is_last) = (question.round(), matches!(question, Question::Finish(_)));
            let (task, payload) = Task::of(&question)?;
            // Settings that cannot work for one kind of data give nothing, and a site with that kind says why.
            let common = |is_table| match task {
                Task::Hello => self.settings.common_to_sites(is_table, &self.roll.runtime.registry).unwrap_or_default(),
                _ => Default::default(),
            };
            let request = Request {
                version: VERSION.into(),
                run: self.run.clone(),
                fold: self.fold,
                agreement: step.plan.map(|plan| plan.agreement()),
                best_round: self.best_round,
                settings: common(false),
                table_settings: common(true),
                earlier: self.settings.earlier.as_deref().filter(|_| matches!(task, Task::Hello)).cloned(),
                changed: self.presence.changed.clone(),
                joins: is_late && is_last,
                task,
                letters: if let Question::Masked(_, letters) = question { Some(letters) } else { None },
            };
            requests.push((site, pack(&request, payload.as_deref())?));
        }
        let quorum = if is_last && self.has_results { 0 } else { self.needed(step.attendance, requests.len()) };
        let declared = step.declared.between_real_sites();
        // In the last step a site may train alone as well, for all the rounds in one go.
        let rounds = if is_last && evaluation.alone != Some(false) { training.rounds } else { 0 };
        let (timeout, tensor_bytes) = (deployment.timeout.saturating_mul(rounds as u32 + 1), declared.tensor_bytes());
        let most_bytes = MOST_JSON_BYTES + tensor_bytes.unwrap_or(MOST_UNDECLARED_BYTES);
        let label = self.fold.map_or(step.label.clone(), |fold| format!("{} of fold {}", step.label, fold + 1));
        let call = Call { step: &label, requests, quorum, company: self.company(step), timeout, most_bytes };
        let answers = self.roll.ask(call, |site, bytes| {
            let message = declared.open(bytes, round)?;
            if !declared.is_protected() {
                (step.screen)(site, &message)?;
            }
            Ok((message, bytes.len() as u64))
        })?;
        answers.into_iter().try_for_each(|(site, (message, bytes))| receive(site, message, bytes))
    }

    fn end_round(&mut self, progress: &Progress) -> Result<()> {
        self.best_round = progress.best.as_ref().map(|(_, best)| best.round);
        Ok(())
    }
}

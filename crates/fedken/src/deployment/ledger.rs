//! What a real site has spent of its privacy, over all runs. It stands beside `state`, which may be deleted.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::privacy::accountant::{cost_within, epsilon_of};
use crate::privacy::{Budget, Privacy, Unit};
use crate::protocol::Mechanism;
use crate::support::files;
use crate::support::text::short_hash;
use crate::{Error, Result};

const FILE: &str = "privacy-ledger.json";
/// Shares of a budget add up to it only as nearly as floating point lets them.
const ROUNDING: f64 = 1e-9;

#[derive(Serialize, Deserialize)]
struct Entry {
    time: u64,
    run: String,
    step: String,
    unit: Unit,
    noise_multiplier: f64,
    /// A hash of the answer, which is paid for once however often it is sent.
    answer: String,
}

pub struct Ledger<'a> {
    path: PathBuf,
    entries: Vec<Entry>,
    budget: Budget,
    ceiling: f64,
    run: &'a str,
}

impl<'a> Ledger<'a> {
    /// Nothing without a budget.
    pub fn open(folder: &Path, privacy: &Privacy, run: &'a str) -> Result<Option<Self>> {
        let (Some(budget), path) = (privacy.budget, folder.join(FILE)) else { return Ok(None) };
        let entries: Vec<Entry> = if path.exists() { files::read_json(&path)? } else { Vec::new() };
        if let Some(other) = entries.iter().find(|entry| entry.unit != budget.unit) {
            let (before, now) = (other.unit.name(), budget.unit.name());
            let problem = format!(
                "counts what was spent for each {before}, which cannot be added to a budget for each {now}; keep `privacy.unit` as it was"
            );
            return Err(Error::in_file(&path, problem).past_ceiling());
        }
        Ok(Some(Self { path, entries, budget, ceiling: privacy.ceiling.unwrap_or(budget.epsilon), run }))
    }

    fn cost(&self, counts: impl Fn(&Entry) -> bool) -> f64 {
        self.entries.iter().filter(|entry| counts(entry)).map(|entry| entry.noise_multiplier.powi(-2)).sum()
    }

    /// Refuses a run whose whole budget does not fit under the ceiling.
    pub fn check_room(&self) -> Result<()> {
        let (Budget { delta, .. }, earlier) = (self.budget, self.cost(|entry| entry.run != self.run));
        if earlier + self.budget.cost() <= cost_within(self.ceiling, delta) * (1.0 + ROUNDING) {
            return Ok(());
        }
        let [before, after] = [earlier, earlier + self.budget.cost()].map(|cost| epsilon_of(cost, delta));
        let problem = format!(
            "this site has spent ε = {before:.3}, and this run would bring that to {after:.3}, past its ceiling of {}; if that is \
             acceptable, raise `privacy.ceiling` in the site's own settings",
            self.ceiling
        );
        Err(Error::in_file(&self.path, problem).past_ceiling())
    }

    /// Refuses an answer that would pass the run's budget or the ceiling.
    pub fn check(&self, mechanism: &Mechanism) -> Result<()> {
        if self.cost(|entry| entry.run == self.run) + mechanism.cost() > self.budget.cost() * (1.0 + ROUNDING) {
            return Err(Error::in_file(&self.path, "this run has spent its budget, and asks for more").past_ceiling());
        }
        self.check_room()
    }

    /// It must be called before the answer leaves.
    pub fn charge(&mut self, mechanism: &Mechanism, answer: &[u8]) -> Result<()> {
        let answer = short_hash(&answer);
        if self.entries.iter().any(|entry| entry.run == self.run && entry.answer == answer) {
            return Ok(());
        }
        self.check(mechanism)?;
        let (run, step, noise_multiplier) = (self.run.to_owned(), mechanism.step.clone(), mechanism.noise_multiplier);
        self.entries.push(Entry { time: super::now(), run, step, unit: self.budget.unit, noise_multiplier, answer });
        files::write_json(&self.path, &self.entries)
    }

    pub fn note(&self) -> String {
        let Budget { delta, unit, .. } = self.budget;
        let spent = epsilon_of(self.cost(|_| true), delta);
        format!(
            "over all its runs this site has spent ε = {spent:.3} for each {} at δ = {delta:e}, of its ceiling of {}",
            unit.name(),
            self.ceiling
        )
    }
}

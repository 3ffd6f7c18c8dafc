//! What a real site has spent of its privacy, over all runs. It stands beside `state`, which may be deleted.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::privacy::accountant::{cost_within, epsilon_of};
use crate::privacy::{Budget, Unit};
use crate::protocol::Mechanism;
use crate::settings::Settings;
use crate::support::files;
use crate::{Error, Result};

const FILE: &str = "privacy-ledger.json";
/// Shares of a budget add up to it only as nearly as floating point lets them.
const ROUNDING: f64 = 1e-9;

#[derive(Serialize, Deserialize)]
struct Entry {
    time: u64,
    run: String,
    fold: Option<usize>,
    step: String,
    unit: Unit,
    /// The ε of the run's budget.
    epsilon: f64,
    delta: f64,
    noise_multiplier: f64,
    /// The name of the answer, which is paid for once however often it is sent.
    ticket: String,
}

pub struct Ledger<'a> {
    path: PathBuf,
    entries: Vec<Entry>,
    budget: Budget,
    /// The ceiling's ε and δ.
    ceiling: [f64; 2],
    run: &'a str,
    fold: Option<usize>,
    /// How many times the run spends its budget: once, and once for each fold.
    times: f64,
}

impl<'a> Ledger<'a> {
    /// A run without a budget has no ledger. The first run's budget gives the default ceiling, and its δ for good.
    pub fn open(folder: &Path, settings: &Settings, run: &'a str, fold: Option<usize>) -> Result<Option<Self>> {
        let (path, privacy, times) = (folder.join(FILE), &settings.privacy, settings.federations() as f64);
        let entries: Vec<Entry> = super::read_json_if_present(&path)?.unwrap_or_default();
        let Some(budget) = privacy.budget else {
            let problem = "counts this site's privacy, which a run without `privacy.epsilon` would give up; if that is acceptable, move the file away";
            return if entries.is_empty() { Ok(None) } else { Err(Error::in_file(&path, problem).past_ceiling()) };
        };
        if let Some(other) = entries.iter().find(|entry| entry.unit != budget.unit) {
            let (before, now) = (other.unit.name(), budget.unit.name());
            let problem = format!(
                "counts what was spent for each {before}, which cannot be added to a budget for each {now}; keep `privacy.unit` as it was"
            );
            return Err(Error::in_file(&path, problem).past_ceiling());
        }
        let [epsilon, delta] =
            entries.first().map_or([budget.epsilon, budget.delta], |first| [first.epsilon, first.delta]);
        Ok(Some(Self { path, entries, budget, ceiling: [privacy.ceiling.unwrap_or(epsilon), delta], run, fold, times }))
    }

    fn cost(&self, counts: impl Fn(&Entry) -> bool) -> f64 {
        self.entries.iter().filter(|entry| counts(entry)).map(|entry| entry.noise_multiplier.powi(-2)).sum()
    }

    /// Refuses a run whose whole budget, with that of its folds, does not fit under the ceiling.
    pub fn check_room(&self) -> Result<()> {
        self.check_fits(self.cost(|entry| entry.run != self.run), self.times * self.budget.cost())
    }

    fn check_fits(&self, earlier: f64, more: f64) -> Result<()> {
        let [ceiling, delta] = self.ceiling;
        if earlier + more <= cost_within(ceiling, delta) * (1.0 + ROUNDING) {
            return Ok(());
        }
        let [before, after] = [earlier, earlier + more].map(|cost| epsilon_of(cost, delta));
        let problem = format!(
            "this site has spent ε = {before:.3}, and this run would bring that to {after:.3}, past its ceiling of {ceiling}; if that is \
             acceptable, raise `privacy.ceiling` in the site's own settings"
        );
        Err(Error::in_file(&self.path, problem).past_ceiling())
    }

    /// Pays for an answer before it leaves, and refuses one that would pass the run's budget or the ceiling.
    pub fn charge(&mut self, mechanism: &Mechanism, ticket: &str) -> Result<()> {
        if self.entries.iter().any(|entry| entry.ticket == ticket) {
            return Ok(());
        }
        let spent = self.cost(|entry| entry.run == self.run && entry.fold == self.fold);
        if spent + mechanism.cost() > self.budget.cost() * (1.0 + ROUNDING) {
            return Err(Error::in_file(&self.path, "this run has spent its budget, and asks for more").past_ceiling());
        }
        self.check_fits(self.cost(|_| true), mechanism.cost())?;
        let Budget { epsilon, delta, unit, .. } = self.budget;
        let Mechanism { step, noise_multiplier, .. } = mechanism.clone();
        let (time, run, ticket) = (super::now(), self.run.to_owned(), ticket.to_owned());
        self.entries.push(Entry { time, run, fold: self.fold, step, unit, epsilon, delta, noise_multiplier, ticket });
        files::write_json(&self.path, &self.entries)
    }

    pub fn note(&self) -> String {
        let ([ceiling, delta], unit) = (self.ceiling, self.budget.unit.name());
        let spent = epsilon_of(self.cost(|_| true), delta);
        format!(
            "by its ledger, this site has spent ε = {spent:.3} for each {unit} at δ = {delta:e}, of its ceiling of {ceiling}"
        )
    }
}

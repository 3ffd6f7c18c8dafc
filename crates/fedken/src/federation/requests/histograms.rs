//! The two noisy sums from which a table's columns are coded under a budget.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::client::RunPlan;
use crate::data::ClientData;
use crate::encoder::{Column, Magnitudes, Preprocessing, Window, count_cells, histogram_shapes};
use crate::federation::agreement::Negotiation;
use crate::federation::protected::{Basis, Topic};
use crate::federation::{Encoded, Participant, Request, Scope};
use crate::privacy::Budget;
use crate::protocol::{Declared, DeclaredStep, Message, Release, Sensitivity};
use crate::settings::Settings;

pub const NAME: &str = "histograms";

/// For the first sum and the second: its name in a ledger, its share of the budget, and what it holds.
const SUMS: [(&str, f64, &str); 2] = [
    ("column magnitudes", 0.25, "a histogram of each column's magnitudes, gaps and hashed categories"),
    ("column histograms", 0.15, "a finer histogram of each column of numbers"),
];

#[derive(Serialize, Deserialize)]
pub struct Histograms {
    pub columns: usize,
    /// In the second sum, the range of each column that holds numbers.
    pub windows: Option<Vec<Option<Window>>>,
}

/// The share of the budget that is left for learning.
pub fn share_left(plan: &RunPlan) -> f64 {
    let is_coded = matches!(plan.preprocessing, Preprocessing::Columns(_)) && plan.settings.earlier.is_none();
    if is_coded { 1.0 - SUMS[0].1 - SUMS[1].1 } else { 1.0 }
}

pub fn declare(settings: &Settings, columns: usize, is_second: bool) -> DeclaredStep {
    let (name, share, what) = SUMS[usize::from(is_second)];
    let part = Declared::doubles(what, histogram_shapes(columns, is_second), Release::WithNoise);
    let is_asked = settings.model.frozen_body().is_none() && settings.earlier.is_none();
    let sensitivity = Some(Sensitivity { name, share, answers: 1, is_per_site: false });
    DeclaredStep { sensitivity, ..DeclaredStep::new(NAME, is_asked.then_some(part)) }
}

impl Request for Histograms {
    fn encode(&self) -> Result<Encoded> {
        Encoded::of(self, None)
    }

    fn declare(&self, scope: Scope) -> Result<DeclaredStep> {
        Ok(declare(scope.settings, self.columns, self.windows.is_some()))
    }

    fn check(&self, data: &ClientData) -> Result<()> {
        if data.dataset.inputs.table().is_none_or(|table| table.columns.len() != self.columns) {
            refuse!("the request is for a table of {} columns, which this site does not have", self.columns);
        }
        Ok(())
    }

    fn answer(&self, _: &Participant, _: &DeclaredStep) -> Result<Message> {
        refuse!("histograms leave a site only with noise")
    }

    fn bounded_answer(&self, site: &Participant, _: &DeclaredStep, budget: Budget) -> Result<Message> {
        let data = site.host.data();
        let Some(table) = data.dataset.inputs.table() else { refuse!("this site has no table") };
        Ok(Message::of_doubles(count_cells(table, &budget.unit.weights(data), self.windows.as_deref())))
    }

    fn topic(&self) -> Option<Topic> {
        Some(Topic::new(super::columns::NAME, Basis::Data).at(Some(self.windows.is_some().into())))
    }
}

impl Negotiation<'_> {
    /// The columns' coding, if the settings have this step.
    pub fn code_from_histograms(&mut self, names: &[String]) -> Result<Option<Vec<Column>>> {
        let mut ask = |windows| self.ask("the columns' histograms", Histograms { columns: names.len(), windows });
        let Some(totals) = ask(None)? else { return Ok(None) };
        let magnitudes = Magnitudes::from_totals(&totals.doubles, totals.noise_variance.sqrt());
        let totals = ask(Some(magnitudes.windows.clone()))?;
        Ok(totals.map(|totals| magnitudes.into_columns(names.to_vec(), &totals.doubles, totals.noise_variance.sqrt())))
    }
}

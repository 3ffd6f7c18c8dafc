//! Under a budget, the two noisy exchanges from which a table's columns are coded.

use crate::Result;
use crate::client::RunPlan;
use crate::encoder::{Column, Magnitudes, Preprocessing, Window, count_cells, histogram_shapes};
use crate::federation::{Attendance, Backend, Participant, Question, Step};
use crate::protocol::Gathering::Sum;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;

/// Of the budget, for the first and the second.
const SHARES: [f64; 2] = [0.25, 0.15];

/// The share of the budget that is left for learning.
pub fn share_left(plan: &RunPlan) -> f64 {
    let is_coded = matches!(plan.preprocessing, Preprocessing::Columns(_)) && plan.settings.earlier.is_none();
    if is_coded { 1.0 - SHARES[0] - SHARES[1] } else { 1.0 }
}

pub fn declare(settings: &Settings, columns: usize, is_second: bool) -> Option<DeclaredStep> {
    let (name, what) = match is_second {
        false => ("column magnitudes", "a histogram of each column's magnitudes, gaps and hashed categories"),
        true => ("column histograms", "a finer histogram of each column of numbers"),
    };
    let step = DeclaredStep::new(
        "histograms",
        [Declared::new(Sum, what, "averaged").with_doubles(histogram_shapes(columns, is_second))],
    );
    let step = settings.privacy.cover(step, |budget| Some(budget.mechanism(name, SHARES[usize::from(is_second)], 1)));
    (step.noise.is_some() && settings.model.frozen_body().is_none() && settings.earlier.is_none()).then_some(step)
}

pub fn answer(site: &Participant, windows: Option<&[Option<Window>]>) -> Result<Message> {
    let data = site.premises.data();
    let (Some(table), Some(budget)) = (data.dataset.inputs.table(), site.settings.privacy.budget) else {
        refuse!("this site has no table, or no budget")
    };
    Ok(Message { doubles: count_cells(table, &budget.unit.weights(data), windows), ..Message::default() })
}

/// Nothing without a budget.
pub fn run(backend: &mut dyn Backend, settings: &Settings, names: &[String]) -> Result<Option<Vec<Column>>> {
    let [Some(first), Some(second)] = [false, true].map(|is_second| declare(settings, names.len(), is_second)) else {
        return Ok(None);
    };
    let mut ask = |declared, windows: Option<&[Option<Window>]>| {
        let step = Step::new(
            declared,
            "the columns' histograms",
            (0..backend.sites()).collect(),
            Question::Histograms { windows },
        );
        Step { attendance: Attendance::Everyone, ..step }.run(backend, |_, _| Ok(()))
    };
    let totals = ask(&first, None)?;
    let magnitudes = Magnitudes::from_totals(&totals.doubles, totals.noise_variance.sqrt());
    let totals = ask(&second, Some(&magnitudes.windows))?;
    Ok(Some(magnitudes.into_columns(names.to_vec(), &totals.doubles, totals.noise_variance.sqrt())))
}

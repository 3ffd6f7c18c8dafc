//! The sums from which a table's numbers, or a frozen network's features, are scaled.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::data::Admission;
use crate::encoder::{CellKind, ColumnSums, Named, People};
use crate::federation::{Attendance, Backend, Participant, Question, Step};
use crate::protocol::Gathering::Sum;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub admission: Admission,
    pub center: Vec<f64>,
    /// By column, whether enough people have a number in it.
    pub summed: Vec<bool>,
}

/// `gaussian` and a budget give all features one length instead. Under a budget, a table has the step `histograms`.
pub fn declare(settings: &Settings, width: usize) -> Option<DeclaredStep> {
    let what = match settings.model.frozen_body() {
        _ if settings.privacy.budget.is_some() => return None,
        Some(_) if settings.gaussian().is_some() => return None,
        Some(_) => "the mean and deviation of each pretrained feature",
        None if is_robust(settings) => "each column's mean and deviation, with and without wild cells",
        None => "each column's mean and deviation",
    };
    let shapes = ColumnSums::shapes(width, is_robust(settings));
    let part = Declared { is_unscaled: true, ..Declared::new(Sum, what, "averaged").with_doubles(shapes) };
    Some(settings.privacy.cover(DeclaredStep::new("columns", [part]), |_| None))
}

fn is_robust(settings: &Settings) -> bool {
    settings.data.scales_robustly && settings.model.frozen_body().is_none()
}

pub fn answer(site: &Participant, Request { admission, center, summed }: &Request) -> Result<Message> {
    let data = site.premises.data().clone().admitted(admission);
    if data.dataset.inputs.rows().is_none_or(|(width, _)| width != center.len() || width != summed.len()) {
        refuse!("the request is for {} columns, and this site has another number", center.len());
    }
    let (rows, mut summed) = (data.shareable(admission), summed.clone());
    if let Some(people) = (admission.fewest_in_part > 1).then(|| People::of(&data.dataset, &rows)).flatten() {
        let counts = people.by_kind(&Named::new());
        for (is_summed, &people) in summed.iter_mut().zip(&counts.row(CellKind::Number as usize)) {
            *is_summed &= people >= admission.fewest_in_part as f64;
        }
    }
    let doubles = ColumnSums::of(&data.dataset.inputs, &rows, (center, &summed), is_robust(site.settings));
    Ok(Message { doubles, ..Message::default() })
}

/// It asks a second time if some column has a large offset.
pub fn run(
    backend: &mut dyn Backend,
    declared: &DeclaredStep,
    admission: &Admission,
    summed: &[bool],
) -> Result<ColumnSums> {
    let mut ask = |center: Vec<f64>| {
        let request = Request { admission: admission.clone(), center, summed: summed.to_vec() };
        let step =
            Step::new(declared, "the columns' sums", (0..backend.sites()).collect(), Question::Columns(&request));
        let totals = Step { attendance: Attendance::Everyone, ..step }.run(backend, |_, _| Ok(()))?;
        Ok(ColumnSums::from_totals(&totals.doubles, request.center.clone()))
    };
    let sums: Result<ColumnSums> = ask(vec![0.0; summed.len()]);
    sums.and_then(|sums| sums.better_center().map_or(Ok(sums), ask))
}

//! The sums from which a table's numbers, or a frozen network's features, are scaled.

use crate::Result;
use crate::data::Part;
use crate::encoder::{ColumnSums, FEWEST_OF_CATEGORY};
use crate::federation::{Attendance, Backend, Participant, Question, Step};
use crate::protocol::Gathering::Sum;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;

/// `gaussian` and a budget give all features one length instead. Under a budget, a table has the step `histograms`.
pub fn declare(settings: &Settings, width: usize) -> Option<DeclaredStep> {
    let what = match settings.model.frozen_body() {
        _ if settings.privacy.budget.is_some() => return None,
        Some(_) if settings.gaussian().is_some() => return None,
        Some(_) => "the mean and deviation of each pretrained feature",
        None if is_robust(settings) => {
            "each column's missing count, and its mean and deviation with and without wild cells"
        }
        None => "each column's mean, deviation and missing count",
    };
    let shapes = ColumnSums::shapes(width, is_robust(settings));
    let part = Declared { is_unscaled: true, ..Declared::new(Sum, what, "averaged").with_doubles(shapes) };
    Some(settings.privacy.cover(DeclaredStep::new("columns", [part]), |_| None))
}

fn is_robust(settings: &Settings) -> bool {
    settings.data.scales_robustly && settings.model.frozen_body().is_none()
}

pub fn answer(site: &Participant, center: &[f64]) -> Result<Message> {
    let data = site.premises.data();
    if data.dataset.inputs.rows().is_none_or(|(width, _)| width != center.len()) {
        refuse!("the request is for {} columns, and this site has another number", center.len());
    }
    // The sums of `gaussian` show as much, and its model must not depend on how the rows are dealt.
    let (detection, is_gaussian) = (&site.settings.detection, site.settings.gaussian().is_some());
    let fewest = if is_gaussian && detection.share_statistics {
        detection.fewest_shared.min(FEWEST_OF_CATEGORY)
    } else {
        FEWEST_OF_CATEGORY
    };
    Ok(Message {
        doubles: ColumnSums::of(&data.dataset.inputs, data.part(Part::Train), center, fewest, is_robust(site.settings)),
        ..Message::default()
    })
}

/// It asks a second time if some column has a large offset.
pub fn run(backend: &mut dyn Backend, declared: &DeclaredStep, width: usize) -> Result<ColumnSums> {
    let mut ask = |center: Vec<f64>| {
        let step = Step::new(
            declared,
            "the columns' sums",
            (0..backend.sites()).collect(),
            Question::Columns { center: &center },
        );
        let totals = Step { attendance: Attendance::Everyone, ..step }.run(backend, |_, _| Ok(()))?;
        Ok(ColumnSums::from_totals(&totals.doubles, center.clone()))
    };
    let sums: Result<ColumnSums> = ask(vec![0.0; width]);
    sums.and_then(|sums| sums.better_center().map_or(Ok(sums), ask))
}

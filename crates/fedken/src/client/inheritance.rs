//! What was learned under fewer classes, under a plan that has more. New classes come after the old ones.

use super::{Attendance, BROADCAST, Client, Download, RunPlan, STATE};
use crate::Result;
use crate::engine::{Matrix, Tensors, archive};

/// The tensors of `first`, each with the values that `learned` has for it.
fn overlaid(first: Tensors, learned: &Tensors) -> Tensors {
    let overlay = |first: Matrix, old: Option<&Matrix>| match old {
        Some(old) if old.shape() == first.shape() => old.clone(),
        Some(old) if old.rows() == first.rows() && old.columns() < first.columns() => {
            old.beside(&first.select_columns(&(old.columns()..first.columns()).collect::<Vec<_>>()))
        }
        _ => first,
    };
    first.into_iter().map(|(name, first)| (name.clone(), overlay(first, learned.get(&name)))).collect()
}

impl RunPlan {
    /// The averages and the broadcast that go on from an earlier result.
    pub(crate) fn inherited(&self, result: &Download) -> Result<[Tensors; 2]> {
        let broadcast = self.rounds()?.inherit(self, &archive::under(BROADCAST, &result.tensors))?;
        Ok([overlaid(self.routes.averaged(&self.first_models(None)), &result.tensors), broadcast])
    }
}

impl Client {
    /// [`Self::restore`] for a state that may know fewer classes.
    pub(crate) fn inherit(&mut self, attendance: Attendance, state: &Tensors) -> Result<()> {
        let plan = &self.plan;
        let first = [plan.routes.kept(&plan.first_models(Some(&self.data.name))), plan.first_parameters()];
        let mut widened = Tensors::new();
        for (name, first) in STATE.into_iter().zip(first).filter(|_| !state.is_empty()) {
            widened.extend(archive::nested(name, &overlaid(first, &archive::under(name, state))));
        }
        self.restore(attendance, &widened)
    }
}

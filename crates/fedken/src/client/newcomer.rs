//! A client that comes after the rounds, and trains by itself from their result.

use std::sync::Arc;

use super::{BROADCAST, Client, Download, OutlierSamples, RunPlan, SharedState};
use crate::data::Division;
use crate::engine::Matrix;
use crate::model::Section;
use crate::settings::Settings;
use crate::{Result, Runtime};

/// Passes that train the last layer where a client brings classes of its own.
const NEW_CLASS_EPOCHS: usize = 10;

impl Download {
    /// As many rounds as the run's own clients were drawn for.
    pub fn rounds_of_a_client(&self, settings: &Settings) -> usize {
        ((settings.training.rounds as f32 * self.participation).round() as usize).max(1)
    }
}

/// Gives the client after its rounds, and makes `shared` fit its classes.
pub fn train_newcomer(
    settings: &Settings,
    shared: &mut SharedState,
    division: &Division,
    runtime: &Runtime,
) -> Result<(Arc<RunPlan>, Client)> {
    let (data, known) = (division.clients[0].clone(), &shared.agreement.classes);
    let new_classes: Vec<String> = data.own_class_names().into_iter().filter(|class| !known.contains(class)).collect();
    let added = new_classes.len();
    shared.agreement.classes.extend(new_classes);
    shared.class_sums = shared.class_sums.take().map(|sums| sums.widened(shared.agreement.classes.len()));
    shared.absent.push(data.name.clone());
    let plan = Arc::new(RunPlan::new(settings, shared.agreement.clone())?);
    let (mut client, result) =
        (Client::new(plan.clone(), data, OutlierSamples::given(division.outliers.clone())), &mut shared.download);
    if settings.training.rounds == 0 {
        return Ok((plan, client));
    }
    if added > 0 {
        for entry in plan.routes.entries.iter().filter(|entry| entry.role.section == Section::Out) {
            for (_, matrix) in result.tensors.iter_mut().filter(|(name, _)| name.ends_with(&entry.name)) {
                *matrix = matrix.beside(&Matrix::filled(matrix.rows(), added, 0.0));
            }
        }
    }
    if settings.ensemble().is_some() {
        return Ok((plan, client));
    }
    if added > 0 {
        // What a regularizer broadcast is tied to the old number of classes.
        result.tensors.retain(|name, _| !name.starts_with(BROADCAST));
        let trained = client.with_trained_out_layers(result, NEW_CLASS_EPOCHS, runtime)?;
        result.tensors.extend(trained);
    }
    // Each round starts from the same shared weights, and only what is private moves on.
    let rounds = if client.has_private_weights() { result.rounds_of_a_client(settings) } else { 0 };
    runtime.monitor.stage("training", rounds);
    for round in (0..rounds).map(|own| own * settings.training.rounds / rounds) {
        client.train(&Download { round, ..result.clone() }, runtime)?;
        runtime.monitor.advance()?;
    }
    Ok((plan, client))
}

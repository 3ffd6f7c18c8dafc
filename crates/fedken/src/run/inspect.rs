//! What a run would read, train and share.

use std::sync::Arc;

use serde::Serialize;

use super::Job;
use super::job::check_learnable;
use crate::config::Config;
use crate::data::Skipped;
use crate::encoder::Preprocessing;
use crate::evaluation::{ClientInfo, Guarantee};
use crate::federation::{Program, Roster, usual_steps};
use crate::privacy::MinCount;
use crate::protocol::DeclaredStep;
use crate::settings::{Choices, Settings};
use crate::{Result, Runtime};

/// What [`inspect`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// Every class that some client trains on.
    pub classes: Vec<String>,
    /// Each client.
    pub clients: Vec<ClientInfo>,
    /// Files that could not be read.
    pub skipped: Vec<Skipped>,
    /// All that leaves a client, step by step, with every field and tensor.
    pub steps: Vec<DeclaredStep>,
    /// What secure sums and a budget would promise, if there is either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub privacy: Option<Guarantee>,
    /// The algorithm's name.
    pub algorithm: String,
    /// The regularizer's name.
    pub regularizer: String,
    /// The model's name.
    pub model: String,
    /// The learned values in one network.
    pub parameters: usize,
    /// The side that images are resized to; none for a table.
    pub image_size: Option<usize>,
    /// Whether a pretrained body is frozen, so that `parameters` counts only what is above it.
    pub frozen_body: bool,
    /// The column whose texts are the samples, if they are texts.
    pub text_column: Option<String>,
    /// The columns of a table that are read as numbers.
    pub numeric_columns: Vec<String>,
    /// The columns that are read as categories.
    pub categorical_columns: Vec<String>,
    /// The rounds that would be trained.
    pub rounds: usize,
    /// Every setting, defaults included, as TOML.
    pub config: String,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// With a roster the data is that of one real site, which has no peers here to mask with.
fn read(config: &Config, runtime: &Runtime) -> Result<Job> {
    let listing_faults = |mut settings: Settings| {
        settings.data.reading.lists_faults = true;
        Ok(settings)
    };
    let choices = Choices::new(config, &runtime.registry)?.for_new_run()?.loaded(runtime)?.map(listing_faults)?;
    let (mut settings, dataset) = choices.read(runtime).map(|(settings, dataset)| (settings, Arc::new(dataset)))?;
    if settings.privacy.roster.is_empty() {
        // A few rows are enough to see how a file is read.
        return Job::new(settings.clone(), dataset.clone(), runtime).or_else(|error| {
            if !error.has_too_few_people() {
                return Err(error);
            }
            settings.privacy.min_count = MinCount(1);
            settings.notes.push(format!("`fedken train` would refuse this, since {error}"));
            Job::new(settings, dataset, runtime)
        });
    }
    let mut by_itself = settings.clone();
    (by_itself.privacy.secure_sum, by_itself.training.clients_per_round) = (false, None);
    by_itself.privacy.min_count = MinCount(1);
    let mut job = Job::new(by_itself, dataset, runtime)?;
    let Roster { agreement, steps, .. } = &mut job.program.roster;
    agreement.sites = settings.privacy.budget.map(|_| settings.privacy.roster.len());
    let later = steps.drain(..).skip(1).map(|step| settings.privacy.cover(step));
    *steps = usual_steps(&settings, &agreement.preprocessing, None).into_iter().chain(later).collect();
    Ok(Job { program: Program::new(&settings, job.program.roster)?, settings, ..job })
}

/// Reads and checks all that [`train`](crate::train) would, and trains nothing.
pub fn inspect(config: &Config, runtime: &Runtime) -> Result<Inspection> {
    let job = runtime.install(|| read(config, runtime))?;
    check_learnable(&job.settings, &job.division)?;
    let (steps, real_sites) = (job.program.declarations(), job.settings.privacy.roster.len());
    let privacy = match real_sites {
        0 => job.program.guarantee(false),
        _ => Guarantee::of(&job.settings, &steps, real_sites, true),
    };
    let Job { settings, division, program, test_sets, notes, .. } = job;
    runtime.tell(&notes);
    let (plan, are_images) = (&program.plan, division.dataset.are_images);
    let columns = |categorical: bool| match &plan.preprocessing {
        Preprocessing::Columns(columns) => {
            let of_kind = columns.iter().filter(|column| column.coding.is_number() != categorical);
            of_kind.map(|column| column.name.clone()).collect()
        }
        _ => Vec::new(),
    };
    Ok(Inspection {
        classes: plan.classes.clone(),
        clients: division.clients.iter().map(ClientInfo::of).collect(),
        skipped: test_sets.skipped,

        steps,
        privacy,
        algorithm: settings.algorithm.name,
        regularizer: settings.regularizer.name,
        model: settings.model.name_for(&plan.preprocessing),
        parameters: plan.initial.parameter_count(),
        image_size: are_images.then_some(settings.data.reading.framing.image_size),
        frozen_body: settings.model.frozen_body().is_some(),
        text_column: settings.data.reading.table.text_column,
        numeric_columns: columns(false),
        categorical_columns: columns(true),
        rounds: settings.training.rounds,
        config: settings.config.to_toml(),
        notes,
    })
}

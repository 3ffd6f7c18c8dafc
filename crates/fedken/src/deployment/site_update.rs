//! What a real site carries from one run into the update that follows it.

use super::site_store::{DATA, EARLIER, SETTINGS, Store};
use super::update::updating;
use crate::client::{Agreement, RunPlan};
use crate::data::{Dataset, Placement};
use crate::run::divide_site;
use crate::settings::{Earlier, Settings};
use crate::store::Inheritance;
use crate::store::settings_file::StoredSettings;
use crate::{Result, Runtime};

impl Store {
    /// These settings of its run, as those of an update if it is one.
    pub fn completed(&self, settings: Settings, runtime: &Runtime) -> Result<Settings> {
        match self.path(EARLIER).exists() {
            true => updating(settings, Inheritance::load(&self.path(EARLIER), None)?.header.earlier, runtime),
            false => Ok(settings),
        }
    }

    /// Where its finished run, which ended as `earlier` says, had the samples of the site `name`. `now` are the
    /// site's settings today. A site that was not in that run has none.
    pub fn placement(&self, name: &str, earlier: &Earlier, now: &Settings, runtime: &Runtime) -> Result<Placement> {
        if !self.path(DATA).exists() {
            return Ok(Placement::default());
        }
        let settings = match self.path(SETTINGS).exists() {
            true => {
                let stored = Settings::new(&StoredSettings::read(&self.path(SETTINGS))?.config, &runtime.registry)?;
                self.completed(now.model.pretrained.iter().cloned().fold(stored, Settings::with_pretrained), runtime)?
            }
            false => now.clone(),
        };
        let mut dataset = Dataset::stored(&self.path(DATA))?;
        dataset.adopt_spellings(&earlier.classes);
        let (classes, preprocessing) = (earlier.classes.clone(), earlier.preprocessing.clone());
        let plan = RunPlan::new(&settings, Agreement { classes, preprocessing, sites: None })?;
        Ok(plan.placement(&divide_site(&settings, name, dataset, runtime)?))
    }
}

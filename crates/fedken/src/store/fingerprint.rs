//! Hashes of what a run read, and how two of them differ.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::data::{Census, Division};
use crate::evaluation::TestSets;
use crate::settings::Settings;
use crate::support::text::{counted, listed};
use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub data: String,
    pub split: String,
    pub unknown_sets: String,
    pub pretrained: Option<String>,
    census: Census,
}

impl Fingerprint {
    pub fn of(settings: &Settings, division: &Division, test_sets: &TestSets) -> Self {
        Self {
            data: division.dataset.fingerprint(),
            split: division.fingerprint(),
            unknown_sets: test_sets.fingerprint(),
            census: division.dataset.census(),
            ..Self::of_deployment(settings)
        }
    }

    /// A coordinator has read no data.
    pub fn of_deployment(settings: &Settings) -> Self {
        let pretrained = settings.model.pretrained.as_ref().map(|pretrained| pretrained.hash.clone());
        Self { pretrained, ..Self::default() }
    }

    pub fn census(&self) -> &Census {
        &self.census
    }

    pub fn is_of_deployment(&self) -> bool {
        self.data.is_empty()
    }

    /// Refuses to go on with a run in `folder` that was started on something else.
    pub fn check_same(&self, now: &Self, folder: &Path) -> Result<()> {
        let difference = match now {
            _ if self.pretrained != now.pretrained => "the pretrained weights have changed".to_owned(),
            _ if self.data != now.data => format!("the data has changed: {}", self.data_difference(&now.census)),
            _ if self.split != now.split => "the split has changed, or the samples for exposure".to_owned(),
            _ if self.unknown_sets != now.unknown_sets => "an unknown set has changed".to_owned(),
            _ => return Ok(()),
        };
        let problem = format!("since this run began, {difference}; undo that, or start in another folder");
        Err(Error::in_file(folder, problem))
    }

    pub fn data_difference(&self, now: &Census) -> String {
        let mut places = self.census.clone();
        places.extend(now.clone());
        let at =
            |census: &Census, place: &String| census.get(place).map_or((0, 0), |&(count, hash)| (count, hash % 256));
        let change = |place: &String| match [at(&self.census, place), at(now, place)] {
            [before, now] if before == now => None,
            [(before, _), (now, _)] if before == now => Some(format!("a sample of `{place}` has other content")),
            [(before, _), (now, _)] => Some(format!("`{place}` has {} and had {before}", counted(now, "sample"))),
        };
        let changes = listed(places.keys().filter_map(change));
        if changes.is_empty() {
            "its samples have another order, other parts, groups or column names".into()
        } else {
            changes
        }
    }
}

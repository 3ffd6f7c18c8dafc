//! A real site's memory of the secure sums that it was in, over all runs. The difference of two totals is a sum over
//! the sites that differ in them, so it must never be over too few.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::read_json_if_present;
use super::site_keys::SiteKeyStore;
use crate::Result;
use crate::data::{ClientData, Part};
use crate::support::files;
use crate::support::text::{listed, short_hash};

/// The file with the hashes, among a run's state.
const OWN: &str = "data.json";

/// Hashes of the data that a run began with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Data {
    run: String,
    whole: String,
    training: String,
}

/// The last total in which a question was answered.
#[derive(Serialize, Deserialize)]
struct Total {
    run: String,
    sites: Vec<String>,
}

impl SiteKeyStore<'_> {
    fn totals_path(&self, name: &str) -> PathBuf {
        self.folder.join("state").join("totals").join(name)
    }

    /// The data of each run in which the site has given sums, oldest first.
    fn given_data(&self) -> Result<Vec<Data>> {
        read_json_if_present(&self.totals_path(OWN)).map(Option::unwrap_or_default)
    }

    fn own_data(&self) -> Result<Data> {
        files::read_json(&self.of_run.path(OWN))
    }

    pub fn note_data(&self, data: &ClientData) -> Result<()> {
        let (dataset, digests) = (&data.dataset, data.dataset.inputs.digests());
        let hash = |samples: &mut dyn Iterator<Item = usize>| {
            let mut samples: Vec<_> =
                samples.map(|sample| (digests[sample], &dataset.classes[dataset.class_of(sample)])).collect();
            samples.sort_unstable();
            short_hash(&serde_json::to_vec(&samples).unwrap_or_default())
        };
        let (whole, training) = (hash(&mut (0..digests.len())), hash(&mut data.part(Part::Train).iter().copied()));
        files::write_json(&self.of_run.path(OWN), &Data { run: self.run.to_owned(), whole, training })
    }

    /// Notes that the run's data is in a sum. This must come before a masked answer leaves.
    pub fn note_answer(&self) -> Result<()> {
        let (mut given, own) = (self.given_data()?, self.own_data()?);
        if given.contains(&own) {
            return Ok(());
        }
        given.push(own);
        files::write_json(&self.totals_path(OWN), &given)
    }

    /// Whether no other run has had the training samples that this one has.
    pub fn has_changed(&self) -> Result<bool> {
        let own = self.own_data()?;
        Ok(self.given_data()?.iter().all(|other| other.run == own.run || other.training != own.training))
    }

    /// Refuses changed data in a run that is no update, since this site may be the only one that has changed.
    pub fn check_unchanged(&self) -> Result<()> {
        let (own, given) = (self.own_data()?, self.given_data()?);
        if !given.contains(&own) && given.last().is_some_and(|last| last.whole != own.whole) {
            refuse!(
                "this site's data has changed since it was last in a secure sum, and the difference of the totals could \
                 give that change away. `fedken update` waits until enough sites have changed. To allow it now, delete \
                 this site's `state`"
            );
        }
        Ok(())
    }

    /// Refuses to answer a question in a total over other sites than before, unless that was before this update.
    pub fn note_total(&self, question: &str, sites: Vec<String>) -> Result<()> {
        let path = self.totals_path(question);
        match read_json_if_present::<Total>(&path)? {
            Some(earlier) if earlier.sites != sites && !(self.is_update() && earlier.run != self.run) => refuse!(
                "this site has answered the same question in a total over other sites, and the difference would give away those \
                 that are in just one. `fedken update` takes in new sites; or delete `state` at every site, and start a new run. \
                 That total was of {}",
                listed(earlier.sites)
            ),
            _ => files::write_json(&path, &Total { run: self.run.to_owned(), sites }),
        }
    }
}

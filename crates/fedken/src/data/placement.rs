//! Where each sample of a run was. An update leaves it there, so that none that was trained on is ever tested.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::partition::Hand;
use super::{ClientData, Dataset, Division, Part};
use crate::support::text::{digest, folded};

/// A sample's key, its client, its part and its fold.
const BYTES: usize = 8 + 4 + 1 + 1;
const NO_FOLD: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// Among the placement's clients.
    pub client: u32,
    pub part: Part,
    /// The one of `ensemble`'s folds that left it out.
    pub fold: Option<u8>,
}

/// Samples are known by their content and their site, so files may be renamed, reordered and added to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placement {
    pub clients: Vec<String>,
    has_sites: bool,
    #[serde(skip)]
    pub samples: Vec<u8>,
}

/// A placement, as it applies to one data set.
#[derive(Debug)]
pub struct Places {
    pub clients: Vec<String>,
    /// By sample; none for a new one.
    pub of: Vec<Option<Place>>,
    /// The earlier samples that the data set lacks.
    pub gone: usize,
}

impl Dataset {
    /// By sample. Copies have the same.
    pub(super) fn keys(&self, by_site: bool) -> Vec<u64> {
        let sites: Vec<u64> = self.sites.iter().map(|site| digest(folded(site).as_bytes())).collect();
        let salt = |site: usize| sites.get(site).copied().filter(|_| by_site).unwrap_or(0);
        self.records.iter().zip(self.inputs.digests()).map(|(record, content)| content ^ salt(record.site)).collect()
    }

    pub fn earlier_place(&self, sample: usize) -> Option<Place> {
        self.earlier.as_ref()?.of[sample]
    }
}

impl Placement {
    /// `folds` gives the fold of each of a client's samples that has one.
    pub fn of(division: &Division, folds: impl Fn(&ClientData) -> BTreeMap<usize, usize>) -> Self {
        let has_sites = !division.dataset.sites.is_empty();
        let (keys, mut samples) = (division.dataset.keys(has_sites), Vec::new());
        for (client, index) in division.clients.iter().zip(0_u32..) {
            let folds = folds(client);
            for part in Part::ALL {
                for sample in client.part(part) {
                    samples.extend(keys[*sample].to_le_bytes());
                    samples.extend(index.to_le_bytes());
                    samples.extend([part as u8, folds.get(sample).map_or(NO_FOLD, |&fold| fold as u8)]);
                }
            }
        }
        Self { clients: division.clients.iter().map(|client| client.name.clone()).collect(), has_sites, samples }
    }

    pub fn within(&self, dataset: &Dataset) -> Places {
        let mut known = HashMap::<u64, Vec<Place>>::new();
        // In reverse, so that copies get their places back in order.
        for [key @ .., a, b, c, d, part, fold] in self.samples.as_chunks::<BYTES>().0.iter().copied().rev() {
            let (client, fold) = (u32::from_le_bytes([a, b, c, d]), (fold != NO_FOLD).then_some(fold));
            let part = Part::ALL.get(usize::from(part)).filter(|_| (client as usize) < self.clients.len());
            known.entry(u64::from_le_bytes(key)).or_default().extend(part.map(|&part| Place { client, part, fold }));
        }
        let of = dataset.keys(self.has_sites).iter().map(|key| known.get_mut(key)?.pop()).collect();
        Places { clients: self.clients.clone(), of, gone: known.values().map(Vec::len).sum() }
    }
}

impl Places {
    /// Gives each of `samples` that a client had back to it. The new ones stay where they were dealt.
    pub(super) fn restore(&self, hands: &mut Vec<Hand>, samples: &[usize]) {
        hands.iter_mut().for_each(|hand| hand.samples.retain(|&sample| self.of[sample].is_none()));
        let mut named: HashMap<String, usize> = hands.iter().map(|hand| folded(&hand.name)).zip(0..).collect();
        let mut hand_of = vec![None; self.clients.len()];
        for (sample, place) in samples.iter().filter_map(|&sample| Some((sample, self.of[sample]?))) {
            let name = &self.clients[place.client as usize];
            let hand = *hand_of[place.client as usize].get_or_insert_with(|| {
                *named.entry(folded(name)).or_insert_with(|| {
                    hands.push(Hand { name: name.clone(), samples: Vec::new() });
                    hands.len() - 1
                })
            });
            hands[hand].samples.push(sample);
        }
        hands.iter_mut().for_each(|hand| hand.samples.sort_unstable());
    }
}

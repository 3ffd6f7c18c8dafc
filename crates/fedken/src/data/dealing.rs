//! Handing out one site's samples by the shares that a partition drew.

use super::{Dataset, Part};
use crate::support::random::Random;

/// A client that a skewed draw leaves next to nothing is brought up to this many samples, where the
/// data allows, since drawing again until none is empty may never end.
const FEWEST_SAMPLES: usize = 10;

/// The samples of one site while they are dealt, by part and then by class.
pub struct Deck {
    undealt: [Vec<Vec<usize>>; 4],
    /// Training samples by client and class, which can still move.
    training: Vec<Vec<Vec<usize>>>,
    /// The samples of the other parts, by client.
    others: Vec<Vec<usize>>,
}

impl Deck {
    pub fn new(dataset: &Dataset, samples: &[usize], clients: usize) -> Self {
        let by_class = vec![Vec::new(); dataset.classes.len()];
        let mut undealt = Part::ALL.map(|_| by_class.clone());
        for &sample in samples {
            undealt[dataset.records[sample].part as usize][dataset.class_of(sample)].push(sample);
        }
        Self { undealt, training: vec![by_class; clients], others: vec![Vec::new(); clients] }
    }

    pub fn deal_evenly(&mut self, random: &mut Random) {
        for part in &mut self.undealt {
            let mut samples = std::mem::take(part).concat();
            random.shuffle(&mut samples);
            let turns = (0..self.others.len()).cycle();
            samples.into_iter().zip(turns).for_each(|(sample, client)| self.others[client].push(sample));
        }
    }

    /// Class by class, drops the claims of clients that already have an even share of the training samples.
    pub fn cap(&self, shares: &mut [Vec<f64>]) {
        let sizes: Vec<f64> = self.undealt[Part::Train as usize].iter().map(|class| class.len() as f64).collect();
        let mut held = vec![0.0; self.others.len()];
        let even = sizes.iter().sum::<f64>() / held.len() as f64;
        for (shares, size) in shares.iter_mut().zip(sizes) {
            // All clients are full only once the training samples are out; a later class may still have test samples.
            if held.iter().any(|&held| held < even) {
                shares.iter_mut().zip(&held).filter(|(_, held)| **held >= even).for_each(|(share, _)| *share = 0.0);
            }
            let total: f64 = shares.iter().sum();
            held.iter_mut().zip(&*shares).for_each(|(held, share)| *held += size * (share / total));
        }
    }

    pub fn deal_by_shares(&mut self, shares: &[Vec<f64>], normalize: bool, random: &mut Random) {
        for (part, by_class) in Part::ALL.into_iter().zip(&mut self.undealt) {
            for (class, (samples, shares)) in by_class.iter_mut().zip(shares).enumerate() {
                random.shuffle(samples);
                let total = if normalize { shares.iter().sum() } else { 1.0 };
                // A random offset keeps the rounding from favoring the same clients in every class.
                let (count, offset, mut reached, mut given) = (samples.len(), random.uniform(), 0.0, 0);
                for (client, &share) in shares.iter().enumerate().filter(|(_, share)| **share > 0.0) {
                    reached += share;
                    let end = ((reached / total * count as f64 + offset) as usize).min(count);
                    let hand =
                        if part == Part::Train { &mut self.training[client][class] } else { &mut self.others[client] };
                    hand.extend(samples.drain(samples.len() - (end - given)..));
                    given = end;
                }
            }
        }
    }

    /// Gives each client that has too few training samples more of the classes that it has the
    /// best claim to, and counts those clients.
    pub fn raise_smallest(&mut self, shares: &[Vec<f64>]) -> usize {
        let mut sizes: Vec<usize> = self.training.iter().map(|hand| hand.iter().map(Vec::len).sum()).collect();
        let undealt = &mut self.undealt[Part::Train as usize];
        let total = sizes.iter().sum::<usize>() + undealt.iter().map(Vec::len).sum::<usize>();
        let fewest = (total / sizes.len().max(1) / 2).clamp(1, FEWEST_SAMPLES);
        let small: Vec<usize> = (0..sizes.len()).filter(|&client| sizes[client] < fewest).collect();
        for &client in &small {
            let mut wanted: Vec<usize> = (0..shares.len()).filter(|&class| shares[class][client] > 0.0).collect();
            wanted.sort_by(|&a, &b| shares[b][client].total_cmp(&shares[a][client]));
            for class in wanted {
                while sizes[client] < fewest {
                    let sample = undealt[class].pop().or_else(|| {
                        let donors = (0..sizes.len()).filter(|&donor| sizes[donor] > fewest);
                        let donor = donors.max_by_key(|&donor| self.training[donor][class].len())?;
                        self.training[donor][class].pop().inspect(|_| sizes[donor] -= 1)
                    });
                    let Some(sample) = sample else { break };
                    self.training[client][class].push(sample);
                    sizes[client] += 1;
                }
            }
        }
        small.len()
    }

    pub fn into_hands(self) -> impl Iterator<Item = Vec<usize>> {
        self.training.into_iter().zip(self.others).map(|(training, others)| {
            let mut samples = [training.concat(), others].concat();
            samples.sort_unstable();
            samples
        })
    }
}

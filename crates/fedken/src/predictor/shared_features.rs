//! Features that many clients' models have in common, computed once.
//!
//! Under FedAvg or FedPer all clients have the same layers below `out`, and are scored on the same unknown inputs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::engine::Matrix;
use crate::model::{Classifier, Network, Section};

/// About 100 MB.
const MOST_VALUES: usize = 25 << 20;

/// A cache of features. It serves the first network that it is offered, and any that equals it below `out`.
#[derive(Default)]
pub struct SharedFeatures {
    network: OnceLock<Network>,
    /// By the digest of a sample: its features, and then its descriptors.
    rows: Mutex<HashMap<u64, Arc<[f32]>>>,
}

impl SharedFeatures {
    pub fn serves(&self, network: &Network) -> bool {
        let pairs = self.network.get_or_init(|| network.clone()).tensors().zip(network.tensors());
        pairs.filter(|((role, _), _)| role.section != Section::Out).all(|((_, first), (_, own))| first.is_same(own))
    }

    /// [`Classifier::features_and_descriptors`] of a batch whose samples have these digests.
    pub fn of(&self, classifier: &Classifier, input: &Matrix, digests: &[u64]) -> [Matrix; 2] {
        let stored = || self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rows: Vec<Option<Arc<[f32]>>> = {
            let stored = stored();
            digests.iter().map(|digest| stored.get(digest).cloned()).collect()
        };
        let missing: Vec<usize> = (0..rows.len()).filter(|&row| rows[row].is_none()).collect();
        if !missing.is_empty() {
            let [features, descriptors] = classifier.features_and_descriptors(&input.select_rows(&missing));
            let mut stored = stored();
            for (row, values) in
                missing.into_iter().zip(features.beside(&descriptors).map_rows(|row| Arc::<[f32]>::from(row)))
            {
                if stored.len() * values.len() < MOST_VALUES {
                    stored.insert(digests[row], values.clone());
                }
                rows[row] = Some(values);
            }
        }
        let (rows, width): (Vec<_>, _) = (rows.into_iter().flatten().collect(), classifier.members[0].feature_width());
        [0..width, width..rows[0].len()].map(|part| {
            Matrix::new(rows.len(), part.len(), rows.iter().flat_map(|row| &row[part.clone()]).copied().collect())
        })
    }
}

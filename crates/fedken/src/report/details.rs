//! What the report draws that the summary does not hold: some clients' scores, and maps of their features.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::page::thinned;
use crate::data::Part;
use crate::engine::Matrix;
use crate::evaluation::{Exam, SiteModel};
use crate::federation::Client;
use crate::support::parallel;
use crate::support::random::Random;
use crate::unknown::linear::narrowed;
use crate::{Result, Runtime};

const CLIENTS: usize = 6;
const SCORES_PER_SET: usize = 400;
const POINTS_PER_KIND: usize = 150;
const FEWEST_POINTS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
pub struct Details {
    /// From the one with the most test samples to the one with the fewest.
    pub clients: Vec<ClientDetails>,
}

#[derive(Serialize, Deserialize)]
pub struct ClientDetails {
    pub name: String,
    /// The score above which an input is unknown.
    pub cutoff: Option<f64>,
    pub known: Vec<f64>,
    pub unknown: BTreeMap<String, Vec<f64>>,
    /// Only one client has it.
    pub map: Vec<Cloud>,
}

/// Points of a t-SNE map.
#[derive(Serialize, Deserialize)]
pub struct Cloud {
    pub name: String,
    pub kind: Kind,
    pub points: Vec<[f32; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Known,
    Unknown,
    Generated,
}

impl Details {
    pub fn gather(
        clients: &[Arc<Client>],
        result: &[u8],
        exam: &Exam,
        model_at: impl Fn(usize) -> Result<SiteModel> + Sync,
        runtime: &Runtime,
    ) -> Result<Self> {
        let mut order: Vec<usize> =
            (0..clients.len()).filter(|&index| !clients[index].data.known(Part::Test).is_empty()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(clients[index].data.part(Part::Test).len()));
        let count = order.len().min(CLIENTS);
        let shown = thinned(&order, count);
        // FOSTER makes up features only for a client that lacks a class.
        let mapped = shown.iter().find(|&&index| !clients[index].site.classes.external().is_empty()).or(shown.first());
        runtime.stage("drawing", count);
        let clients = parallel::map(shown.iter(), |&index| {
            let (client, model, random) = (&clients[index], model_at(index)?, &mut Random::new(0));
            let (dataset, detector) = (&client.data.dataset, std::slice::from_ref(&model.detector));
            let features =
                |rows: &[f32]| Matrix::new(rows.len() / model.feature_width(), model.feature_width(), rows.to_vec());

            let test = random.subset(&client.data.known(Part::Test), SCORES_PER_SET);
            let known = model.run(&dataset.inputs, &test, detector, runtime)?;
            let mut by_class: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
            random
                .choose(test.len(), 2 * POINTS_PER_KIND)
                .into_iter()
                .for_each(|row| by_class.entry(dataset.class_of(test[row])).or_default().push(row));
            let real = features(&known.features);
            let mut clouds: Vec<_> = by_class
                .into_iter()
                .map(|(class, rows)| (dataset.classes[class].clone(), Kind::Known, real.select_rows(&rows)))
                .collect();

            let (sets, mut unknown) = (exam.sets(&model), BTreeMap::new());
            for set in &sets {
                let outputs = model.run(set.inputs, &random.subset(&set.samples, SCORES_PER_SET), detector, runtime)?;
                let rows = random.choose(outputs.scores[0].len(), POINTS_PER_KIND.div_ceil(sets.len()));
                clouds.push((set.name.to_owned(), Kind::Unknown, features(&outputs.features).select_rows(&rows)));
                unknown.insert(set.name.to_owned(), outputs.scores.concat());
            }
            let mut map = Vec::new();
            if mapped == Some(&index) {
                let generated = client.made_up_features(result, POINTS_PER_KIND / 2, runtime)?;
                clouds.extend(
                    generated.filter(Matrix::is_finite).map(|features| ("generated".into(), Kind::Generated, features)),
                );
                map = embed(clouds, random);
            }
            runtime.advance()?;
            let cutoff = model.detector.calibration.cutoff(model.false_alarm_rate);
            Ok(ClientDetails { name: model.client.clone(), cutoff, known: known.scores.concat(), unknown, map })
        })?;
        Ok(Self { clients })
    }
}

fn embed(clouds: Vec<(String, Kind, Matrix)>, random: &mut Random) -> Vec<Cloud> {
    let rows: Vec<Vec<f32>> =
        clouds.iter().flat_map(|(_, _, features)| narrowed(features).map_rows(<[f32]>::to_vec)).collect();
    if rows.len() < FEWEST_POINTS {
        return Vec::new();
    }
    // The search for each point's bandwidth starts from distances near 1.
    let scale = rows.iter().flatten().map(|value| value * value).sum::<f32>().max(1e-12) / rows.len() as f32;
    let distance =
        |a: &Vec<f32>, b: &Vec<f32>| (a.iter().zip(b).map(|(a, b)| (a - b) * (a - b)).sum::<f32>() / scale).sqrt();
    let embedding = bhtsne::tSNE::<f32, _>::new(&rows)
        .perplexity((rows.len() as f32 / 5.0).min(30.0))
        .initial_embedding((0..2 * rows.len()).map(|_| 1e-2 * random.normal()).collect::<Vec<_>>())
        .learning_rate(50.0)
        .stop_lying_epoch(100)
        .momentum_switch_epoch(100)
        .epochs(350)
        .barnes_hut(0.5, distance)
        .embedding();
    if !embedding.iter().all(|value| value.is_finite()) {
        return Vec::new();
    }
    let mut points =
        embedding.as_chunks::<2>().0.iter().map(|point| point.map(|value| (value * 100.0).round() / 100.0));
    clouds
        .into_iter()
        .map(|(name, kind, features)| Cloud { name, kind, points: points.by_ref().take(features.rows()).collect() })
        .collect()
}

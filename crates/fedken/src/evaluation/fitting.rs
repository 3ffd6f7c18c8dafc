//! From trained networks to detectors that are ready: exchange → fit → calibrate.
//!
//! [`Material`] is a client's half of it and [`Sums`] the server's. [`Detection::fit`] drives both in one process.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Material, SiteModel};
use crate::config::Detection;
use crate::data::{ClientData, Part};
use crate::engine::{Tensors, archive};
use crate::federation::Shared;
use crate::model::Vote;
use crate::support::parallel;
use crate::support::random::Random;
use crate::support::shelf::{Shelf, Shelved};
use crate::unknown::detector::Exchange;
use crate::unknown::{Calibration, KnownScores, NamedDetector};
use crate::{Result, Runtime};

const DETECTORS_IN_MEMORY: usize = 128 << 20;

/// A detector as one client's model holds it.
#[derive(Clone)]
pub struct Fitted {
    pub named: NamedDetector,
    pub state: Tensors,
    pub calibration: Calibration,
}

impl Fitted {
    pub fn blank(named: NamedDetector) -> Self {
        Self { named, state: Tensors::new(), calibration: Calibration::default() }
    }
}

/// What one client learns after the rounds.
#[derive(Clone)]
pub struct Fit {
    /// In the order of the settings.
    pub detectors: Vec<Fitted>,
    pub vote: Option<Vote>,
}

/// By detector, the groups of calibration scores: one of all classes, or one per class.
pub type ScoreGroups = Vec<Vec<Vec<f64>>>;

/// What the clients worked out together.
#[derive(Clone, Default)]
pub struct Common {
    /// The result of each exchange, by its description.
    pub results: BTreeMap<String, Tensors>,
    /// All clients' groups, if some client has too few scores of its own.
    pub pool: ScoreGroups,
}

impl Common {
    pub fn add_to_pool(&mut self, groups: &ScoreGroups) {
        self.pool.resize(groups.len(), Vec::new());
        self.pool.iter_mut().zip(groups).for_each(|(pool, own)| pool.extend(own.iter().cloned()));
    }

    /// The results, named by the index of their description in the list that comes with them.
    pub fn pack(&self) -> (Vec<String>, Tensors) {
        let nested = |(index, result): (usize, &Tensors)| {
            archive::nested(&format!("exchange.{index}"), result).collect::<Vec<_>>()
        };
        (self.results.keys().cloned().collect(), self.results.values().enumerate().flat_map(nested).collect())
    }

    pub fn unpack(descriptions: Vec<String>, tensors: &Tensors, pool: ScoreGroups) -> Self {
        let result = |(index, description)| (description, archive::under(&format!("exchange.{index}"), tensors));
        Self { results: descriptions.into_iter().enumerate().map(result).collect(), pool }
    }
}

/// What every client learned. The detectors of thousands do not fit in memory, so their tensors are on a shelf.
pub struct Fits {
    clients: Vec<(Fit, Shelved)>,
    pub common: Common,
    pub bytes_uploaded: u64,
}

impl Fits {
    pub fn get(&self, client: usize) -> Result<Fit> {
        let (mut fit, states) = (self.clients[client].0.clone(), self.clients[client].1.get()?);
        fit.detectors
            .iter_mut()
            .enumerate()
            .for_each(|(index, detector)| detector.state = archive::under(&index.to_string(), &states));
        Ok(fit)
    }
}

/// The shares of one round of an exchange, summed by name.
#[derive(Clone, Default)]
pub struct Sums(Tensors);

impl Sums {
    pub fn add(&mut self, share: Tensors) {
        for (name, share) in share {
            let sum = self.0.get(&name).map_or(share.clone(), |sum| sum + share);
            self.0.insert(name, sum);
        }
    }

    /// The round's result, unless no client had anything to give.
    pub fn combine(self, exchange: &dyn Exchange) -> Result<Option<Tensors>> {
        (!self.0.is_empty()).then(|| exchange.combine(self.0)).transpose()
    }
}

impl Detection {
    /// By description, so that one that several need is run once.
    pub fn exchanges(&self) -> BTreeMap<String, Arc<dyn Exchange>> {
        let exchanges = self.detectors.iter().filter_map(|named| named.detector.exchange());
        let exchanges = exchanges.chain(self.voter.iter().map(|voter| voter.statistics.clone()));
        exchanges.map(|exchange| (exchange.description(), exchange)).collect()
    }

    /// Whether a client is short of calibration samples, and may borrow others' scores.
    pub fn borrows(&self, data: &ClientData) -> bool {
        self.pool_small_sites
            && (1..Calibration::fewest_for(self.false_alarm_rate)).contains(&self.smallest_group(data))
    }

    /// The calibration samples behind a client's weakest threshold; at least 1 if it has any.
    pub fn smallest_group(&self, data: &ClientData) -> usize {
        let known = data.known(Part::Calibration);
        let of_class = |class| known.iter().filter(|&&sample| data.dataset.class_of(sample) == class).count().max(1);
        let smallest = data.own_classes().into_iter().map(of_class).min().unwrap_or(0);
        if self.calibrate_by_class { smallest.min(known.len()) } else { known.len() }
    }

    /// What leaves a client after training. Without averaged weights no features are comparable.
    pub fn shared(&self, pools_scores: bool, averages: bool) -> Vec<Shared> {
        let exchanges = self.exchanges().into_keys().filter(|_| self.share_statistics && averages);
        let scores = pools_scores.then(|| Shared::other("the scores of its calibration samples", "published"));
        exchanges.map(|description| Shared::other(&description, "averaged")).chain(scores).collect()
    }

    /// Fits and calibrates every detector for every client. Models are asked for as they are needed.
    pub fn fit(
        &self,
        clients: &[ClientData],
        model_at: impl Fn(usize) -> Result<SiteModel> + Sync,
        random: &Random,
        runtime: &Runtime,
    ) -> Result<Fits> {
        let mut fits = self.learn(clients, &model_at, random, runtime)?;
        runtime.stage("calibrating", clients.len());
        let scores = parallel::map(clients.iter().enumerate(), |(index, data)| {
            runtime.advance()?;
            self.known_scores(&model_at(index)?, data, &fits.get(index)?.detectors, runtime)
        })?;
        if clients.iter().any(|data| self.borrows(data)) {
            scores.iter().for_each(|groups| fits.common.add_to_pool(groups));
            fits.bytes_uploaded += (size_of::<f64>() * scores.iter().flatten().flatten().flatten().count()) as u64;
        }
        for ((own, (fit, _)), data) in scores.iter().zip(&mut fits.clients).zip(clients) {
            self.calibrate(&mut fit.detectors, own, &fits.common.pool, (&data.name, random));
        }
        Ok(fits)
    }

    /// [`Self::fit`] without the calibration.
    pub fn learn(
        &self,
        clients: &[ClientData],
        model_at: impl Fn(usize) -> Result<SiteModel> + Sync,
        random: &Random,
        runtime: &Runtime,
    ) -> Result<Fits> {
        runtime.stage("gathering statistics", clients.len());
        let materials = parallel::map(clients.iter().enumerate().filter(|_| self.learns()), |(index, data)| {
            runtime.advance()?;
            Material::gather(self, &model_at(index)?, data, random, runtime)
        })?;
        let (mut bytes_uploaded, mut common) = (0, Common::default());
        for (description, exchange) in self.exchanges() {
            let mut result = Tensors::new();
            for round in 0..exchange.rounds() {
                let mut sums = Sums::default();
                parallel::in_order(
                    materials.iter().filter(|material| material.shares),
                    |material| {
                        runtime
                            .check_stop()
                            .and_then(|()| archive::encode(&round, &material.share(&*exchange, round, &result)?))
                    },
                    |message| {
                        bytes_uploaded += message.len() as u64;
                        archive::decode::<usize>(&message).map(|(_, share)| sums.add(share))
                    },
                )
                .map_err(|error| error.within(format!("sharing {description}")))?;
                let Some(next) = sums.combine(&*exchange)? else { break };
                result = next;
            }
            common.results.insert(description, result);
        }
        let shelf = Shelf::new(DETECTORS_IN_MEMORY);
        runtime.stage("fitting detectors", clients.len());
        let clients = parallel::map(0..clients.len(), |index| {
            runtime.advance()?;
            let (mut fit, mut states) = (
                materials.get(index).map_or_else(|| Ok(self.blank_fit()), |material| material.fit(self, &common))?,
                Tensors::new(),
            );
            for (index, detector) in fit.detectors.iter_mut().enumerate() {
                states.extend(archive::nested(&index.to_string(), &std::mem::take(&mut detector.state)));
            }
            Ok((fit, shelf.put(states)?))
        })?;
        Ok(Fits { clients, common, bytes_uploaded })
    }

    /// One client's part of [`Self::fit`], once the exchanges are over. It is not yet calibrated.
    pub fn fit_client(
        &self,
        model: &SiteModel,
        data: &ClientData,
        common: &Common,
        random: &Random,
        runtime: &Runtime,
    ) -> Result<Fit> {
        if self.learns() {
            Material::gather(self, model, data, random, runtime)?.fit(self, common)
        } else {
            Ok(self.blank_fit())
        }
    }

    pub fn known_scores(
        &self,
        model: &SiteModel,
        data: &ClientData,
        detectors: &[Fitted],
        runtime: &Runtime,
    ) -> Result<ScoreGroups> {
        let (samples, dataset) = (data.known(Part::Calibration), &data.dataset);
        let groups = |scores: Vec<f64>| {
            let mut known: KnownScores = data.own_class_names().into_iter().map(|name| (name, Vec::new())).collect();
            for (score, &sample) in scores.into_iter().zip(&samples) {
                known.entry(dataset.classes[dataset.class_of(sample)].clone()).or_default().push(score);
            }
            Calibration::groups(known, self.calibrate_by_class)
        };
        Ok(model.run(&dataset.inputs, &samples, detectors, runtime)?.scores.into_iter().map(groups).collect())
    }

    pub fn calibrate(
        &self,
        detectors: &mut [Fitted],
        own: &ScoreGroups,
        pool: &ScoreGroups,
        (client, random): (&str, &Random),
    ) {
        for (index, (detector, own)) in detectors.iter_mut().zip(own).enumerate() {
            let (pool, random) = (pool.get(index).map_or(&[][..], Vec::as_slice), random.stream("pool").stream(client));
            detector.calibration = Calibration::new(own, pool, self.false_alarm_rate, random);
        }
    }

    fn learns(&self) -> bool {
        self.voter.is_some() || self.detectors.iter().any(|named| named.detector.learns())
    }

    fn blank_fit(&self) -> Fit {
        Fit { detectors: self.detectors.iter().cloned().map(Fitted::blank).collect(), vote: None }
    }
}

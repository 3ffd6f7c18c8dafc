//! What one client's detectors learn from, and what it gives to the exchanges.

use std::sync::Arc;

use super::fitting::{Common, Fit, Sums};
use super::{Fitted, SiteModel};
use crate::config::Detection;
use crate::data::{ClientData, Part};
use crate::engine::Tensors;
use crate::support::error::refuse;
use crate::support::random::Random;
use crate::unknown::NamedDetector;
use crate::unknown::detector::{Exchange, Fitting, Profile};
use crate::{Result, Runtime};

/// Detectors learn from about this many of a client's samples, shared equally among its classes.
const PROFILE_SAMPLES: usize = 2000;
const FEWEST_PER_CLASS: usize = 20;

pub struct Material {
    pub training: Profile,
    pub validation: Option<Profile>,
    /// Whether it takes part in exchanges.
    pub shares: bool,
    pub random: Random,
}

impl Material {
    pub fn gather(
        detection: &Detection,
        model: &SiteModel,
        data: &ClientData,
        random: &Random,
        runtime: &Runtime,
    ) -> Result<Self> {
        let random = random.stream("fitting").stream(&data.name);
        let profile = |part: Part| {
            let (own, mut random) = (data.own_classes(), random.stream(part.name()));
            let most = (PROFILE_SAMPLES / own.len()).max(FEWEST_PER_CLASS);
            let of_class = |class| {
                data.part(part).iter().copied().filter(|&sample| data.dataset.class_of(sample) == class).collect()
            };
            let by_class: Vec<Vec<usize>> = own.into_iter().map(of_class).collect();
            let samples: Vec<usize> = by_class.iter().flat_map(|samples| random.subset(samples, most)).collect();
            (!samples.is_empty()).then(|| model.profile(&data.dataset, &samples, data.part(part), runtime)).transpose()
        };
        let Some(training) = profile(Part::Train)? else {
            refuse!("client `{}` has no training data to fit a detector on", data.name)
        };
        let shares = detection.share_statistics && model.common_features;
        Ok(Self { training, validation: profile(Part::Validation)?, shares, random })
    }

    /// What leaves the client in one round of an exchange.
    pub fn share(&self, exchange: &dyn Exchange, round: usize, last: &Tensors) -> Result<Tensors> {
        match self.shares {
            true => exchange.contribute(&self.training, last, false, self.random.stream(round)),
            false => Ok(Tensors::new()),
        }
    }

    pub fn fit(&self, detection: &Detection, common: &Common) -> Result<Fit> {
        let mut results = common.results.clone();
        for (description, exchange) in detection.exchanges() {
            let result = results.entry(description).or_default();
            if !self.shares || result.is_empty() {
                *result = self.exchange_alone(&*exchange)?;
            }
        }
        let nothing = Tensors::new();
        let fitting = |exchange: Option<Arc<dyn Exchange>>| Fitting {
            training: &self.training,
            validation: self.validation.as_ref(),
            shared: exchange.map_or(&nothing, |exchange| &results[&exchange.description()]),
        };
        let fit = |named: &NamedDetector| {
            let state =
                named.detector.learns().then(|| named.detector.fit(&fitting(named.detector.exchange()))).transpose()?;
            Ok(Fitted { state: state.unwrap_or_default(), ..Fitted::blank(named.clone()) })
        };
        Ok(Fit {
            detectors: detection.detectors.iter().map(fit).collect::<Result<_>>()?,
            vote: detection
                .voter
                .as_ref()
                .map(|voter| voter.fit(&fitting(Some(voter.statistics.clone()))))
                .transpose()?,
        })
    }

    /// One detector's state, with nothing from other clients.
    pub fn fit_alone(&self, named: &NamedDetector) -> Result<Tensors> {
        let shared =
            &named.detector.exchange().map_or(Ok(Tensors::new()), |exchange| self.exchange_alone(&*exchange))?;
        named.detector.fit(&Fitting { training: &self.training, validation: self.validation.as_ref(), shared })
    }

    fn exchange_alone(&self, exchange: &dyn Exchange) -> Result<Tensors> {
        let mut result = Tensors::new();
        for round in 0..exchange.rounds() {
            let mut sums = Sums::default();
            sums.add(exchange.contribute(&self.training, &result, true, self.random.stream(round))?);
            let Some(next) = sums.combine(exchange)? else { break };
            result = next;
        }
        Ok(result)
    }
}

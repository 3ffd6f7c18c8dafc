//! What one client's detectors learn from, and what it gives to the exchanges.

use super::SiteModel;
use crate::data::{ClientData, Part};
use crate::engine::{Tensors, bytes_of};
use crate::privacy::MinCount;
use crate::support::random::Random;
use crate::unknown::NamedDetector;
use crate::unknown::detector::{Exchange, Fitting, Profile};
use crate::{Result, Runtime};

/// Detectors learn from about this many of a client's samples, shared equally among its classes.
const PROFILE_SAMPLES: usize = 2000;
const FEWEST_PER_CLASS: usize = 20;

pub struct Profiles {
    pub training: Profile,
    pub validation: Option<Profile>,
    pub random: Random,
}

impl Profiles {
    pub fn gather(
        model: &SiteModel,
        data: &ClientData,
        (all_classes, (min_count, fewest_in_part)): (&[String], (MinCount, usize)),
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
            // The columns' means less these would show a few samples that were left over.
            let most = |samples: &[usize]| if samples.len() < most + 4 * (min_count.0 - 1) { usize::MAX } else { most };
            let samples: Vec<usize> =
                by_class.iter().flat_map(|samples| random.subset(samples, most(samples))).collect();
            if samples.is_empty() {
                return Ok(None);
            }
            let own = model.profile(&data.dataset, &samples, data.part(part), runtime);
            own.map(|own| Some(Profile { all_classes: all_classes.to_vec(), min_count, fewest_in_part, ..own }))
        };
        let Some(training) = profile(Part::Train)? else {
            refuse!("client `{}` has no training data to fit a detector on", data.name)
        };
        Ok(Self { training, validation: profile(Part::Validation)?, random })
    }

    pub fn bytes(&self) -> usize {
        let both = std::iter::once(&self.training).chain(&self.validation);
        bytes_of(both.flat_map(|profile| [&profile.features, &profile.descriptors, &profile.logits, &profile.head]))
    }

    pub fn fitting<'a>(&'a self, shared: &'a Tensors) -> Fitting<'a> {
        Fitting { training: &self.training, validation: self.validation.as_ref(), shared }
    }

    /// The client's share in one round of an exchange.
    pub fn share(&self, exchange: &dyn Exchange, round: usize, last: &Tensors) -> Result<Tensors> {
        exchange.contribute(&self.training, last, false, self.random.stream(round))
    }

    /// One detector's state, with nothing from other clients.
    pub fn fit_alone(&self, named: &NamedDetector) -> Result<Tensors> {
        let shared =
            named.detector.exchange().map_or(Ok(Tensors::new()), |exchange| self.exchange_alone(&*exchange))?;
        named.detector.fit(&self.fitting(&shared))
    }

    pub fn exchange_alone(&self, exchange: &dyn Exchange) -> Result<Tensors> {
        let mut result = Tensors::new();
        for round in 0..exchange.rounds() {
            let share = exchange.contribute(&self.training, &result, true, self.random.stream(round))?;
            if share.is_empty() {
                break;
            }
            result = exchange.combine(share)?;
        }
        Ok(result)
    }
}

//! The model for a site that took no part. It is made of what was shared, and of no site's own.

use super::{RunPlan, SharedState};
use crate::Result;
use crate::algorithm::Classes;
use crate::engine::Tensors;
use crate::predictor::{Fitted, SiteModel};
use crate::support::error::refuse;
use crate::unknown::statistics::{CLASS_STATISTICS, view};
use crate::unknown::{NamedDetector, Voter};

const NAME: &str = "global";

impl RunPlan {
    pub fn has_global_model(&self) -> bool {
        match (self.settings.gaussian(), self.settings.ensemble()) {
            (Some(_), _) => self.settings.detection.share_statistics,
            (_, Some(ensemble)) => !ensemble.is_alone(),
            _ => {
                !self.lacks_statistics()
                    && self.settings.algorithm.method.global_network(&self.first_models(None), &[]).is_some()
            }
        }
    }

    /// Under a budget, batch norm's running statistics stay at the sites.
    fn lacks_statistics(&self) -> bool {
        self.settings.update_clip().is_some() && self.initial.tensors().any(|(role, _)| !role.is_learned())
    }

    /// None if the sites share no whole model.
    fn global_classifier(&self, shared: &SharedState, statistics: &Tensors) -> Result<Option<SiteModel>> {
        if let Some(ensemble) = self.settings.ensemble() {
            return self.has_global_model().then(|| self.global_ensemble(ensemble, shared, NAME)).transpose();
        }
        let mut classes: Vec<usize> = (0..self.classes.len()).collect();
        let network = match shared.class_sums.as_ref().filter(|totals| totals.counts.sum() > 0.0) {
            Some(totals) => {
                classes.retain(|&class| totals.counts[class] > 0.0);
                Some(self.linear_network(statistics, &self.log_prior(&classes, |class| totals.counts[class]))?)
            }
            None if self.lacks_statistics() => None,
            None => {
                let mut models = self.first_models(None);
                self.load(&mut models, &shared.download.tensors)?;
                self.settings.algorithm.method.global_network(&models, &self.peers(&shared.download, &models, None)?)
            }
        };
        let classes = Classes::new(classes, self.classes.len(), true);
        network.map(|network| self.site_model(NAME, &[network], &classes, shared.download.round)).transpose()
    }

    /// It has the first of `detectors` that needs no site's data, and no threshold.
    pub fn global_model(&self, shared: &SharedState, detectors: &[NamedDetector]) -> Result<SiteModel> {
        let (settings, nothing) = (&self.settings, Tensors::new());
        let statistics = shared.results.get(CLASS_STATISTICS).unwrap_or(&nothing);
        let Some(mut model) = self.global_classifier(shared, statistics)? else {
            refuse!(
                "under `{}` and these settings the sites share no whole model; `fedken join` trains one for a new site",
                settings.algorithm.name
            );
        };
        model.thin_classes = self.thin_classes(shared);
        let votes = view(&model.classes, statistics).filter(|_| settings.detection.voter.is_some());
        model.classifier.vote = votes.map(|state| Voter::without_prior(&state, model.classes.len()));

        let fitted = |named: &NamedDetector| {
            let detector = &named.detector;
            let state = if detector.learns() {
                detector.fit_to_statistics(&model.classes, statistics)?
            } else {
                Tensors::new()
            };
            Some(Fitted { state, ..Fitted::blank(named.clone()) })
        };
        match detectors.iter().find_map(fitted) {
            Some(detector) => Ok(SiteModel { detector, ..model }),
            None => refuse!(
                "that detector learns from a site's own data, which a global model has none of; leave --detector out"
            ),
        }
    }
}

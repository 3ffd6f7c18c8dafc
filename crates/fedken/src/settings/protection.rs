//! What the protections ask of the other keys. All of it is checked before any data is read.

use super::Settings;
use crate::Result;
use crate::algorithm::Sharing;
use crate::algorithm::ensemble::{self, Family};
use crate::config::{Config, Options};
use crate::model::{Kind, Role, Section};
use crate::privacy::{Privacy, Unit};
use crate::support::error::refuse;
use crate::unknown::detector::Layout;
use crate::unknown::regularizer::Outliers;

/// Adds the defaults that a budget brings. The algorithm's own are there already.
pub(super) fn imply(privacy: &Privacy, config: &mut Config) {
    let Some(budget) = privacy.budget else { return };
    let is_ensemble =
        Options::new(config, "").text("algorithm.name").is_ok_and(|name| name.eq_ignore_ascii_case(ensemble::NAME));
    let by_site = budget.unit == Unit::Site;
    let defaults = [
        (is_ensemble, "algorithm.shares", "linear"),
        (by_site, "algorithm.weighting", "equal"),
        (!by_site, "data.splitting", "by-content"),
    ];
    for (_, key, default) in defaults.into_iter().filter(|(applies, ..)| *applies) {
        config.entries.retain(|known, entry| known != key || (entry.origin.is_some() && !entry.is_preset()));
        config.set_default(key, default);
    }
}

impl Settings {
    /// Whether sites send class statistics of their inputs, and train no rounds.
    pub fn sums_classes(&self) -> bool {
        let is_linear = |ensemble: ensemble::Ensemble| self.privacy.budget.is_some() && ensemble.shares(Family::Linear);
        self.detection.share_statistics && (self.gaussian().is_some() || self.ensemble().is_some_and(is_linear))
    }

    /// The length that a site's change in a round is cut to, if that gets noise.
    pub fn update_clip(&self) -> Option<f64> {
        self.privacy.budget.filter(|_| self.training.rounds > 0).map(|budget| budget.clip)
    }

    /// The sites that train in this round, in ascending order. Under a budget they take turns, since the noise follows
    /// from the most rounds that any one trains in.
    pub fn drawn_for(&self, round: usize, sites: usize) -> Vec<usize> {
        let (count, mut random) = (self.clients_per_round(sites), self.random().stream("participants"));
        if self.privacy.budget.is_none() {
            return random.stream(round).choose(sites, count);
        }
        let mut order: Vec<usize> = (0..sites).collect();
        random.shuffle(&mut order);
        let mut drawn: Vec<usize> = (0..count).map(|place| order[(round % sites * count + place) % sites]).collect();
        drawn.sort_unstable();
        drawn
    }

    pub fn clients_per_round(&self, sites: usize) -> usize {
        self.training.clients_per_round.unwrap_or(sites).min(sites)
    }

    /// An algorithm that only stands in for the one that suits the data is not judged.
    pub(super) fn check_protection(&self, options: &Options) -> Result<()> {
        if !self.privacy.is_on() {
            return Ok(());
        }
        self.check_only_sums(options)?;
        // With a roster, the data at hand is that of one site among those.
        let sites =
            if self.privacy.roster.is_empty() { self.partition.clients } else { Some(self.privacy.roster.len()) };
        for sites in [self.training.clients_per_round, sites].into_iter().flatten() {
            self.check_sites(sites)?;
        }
        self.privacy.budget.map_or(Ok(()), |budget| self.check_budget(budget.unit, options))
    }

    pub fn check_sites(&self, sites: usize) -> Result<()> {
        // Of more sites than that, every sum still has so many.
        self.privacy.sharers(sites.min(super::PROGRESS_SITES)).map(drop)
    }

    fn check_only_sums(&self, options: &Options) -> Result<()> {
        let (algorithm, regularizer) = (&self.algorithm.method, &self.regularizer.method);
        let sections = [Section::Body, Section::Neck, Section::Out].into_iter();
        let roles: Vec<Role> = sections
            .flat_map(|section| {
                [Kind::Linear, Kind::NormAffine, Kind::NormStatistic].map(|kind| Role { section, kind })
            })
            .collect();
        let shows_layers = (0..algorithm.models().len()).any(|model| {
            roles.iter().any(|&role| [Sharing::Published, Sharing::Observed].contains(&algorithm.sharing(model, role)))
        });
        let reads_sites = regularizer.reads_clients()
            || regularizer.outliers() == Outliers::ExternalClasses
            || roles.iter().any(|&role| regularizer.observes(role));
        let layout = Layout { classes: &[], features: 1, descriptors: 1, widest: 1 };
        let exchanges = self
            .detection
            .exchanges()
            .into_values()
            .filter(|_| self.detection.share_statistics && self.privacy.budget.is_none());
        let (key, what, way) = match () {
            () if algorithm.pools_data() => ("algorithm.name", "that pools the samples", "choose another"),
            () if shows_layers && options.flag("algorithm.inter_client").unwrap_or(false) => {
                ("algorithm.inter_client", "that publishes each site's layers", "set it to false")
            }
            () if shows_layers => (
                "algorithm.name",
                "that shows each site's own layers",
                "choose one that only averages, such as `fedavg`",
            ),
            () if reads_sites => ("unknown.regularizer", "that reads each site's own", "choose another, or none"),
            () if self.aggregator.clip.is_some() => {
                ("server.clip", "that needs each site's own update", "leave it out")
            }
            () if !self.aggregator.is_plain() => {
                ("server.aggregator", "that needs each site's own update", "choose mean")
            }
            () if exchanges.into_iter().any(|exchange| exchange.shapes(&layout).is_none()) => (
                "unknown.share_statistics",
                "a detector does not declare the shapes of what it shares",
                "set it to false",
            ),
            () => return Ok(()),
        };
        Err(options.invalid(key, format!("{what}, and the settings under `privacy` protect only sums; {way}")))
    }

    fn check_budget(&self, unit: Unit, options: &Options) -> Result<()> {
        let (data, by_site, has_rounds) = (&self.data, unit == Unit::Site, self.training.rounds > 0);
        if data.reading.classes.is_none() {
            refuse!(
                "`privacy.epsilon` needs a public list of the classes, since a site's own list tells of its samples; \
                 set `data.classes`, as in [\"disease\", \"healthy\"]"
            );
        }
        let shares_more =
            |ensemble: ensemble::Ensemble| ensemble.shares(Family::Trees) || ensemble.shares(Family::Network);
        let moves_others =
            "under that, one more sample can push out another, which a budget does not cover; leave it out";
        let (key, problem) = match () {
            () if self.ensemble().is_some_and(shares_more) => {
                ("algorithm.shares", "a budget covers only the linear model; leave it out")
            }
            () if has_rounds && !by_site && self.undecided.is_none() => refuse!(
                "a budget for each {} covers `gaussian` and the default for tables, and not the rounds of `{}`. Give images an \
                 encoder with --pretrained, and leave out the keys of the rounds; or, among many sites, set `privacy.unit` to \"site\"",
                unit.name(),
                self.algorithm.name
            ),
            () if self.evaluation.keep_best => {
                ("evaluation.keep", "under a budget no accuracy leaves a site; leave it out")
            }
            () if by_site && has_rounds && self.weigh_by_size => {
                ("algorithm.weighting", "under a budget no site's size leaves it; leave it out")
            }
            () if by_site => return Ok(()),
            () if data.shots.is_some() => ("data.shots", moves_others),
            () if data.max_train.is_some() => ("data.max_train", moves_others),
            () if !data.splits_by_content => ("data.splitting", moves_others),
            () => return Ok(()),
        };
        Err(options.invalid(key, problem))
    }
}

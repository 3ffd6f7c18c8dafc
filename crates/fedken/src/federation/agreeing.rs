//! How sites come to agree on the classes, and on how their samples become inputs.

use super::roster::{places_among, renumbered};
use super::steps::count::Census;
use super::steps::hello::{self, Introductions};
use super::steps::{columns, histograms};
use super::{Backend, Member, Presence, Program, Roster};
use crate::client::Agreement;
use crate::encoder::{ColumnNames, Pixels, Preprocessing, Scaling};
use crate::privacy::Privacy;
use crate::settings::Settings;
use crate::support::error::refuse;
use crate::support::text::{counted, listed};
use crate::{Result, Runtime};

/// Where every small site can lend, a seeded choice of so many does.
const MOST_LENDERS: usize = 200;

impl Program {
    /// `names` are those that real sites must give.
    pub fn agree(backend: &mut dyn Backend, settings: &Settings, names: &[String], runtime: &Runtime) -> Result<Self> {
        if let Some(wanted) = settings.training.clients_per_round.filter(|&wanted| wanted > backend.sites()) {
            let sites = counted(backend.sites(), "client");
            refuse!("`training.clients_per_round` is {wanted}, but there is data for only {sites}");
        }
        settings.check_sites(backend.sites())?;
        let Introductions { mut arrivals, mut columns, mut lenders, someone_borrows, presence, .. } =
            hello::run(backend, settings, names)?;
        let settings = &settings.clone().suited_to(columns.is_some(), &runtime.registry)?;
        let public = settings.data.reading.classes.as_ref();
        public.into_iter().for_each(|classes| arrivals.expect(classes));
        let (mut members, mut classes) = arrivals.close(backend.is_real() && public.is_none(), runtime);
        if let Some(earlier) = &settings.earlier {
            check_company(&settings.privacy, &presence, &members)?;
            let own = std::mem::replace(&mut classes, earlier.classes.clone());
            let places = places_among(&mut classes, &own);
            if let Some(lost) = public.and_then(|public| classes.iter().find(|class| !public.contains(class))) {
                refuse!("`data.classes` lacks `{lost}`, and an update can only add classes");
            }
            for member in &mut members {
                member.classes.iter_mut().for_each(|class| *class = places[*class]);
                member.classes.sort_unstable();
            }
        }
        if let [only] = classes.as_slice() {
            refuse!(
                "all training data is of the one class `{only}`, so there is nothing to tell apart; check `data.layout`"
            );
        }
        backend.follow(&presence);
        let mut census = Census::new(settings, members.len() - presence.late.len());
        census.admit_classes(backend, &classes)?;
        // A public list stays whole, and so do the outputs that an update's weights have.
        let is_fixed = |class| public.is_some() || settings.earlier.iter().any(|own| own.classes.contains(class));
        let kept = classes.iter().filter(|class| is_fixed(class) || !census.admission.left_out.contains(class));
        let kept: Vec<String> = kept.cloned().collect();
        let (members, classes) = (renumbered(members, &classes, &kept), kept);
        let width = columns
            .as_ref()
            .map(|columns| columns.names.len())
            .or(settings.model.frozen_body().map(|body| body.width()));
        let preprocessing = match settings.kept_preprocessing() {
            Some(kept) => {
                ColumnNames::check_fit(columns.as_ref(), kept)?;
                let counts = columns.as_mut().map(|table| census.count_columns(backend, table)).transpose()?;
                let table = columns.filter(|_| counts.flatten().is_some());
                kept.clone()
                    .naming_only(|column, category| table.as_ref().is_none_or(|table| table.has(column, category)))
            }
            None => agree_on_inputs(backend, settings, &mut census, columns, width)?,
        };
        if !preprocessing.is_sound() {
            refuse!("the numbers of some column are too large to scale");
        }
        lenders.retain(|_| someone_borrows);
        if settings.detection.leaves_out {
            lenders = settings.random().stream("lenders").subset(&lenders, MOST_LENDERS);
            lenders.sort_unstable();
        }
        let (sites, Census { admission, asked: counts, notes, .. }) =
            (settings.privacy.budget.map(|_| members.len()), census);
        let agreement = Agreement { classes, preprocessing, sites, admission };
        Self::new(
            settings,
            Roster { members: members.into(), agreement, lenders, columns: width, presence, counts, notes },
        )
    }
}

/// The difference between an update's totals and the earlier ones is a sum over the sites that have changed.
fn check_company(privacy: &Privacy, presence: &Presence, members: &[Member]) -> Result<()> {
    if privacy.secure_sum && !Privacy::are_one_sum(members.len()) {
        refuse!("so many sites form several secure sums, which an update could set against the earlier ones");
    }
    if privacy.secure_sum && presence.changed.len() < privacy.smallest_sum() {
        let changed = match &presence.changed[..] {
            [] => "none has".to_owned(),
            sites => format!("there are some only at {}", listed(sites.iter().map(|&site| &members[site].name))),
        };
        refuse!(
            "under secure sums an update needs new training samples at {} sites or more, since the difference from the \
             earlier totals would give away fewer, and {changed}. Wait for more; until then, `fedken join` gives a site \
             a model without sending anything",
            privacy.smallest_sum()
        );
    }
    Ok(())
}

/// `width` is that of the table, or of a frozen network's features.
fn agree_on_inputs(
    backend: &mut dyn Backend,
    settings: &Settings,
    census: &mut Census,
    mut table: Option<ColumnNames>,
    width: Option<usize>,
) -> Result<Preprocessing> {
    if let Some(table) = &table
        && let Some(columns) = histograms::run(backend, settings, &table.names)?
    {
        return Ok(Preprocessing::Columns(columns));
    }
    let (rule, counts) = (settings.privacy.min_count, table.as_mut().map(|table| census.count_columns(backend, table)));
    let table = table.zip(counts.transpose()?.flatten());
    let sums = width.and_then(|width| {
        let summed = table.as_ref().map_or(vec![true; width], |(table, counts)| table.summed(counts, rule));
        Some(columns::run(backend, &columns::declare(settings, width)?, &census.admission, &summed))
    });
    Ok(match (table, sums.transpose()?, width, settings.model.pretrained.as_ref().and_then(|body| body.pixels())) {
        (Some((table, counts)), Some(sums), ..) => match table.into_columns(&sums, &counts, rule) {
            none if none.is_empty() => {
                return Err(census.nothing_to_learn("in each column, the numbers or the categories are of"));
            }
            columns => Preprocessing::Columns(columns),
        },
        (_, Some(sums), ..) => Preprocessing::Features(sums.into_scaling()),
        (_, _, Some(width), _) if settings.gaussian().is_none() => Preprocessing::Features(Scaling::UnitValues(width)),
        (_, _, Some(width), _) => Preprocessing::Features(Scaling::UnitLength(width)),
        (.., Some(pixels)) => Preprocessing::Images(pixels),
        _ => Preprocessing::Images(Pixels::plain(settings.data.reading.framing.image_size)),
    })
}

//! Every site introduces itself, since the classes and the columns come from all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use crate::client::RunPlan;
use crate::data::{ClientData, Part};
use crate::encoder::{ColumnNames, Holds};
use crate::federation::roster::Arrivals;
use crate::federation::{Attendance, Backend, Member, Participant, Presence, Question, Step};
use crate::privacy::Unit;
use crate::protocol::Gathering::Collect;
use crate::protocol::{Declared, DeclaredStep, Message};
use crate::settings::Settings;
use crate::support::error::refuse;
use crate::{Error, Result};

/// Only a site with a table names columns, and only one with common categories names those. A protection keeps all
/// counts at home, and a budget all that depends on any sample.
pub fn declare(settings: &Settings, has_table: bool, has_categories: bool) -> DeclaredStep {
    let (is_protected, has_budget) = (settings.privacy.is_on(), settings.privacy.budget.is_some());
    let names_classes = !(is_protected && settings.data.reading.classes.is_some());
    let categories = format!(
        "the categories of {} or more of its people{}",
        settings.privacy.min_count.0,
        if is_protected { "" } else { ", with counts" }
    );
    let parts = [
        (names_classes, "its name and its class names", "observed", &["name", "classes"][..]),
        (!names_classes, "its name", "observed", &["name"]),
        (
            !is_protected,
            "how much it has to train on and to calibrate with",
            "observed",
            &["samples", "borrows", "lends"],
        ),
        (
            has_table && !has_budget,
            "each column's name, and whether it holds numbers or text",
            "observed",
            &["columns", "holds"],
        ),
        (has_table && has_budget, "each column's name", "observed", &["columns"]),
        (has_categories && !has_budget, &categories, "published", &["categories"]),
        (tells_change(settings), "whether it has anything new to train on", "observed", &["has_changed"]),
    ];
    let sent = parts.into_iter().filter(|(is_sent, ..)| *is_sent);
    DeclaredStep::new("hello", sent.map(|(_, what, how, fields)| Declared::new(Collect, what, how).with_fields(fields)))
}

fn tells_change(settings: &Settings) -> bool {
    settings.privacy.secure_sum && settings.earlier.is_some()
}

pub fn answer(site: &Participant) -> Result<Message> {
    let (data, settings @ Settings { detection, privacy, .. }) = (site.premises.data(), site.settings);
    check_data(data, settings)?;
    let mut message = Message::default()
        .with("name", &data.name)
        .with("classes", data.own_class_names())
        .with("samples", data.assigned(Part::Train).len())
        .with("borrows", detection.borrows(data))
        .with("lends", detection.lends(data))
        .with("has_changed", tells_change(settings) && site.premises.has_changed()?);
    if let Some(ColumnNames { names, holds, mut categories }) =
        ColumnNames::of(&data.dataset, data.part(Part::Train), privacy.min_count)
    {
        categories.values_mut().flat_map(BTreeMap::values_mut).filter(|_| privacy.is_on()).for_each(|count| *count = 1);
        message = message.with("columns", names).with("holds", holds);
        message = if categories.is_empty() { message } else { message.with("categories", categories) };
    }
    let declared = declare(settings, true, true);
    message.fields.retain(|field, _| declared.sends.iter().any(|part| part.fields.contains(field)));
    Ok(message)
}

/// Refuses data that the public list of classes, or the unit of a budget, does not fit.
pub fn check_data(data: &ClientData, settings: &Settings) -> Result<()> {
    let (public, records) = (settings.data.reading.classes.as_ref(), &data.dataset.records);
    if let Some(class) =
        data.class_counts().into_keys().find(|class| public.is_some_and(|public| !public.contains(class)))
    {
        refuse!("`data.classes` lacks the class `{class}`; add it there, or list it in `unknown.holdout_classes`");
    }
    let was_moved = |&sample: &usize| records[sample].part == Part::Train && records[sample].group.is_some();
    let is_given = |&sample: &usize| records[sample].part != Part::Train && records[sample].group.is_some();
    let groups = |wanted: &dyn Fn(&usize) -> bool| {
        data.parts
            .iter()
            .flatten()
            .filter(|sample| wanted(sample))
            .map(|&sample| records[sample].group)
            .collect::<BTreeSet<_>>()
    };
    match settings.privacy.budget.map(|budget| budget.unit) {
        Some(Unit::Group) if data.dataset.group_digests.is_empty() => refuse!(
            "`privacy.unit` is group, and the data has no groups; set `data.group_column`, `data.group_folder` or `data.group_pattern`"
        ),
        Some(Unit::Sample) if !groups(&was_moved).is_disjoint(&groups(&is_given)) => refuse!(
            "a group has samples both in the data's own test part and outside it, so one sample decides where the others go; \
             set `privacy.unit` to \"group\""
        ),
        _ => Ok(()),
    }
}

/// What a protection keeps at home is empty or zero.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Hello {
    pub name: String,
    pub classes: Vec<String>,
    pub samples: usize,
    borrows: bool,
    pub lends: bool,
    has_changed: bool,
    columns: Option<Vec<String>>,
    holds: Vec<Holds>,
    categories: BTreeMap<String, BTreeMap<String, usize>>,
}

impl Hello {
    fn read(message: &Message) -> Result<Self> {
        Self::deserialize(&message.fields)
            .map_err(|error| Error::input(format!("its introduction makes no sense ({error})")))
    }

    /// Refuses one that no sound site of that name would give.
    fn screened(message: &Message, declared: &DeclaredStep, expected: Option<&String>) -> Result<Self> {
        let has = |field: &str| declared.sends.iter().any(|part| part.fields.iter().any(|own| own == field));
        let hello = Self::read(message)?;
        let Self { name, classes, samples, columns, holds, .. } = &hello;
        let is_uneven = columns
            .as_ref()
            .is_some_and(|columns| columns.is_empty() || (has("holds") && columns.len() != holds.len()));
        let is_empty = (has("samples") && *samples == 0) || (has("classes") && classes.is_empty());
        if expected.is_some_and(|expected| expected != name) || is_empty || is_uneven {
            refuse!("it is from `{name}`, with {samples} training samples");
        }
        Ok(hello)
    }

    fn take_columns(&mut self) -> Option<ColumnNames> {
        let (holds, categories) = (std::mem::take(&mut self.holds), std::mem::take(&mut self.categories));
        self.columns.take().map(|names| ColumnNames { names, holds, categories })
    }
}

/// All introductions together.
#[derive(Default)]
pub struct Introductions {
    pub arrivals: Arrivals,
    /// None if the sites have images.
    pub columns: Option<ColumnNames>,
    pub lenders: Vec<usize>,
    pub someone_borrows: bool,
    pub presence: Presence,
    /// The name of the site that came first.
    first: Option<String>,
}

impl Introductions {
    fn add(&mut self, site: usize, mut hello: Hello) -> Result<()> {
        match (&self.first, &mut self.columns, hello.take_columns()) {
            (None, all, own) => (*all, self.first) = (own, Some(hello.name.clone())),
            (Some(first), Some(all), Some(own)) => all.add(own, [first, &hello.name])?,
            (Some(_), None, None) => {}
            (Some(first), all, _) => {
                let [one, other] = if all.is_some() { [first, &hello.name] } else { [&hello.name, first] };
                refuse!("client `{one}` has a table or vectors, and `{other}` has images")
            }
        }
        self.someone_borrows |= hello.borrows;
        self.lenders.extend(hello.lends.then_some(site));
        self.presence.changed.extend(hello.has_changed.then_some(site));
        self.arrivals.add(hello.name, hello.classes, hello.samples);
        Ok(())
    }

    /// Keeps a place for each site before that number that did not answer.
    fn pass_over(&mut self, names: &[String], next: usize) {
        for (site, name) in names.iter().enumerate().take(next).skip(self.arrivals.members.len()) {
            self.presence.late.insert(site);
            self.arrivals.add(name.clone(), Vec::new(), 0);
        }
    }
}

/// `names` are those that the sites must give, if they are known.
pub fn run(backend: &mut dyn Backend, settings: &Settings, names: &[String]) -> Result<Introductions> {
    let (declared, mut all) = (declare(settings, true, true), Introductions::default());
    let step = Step::new(&declared, "the introduction", (0..backend.sites()).collect(), Question::Hello)
        .screened(|site, message| Hello::screened(message, &declared, names.get(site)).map(drop));
    Step { attendance: Attendance::Start, ..step }.run(backend, |site, message| {
        all.pass_over(names, site);
        all.add(site, Hello::read(&message)?)
    })?;
    all.pass_over(names, names.len());
    Ok(all)
}

/// Those of `sites` that are there now, and whose data the plan can take.
pub fn run_late(
    backend: &mut dyn Backend,
    plan: &Arc<RunPlan>,
    members: &[Member],
    sites: Vec<usize>,
) -> Result<BTreeMap<usize, Hello>> {
    let (declared, mut found) = (declare(&plan.settings, true, true), BTreeMap::new());
    let screen = |site: usize, message: &Message| {
        let columns = Hello::screened(message, &declared, Some(&members[site].name))?.take_columns();
        ColumnNames::check_fit(columns.as_ref(), &plan.preprocessing)
    };
    let step = Step::new(&declared, "the call for latecomers", sites, Question::Hello).under(plan).screened(screen);
    Step { attendance: Attendance::AtLeast(0), ..step }
        .run(backend, |site, message| Hello::read(&message).map(|hello| drop(found.insert(site, hello))))?;
    Ok(found)
}

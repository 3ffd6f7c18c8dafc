//! What an update has gained and lost.

use std::collections::{BTreeSet, HashSet};

use crate::client::RunPlan;
use crate::data::{Cell, Division, Part};
use crate::encoder::{Coding, FEWEST_OF_CATEGORY, Preprocessing};
use crate::support::text::{counted, folded, listed};

pub fn about_update(plan: &RunPlan, division: &Division) -> Vec<String> {
    let (Some(earlier), Some(places)) = (&plan.settings.earlier, &division.dataset.earlier) else { return Vec::new() };
    let known: HashSet<String> = places.clients.iter().map(|name| folded(name)).collect();
    let grown = division.clients.iter().map(|client| (&client.name, client.new_samples(&Part::ALL)));
    let grown = listed(grown.filter(|(_, count)| *count > 0).map(|(name, count)| {
        format!("{count} at {name}{}", if known.contains(&folded(name)) { "" } else { ", which is new" })
    }));
    let classes = listed(plan.classes.iter().skip(earlier.classes.len()));
    let are_all_gone = places.of.iter().all(Option::is_none);
    let about_gone = format!(
        "the data no longer has {} of the earlier run{}{}",
        counted(places.gone, "sample"),
        if plan.settings.training.rounds > 0 {
            ", though the weights that go on from it have learned from them"
        } else {
            ""
        },
        if are_all_gone { ". If they were only rewritten, some that were trained on are now tested" } else { "" }
    );
    let unseen = listed(unseen_categories(plan, division));
    let notes = [
        (!grown.is_empty()).then(|| format!("the update's new samples: {grown}")),
        (!classes.is_empty()).then(|| format!("its new classes: {classes}")),
        (places.gone > 0).then_some(about_gone),
        (!unseen.is_empty()).then(|| {
            format!("the columns keep their coding, so only a new run would learn from these categories: {unseen}")
        }),
    ];
    notes.into_iter().flatten().collect()
}

/// Those that are common among some client's new rows.
fn unseen_categories(plan: &RunPlan, division: &Division) -> BTreeSet<String> {
    let (Some(Preprocessing::Columns(columns)), Some(table)) =
        (plan.settings.kept_preprocessing(), division.dataset.inputs.table())
    else {
        return BTreeSet::new();
    };
    let mut unseen = BTreeSet::new();
    for column in columns {
        let place = table.columns.iter().position(|heading| heading.name == column.name);
        let (Coding::Category { categories }, Some(place)) = (&column.coding, place) else { continue };
        for client in &division.clients {
            let rows = client.part(Part::Train).iter().filter(|&&row| division.dataset.earlier_place(row).is_none());
            let cells = rows
                .filter_map(|&row| if let Cell::Category(text) = table.cell(row, place) { Some(text) } else { None });
            let mut new: Vec<&str> =
                cells.filter(|text| categories.binary_search_by(|known| known.as_str().cmp(text)).is_err()).collect();
            new.sort_unstable();
            let common = new.chunk_by(|one, other| one == other).filter(|copies| copies.len() >= FEWEST_OF_CATEGORY);
            unseen.extend(common.map(|copies| format!("`{}` in `{}`", copies[0], column.name)));
        }
    }
    unseen
}

//! Classes and copies that will hurt the results.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::data::{Division, Part};
use crate::evaluation::Exam;
use crate::support::text::{counted, folded, listed};

/// A class with fewer training samples than this is tiny.
const FEWEST_OF_CLASS: usize = 5;
/// A table whose labels are measurements has a class for each row.
const MOST_COMPARED: usize = 200;

pub fn about_samples(division: &Division, exam: &Exam) -> Vec<String> {
    [about_classes(division), about_copies(division, exam)].concat()
}

fn about_classes(division: &Division) -> Vec<String> {
    let dataset = &division.dataset;
    let mut holders: Vec<BTreeMap<&str, usize>> = vec![BTreeMap::new(); dataset.classes.len()];
    for client in &division.clients {
        for &sample in client.part(Part::Train) {
            *holders[dataset.class_of(sample)].entry(&client.name).or_insert(0) += 1;
        }
    }
    // A simulated partition makes tiny and lone classes on purpose.
    let are_real = !division.is_dealt;
    let (mut tiny, mut lone) = (Vec::new(), Vec::new());
    for (class, holders) in dataset.classes.iter().zip(&holders) {
        match holders.values().sum() {
            total @ 1..FEWEST_OF_CLASS => tiny.push(format!("`{class}` ({total} in all)")),
            _ => {
                let few = holders.iter().filter(|(_, count)| are_real && **count < FEWEST_OF_CLASS);
                tiny.extend(few.map(|(client, count)| format!("`{class}` at {client} ({count})")));
            }
        }
        let alone = holders.keys().filter(|_| are_real && holders.len() == 1 && division.clients.len() > 1);
        lone.extend(alone.map(|client| match lookalike(class, &dataset.classes) {
            Some(other) => format!("`{class}` at {client} (is it `{other}`?)"),
            None => format!("`{class}` at {client}"),
        }));
    }
    let note = |found: Vec<String>, problem: &str| (!found.is_empty()).then(|| format!("{problem}: {}", listed(found)));
    let are_measurements = dataset.classes.len() > 20.max(dataset.records.len() / 5)
        && dataset.classes.iter().all(|class| class.replace(',', ".").parse::<f64>().is_ok());
    let notes = [
        are_measurements.then(|| {
            format!(
                "the {} labels look like measurements, and fedken predicts classes; put them into a few ranges",
                dataset.classes.len()
            )
        }),
        note(
            tiny,
            &format!("tiny classes, with under {FEWEST_OF_CLASS} training samples, are learned and measured poorly"),
        ),
        note(lone, "no other client has these classes, so joining helps less with them; check their spelling"),
    ];
    notes.into_iter().flatten().collect()
}

/// A class whose name differs from this one only in punctuation or a plural.
fn lookalike<'a>(class: &str, all: &'a [String]) -> Option<&'a String> {
    let stem = |name: &str| folded(name).replace([' ', '_', '-'], "").trim_end_matches('s').to_owned();
    let own = stem(class);
    all.iter().take(MOST_COMPARED).find(|other| *other != class && stem(other) == own)
}

/// Counts samples that are scored although they were trained on. Images match at the model's size.
fn about_copies(division: &Division, exam: &Exam) -> Vec<String> {
    let (dataset, digests) = (&division.dataset, division.dataset.inputs.digests());
    let of_part = |part| division.clients.iter().flat_map(move |client| client.part(part)).copied();
    let outliers = division.outliers.iter().flat_map(|inputs| inputs.digests()).copied();
    let trained: HashSet<u64> = of_part(Part::Train).map(|sample| digests[sample]).chain(outliers).collect();
    let noun = if dataset.are_images { "image" } else { "row" };

    let parts = [Part::Test, Part::Validation, Part::Calibration].map(|part| {
        (
            format!("the {} data", part.name()),
            of_part(part).filter(|&sample| trained.contains(&digests[sample])).count(),
        )
    });
    let sets = exam.given().map(|(name, set)| {
        (format!("the unknown set `{name}`"), set.digests().iter().filter(|digest| trained.contains(digest)).count())
    });
    let found = parts.into_iter().chain(sets).filter(|(_, copies)| *copies > 0);
    let found: Vec<String> = found.map(|(place, copies)| format!("{place} has {}", counted(copies, noun))).collect();
    let mut notes = Vec::new();
    if !found.is_empty() {
        let mut held_out = division
            .clients
            .iter()
            .flat_map(|client| client.parts[1..].iter().flatten().map(move |&sample| (client, sample)));
        let first = held_out.find(|&(_, sample)| trained.contains(&digests[sample]));
        let example = first.map(|(client, sample)| {
            format!(", such as one of `{}` at {}", dataset.classes[dataset.class_of(sample)], client.name)
        });
        notes.push(format!(
            "duplicates across splits distort the scores: {} that training has too{}",
            listed(found),
            example.unwrap_or_default()
        ));
    }
    let mut first_class = HashMap::new();
    let disputed = (0..digests.len()).filter(|&sample| {
        *first_class.entry(digests[sample]).or_insert(dataset.class_of(sample)) != dataset.class_of(sample)
    });
    if let count @ 1.. = disputed.count() {
        notes.push(format!("the data has {} whose duplicate is of another class", counted(count, noun)));
    }
    notes
}

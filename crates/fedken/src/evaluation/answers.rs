//! What models answered for the samples that tested them, one by one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::quality::Scored;
use crate::data::Dataset;
use crate::predictor::printing::{COLUMNS, probability};
use crate::predictor::{Outputs, Prediction, SiteModel};
use crate::support::files;
use crate::support::text::{csv, natural_order};
use crate::{Result, Runtime};

const PREDICTIONS: &str = "predictions.csv";

/// Those of one model. A site has one of these for each fold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answers {
    /// As the data spells them.
    pub classes: Vec<String>,
    pub rows: Vec<Answer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub sample: usize,
    pub label: usize,
    pub probabilities: Vec<f32>,
    pub p_value: Option<f64>,
}

impl Answers {
    /// `p_value` gives that of a row.
    pub fn of(
        model: &SiteModel,
        outputs: &Outputs,
        dataset: &Dataset,
        samples: &[usize],
        p_value: impl Fn(usize) -> Option<f64>,
    ) -> Self {
        let spelled = |name: &String| dataset.find_class(name).map_or(name, |class| &dataset.classes[class]).clone();
        let rows = model.answers(outputs).zip(model.probabilities(outputs)).enumerate();
        Self {
            classes: model.classes.iter().map(spelled).collect(),
            rows: rows
                .map(|(row, ((label, _), probabilities))| Answer {
                    sample: samples[row],
                    label,
                    probabilities,
                    p_value: p_value(row),
                })
                .collect(),
        }
    }

    /// Whether each sample got its label.
    pub fn outcomes<'a>(all: &'a [Self], dataset: &'a Dataset) -> impl Iterator<Item = (usize, bool)> + 'a {
        let outcome = |own: &Self, answer: &Answer| {
            (answer.sample, own.classes[answer.label] == dataset.classes[dataset.class_of(answer.sample)])
        };
        all.iter().flat_map(move |own| own.rows.iter().map(move |answer| outcome(own, answer)))
    }

    /// Over the classes that any of them has or answers with.
    pub fn scored<'a>(all: impl Iterator<Item = &'a Self> + Clone, dataset: &'a Dataset) -> Scored {
        let truth = |answer: &Answer| &dataset.classes[dataset.class_of(answer.sample)];
        let classes = in_order(all.clone().flat_map(|own| own.classes.iter().chain(own.rows.iter().map(truth))));
        let places: HashMap<&String, usize> = classes.iter().copied().zip(0..).collect();
        let is_binary = dataset.classes.len().max(classes.len()) <= 2;
        let mut scored = Scored { classes: classes.iter().copied().cloned().collect(), is_binary, ..Scored::default() };
        for own in all {
            let columns: Vec<usize> = own.classes.iter().map(|class| places[class]).collect();
            for answer in &own.rows {
                let start = scored.probabilities.len();
                scored.probabilities.resize(start + classes.len(), 0.0);
                columns
                    .iter()
                    .zip(&answer.probabilities)
                    .for_each(|(column, &share)| scored.probabilities[start + column] = share);
                scored.pairs.push([places[truth(answer)], columns[answer.label]]);
            }
        }
        scored
    }
}

fn in_order<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a String> {
    let mut names: Vec<&String> = names.collect::<BTreeSet<_>>().into_iter().collect();
    names.sort_by_cached_key(|name| natural_order(name));
    names
}

/// The answers of each site, over all folds if there are any.
pub struct Record<'a> {
    pub dataset: &'a Dataset,
    pub sites: Vec<(&'a str, Vec<Answers>)>,
    pub false_alarm_rate: f64,
}

impl Record<'_> {
    pub fn each(&self) -> impl Iterator<Item = (&str, &Answers, &Answer)> {
        self.sites.iter().flat_map(|(site, all)| {
            let in_order: BTreeMap<usize, _> = all
                .iter()
                .flat_map(|own| own.rows.iter().map(move |answer| (answer.sample, (*site, own, answer))))
                .collect();
            in_order.into_values()
        })
    }

    pub fn all(&self) -> impl Iterator<Item = &Answers> + Clone {
        self.sites.iter().flat_map(|(_, all)| all)
    }

    /// A user's own file of that name stays, since the first release allowed one beside a run.
    pub fn save(&self, folder: &Path, runtime: &Runtime) -> Result<()> {
        let (path, header) = (folder.join(PREDICTIONS), b"site,input,true_label,");
        if path.exists() && files::start(&path, header.len() as u64) != header {
            runtime.tell(&[format!("{} is not fedken's, so the answers were not written there", path.display())]);
            return Ok(());
        }
        files::write(&path, self.to_csv().as_bytes())
    }

    fn to_csv(&self) -> String {
        let (dataset, classes) =
            (self.dataset, in_order(self.all().flat_map(|own| &own.classes).chain(&self.dataset.classes)));
        let places: HashMap<&String, usize> = classes.iter().copied().zip(0..).collect();
        let with_truth = |site: &str, [input, rest @ ..]: [String; 5], truth: &str, shares: Vec<String>| {
            [site.to_owned(), input, truth.to_owned()].into_iter().chain(rest).chain(shares).collect()
        };
        let header = with_truth(
            "site",
            COLUMNS.map(String::from),
            "true_label",
            classes.iter().map(|class| format!("p:{class}")).collect(),
        );
        let row = |(site, own, answer): (&str, &Answers, &Answer)| {
            let mut shares = vec!["0".to_owned(); classes.len()];
            own.classes
                .iter()
                .zip(&answer.probabilities)
                .for_each(|(class, &share)| shares[places[class]] = probability(share));
            let prediction = Prediction {
                input: dataset.origins.name(answer.sample),
                label: own.classes[answer.label].clone(),
                confidence: answer.probabilities[answer.label].into(),
                unknown: answer.p_value.map(|p| p <= self.false_alarm_rate),
                p_value: answer.p_value,
                ..Prediction::default()
            };
            with_truth(site, prediction.cells(), &dataset.classes[dataset.class_of(answer.sample)], shares)
        };
        csv(std::iter::once(header).chain(self.each().map(row)))
    }
}

//! A label for each new input, or the word that it is unknown.

use std::path::Path;

use serde::Serialize;

use super::SiteModel;
use crate::data::{Skipped, Unlabelled};
use crate::support::{parallel, text};
use crate::{Result, Runtime};

/// Inputs are dealt to threads in pieces of this many.
const PIECE: usize = 256;

/// The answer for one input.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The file, with `[index]` after the name of an array or a table.
    pub input: String,
    /// The likeliest class, also where the input is unknown.
    pub label: String,
    /// That class's probability.
    pub confidence: f64,
    /// Whether `p_value` is at most the model's false-alarm rate; none without a threshold.
    pub unknown: Option<bool>,
    /// The share of known inputs that look at least as unknown as this one.
    pub p_value: Option<f64>,
}

/// The answers, in the order of the inputs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Predictions {
    /// One for each input.
    pub predictions: Vec<Prediction>,
    /// The files and rows that could not be read, if `data.on_bad_file` is `skip`.
    pub skipped: Vec<Skipped>,
}

impl Predictions {
    /// The answers as CSV, in which no cell runs as a formula in a spreadsheet.
    #[doc(hidden)]
    pub fn to_csv(&self) -> String {
        let header = ["input", "label", "confidence", "unknown", "p_value"].map(String::from).to_vec();
        let rows = self.predictions.iter().map(|answer| {
            let unknown = answer.unknown.map(|unknown| unknown.to_string()).unwrap_or_default();
            let p_value = answer.p_value.map(|p| format!("{p:.6}")).unwrap_or_default();
            vec![answer.input.clone(), answer.label.clone(), format!("{:.6}", answer.confidence), unknown, p_value]
        });
        text::csv(std::iter::once(header).chain(rows))
    }
}

impl SiteModel {
    /// Answers for image files, folders of them, `.npy` or `.npz` arrays, tables, and for a model of text `.txt` files.
    pub fn predict(&self, inputs: &[impl AsRef<Path> + Sync], runtime: &Runtime) -> Result<Predictions> {
        let reader = self.reader()?;
        runtime.install(|| {
            let answers = reader.each(inputs, runtime, |read| Ok((self.answer(&read, runtime)?, read.skipped)))?;
            let (predictions, skipped): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
            let skipped = skipped.concat();
            runtime.tell(&skipped.iter().map(ToString::to_string).chain(self.warning()).collect::<Vec<_>>());
            Ok(Predictions { predictions: predictions.concat(), skipped })
        })
    }

    /// Answers for the images or vectors in the bytes of a `.npy` file.
    #[doc(hidden)]
    pub fn predict_npy(&self, bytes: &[u8], runtime: &Runtime) -> Result<Predictions> {
        let reader = self.reader()?;
        let predictions = runtime.install(|| self.answer(&reader.array(bytes, runtime)?, runtime))?;
        runtime.tell(self.warning().as_slice());
        Ok(Predictions { predictions, skipped: Vec::new() })
    }

    fn answer(&self, read: &Unlabelled, runtime: &Runtime) -> Result<Vec<Prediction>> {
        let samples: Vec<usize> = (0..read.inputs.len()).collect();
        let pieces = parallel::map(samples.chunks(PIECE), |piece| {
            let outputs = self.run(&read.inputs, piece, std::slice::from_ref(&self.detector), runtime)?;
            let answers = self.answers(&outputs).zip(&outputs.scores[0]).zip(piece);
            let prediction = |(((best, confidence), &score), &sample): (((usize, f64), &f64), &usize)| {
                let p_value = self.detector.calibration.p_value(score);
                let unknown = p_value.map(|p| p <= self.false_alarm_rate);
                Prediction {
                    input: read.names[sample].clone(),
                    label: self.classes[best].clone(),
                    confidence,
                    unknown,
                    p_value,
                }
            };
            Ok(answers.map(prediction).collect::<Vec<_>>())
        })?;
        Ok(pieces.concat())
    }
}

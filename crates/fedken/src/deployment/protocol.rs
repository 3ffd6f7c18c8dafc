//! What the coordinator asks and what sites answer.
//!
//! A message is a list of frames, each after its length as 8 little-endian bytes. The first is JSON,
//! and the others are the safetensors messages of the federation's two halves.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::evaluation::{ClientSummary, ScoreGroups, Tally};
use crate::federation::Agreement;
use crate::federation::message::Hello;
use crate::support::error::refuse;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Of fedken. Both ends must have the same.
    pub version: String,
    /// A random name, under which sites keep their state.
    pub run: String,
    /// None in the first request.
    pub agreement: Option<Agreement>,
    /// The round that was best so far, whose private state a site must keep.
    pub best_round: Option<usize>,
    pub task: Task,
}

/// Each but the first comes with the server's message. The last three also come with the results of exchanges.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Hello,
    Train,
    Validate { testing: bool },
    Share { exchange: String, round: usize },
    Calibrate { exchanges: Vec<String> },
    Finish { exchanges: Vec<String>, pool: ScoreGroups },
}

impl Task {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Hello => "hello",
            Self::Train => "train",
            Self::Validate { .. } => "validate",
            Self::Share { .. } => "share",
            Self::Calibrate { .. } => "calibrate",
            Self::Finish { .. } => "finish",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Hello(Introduction),
    /// They are in the next frame.
    Tensors,
    Tallies([Tally; 2]),
    Scores(ScoreGroups),
    Results(Box<ClientSummary>),
    /// In general words, since an error's own may quote the site's data.
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub hello: Hello,
    pub settings: BTreeMap<String, String>,
    /// Whether it has too few calibration samples.
    pub borrows: bool,
}

/// The settings that all must have alike. The others say where a site's files are and how they are written.
pub fn common_keys(settings: &Settings) -> BTreeMap<String, String> {
    const OWN: [&str; 7] = [
        "training.memory",
        "data.",
        "deployment.",
        "unknown.sets.",
        "evaluation.alone",
        "model.weights",
        "training.checkpoint_every",
    ];
    let is_common = |key: &str| {
        key == "data.image_size" || !(OWN.iter().any(|start| key.starts_with(start)) || key.ends_with(".path"))
    };
    let entries = settings.config.entries.iter().filter(|(key, _)| is_common(key));
    let weights =
        settings.model.pretrained.as_ref().map(|pretrained| ("model.weights".to_owned(), pretrained.hash.clone()));
    entries.map(|(key, entry)| (key.clone(), entry.value.to_string())).chain(weights).collect()
}

pub fn pack(header: &impl Serialize, payloads: &[&[u8]]) -> Result<Vec<u8>> {
    let header = serde_json::to_vec(header).map_err(|error| Error::system(error.to_string()))?;
    let mut message = Vec::new();
    for frame in [&header[..]].iter().chain(payloads) {
        message.extend((frame.len() as u64).to_le_bytes());
        message.extend_from_slice(frame);
    }
    Ok(message)
}

pub fn unpack<H: DeserializeOwned>(mut message: &[u8]) -> Result<(H, Vec<&[u8]>)> {
    const MOST_FRAMES: usize = 3;
    let mut frames = Vec::new();
    while !message.is_empty() || frames.is_empty() {
        let split = message
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?));
        let Some((frame, rest)) = split.filter(|_| frames.len() < MOST_FRAMES) else {
            refuse!("the message is damaged")
        };
        frames.push(frame);
        message = rest;
    }
    let header = serde_json::from_slice(frames.remove(0));
    Ok((header.map_err(|error| Error::input(format!("the message is damaged ({error})")))?, frames))
}

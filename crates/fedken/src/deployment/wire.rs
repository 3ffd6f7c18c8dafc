//! A question and its answer as bytes.
//!
//! A message is a list of frames, each after its length as 8 little-endian bytes. The first is JSON, and any second
//! is safetensors: the coordinator's weights and results, or the site's sealed answer.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::client::{Agreement, Download, SharedState};
use crate::encoder::Window;
use crate::federation::Question;
use crate::federation::protected::KeyCall;
use crate::federation::steps::{columns, count};
use crate::privacy::masking::{Blob, BySite};
use crate::settings::Earlier;
use crate::support::error::refuse;
use crate::{Error, Result};

/// Both ends must have the same. The second part counts the changes to what they send.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), ", protocol 5");

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub version: String,
    /// A random name, under which sites keep their state.
    pub run: String,
    /// Of a cross-validation, from 0. Each is a federation of its own, on the data that the run began with.
    #[serde(default)]
    pub fold: Option<usize>,
    /// None until the sites have agreed.
    pub agreement: Option<Agreement>,
    /// The round that was best so far, whose private state a site must keep.
    pub best_round: Option<usize>,
    pub task: Task,
    /// In the first request of an update, the run that it goes on from.
    #[serde(default)]
    pub earlier: Option<Earlier>,
    /// In an update under secure sums, the sites that have said that they have changed.
    #[serde(default)]
    pub changed: Vec<usize>,
    /// Whether the site came too late for all but the last step.
    #[serde(default)]
    pub joins: bool,
    /// If the answer is to be masked, the shares that the site's peers sealed for it.
    #[serde(default)]
    pub letters: Option<BySite<Blob>>,
    /// In the first request, the settings that all must have alike.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// The same for sites with a table, whose defaults differ.
    #[serde(default)]
    pub table_settings: BTreeMap<String, String>,
}

/// The name of a run or of one of its folds.
pub fn federation_name(run: &str, fold: Option<usize>) -> String {
    fold.map_or(run.to_owned(), |fold| format!("{run}, fold {}", fold.saturating_add(1)))
}

/// A [`Question`] without its tensors.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    Hello,
    Count(count::Count),
    Columns(columns::Request),
    Histograms { windows: Option<Vec<Option<Window>>> },
    Train,
    Validate,
    Statistics,
    Share { exchange: String, round: usize },
    Calibrate,
    Finish,
    Keys(KeyCall),
}

/// Those tensors, as a site has read them.
pub enum Payload {
    None,
    Download(Download),
    Shared(Box<SharedState>),
}

impl Task {
    /// With the frame that follows it.
    pub fn of(question: &Question) -> Result<(Self, Option<Vec<u8>>)> {
        Ok(match *question {
            Question::Hello => (Self::Hello, None),
            Question::Count(request) => (Self::Count(request.clone()), None),
            Question::Columns(request) => (Self::Columns(request.clone()), None),
            Question::Histograms { windows } => (Self::Histograms { windows: windows.map(<[_]>::to_vec) }, None),
            Question::Keys(call) => (Self::Keys(call.clone()), None),
            Question::Masked(ref question, _) => Self::of(question)?,
            Question::Train(ref download) => (Self::Train, Some(download.encode()?)),
            Question::Validate(result) => (Self::Validate, Some(result.encode()?)),
            Question::Statistics => (Self::Statistics, None),
            Question::Share { shared, exchange, round } => {
                (Self::Share { exchange: exchange.to_owned(), round }, Some(shared.encode()?))
            }
            Question::Calibrate(shared) => (Self::Calibrate, Some(shared.encode()?)),
            Question::Finish(shared) => (Self::Finish, Some(shared.encode()?)),
        })
    }

    pub fn read(&self, frame: Option<&[u8]>) -> Result<Payload> {
        match (self, frame) {
            (_, None) => Ok(Payload::None),
            (Self::Train | Self::Validate, Some(frame)) => Download::decode(frame).map(Payload::Download),
            (_, Some(frame)) => Ok(Payload::Shared(Box::new(SharedState::decode(frame)?))),
        }
    }

    pub fn question<'a>(&'a self, payload: &'a Payload) -> Result<Question<'a>> {
        Ok(match (self, payload) {
            (Self::Hello, _) => Question::Hello,
            (Self::Count(request), _) => Question::Count(request),
            (Self::Columns(request), _) => Question::Columns(request),
            (Self::Histograms { windows }, _) => Question::Histograms { windows: windows.as_deref() },
            (Self::Train, Payload::Download(download)) => Question::Train(download.clone()),
            (Self::Validate, Payload::Download(result)) => Question::Validate(result),
            (Self::Statistics, _) => Question::Statistics,
            (Self::Share { exchange, round }, Payload::Shared(shared)) => {
                Question::Share { shared, exchange, round: *round }
            }
            (Self::Calibrate, Payload::Shared(shared)) => Question::Calibrate(shared),
            (Self::Finish, Payload::Shared(shared)) => Question::Finish(shared),
            _ => refuse!("the request lacks its weights"),
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Hello => "hello",
            Self::Count(request) => request.name(),
            Self::Columns(_) => "columns",
            Self::Histograms { .. } => "histograms",
            Self::Keys(call) => call.stage.name(),
            Self::Train => "train",
            Self::Validate => "validate",
            Self::Statistics => "statistics",
            Self::Share { .. } => "share",
            Self::Calibrate => "calibrate",
            Self::Finish => "finish",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The answer is the next frame.
    Tensors,
    /// In general words, since an error's own may quote the site's data.
    Failed(String),
}

pub fn pack(header: &impl Serialize, payload: Option<&[u8]>) -> Result<Vec<u8>> {
    let header = serde_json::to_vec(header).map_err(|error| Error::system(error.to_string()))?;
    let mut message = Vec::new();
    for frame in std::iter::once(&header[..]).chain(payload) {
        message.extend((frame.len() as u64).to_le_bytes());
        message.extend_from_slice(frame);
    }
    Ok(message)
}

pub fn unpack<H: DeserializeOwned>(mut message: &[u8]) -> Result<(H, Option<&[u8]>)> {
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
    let header = serde_json::from_slice(frames[0]);
    Ok((header.map_err(|error| Error::input(format!("the message is damaged ({error})")))?, frames.get(1).copied()))
}

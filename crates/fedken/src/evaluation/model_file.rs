//! A site's model as one safetensors file.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fitted, SiteModel};
use crate::config::Config;
use crate::data::Preprocessing;
use crate::engine::{Tensors, archive};
use crate::model::{Architecture, BodyHeader, Classifier, Network, Pretrained, Vote};
use crate::run::Folder;
use crate::support::error::refuse;
use crate::support::files;
use crate::unknown::{Calibration, NamedDetector};
use crate::{Error, Registry, Result};

const VOTE: &str = "vote";
const DETECTOR: &str = "detector";
const BODY: &str = "body";

#[derive(Serialize, Deserialize)]
struct Header {
    client: String,
    rounds: usize,
    classes: Vec<String>,
    /// The indices in `classes` of those that it was trained on.
    own_classes: Vec<usize>,
    /// TOML.
    data_settings: String,
    body: Body,
    preprocessing: Preprocessing,
    architecture: Architecture,
    /// Of each network in the sum of logits.
    shares: Vec<f32>,
    detector: String,
    /// TOML.
    detector_settings: String,
    false_alarm_rate: f64,
    calibration: Calibration,
    common_features: bool,
}

/// Where a frozen body is. A run keeps it once, and not in each client's file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Body {
    None,
    InRun,
    Here(BodyHeader),
}

impl SiteModel {
    /// Writes it as a `.safetensors` or an `.onnx` file, which is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Self::check_name(path)?;
        if files::extension(path) == "onnx" {
            files::write(path, &crate::onnx::encode(self)?)
        } else {
            self.write(path, true)
        }
    }

    /// Refuses a path that [`Self::save`] would, before any work is spent on a model for it.
    #[doc(hidden)]
    pub fn check_name(path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if Folder::owns_weights(path) {
            return Err(Error::in_file(path, "is among a run's own files; write it somewhere else"));
        }
        match files::extension(path).as_str() {
            "safetensors" | "onnx" => Ok(()),
            _ => Err(Error::in_file(path, "is no name for a model; give one that ends in .safetensors or .onnx")),
        }
    }

    /// Writes it without a frozen body, which [`Self::read`] must be given again.
    pub(crate) fn store(&self, path: &Path) -> Result<()> {
        self.write(path, false)
    }

    fn write(&self, path: &Path, with_body: bool) -> Result<()> {
        let members = &self.classifier.members;
        let mut tensors: Tensors = archive::nested(DETECTOR, &self.detector.state).collect();
        let vote = self.classifier.vote.as_ref().map(Vote::to_tensors).unwrap_or_default();
        tensors.extend(archive::nested(VOTE, &vote));
        for (index, member) in members.iter().enumerate() {
            tensors.extend(archive::nested(&index.to_string(), &member.to_tensors()));
        }
        let body = match &self.body {
            Some(body) if with_body => {
                let (header, of_body) = body.to_parts();
                tensors.extend(archive::nested(BODY, &of_body));
                Body::Here(header)
            }
            Some(_) => Body::InRun,
            None => Body::None,
        };
        let header = Header {
            client: self.client.clone(),
            rounds: self.rounds,
            classes: self.classes.clone(),
            own_classes: self.classifier.own.clone(),
            data_settings: self.data_settings.to_toml(),
            body,
            preprocessing: self.preprocessing.clone(),
            architecture: members[0].architecture().clone(),
            shares: members.iter().map(|member| member.share).collect(),
            detector: self.detector.named.name.clone(),
            detector_settings: self.detector.named.settings.to_toml(),
            false_alarm_rate: self.false_alarm_rate,
            calibration: self.detector.calibration.clone(),
            common_features: self.common_features,
        };
        archive::save(path, &header, &tensors)
    }

    /// Reads a `.safetensors` file that [`Self::save`] wrote. Of the registry it needs only the model's detector.
    pub fn load(path: impl AsRef<Path>, registry: &Registry) -> Result<Self> {
        let path = path.as_ref();
        if path.is_dir() {
            return Err(Error::in_file(
                path,
                "is a folder, not a model; `fedken export` writes a run's model to a file",
            ));
        }
        if files::extension(path) == "onnx" {
            return Err(Error::in_file(path, "is for an ONNX runtime; fedken reads a model exported as .safetensors"));
        }
        Self::read(path, None, registry)
    }

    pub(crate) fn read(path: &Path, body: Option<Arc<Pretrained>>, registry: &Registry) -> Result<Self> {
        let (header, tensors) = archive::load(path)?;
        Self::assemble(header, &tensors, body, registry).map_err(|error| error.within(path.display()))
    }

    fn assemble(header: Header, tensors: &Tensors, body: Option<Arc<Pretrained>>, registry: &Registry) -> Result<Self> {
        let Header { classes, own_classes: own, preprocessing, false_alarm_rate, .. } = header;
        let sound = !header.shares.is_empty()
            && !own.is_empty()
            && own.iter().all(|&output| output < classes.len())
            && preprocessing.is_sound()
            && false_alarm_rate > 0.0
            && false_alarm_rate < 1.0;
        if !sound {
            refuse!("its header is damaged; export the model again");
        }
        let body = match (header.body, body) {
            (Body::None, _) => None,
            (Body::InRun, None) => refuse!("it lacks its frozen body; `fedken export` writes a whole model"),
            (Body::InRun, body) => body,
            (Body::Here(header), _) => Some(Arc::new(Pretrained::from_parts(&header, &archive::under(BODY, tensors))?)),
        };
        let member = |(index, &share): (usize, &f32)| {
            let tensors = archive::under(&index.to_string(), tensors);
            Ok(Network::from_tensors(&header.architecture, preprocessing.shape(), classes.len(), &tensors)?
                .with_share(share))
        };
        let classifier = Classifier {
            members: header.shares.iter().enumerate().map(member).collect::<Result<_>>()?,
            own,
            vote: Vote::from_tensors(&archive::under(VOTE, tensors)),
        };
        let settings = Config::parse(&header.detector_settings, "its detector's settings", Path::new(""))?;
        Ok(Self {
            client: header.client,
            classes,
            classifier,
            data_settings: Config::parse(&header.data_settings, "its data settings", Path::new(""))?,
            body,
            preprocessing,
            common_features: header.common_features,
            detector: Fitted {
                named: NamedDetector::find(&header.detector, &settings, registry)?,
                state: archive::under(DETECTOR, tensors),
                calibration: header.calibration,
            },
            false_alarm_rate,
            rounds: header.rounds,
        })
    }
}

//! Personalized federated learning, with models that say "unknown".
//!
//! Sites that cannot pool their labelled data each get a model of their own, and a calibrated
//! threshold for inputs that are none of their classes.
//!
//! ```no_run
//! use fedken::{Config, IfExists, Runtime};
//!
//! let runtime = Runtime::default();
//! let mut config = Config::open("sites")?;
//! config.set("training.rounds", "50");
//! let run = fedken::train(&config, "run", IfExists::Refuse, &runtime)?;
//! for answer in run.model("east", &runtime)?.predict(&["new-photos"], &runtime)?.predictions {
//!     println!("{}: {} (unknown: {:?})", answer.input, answer.label, answer.unknown);
//! }
//! # Ok::<(), fedken::Error>(())
//! ```
//!
//! [`method`] holds what is needed to add an algorithm, a regularizer, a detector or a model.
//!
//! What these pages show is kept in later releases. Hidden items serve the command and the Python package, and may change.

mod algorithm;
mod compare;
mod config;
mod data;
pub mod deployment;
mod engine;
mod evaluation;
mod federation;
mod model;
mod onnx;
mod registry;
mod report;
mod run;
mod runtime;
mod support;
#[cfg(test)]
mod testing;
mod unknown;

pub use compare::{Cell, Comparison, ComparisonRow, Grid, Spread, compare};
pub use config::{Config, preset, presets};
pub use data::{Skipped, datasets, fetch};
pub use evaluation::{
    Accuracies, Alone, ClassSummary, ClientFolds, ClientInfo, ClientSummary, Cost, DetectionMeasures, Folds,
    Prediction, Predictions, SiteModel, Summary,
};
pub use federation::Shared;
pub use registry::{Listing, Registry};
pub use report::{Samples, report};
#[doc(hidden)]
pub use run::{Demo, KernelSpeed, Speed, bench, demo};
pub use run::{Evaluation, IfExists, Inspection, Joined, Run, evaluate, inspect, train};
pub use runtime::{Event, Runtime};
pub use support::error::{Error, ErrorKind, Result};
pub use unknown::{FeatureDetector, Threshold, p_values};

/// All that a method is written with. The built-in ones import from here too.
pub mod method {
    pub use crate::algorithm::{
        Algorithm, Classes, ModelSpec, Outcome, Peer, Phase, Sharing, Site, Start, Step, Trained,
    };
    pub use crate::config::Options;
    pub use crate::engine::{Matrix, Optimizer, Tensors};
    pub use crate::model::{
        Activations, Architecture, Classifier, Kind, Layer, Learner, Model, Network, Role, Section, Shape,
    };
    pub use crate::registry::Method;
    pub use crate::support::random::Random;
    pub use crate::unknown::ClassGaussians;
    pub use crate::unknown::detector::{Detector, Evidence, Exchange, Fitting, Profile};
    pub use crate::unknown::regularizer::{
        ClientRound, Observation, Outliers, Regularizer, ServerRound, Term, uniformity_loss,
    };
}

//! Trained models at work: predicting, scoring them on test data, and the summary of a run.

mod by_class;
mod exam;
mod fitting;
mod intake;
mod material;
mod measures;
mod model_file;
mod prediction;
mod recalibration;
mod shared_features;
mod site_model;
mod standing;
mod summary;

pub use by_class::ClassSummary;
pub use exam::{Exam, UnknownSet};
pub use fitting::{Common, Fit, Fits, Fitted, ScoreGroups, Sums};
pub use intake::kept_settings;
pub use material::Material;
pub use measures::{Accuracies, DetectionMeasures, Tally};
pub use prediction::{Prediction, Predictions};
pub use site_model::SiteModel;
pub use standing::{Standing, Verdict};
pub use summary::{Alone, ClientFolds, ClientInfo, ClientSummary, Cost, Folds, Summary};

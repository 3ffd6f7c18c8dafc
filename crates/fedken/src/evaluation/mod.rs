//! Scoring models on test data and on unknown sets, and the summary of a run.

mod by_class;
mod details;
mod guarantee;
mod history;
mod measures;
mod standing;
mod summary;
mod tabulation;
mod test_sets;

pub use by_class::ClassSummary;
pub use details::{ClientDetails, CloudKind, Details, Portraits};
pub use guarantee::Guarantee;
pub use history::{History, Trace};
pub use measures::{Accuracies, DetectionMeasures};
pub use standing::{Standing, Verdict};
pub use summary::{Alone, ClientFolds, ClientInfo, ClientSummary, ClientTable, Cost, Folds, HoldoutSite, Summary};
pub use tabulation::{CLIENT_TABLE, Tabulation};
pub use test_sets::{TestSets, UnknownSet};

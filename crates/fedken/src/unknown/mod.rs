//! Telling unknown inputs from known ones: terms in training, scores after it, and thresholds.

mod calibration;
pub mod detector;
mod gaussian;
pub mod linear;
pub mod regularizer;
mod standalone;

pub use calibration::{Calibration, FEWEST_TO_BORROW, KnownScores, Threshold};
pub use detector::{Detector, NamedDetector};
pub use gaussian::ClassGaussians;
pub use regularizer::Regularizer;
pub use standalone::{FeatureDetector, p_values};

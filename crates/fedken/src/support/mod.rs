//! What every layer needs and none owns: errors, numbers, random streams, files, downloads, threads and wording.

pub mod decoding;
pub mod download;
pub mod error;
pub mod files;
pub mod memo;
pub mod monitor;
pub mod numbers;
pub mod parallel;
pub mod random;
pub mod spelling;
pub mod text;

//! The files of a run, and what binds them to it.

mod compact;
mod difference;
mod fingerprint;
mod folder;
mod lineage;
pub mod migration;
mod model_file;
mod models;
pub mod settings_file;

pub use fingerprint::Fingerprint;
pub use folder::{Folder, IfExists, Manifest, REPORT};
pub use lineage::Inheritance;
pub use models::{ModelReader, ModelWriter, StateFile};

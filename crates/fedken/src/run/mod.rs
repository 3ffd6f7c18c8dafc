//! The jobs that a user starts, and the folder that a run is kept in.

pub mod advice;
mod bench;
mod bench_kernels;
mod checkpoint;
mod demo;
mod dump;
mod evaluate;
mod fingerprint;
mod folder;
mod inspect;
mod job;
mod join;
mod shared;
mod stored;
#[cfg(test)]
mod tests;
mod train;
mod trial;

pub use bench::{Speed, bench};
pub use bench_kernels::KernelSpeed;
pub use demo::{Demo, demo};
pub use evaluate::{Evaluation, evaluate};
pub use fingerprint::Fingerprint;
pub use folder::{Folder, IfExists, REPORT};
pub use inspect::{Inspection, inspect};
pub use job::{Job, divide};
pub use join::{Joined, alone_at_site, divide_site};
pub use shared::SharedState;
pub use stored::Run;
pub use train::{Purpose, check_same_settings, train};

//! The two halves of a federation, which exchange nothing but byte messages, and the simulator
//! that drives them in one process.

mod aggregate;
mod agreement;
mod blueprint;
mod client;
mod declaration;
mod history;
mod lesson;
pub mod message;
mod server;
mod server_optimizer;
mod simulator;
#[cfg(test)]
mod tests;
mod training;

pub use aggregate::Aggregator;
pub use agreement::Agreement;
pub use blueprint::Blueprint;
pub use client::{Attendance, Client, OutlierSamples};
pub use declaration::Shared;
pub use history::{History, Trace};
pub use lesson::Lesson;
pub use server::{Inbox, Server};
pub use server_optimizer::ServerOptimizer;
pub use simulator::{Progress, Simulator};
pub use training::Training;

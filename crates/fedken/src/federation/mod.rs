//! A federation as one program of declared steps. A backend only carries them: the simulator, or a deployment.
//!
//! ```text
//! agree:   hello → count → columns
//! rounds:  train → validate, again and again
//! gather:  statistics → share → calibrate
//! finish
//! ```

mod agreeing;
mod backend;
mod latecomers;
mod participant;
mod program;
pub mod protected;
mod question;
mod roster;
mod server;
pub mod steps;

pub use backend::{Attendance, Backend, Receiver, Step};
pub use latecomers::Latecomers;
pub use participant::{Participant, Premises};
pub use program::{Gathered, Program, Progress};
pub use question::Question;
pub use roster::{Member, Presence, Roster};
pub use server::Server;

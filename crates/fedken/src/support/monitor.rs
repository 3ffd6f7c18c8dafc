//! Progress events from a job to its user, and the user's request to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result};

/// A progress event of a running job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A stage of the work began.
    #[non_exhaustive]
    Stage {
        /// The stage's name.
        name: String,
        /// The number of steps in the stage; zero if that is not known.
        steps: u64,
    },
    /// The stages that follow belong to this run of a comparison.
    Trial(String),
    /// The current run of a comparison finished, with this mean accuracy.
    Finished(Option<f64>),
    /// This many more steps of the current stage are done.
    Advanced(u64),
    /// The mean validation accuracy of the clients, just measured.
    Validated(f64),
    /// Something that the user should know.
    Note(String),
}

pub struct Monitor {
    pub listener: Box<dyn Fn(Event) + Send + Sync>,
    pub stop: Arc<AtomicBool>,
}

impl Default for Monitor {
    fn default() -> Self {
        Self { listener: Box::new(|_| {}), stop: Arc::default() }
    }
}

impl Monitor {
    pub fn check_stop(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// A monitor that shares this one's stop flag, and drops all events.
    pub fn quiet(&self) -> Self {
        Self { stop: self.stop.clone(), ..Self::default() }
    }

    pub fn emit(&self, event: Event) {
        (self.listener)(event);
    }

    pub fn stage(&self, name: &str, steps: usize) {
        self.emit(Event::Stage { name: name.to_owned(), steps: steps as u64 });
    }

    /// Counts one step, and fails if the job should stop.
    pub fn advance(&self) -> Result<()> {
        self.emit(Event::Advanced(1));
        self.check_stop()
    }

    pub fn tell(&self, notes: &[String]) {
        notes.iter().for_each(|note| self.emit(Event::Note(super::text::printable(note))));
    }
}

//! What a job runs with, apart from its settings.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::engine::Device;
use crate::model::{Pretrained, WeightSource};
use crate::{Error, Registry, Result};

/// News from a running job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A stage of the work began.
    #[non_exhaustive]
    Stage {
        /// What it does.
        name: String,
        /// How many steps it has; zero if that is not known.
        steps: u64,
    },
    /// The stages that follow belong to this run of a comparison.
    Trial(String),
    /// So many more steps of the stage are done.
    Advanced(u64),
    /// The mean validation accuracy of the clients, just measured.
    Validated(f64),
    /// Something that the user should know.
    Note(String),
}

/// The methods, the threads and the listener of a job, and its stop signal.
pub struct Runtime {
    pub(crate) registry: Registry,
    pub(crate) device: Device,
    threads: usize,
    listener: Box<dyn Fn(Event) + Send + Sync>,
    stop: Arc<AtomicBool>,
    /// By source and image size. A comparison asks for the same weights many times.
    loaded: Mutex<BTreeMap<(WeightSource, usize), Arc<Pretrained>>>,
}

impl Default for Runtime {
    fn default() -> Self {
        Self::new(Registry::default())
    }
}

impl Runtime {
    /// A silent runtime on all cores.
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            device: Device::default(),
            threads: 0,
            listener: Box::new(|_| {}),
            stop: Arc::default(),
            loaded: Mutex::default(),
        }
    }

    /// Uses so many threads, or one per core for zero. Results do not depend on it.
    #[must_use]
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Trains on `cpu`, or on `wgpu` or `cuda` if this crate was built with that feature and the machine has one.
    pub fn with_device(self, name: &str) -> Result<Self> {
        Ok(Self { device: Device::open(name)?, ..self })
    }

    /// Reports progress and notes to `listener`.
    #[must_use]
    pub fn with_listener(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Box::new(listener), ..self }
    }

    /// A flag that, once set, ends the job with [`ErrorKind::Interrupted`](crate::ErrorKind).
    pub fn stop_signal(&self) -> Arc<AtomicBool> {
        self.stop.clone()
    }

    /// Its methods.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Runs a job on this runtime's threads.
    pub(crate) fn install<T: Send>(&self, job: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads).build();
        pool.map_err(|error| Error::system(format!("cannot start threads ({error}); ask for fewer")))?.install(job)
    }

    pub(crate) fn pretrained(&self, source: &WeightSource, image_size: usize) -> Result<Arc<Pretrained>> {
        let (mut loaded, key) =
            (self.loaded.lock().unwrap_or_else(PoisonError::into_inner), (source.clone(), image_size));
        if !loaded.contains_key(&key) {
            loaded.insert(key.clone(), Arc::new(source.load(image_size, self)?));
        }
        Ok(loaded[&key].clone())
    }

    pub(crate) fn check_stop(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Error::interrupted()) } else { Ok(()) }
    }

    pub(crate) fn emit(&self, event: Event) {
        (self.listener)(event);
    }

    pub(crate) fn stage(&self, name: &str, steps: usize) {
        self.emit(Event::Stage { name: name.to_owned(), steps: steps as u64 });
    }

    /// Counts one step, and fails if the job should stop.
    pub(crate) fn advance(&self) -> Result<()> {
        self.emit(Event::Advanced(1));
        self.check_stop()
    }

    /// Hands notes to the listener.
    #[doc(hidden)]
    pub fn tell(&self, notes: &[String]) {
        notes.iter().for_each(|note| self.emit(Event::Note(note.clone())));
    }
}

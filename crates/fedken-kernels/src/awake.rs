//! Keeping threads awake from one kernel to the next.
//!
//! Rayon puts a thread to sleep after some microseconds without work. A step of training has dozens of longer gaps,
//! and waking a thread after each takes about as long as a small kernel.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rayon::Yield;

/// A thread that has found no work for so long may sleep.
const PATIENCE: Duration = Duration::from_micros(500);

thread_local! {
    /// Whether this thread is in [`join`] or already polls for jobs, so that more polling would only delay it.
    static IS_ENGAGED: Cell<bool> = const { Cell::new(false) };
}

/// [`rayon::join`], after which the thread that took `b` keeps polling for jobs.
pub(crate) fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    let (_engaged, is_done) = (Engaged::start(), AtomicBool::new(false));
    rayon::join(
        || {
            let result = a();
            help_until(|| is_done.load(Ordering::Relaxed));
            result
        },
        || {
            let result = b();
            is_done.store(true, Ordering::Relaxed);
            linger();
            result
        },
    )
}

/// Keeps polling for jobs. That is spawned as a job of its own, since [`join`] waits for the present one to end.
fn linger() {
    if IS_ENGAGED.get() {
        return;
    }
    rayon::spawn(|| {
        if !IS_ENGAGED.get() {
            let _engaged = Engaged::start();
            help_until(|| false);
        }
    });
}

/// Takes the pool's jobs until `is_done`, or until none has come for a while.
fn help_until(is_done: impl Fn() -> bool) {
    let mut last_job = Instant::now();
    while !is_done() && last_job.elapsed() < PATIENCE {
        match rayon::yield_now() {
            Some(Yield::Executed) => last_job = Instant::now(),
            // Another process may have a use for the core.
            _ => std::thread::yield_now(),
        }
    }
}

/// A guard that sets `IS_ENGAGED`, and holds the value to restore.
struct Engaged(bool);

impl Engaged {
    fn start() -> Self {
        Self(IS_ENGAGED.replace(true))
    }
}

impl Drop for Engaged {
    fn drop(&mut self) {
        IS_ENGAGED.set(self.0);
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[test]
    fn a_thread_that_has_helped_ends_with_its_pool() {
        let (ending, ended) = mpsc::channel();
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(2).exit_handler(move |index| ending.send(index).unwrap());
        let (pool, meeting) = (pool.build().unwrap(), Barrier::new(2));
        let meet = || (meeting.wait(), rayon::current_thread_index()).1;
        let (first, second) = pool.install(|| join(meet, meet));
        assert_ne!(first, second);
        drop(pool);
        assert_eq!(ended.iter().count(), 2);
    }

    #[test]
    fn a_panic_of_the_helper_reaches_the_caller() {
        let (pool, meeting) = (rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap(), Barrier::new(2));
        let fail = || {
            meeting.wait();
            panic!("in the helper")
        };
        pool.install(|| {
            let panic = catch_unwind(AssertUnwindSafe(|| join(|| meeting.wait(), fail))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"in the helper"));
            assert!(!IS_ENGAGED.get());
        });
    }
}

//! Parallel work whose results arrive in a fixed order.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use fedken_kernels::{Busy, shared, spare_threads};
use rayon::iter::{ParallelBridge, ParallelIterator};

use crate::Result;

/// Runs `work` on the items in parallel, and hands the results to `collect` in the items' order. Sums are then the same
/// on any number of threads, and only results that finish early are buffered. The error returned is that of the first
/// item to fail.
pub fn in_order<T: Send, R: Send>(
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<R> + Sync,
    collect: impl FnMut(R) -> Result<()> + Send,
) -> Result<()> {
    let queue = Mutex::new((BTreeMap::new(), 0, collect, Ok(())));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let _ = items.enumerate().par_bridge().try_for_each(|(index, item)| {
        let (_busy, result) = (Busy::start(), work(item));
        let (early, next, collect, outcome) = &mut *lock();
        early.insert(index, result);
        while outcome.is_ok()
            && let Some(result) = early.remove(next)
        {
            *outcome = result.and_then(&mut *collect);
            *next += 1;
        }
        outcome.is_ok().then_some(())
    });
    lock().3.clone()
}

/// [`in_order`], keeping every result.
pub fn map<T: Send, R: Send>(
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut results = Vec::new();
    in_order(items, work, |result| {
        results.push(result);
        Ok(())
    })?;
    Ok(results)
}

/// `work` on each item, with the help of any spare threads. The results are in order.
pub fn helped<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    shared(items.into_iter().collect(), if spare_threads() == 0 { 1 } else { usize::MAX }, work)
}

//! Lending a kernel the threads of the current pool that have nothing else to do.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::awake::join;

/// Visiting fewer values than this is not worth handing to another thread.
const FEWEST_VALUES: usize = 1 << 14;
/// Cores differ in speed, so work is cut finer than there are threads, and one that is ahead takes another's parts.
const PARTS_PER_THREAD: usize = 4;
/// Multiplications that take about as long as visiting one value.
pub(crate) const PRODUCTS_PER_VALUE: usize = 32;

/// The number of busy threads. Concurrent jobs in one process count each other's, which only costs them speed.
static BUSY: AtomicUsize = AtomicUsize::new(0);

/// A guard that counts one of the pool's threads as busy while it lives.
#[derive(Debug)]
pub struct Busy(());

impl Busy {
    /// Counts the calling thread as busy.
    pub fn start() -> Self {
        BUSY.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The threads that can help the caller just now. Outside a pool there are none.
pub fn spare_threads() -> usize {
    rayon::current_thread_index()
        .map_or(0, |_| rayon::current_num_threads().saturating_sub(BUSY.load(Ordering::Relaxed).max(1)))
}

/// The threads, with the caller's, that are worth using for work as long as visiting `values`.
pub(crate) fn threads_for(values: usize) -> usize {
    1 + spare_threads().min(values / FEWEST_VALUES)
}

/// The number of parts for work as long as visiting `values`, if a part costs little to set up.
pub(crate) fn parts_for(values: usize) -> usize {
    match threads_for(values) {
        1 => 1,
        threads => (threads * PARTS_PER_THREAD).min(1 + values / FEWEST_VALUES),
    }
}

/// Runs both, side by side if a thread is spare and the work of each takes as long as `products` multiplications.
pub fn both<A: Send, B: Send>(products: usize, a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    if threads_for(products / PRODUCTS_PER_VALUE) > 1 { join(a, b) } else { (a(), b()) }
}

/// Maps `items` through `work` in order, in at most `parts` jobs. A thread takes adjacent items, so it finds in its
/// cache what it wrote in the last kernel.
pub fn shared<T: Send, R: Send>(items: Vec<T>, parts: usize, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    in_halves(items, parts, &work)
}

fn in_halves<T: Send, R: Send>(mut items: Vec<T>, parts: usize, work: &(impl Fn(T) -> R + Sync)) -> Vec<R> {
    let parts = parts.min(items.len());
    if parts <= 1 {
        return items.into_iter().map(work).collect();
    }
    let half = parts / 2;
    let later = items.split_off((items.len() * half).div_ceil(parts));
    let (mut results, more) = join(|| in_halves(items, half, work), || in_halves(later, parts - half, work));
    results.extend(more);
    results
}

#[cfg(test)]
mod tests {
    use crate::testing::Random;
    use crate::{Conv, Dense, Dropout, InstructionSet, Norm, Window, channel_statistics};

    /// Every kernel of training, on a batch that is large enough to be shared and does not divide evenly.
    fn results() -> Vec<Vec<f32>> {
        let (set, random, batch, mut results) = (InstructionSet::best(), &mut Random::new(1), 37, Vec::new());
        for (inputs, size, stride) in [(16, 3, 1), (16, 5, 1), (3, 5, 1), (3, 11, 4)] {
            let window = Window { size, stride, padding: 1 };
            let conv = Conv { set, height: 22, width: 23, inputs, outputs: 19, window };
            let [input, weight, bias] =
                [batch * conv.input_len(), size * size * inputs * 19, 19].map(|len| random.noise(len));
            let output = conv.forward(&input, &weight, &bias);
            results.extend([conv.input_gradient(&weight, &output), conv.weight_gradient(&input, &output), output]);
        }
        let [input, gamma] = [batch * 22 * 23 * 19, 19].map(|len| random.noise(len));
        let statistics = channel_statistics(set, &input, 19);
        for pool in [None, Some(Window { size: 3, stride: 2, padding: 0 })] {
            let norm = Norm { set, height: 22, width: 23, channels: 19, relu: true, pool };
            let output = norm.forward(&input, &statistics, &gamma, &gamma);
            let found = norm.backward((&input, &output.winners), (&statistics, true), (&gamma, &gamma), &output.values);
            results.extend([output.values, found.input, found.gamma, found.beta]);
        }
        let (dense, weight) = (Dense { set, inputs: 22 * 23 * 19, outputs: 19 }, random.noise(22 * 23 * 19 * 19));
        let output = dense.forward(&input, &weight, &gamma);
        results.extend([dense.input_gradient(&weight, &output), output]);
        results.push(Dropout { set, rate: 0.3, key: [1, 2] }.apply(&input));
        results
    }

    #[test]
    fn any_cut_gives_each_result_once_and_in_order() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        for (len, parts) in (0..20).flat_map(|len| [1, 2, 3, 7, usize::MAX].map(|parts| (len, parts))) {
            let found = pool.install(|| super::shared((0..len).collect(), parts, |item| 2 * item));
            assert_eq!(found, (0..2 * len).step_by(2).collect::<Vec<_>>(), "{parts} parts");
        }
    }

    #[test]
    fn the_number_of_threads_changes_no_bit() {
        let alone = results();
        for threads in [2, 5] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            assert_eq!(pool.install(super::spare_threads), threads - 1);
            assert!(pool.install(results) == alone, "{threads} threads");
        }
    }
}

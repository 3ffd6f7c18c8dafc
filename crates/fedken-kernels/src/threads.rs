//! Lending a kernel the threads of the current pool that have nothing else to do.

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

/// Visiting fewer values than this is done before another thread would wake.
const FEWEST_VALUES: usize = 1 << 16;
/// Multiplications that take about as long as visiting one value.
pub(crate) const PRODUCTS_PER_VALUE: usize = 32;

/// Jobs side by side in one process count each other's threads, which only costs them speed.
static BUSY: AtomicUsize = AtomicUsize::new(0);

/// While it lives, one of the pool's threads has work of its own.
#[derive(Debug)]
pub struct Busy(());

impl Busy {
    /// Counts the calling thread.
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

/// Runs both, side by side if a thread is spare and the work of each takes as long as `products` multiplications.
pub fn both<A: Send, B: Send>(products: usize, a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    if threads_for(products / PRODUCTS_PER_VALUE) > 1 { rayon::join(a, b) } else { (a(), b()) }
}

/// `work` on each item, in order. A thread takes adjacent items, so it finds in its cache what it wrote in the last kernel.
pub(crate) fn shared<T: Send, R: Send>(items: Vec<T>, threads: usize, work: impl Fn(T) -> R + Send + Sync) -> Vec<R> {
    if threads == 1 {
        return items.into_iter().map(work).collect();
    }
    items.into_par_iter().map(work).collect()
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
    fn the_number_of_threads_changes_no_bit() {
        let alone = results();
        for threads in [2, 5] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            assert_eq!(pool.install(super::spare_threads), threads - 1);
            assert!(pool.install(results) == alone, "{threads} threads");
        }
    }
}

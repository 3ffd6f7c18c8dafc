//! Arithmetic without memory traffic, for measuring the processor's peak.

use std::hint::black_box;

use pulp::{Simd, WithSimd};

use crate::InstructionSet;

impl InstructionSet {
    /// Runs about this many floating-point operations as independent FMAs in registers, for
    /// measuring the processor's peak; returns the exact count done.
    pub fn spin(self, operations: u64) -> u64 {
        self.run(Spin(operations))
    }
}

struct Spin(u64);

impl WithSimd for Spin {
    type Output = u64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> u64 {
        // Enough chains to hide an FMA's latency, and few enough for the registers. The compiler
        // packs the portable ones four to a vector, as it does in the kernels.
        match S::F32_LANES {
            1 => self.run::<S, 48>(simd),
            8 => self.run::<S, 12>(simd),
            _ => self.run::<S, 24>(simd),
        }
    }
}

impl Spin {
    #[inline(always)]
    fn run<S: Simd, const CHAINS: usize>(self, simd: S) -> u64 {
        let per_round = (2 * CHAINS * S::F32_LANES) as u64;
        let rounds = self.0.div_ceil(per_round);
        // Each chain settles at 2, far from overflow and from subnormal numbers.
        let (half, one) = black_box((simd.splat_f32s(0.5), simd.splat_f32s(1.0)));
        let mut chains = black_box([one; CHAINS]);
        for _ in 0..rounds {
            for chain in &mut chains {
                *chain = simd.mul_add_e_f32s(*chain, half, one);
            }
        }
        black_box(chains);
        rounds * per_round
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn about_the_requested_operations_are_done() {
        for set in InstructionSet::available() {
            assert_eq!(set.spin(0), 0);
            assert!((100_000..101_000).contains(&set.spin(100_000)));
        }
    }
}

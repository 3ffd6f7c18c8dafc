//! The one loop behind every transform: a formula, applied along runs of adjacent values.

use pulp::{Simd, WithSimd};

use super::formulas::Formula;

/// An outer loop of a sweep: its count, and its steps in the sources and the target.
#[derive(Clone, Copy)]
pub struct Repeat {
    pub count: usize,
    pub source_step: usize,
    pub target_step: usize,
}

impl Repeat {
    pub const ONCE: Self = Self { count: 1, source_step: 0, target_step: 0 };
}

/// For each `i < len`, maps the values `sources[_][i]` to the values `target[_ · spacing + i]`.
pub struct Sweep<'a, F, const FROM: usize, const TO: usize> {
    pub formula: F,
    pub sources: [&'a [f32]; FROM],
    pub target: &'a mut [f32],
    pub spacing: usize,
    pub len: usize,
    /// The outer loops, outermost first.
    pub repeats: [Repeat; 2],
}

/// Sources that begin `spacing` apart.
pub fn spaced<const COUNT: usize>(values: &[f32], spacing: usize) -> [&[f32]; COUNT] {
    std::array::from_fn(|index| &values[index * spacing..])
}

impl<F: Formula<FROM, TO>, const FROM: usize, const TO: usize> WithSimd for Sweep<'_, F, FROM, TO> {
    type Output = ();

    #[inline(always)]
    #[allow(unsafe_code)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { formula, sources, target, spacing, len, repeats: [outer, inner] } = self;
        assert!(outer.count > 0 && inner.count > 0);
        let source_end = (outer.count - 1) * outer.source_step + (inner.count - 1) * inner.source_step + len;
        let target_end = (outer.count - 1) * outer.target_step + (inner.count - 1) * inner.target_step + len;
        assert!(sources.iter().all(|source| source_end <= source.len()));
        assert!((TO - 1) * spacing + target_end <= target.len());

        let whole = len - len % S::F32_LANES;
        let mut values = [simd.splat_f32s(0.0); FROM];
        for turn in 0..outer.count {
            for run in 0..inner.count {
                let from = turn * outer.source_step + run * inner.source_step;
                let to = turn * outer.target_step + run * inner.target_step;
                for vector in 0..len / S::F32_LANES {
                    let at = vector * S::F32_LANES;
                    for (value, source) in values.iter_mut().zip(sources) {
                        // SAFETY: the vector ends within `source_end`, which is asserted above.
                        // Checking each read and write instead slows a whole convolution by a tenth.
                        *value = unsafe { source.as_ptr().add(from + at).cast::<S::f32s>().read_unaligned() };
                    }
                    for (index, result) in formula.apply(simd, values).into_iter().enumerate() {
                        let place = target.as_mut_ptr().wrapping_add(index * spacing + to + at).cast::<S::f32s>();
                        // SAFETY: `index < TO`, and the vector at `to + at` ends within `target_end`,
                        // so the last assertion above covers it.
                        unsafe {
                            place.write_unaligned(if F::ADDS {
                                simd.add_f32s(result, place.read_unaligned())
                            } else {
                                result
                            });
                        }
                    }
                }
                if whole < len {
                    for (value, source) in values.iter_mut().zip(sources) {
                        *value = simd.partial_load_f32s(&source[from + whole..from + len]);
                    }
                    for (index, result) in formula.apply(simd, values).into_iter().enumerate() {
                        let place = &mut target[index * spacing + to..][whole..len];
                        let result =
                            if F::ADDS { simd.add_f32s(result, simd.partial_load_f32s(place)) } else { result };
                        simd.partial_store_f32s(place, result);
                    }
                }
            }
        }
    }
}

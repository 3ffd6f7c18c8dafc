//! Normalizing each row by its own mean and variance.

use pulp::{Simd, WithSimd};

use super::Rows;
use crate::InstructionSet;

/// A layer norm with its weights.
pub struct LayerNorm {
    /// The instruction set that the kernel uses.
    pub set: InstructionSet,
    /// The learned scale of each column.
    pub scale: Vec<f32>,
    /// The learned shift of each column.
    pub shift: Vec<f32>,
    /// The constant that is added to the variance.
    pub epsilon: f32,
}

impl LayerNorm {
    /// Normalizes each row of `input`. `output` gets as many rows.
    pub fn apply(&self, input: &Rows, output: &mut Rows) {
        assert!([input.width, output.width, self.shift.len()] == [self.scale.len(); 3]);
        output.count = input.count;
        self.set.run(Normalize(self, input, output));
    }
}

struct Normalize<'a>(&'a LayerNorm, &'a Rows, &'a mut Rows);

impl WithSimd for Normalize<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(LayerNorm { scale, shift, epsilon, .. }, input, output) = self;
        for index in 0..input.count {
            let (row, count) = (input.row(index), input.width as f32);
            let (vectors, rest) = S::as_simd_f32s(row);
            let [mut sums, mut squares] = [simd.splat_f32s(0.0); 2];
            for &vector in vectors {
                sums = simd.add_f32s(sums, vector);
            }
            let mean = (simd.reduce_sum_f32s(sums) + rest.iter().sum::<f32>()) / count;
            for &vector in vectors {
                let centered = simd.sub_f32s(vector, simd.splat_f32s(mean));
                squares = simd.mul_add_e_f32s(centered, centered, squares);
            }
            let squares = simd.reduce_sum_f32s(squares) + rest.iter().map(|value| (value - mean).powi(2)).sum::<f32>();
            let factor = (squares / count + epsilon).sqrt().recip();
            for (((to, value), scale), shift) in output.row_mut(index).iter_mut().zip(row).zip(scale).zip(shift) {
                *to = (value - mean) * factor * scale + shift;
            }
        }
    }
}

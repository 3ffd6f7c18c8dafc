//! A dense layer in 8 bits. Four bytes take the place of one float, so the product is the same loop.
//!
//! A few inputs of a transformer are far larger than the rest. Each group of inputs therefore has a scale of its own,
//! in every row and for every output.

use std::arch::x86_64::{_mm256_cvtepi32_ps, _mm256_dpbusd_avx_epi32, _mm512_cvtepi32_ps, _mm512_dpbusd_epi32};

use bytemuck::cast;
use pulp::Simd;
use pulp::x86::{V3, V4};

use super::Rows;
use super::functions::ROUNDER;
use super::linear::Pass;
use super::tile::{Arithmetic, ROWS, read, rows_from, tile};
use crate::lanes::pieces;
use crate::planes::Planes;

const GROUP: usize = 128;

/// The quantization scales of a layer's weights, by group of inputs and then by output.
pub struct Scales {
    /// The value of one quantization step of a weight.
    steps: Vec<f32>,
    /// The sum of the rounded weights.
    totals: Vec<f32>,
}

/// Quantizes weights into a 32-bit word for each four inputs and each output. The scales cover `padded` outputs.
pub fn quantize_weights(weight: &[f32], [inputs, outputs]: [usize; 2], padded: usize) -> (Vec<f32>, Scales) {
    let (mut words, count) = (vec![0.0_f32; inputs.div_ceil(4) * outputs], inputs.div_ceil(GROUP) * padded);
    let (bytes, mut steps, mut totals) = (bytemuck::cast_slice_mut(&mut words), vec![0.0; count], vec![0.0; count]);
    for ((rows, steps), totals) in pieces(0..inputs, GROUP).zip(steps.chunks_mut(padded)).zip(totals.chunks_mut(padded))
    {
        let row = |input: usize| &weight[input * outputs..][..outputs];
        for input in rows.clone() {
            steps.iter_mut().zip(row(input)).for_each(|(step, value)| *step = f32::max(*step, value.abs() / 127.0));
        }
        for input in rows {
            for (output, value) in row(input).iter().enumerate() {
                let rounded = (value / steps[output] + ROUNDER - ROUNDER) as i8;
                bytes[(input / 4 * outputs + output) * 4 + input % 4] = rounded;
                totals[output] += f32::from(rounded) * steps[output];
            }
        }
    }
    (words, Scales { steps, totals })
}

/// Quantizes rows to unsigned bytes, and returns their step and zero point by tile, by group and by row.
#[inline(always)]
fn quantize_rows<S: Simd>(simd: S, input: &Rows) -> (Planes, Vec<[f32; 2]>) {
    let mut words = Planes::new(input.count, input.width.div_ceil(4));
    let groups = input.width.div_ceil(GROUP);
    let mut ranges = vec![[0.0; 2]; input.count.next_multiple_of(ROWS) * groups];
    for row in 0..input.count {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(words.at_mut(row));
        for (group, (values, bytes)) in input.row(row).chunks(GROUP).zip(bytes.chunks_mut(GROUP)).enumerate() {
            let ((vectors, rest), [mut lows, mut highs]) = (S::as_simd_f32s(values), [simd.splat_f32s(values[0]); 2]);
            for &vector in vectors {
                (lows, highs) = (simd.min_f32s(lows, vector), simd.max_f32s(highs, vector));
            }
            let low = rest.iter().copied().fold(simd.reduce_min_f32s(lows), f32::min);
            let span = (rest.iter().copied().fold(simd.reduce_max_f32s(highs), f32::max) - low).max(1e-20);
            let factor = 255.0 / span;
            for (byte, value) in bytes.iter_mut().zip(values) {
                *byte = (value - low).mul_add(factor, ROUNDER).to_bits() as u8;
            }
            ranges[(row / ROWS * groups + group) * ROWS + row % ROWS] = [span / 255.0, low];
        }
    }
    (words, ranges)
}

trait Bytes<S: Simd>: Arithmetic<S> {
    fn to_floats(self, sum: S::f32s) -> S::f32s;
}

#[inline(always)]
fn run<S: Simd, const VECTORS: usize>(mut pass: Pass, scales: &Scales, simd: S, bytes: impl Bytes<S>) {
    let (layer, count, width) = (pass.layer, pass.input.count, VECTORS * S::F32_LANES);
    let ((words, ranges), groups) = (quantize_rows(simd, pass.input), layer.inputs.div_ceil(GROUP));
    for panel in 0..layer.bias.len() / width {
        let mut ahead = pass.ahead(panel, width);
        for first in (0..count).step_by(ROWS) {
            let mut results = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
            for (group, terms) in pieces(0..layer.inputs.div_ceil(4), GROUP / 4).enumerate() {
                let ranges = &ranges[(first / ROWS * groups + group) * ROWS..][..ROWS];
                let left = rows_from(&words, first, count, terms.start);
                let right = (&layer.panels.at(panel)[terms.start * width..], width);
                let sums = tile::<S, VECTORS>((simd, bytes), left, right, terms.len(), Some(&mut ahead));
                let at = group * layer.bias.len() + panel * width;
                let (steps, totals) =
                    (read::<S, VECTORS>(&scales.steps[at..]), read::<S, VECTORS>(&scales.totals[at..]));
                for (row, (results, sums)) in results.iter_mut().zip(&sums).enumerate() {
                    let [step, low] = ranges[row];
                    for (index, result) in results.iter_mut().enumerate() {
                        let sum = simd.mul_f32s(bytes.to_floats(sums[index]), steps[index]);
                        *result = simd.mul_add_e_f32s(sum, simd.splat_f32s(step), *result);
                        *result = simd.mul_add_e_f32s(totals[index], simd.splat_f32s(low), *result);
                    }
                }
            }
            pass.store(simd, results, first, panel * width);
        }
    }
}

/// A token that proves the VNNI instructions: it is made only within a function that has them.
#[derive(Clone, Copy)]
struct Vnni;

macro_rules! for_instruction_set {
    ($name:ident, $simd:ty, $vectors:literal, $features:literal, $dot:ident, $convert:ident) => {
        #[allow(unsafe_code)]
        impl Arithmetic<$simd> for Vnni {
            #[inline(always)]
            fn mul_add(
                self,
                _: $simd,
                factor: <$simd as Simd>::f32s,
                line: <$simd as Simd>::f32s,
                sum: <$simd as Simd>::f32s,
            ) -> <$simd as Simd>::f32s {
                // SAFETY: a `Vnni` is made only in the function below, which has this instruction.
                cast(unsafe { $dot(cast(sum), cast(factor), cast(line)) })
            }
        }

        #[allow(unsafe_code)]
        impl Bytes<$simd> for Vnni {
            #[inline(always)]
            fn to_floats(self, sum: <$simd as Simd>::f32s) -> <$simd as Simd>::f32s {
                // SAFETY: a `Vnni` is made only in a function that has this instruction.
                cast(unsafe { $convert(cast(sum)) })
            }
        }

        #[target_feature(enable = $features)]
        fn $name(pass: Pass, scales: &Scales, simd: $simd) {
            run::<$simd, $vectors>(pass, scales, simd, Vnni);
        }
    };
}
for_instruction_set!(wide, V4, 4, "avx512vnni,avx512bw,avx512dq,avx512vl", _mm512_dpbusd_epi32, _mm512_cvtepi32_ps);
for_instruction_set!(narrow, V3, 2, "avxvnni,fma", _mm256_dpbusd_avx_epi32, _mm256_cvtepi32_ps);

#[allow(unsafe_code)]
pub fn apply(pass: Pass, scales: &Scales) {
    assert!(pass.layer.set.multiplies_bytes());
    match (pass.layer.set.lanes(), V4::try_new(), V3::try_new()) {
        // SAFETY: the assertion found VNNI for this width, and a `V4` proves the other instructions.
        (16, Some(simd), _) => unsafe { wide(pass, scales, simd) },
        // SAFETY: the assertion found VNNI for this width, and a `V3` proves the other instructions.
        (8, _, Some(simd)) => unsafe { narrow(pass, scales, simd) },
        _ => unreachable!("only these multiply bytes"),
    }
}

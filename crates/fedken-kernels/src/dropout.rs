//! Dropout whose mask is a hash of each value's place, so that the backward pass need not store it.

use crate::InstructionSet;
use crate::filling::by_rows;
use crate::lanes::pieces;
use crate::threads::parts_for;
use crate::update::Vectorized;

/// One draw of a dropout mask.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    /// The instruction set that the kernel uses.
    pub set: InstructionSet,
    /// The share of the values that is dropped.
    pub rate: f32,
    /// Random bits that choose the mask.
    pub key: [u32; 2],
}

impl Dropout {
    /// Zeroes the dropped values and scales up the others. Applied to a gradient, this is the backward pass.
    pub fn apply(self, values: &[f32]) -> Vec<f32> {
        let (cut, scale) = ((f64::from(self.rate) * 2_f64.powi(32)) as u32, (1.0 - self.rate).recip());
        let [result] = by_rows(values.len(), [1], parts_for(values.len()), |places, [result]| {
            self.set.run(Vectorized(
                #[inline(always)]
                || {
                    let (mut block, key, scale) = ([0.0; 1024], self.key, scale.to_bits());
                    for places in pieces(places, block.len()) {
                        let (first, values) = (places.start as u32, &values[places]);
                        for (index, (kept, value)) in block.iter_mut().zip(values).enumerate() {
                            let draw = mix(mix((first + index as u32) ^ key[0]) ^ key[1]);
                            // Under AVX2 an `if` here becomes a branch, which costs a third of a step of `wrn-40-2`.
                            *kept = value * f32::from_bits(scale & u32::from(draw >= cut).wrapping_neg());
                        }
                        result.extend(&block[..values.len()]);
                    }
                },
            ));
        });
        result
    }
}

/// The last step of MurmurHash3, in which each bit affects all.
#[inline(always)]
fn mix(bits: u32) -> u32 {
    let bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
    let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_drops_the_same_values_and_scales_the_rest() {
        let values: Vec<f32> = (1..=10_007).map(|value| value as f32).collect();
        let apply = |set| Dropout { set, rate: 0.75, key: [3, 4] }.apply(&values);
        let result = apply(InstructionSet::best());
        assert!(result.iter().zip(&values).all(|(&kept, value)| kept == 0.0 || kept == 4.0 * value));
        // A quarter of the values are kept, within four standard deviations.
        assert!(result.iter().filter(|&&kept| kept != 0.0).count().abs_diff(2502) < 174);
        assert!(InstructionSet::available().into_iter().all(|set| apply(set) == result));
    }
}

//! Data augmentation: random flips, shifts and rotations of training images.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Pixels;
use crate::Result;
use crate::data::{Images, Inputs};
use crate::engine::Matrix;
use crate::support::parallel::helped;
use crate::support::random::Random;

const LARGEST_TURN: f64 = std::f64::consts::PI / 6.0;

/// A class with fewer samples than this is too small for the test of mirror symmetry.
const FEWEST_TO_JUDGE: usize = 30;
/// Chance alone gives an asymmetry near 1, and a real one grows with the number of samples.
const LARGEST_ASYMMETRY: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Augment {
    /// Mirror half of the images.
    pub flip: bool,
    /// Mirror half of the images, but only at clients whose classes look the same in a mirror.
    pub flip_if_symmetric: bool,
    /// Shift by up to an eighth of the side: the usual 4 pixels of 32.
    pub crop: bool,
    /// Turn by up to 30° either way.
    pub rotate: bool,
}

/// The augmentation drawn for one image.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Change {
    flip: bool,
    /// The shift in pixels, down and to the right.
    shift: [isize; 2],
    angle: f64,
}

impl Change {
    /// The augmented image. Pixels from beyond the edge are black.
    pub fn apply(self, image: &[u8], side: usize) -> Cow<'_, [u8]> {
        if self == Self::default() {
            return Cow::Borrowed(image);
        }
        Cow::Owned(transform(image, side, self.flip, self.shift, self.angle))
    }
}

impl Augment {
    /// Decides on flipping for one client, from its training samples and their classes.
    pub fn settled(self, inputs: &Inputs, samples: &[(usize, usize)]) -> Result<Self> {
        let Inputs::Images(images) = inputs else { return Ok(Self::default()) };
        Ok(Self { flip: self.flip || (self.flip_if_symmetric && is_symmetric(images, samples)?), ..self })
    }

    pub fn draw(self, side: usize, random: &mut Random) -> Change {
        let flip = self.flip && random.below(2) == 1;
        let reach = if self.crop { side.div_ceil(8) } else { 0 };
        let shift = [(); 2].map(|()| random.below(2 * reach + 1) as isize - reach as isize);
        Change { flip, shift, angle: if self.rotate { (2.0 * random.uniform() - 1.0) * LARGEST_TURN } else { 0.0 } }
    }

    /// Augments a batch of preprocessed images, on the device that holds it.
    pub fn apply_to_batch(self, batch: &Matrix, pixels: &Pixels, random: &mut Random) -> Matrix {
        let side = pixels.framing.image_size;
        let changes = (0..batch.rows()).flat_map(|_| {
            let Change { flip, shift: [down, right], angle } = self.draw(side, random);
            [if flip { -1.0 } else { 1.0 }, down as f32, right as f32, angle.cos() as f32, angle.sin() as f32]
        });
        let changes = Matrix::new(batch.rows(), 5, changes.collect());
        let black = Matrix::row((0..3).map(|channel| -pixels.mean[channel] / pixels.deviation[channel]).collect());
        if self.flip || self.crop || self.rotate { batch.transformed(side, &changes, &black) } else { batch.clone() }
    }
}

/// Whether some class is large enough to judge, and no such class's mean image differs from its mirror
/// image by much more than chance.
fn is_symmetric(images: &Images, samples: &[(usize, usize)]) -> Result<bool> {
    let mut classes: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    samples.iter().for_each(|&(sample, class)| classes.entry(class).or_default().push(sample));
    classes.retain(|_, members| members.len() >= FEWEST_TO_JUDGE);
    for members in classes.values() {
        let asymmetries = helped([brightness, contrast], |view| {
            asymmetry(members.iter().map(|&sample| Ok(view(&images.get(sample)?))), images.side)
        });
        for found in asymmetries {
            if found? >= LARGEST_ASYMMETRY {
                return Ok(false);
            }
        }
    }
    Ok(!classes.is_empty())
}

fn brightness(image: &[u8]) -> Vec<u8> {
    image.to_vec()
}

/// Each value's distance from its channel's mean. A shape that is as often light on dark as dark on light leaves no
/// trace in mean brightness, but does in mean contrast.
fn contrast(image: &[u8]) -> Vec<u8> {
    let mean = |channel| {
        (image.iter().skip(channel).step_by(3).map(|&value| usize::from(value)).sum::<usize>() * 3 / image.len()) as u8
    };
    let means = [0, 1, 2].map(mean).repeat(image.len() / 3);
    image.iter().zip(means).map(|(value, mean)| value.abs_diff(mean)).collect()
}

/// The squared sum of the images' differences from their mirror images, over the sum of their squares.
fn asymmetry(images: impl Iterator<Item = Result<Vec<u8>>>, side: usize) -> Result<f64> {
    let (mut sums, mut squares) = (vec![0_i64; 3 * side * side], 0);
    for image in images {
        let image = image?;
        for ((sum, &value), mirrored) in sums.iter_mut().zip(&image).zip(transform(&image, side, true, [0, 0], 0.0)) {
            let difference = i64::from(value) - i64::from(mirrored);
            (*sum, squares) = (*sum + difference, squares + difference * difference);
        }
    }
    Ok(sums.iter().map(|&sum| (sum as f64).powi(2)).sum::<f64>() / squares.max(1) as f64)
}

fn transform(image: &[u8], side: usize, flip: bool, [down, right]: [isize; 2], angle: f64) -> Vec<u8> {
    let pixels = image.as_chunks::<3>().0;
    let (sine, cosine) = angle.sin_cos();
    let middle = (side - 1) as f64 / 2.0;
    let mut result = vec![[0; 3]; pixels.len()];
    for (row, line) in result.chunks_exact_mut(side).enumerate() {
        for (column, pixel) in line.iter_mut().enumerate() {
            let column = if flip { side - 1 - column } else { column };
            let (mut y, mut x) = (row as isize + down, column as isize + right);
            if angle != 0.0 {
                let (dy, dx) = (y as f64 - middle, x as f64 - middle);
                y = (middle + cosine * dy + sine * dx).round() as isize;
                x = (middle - sine * dy + cosine * dx).round() as isize;
            }
            if (0..side as isize).contains(&y) && (0..side as isize).contains(&x) {
                *pixel = pixels[y as usize * side + x as usize];
            }
        }
    }
    result.into_flattened()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn gray(flip: bool, shift: [isize; 2], angle: f64) -> Vec<u8> {
        let image: Vec<u8> = (1..=9).flat_map(|value| [value; 3]).collect();
        transform(&image, 3, flip, shift, angle).into_iter().step_by(3).collect()
    }

    #[test]
    fn each_change_moves_the_pixels_as_drawn_by_hand() {
        assert_eq!(gray(true, [0, 0], 0.0), [3, 2, 1, 6, 5, 4, 9, 8, 7]);
        assert_eq!(gray(false, [1, -1], 0.0), [0, 4, 5, 0, 7, 8, 0, 0, 0]);
        assert_eq!(gray(false, [0, 0], std::f64::consts::FRAC_PI_2), [3, 6, 9, 2, 5, 8, 1, 4, 7]);
    }

    #[test]
    fn only_enough_samples_without_a_left_and_a_right_are_flipped() {
        let random = &mut Random::new(1);
        let mut flips = |count: usize, marked_class: usize| {
            let mut pixel =
                |at: usize| random.below(100) as u8 + if at / 192 % 2 == marked_class && at % 24 < 6 { 60 } else { 0 };
            let images = Inputs::Images(Images::of(8, (0..count * 192).map(&mut pixel).collect()));
            let samples: Vec<_> = (0..count).map(|sample| (sample, sample % 2)).collect();
            Augment { flip_if_symmetric: true, ..Augment::default() }.settled(&images, &samples).unwrap().flip
        };
        assert_eq!([flips(60, 9), flips(60, 1), flips(58, 9)], [true, false, false]);

        let either_polarity = (0..40 * 192).map(|at| if at % 24 < 6 { [28, 228][at / 192 % 2] } else { 128 });
        let samples: Vec<_> = (0..40).map(|sample| (sample, 0)).collect();
        assert!(!is_symmetric(&Images::of(8, either_polarity.collect()), &samples).unwrap());
    }

    #[test]
    fn a_batch_is_changed_as_its_images_are() {
        let (pixels, all) = (Pixels::plain(9), (0..20).collect::<Vec<_>>());
        let images = Images::of(9, (0..20 * 243).map(|at| (at * 7 % 251) as u8).collect());
        let augment = Augment { flip: true, crop: true, rotate: true, flip_if_symmetric: false };
        let expected = pixels.batch(&images, &all, Some((augment, &mut Random::new(2)))).unwrap();
        let found = augment.apply_to_batch(&pixels.batch(&images, &all, None).unwrap(), &pixels, &mut Random::new(2));
        crate::testing::assert_close(&found.to_vec(), &expected.to_vec(), 1e-6);
    }

    #[test]
    fn flips_and_crops_reach_every_variant_and_no_other() {
        let image: Vec<u8> = (1..=192).collect();
        let random = &mut Random::new(0);
        let mut variants = |augment: Augment| {
            (0..500).map(|_| augment.draw(8, random).apply(&image, 8)).collect::<BTreeSet<_>>().len()
        };
        assert_eq!(variants(Augment::default()), 1);
        assert_eq!(variants(Augment { flip: true, crop: true, ..Augment::default() }), 2 * 3 * 3);
    }
}

//! Scaling to the same bytes as Pillow, which pretrained models were trained with: a filter that widens as the picture
//! shrinks, along one axis and then the other, with bytes in between.

use std::ops::Range;

use image::RgbImage;

/// The bits that a weight has after the point.
const BITS: u32 = 22;

/// For each new place, the first old one that it draws on, and the weights from there on.
type Taps = Vec<(usize, Vec<i32>)>;

/// The taps of the `kept` places along an axis, whose `own` places become `scaled`.
fn taps(own: usize, scaled: usize, kept: Range<usize>, bicubic: bool) -> Taps {
    let filter = |distance: f64| match distance.abs() {
        x if !bicubic => (1.0 - x).max(0.0),
        x if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x => -0.5 * (x - 1.0) * (2.0 - x).max(0.0).powi(2),
    };
    let step = own as f64 / scaled as f64;
    let reach = step.max(1.0) * if bicubic { 2.0 } else { 1.0 };
    let of_place = |place: usize| {
        let center = (place as f64 + 0.5) * step;
        let within = (center - reach + 0.5) as usize..own.min((center + reach + 0.5) as usize);
        let weights: Vec<f64> = within.clone().map(|at| filter((at as f64 + 0.5 - center) / step.max(1.0))).collect();
        let unit = f64::from(1 << BITS) / weights.iter().sum::<f64>();
        (within.start, weights.iter().map(|weight| (weight * unit).round() as i32).collect())
    };
    kept.map(of_place).collect()
}

fn to_byte(sum: i32) -> u8 {
    ((sum + (1 << (BITS - 1))) >> BITS).clamp(0, 255) as u8
}

/// The square of `side` at `corner` in the image as scaled to `size`. Nothing else is computed.
pub fn scaled_square(image: &RgbImage, size: [usize; 2], corner: [usize; 2], side: usize, bicubic: bool) -> Vec<u8> {
    let own = [image.width(), image.height()].map(|extent| extent as usize);
    let [across, down] = [0, 1].map(|axis| taps(own[axis], size[axis], corner[axis]..corner[axis] + side, bicubic));
    let (top, bottom) = (down[0].0, down[side - 1].0 + down[side - 1].1.len());
    let rows = &image.as_raw()[3 * own[0] * top..3 * own[0] * bottom];
    // Pillow begins with the columns where they shrink by far more than the rows.
    if own[1] > size[1] && own[1] + 2 * size[0] > size[1] + 2 * own[0] {
        along_rows(&along_columns(rows, own[0], &down), own[0], &across)
    } else {
        along_columns(&along_rows(rows, own[0], &across), side, &down)
    }
}

fn along_rows(pixels: &[u8], width: usize, taps: &Taps) -> Vec<u8> {
    let mut scaled = Vec::with_capacity(pixels.len() / width * taps.len());
    for row in pixels.chunks_exact(3 * width) {
        for (first, weights) in taps {
            let mut sums = [0; 3];
            for (pixel, weight) in row[3 * first..].as_chunks::<3>().0.iter().zip(weights) {
                sums.iter_mut().zip(pixel).for_each(|(sum, &value)| *sum += i32::from(value) * weight);
            }
            scaled.extend(sums.map(to_byte));
        }
    }
    scaled
}

/// Scales the columns of `pixels`, which begin with the first row that is drawn on.
fn along_columns(pixels: &[u8], width: usize, taps: &Taps) -> Vec<u8> {
    let mut scaled = Vec::with_capacity(3 * width * taps.len());
    for (first, weights) in taps {
        let mut sums = vec![0; 3 * width];
        for (row, weight) in pixels[(first - taps[0].0) * 3 * width..].chunks_exact(3 * width).zip(weights) {
            sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += i32::from(value) * weight);
        }
        scaled.extend(sums.into_iter().map(to_byte));
    }
    scaled
}

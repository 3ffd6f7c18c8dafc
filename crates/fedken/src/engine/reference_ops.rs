//! The layers in Burn's own operations. GPUs run these, and the tests use them as the reference for our kernels.

use burn::tensor::module::{conv2d, max_pool2d};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{Distribution, Int, Tensor, activation};
use fedken_kernels::{Conv, Norm, Window};

use super::Matrix;

pub fn channels_first(rows: Tensor<2>, [height, width, channels]: [usize; 3]) -> Tensor<4> {
    let count = rows.dims()[0];
    rows.reshape([count, height, width, channels]).permute([0, 3, 1, 2])
}

pub fn as_rows(images: Tensor<4>) -> Matrix {
    Matrix(images.permute([0, 2, 3, 1]).flatten(1, 3))
}

pub fn conv(kernel: Conv, input: &Matrix, weight: &Matrix, bias: Option<&Matrix>) -> Matrix {
    let ([input, weight], Conv { height, width, inputs, outputs, window, .. }) =
        (Matrix::together([input, weight]), kernel);
    let weight = weight.reshape([window.size, window.size, inputs, outputs]).permute([3, 2, 0, 1]);
    let options = ConvOptions::new([window.stride; 2], [window.padding; 2], [1, 1], 1);
    let output = as_rows(conv2d(channels_first(input, [height, width, inputs]), weight, None, options));
    let Some(bias) = bias else { return output };
    let [output, bias] = Matrix::together([&output, bias]);
    Matrix((pixels(output, outputs) + bias.unsqueeze()).flatten(1, 2))
}

/// Reshapes to images × pixels × channels. A GPU sums over images and pixels much faster in two steps than in one.
fn pixels(images: Tensor<2>, channels: usize) -> Tensor<3> {
    let [count, values] = images.dims();
    images.reshape([count, values / channels, channels])
}

/// Normalizes by the `running` mean and biased variance, or else by the batch's own, and returns the ones used.
pub fn norm(
    kernel: Norm,
    input: &Matrix,
    running: Option<[&Matrix; 2]>,
    [gamma, beta]: [&Matrix; 2],
) -> (Matrix, [Matrix; 2]) {
    let [input, gamma, beta] = Matrix::together([input, gamma, beta]);
    let given = running.map(|[mean, variance]| Matrix::together([&Matrix(input.clone()), mean, variance]));
    let of_batch = |values: Tensor<3>| values.mean_dim(0).mean_dim(1);
    let values = pixels(input, kernel.channels);
    let mean = given.as_ref().map_or_else(|| of_batch(values.clone()), |[_, mean, _]| mean.clone().unsqueeze());
    let centered = values - mean.clone();
    let variance =
        given.map_or_else(|| of_batch(centered.clone() * centered.clone()), |[.., variance]| variance.unsqueeze());
    let normalized = centered * (gamma.unsqueeze() / (variance.clone() + Norm::EPSILON).sqrt()) + beta.unsqueeze();
    let statistics = [mean, variance].map(|moment| Matrix(moment.flatten(1, 2)).detach());
    (activate(kernel, &Matrix(normalized.flatten(1, 2))), statistics)
}

pub fn activate(kernel: Norm, input: &Matrix) -> Matrix {
    let values = if kernel.relu { activation::relu(input.0.clone()) } else { input.0.clone() };
    let Some(Window { size, stride, padding }) = kernel.pool else { return Matrix(values) };
    let options = MaxPoolOptions::new([size; 2]).with_stride([stride; 2]).with_padding([padding; 2]);
    as_rows(max_pool2d(channels_first(values, [kernel.height, kernel.width, kernel.channels]), options))
}

/// Each image's mean and variance of each channel.
pub fn channel_moments(input: &Matrix, channels: usize) -> [Matrix; 2] {
    let images = pixels(input.0.clone(), channels);
    let mean = images.clone().mean_dim(1);
    let centered = images - mean.clone();
    [mean, (centered.clone() * centered).mean_dim(1)].map(|moment| Matrix(moment.flatten(1, 2)))
}

/// Dropout that draws from the device's global random stream, and so is not reproducible.
pub fn dropout(input: &Matrix, rate: f32) -> Matrix {
    input * Matrix(Tensor::random(input.shape(), Distribution::Bernoulli((1.0 - rate).into()), &input.home()))
        / (1.0 - rate)
}

/// Mirrors, shifts and rotates square RGB images. Each has a row of `changes`: ±1, down, right, cosine, sine. Pixels
/// from beyond the edge get the color `black`, a 1 × 3 matrix.
pub fn transformed(images: &Matrix, side: usize, changes: &Matrix, black: &Matrix) -> Matrix {
    let ([images, changes, black], home) = (Matrix::together([images, changes, black]), images.home());
    let (count, middle) = (images.dims()[0], (side - 1) as f32 / 2.0);
    let [mirror, down, right, cosine, sine] =
        [0, 1, 2, 3, 4].map(|column| changes.clone().narrow(1, column, 1).reshape([count, 1, 1]));
    let steps = Tensor::<1, Int>::arange(0..side as i64, &home).float() - middle;
    let (dy, dx) = (steps.clone().reshape([1, side, 1]) + down, steps.reshape([1, 1, side]) * mirror + right);
    let y = (cosine.clone() * dy.clone() + sine.clone() * dx.clone() + middle).round();
    let x = (cosine * dx - sine * dy + middle).round();
    let [inside_y, inside_x] = [&y, &x].map(|place| place.clone().clamp(0.0, (side - 1) as f32));
    let is_outside =
        ((y - inside_y.clone()).abs() + (x - inside_x.clone()).abs()).clamp_max(1.0).reshape([count, side * side, 1]);
    let sources = (inside_y * side as f32 + inside_x).int().reshape([count, side * side, 1]).repeat_dim(2, 3);
    let moved = images.reshape([count, side * side, 3]).gather(1, sources);
    Matrix((moved.clone() + (black.reshape([1, 1, 3]) - moved) * is_outside).flatten(1, 2))
}

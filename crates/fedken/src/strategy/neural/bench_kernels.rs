//! How near each of a network's products comes to the processor's peak.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::engine::{Linear, instruction_set};
use crate::model::{Network, Op, Section};

const SHORTEST: Duration = Duration::from_millis(60);

/// The speed of one kind of layer. Operations are counted as for a direct product, so Winograd's can exceed the peak.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelSpeed {
    /// The layer's kind and shape.
    pub layer: String,
    /// The number of such layers in the network.
    pub count: usize,
    /// Billions of operations a second: forward, the input's gradient, and the weight's gradient.
    pub gflops: [f64; 3],
}

/// The speed of `work` in billions of operations a second, at the fastest of several tries.
fn rate(operations: usize, mut work: impl FnMut()) -> f64 {
    let (start, mut best, mut tries) = (Instant::now(), Duration::MAX, 0);
    while start.elapsed() < SHORTEST || tries < 3 {
        let one = Instant::now();
        work();
        (best, tries) = (best.min(one.elapsed()), tries + 1);
    }
    operations as f64 / best.as_secs_f64() / 1e9
}

pub fn peak() -> f64 {
    let spin = || instruction_set().spin(black_box(1 << 27));
    rate(spin() as usize, || _ = spin())
}

pub fn kernels(network: &Network, rows: usize) -> Vec<KernelSpeed> {
    let mut speeds = Vec::<KernelSpeed>::new();
    let sections = [Section::Body, Section::Neck, Section::Out].map(|section| products(network, network.ops(section)));
    for kernel in sections.concat() {
        let layer = match kernel {
            Linear::Conv(conv) => {
                let (size, stride) = (conv.window.size, conv.window.stride);
                format!("conv {size}×{size}/{stride}, {}→{}, {} px", conv.inputs, conv.outputs, conv.height)
            }
            Linear::Dense(dense) => format!("dense {}→{}", dense.inputs, dense.outputs),
        };
        if let Some(known) = speeds.iter_mut().find(|known| known.layer == layer) {
            known.count += 1;
            continue;
        }
        let ([inputs, outputs], [depth, channels]) = (kernel.widths(), kernel.weight_shape());
        let [input, gradient, weight, bias] =
            [rows * inputs, rows * outputs, depth * channels, channels].map(|len| vec![0.5; len]);
        let pass = |pass: usize| match pass {
            0 => drop(black_box(kernel.forward(&input, &weight, &bias))),
            _ => drop(black_box(kernel.backward([pass == 1, pass == 2, false], &input, &weight, &gradient))),
        };
        let gflops = [0, 1, 2].map(|which| rate(kernel.operations(rows), || pass(which)));
        speeds.push(KernelSpeed { layer, count: 1, gflops });
    }
    speeds
}

/// The convolutions and dense layers among `ops`, in order.
fn products(network: &Network, ops: &[Op]) -> Vec<Linear> {
    let of_op = |op: &Op| match op {
        Op::Conv { kernel, .. } => vec![Linear::Conv(*kernel)],
        Op::Dense { first } => vec![Linear::dense(network.tensor(*first).shape())],
        Op::Residual { branch, shortcut } => [products(network, branch), products(network, shortcut)].concat(),
        _ => Vec::new(),
    };
    ops.iter().flat_map(of_op).collect()
}

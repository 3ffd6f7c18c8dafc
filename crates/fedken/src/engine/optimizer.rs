//! Optimizers, over the fused update kernels.

use burn::backend::Flex;
use burn::tensor::Tensor;
use fedken_kernels::{Adam, Dense, Sgd, shared};

use super::{Matrix, instruction_set};

/// From this many values on, a dense weight is updated from its gradient's factors, and the gradient is never stored.
const FEWEST_FOR_FACTORS: usize = 1 << 16;

/// An update rule with its settings, as PyTorch defines it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Optimizer {
    /// The learning rate.
    pub rate: f32,
    /// The coefficient of L2 weight decay, which is added to the gradient.
    pub weight_decay: f32,
    /// SGD's momentum.
    pub momentum: f32,
    /// Whether SGD's momentum is Nesterov's.
    pub nesterov: bool,
    /// Whether this is Adam and not SGD.
    pub adam: bool,
}

/// An optimizer's step count and moments for one matrix.
#[derive(Clone, Debug, Default)]
pub struct OptimizerState {
    pub steps: u32,
    pub moments: Vec<f32>,
    /// The moments on a GPU, where `moments` is not used.
    resident: [Option<Matrix>; 2],
}

impl Optimizer {
    /// Plain stochastic gradient descent.
    pub fn sgd(rate: f32, weight_decay: f32) -> Self {
        Self { rate, weight_decay, momentum: 0.0, nesterov: false, adam: false }
    }

    /// Adam, with β₁ = 0.9, β₂ = 0.999 and ε = 1e-8.
    pub fn adam(rate: f32, weight_decay: f32) -> Self {
        Self { adam: true, ..Self::sgd(rate, weight_decay) }
    }

    fn as_sgd(self) -> Sgd {
        Sgd { rate: self.rate, momentum: self.momentum, nesterov: self.nesterov, weight_decay: self.weight_decay }
    }

    /// The weights after one step. They are changed in place unless a clone of them is alive.
    pub(crate) fn update(&self, weights: Matrix, gradient: &Matrix, state: &mut OptimizerState) -> Matrix {
        if !weights.is_on_cpu() {
            return self.update_by_stock(weights, gradient, state);
        }
        let (set, step) = (instruction_set(), state.steps + 1);
        self.in_place(weights, state, |values, moments| {
            gradient.read(|gradient| match self.adam {
                true => Adam { rate: self.rate, weight_decay: self.weight_decay, step }
                    .apply(set, values, gradient, moments),
                false => self.as_sgd().apply(set, values, gradient, moments),
            });
        })
    }

    /// Whether [`Self::update_by_factors`] can and should update this dense weight.
    pub(crate) fn takes_factors(&self, weights: &Matrix) -> bool {
        !self.adam && weights.rows() * weights.columns() >= FEWEST_FOR_FACTORS && weights.is_on_cpu()
    }

    /// [`Self::update`] with the gradient `inputᵀ · gradient`. A large layer's time goes to memory, and this
    /// passes over the weights once, where storing that product takes three passes.
    pub(crate) fn update_by_factors(
        &self,
        weights: Matrix,
        [input, gradient]: [&Matrix; 2],
        state: &mut OptimizerState,
    ) -> Matrix {
        let (kernel, rule) =
            (Dense { set: instruction_set(), inputs: weights.rows(), outputs: weights.columns() }, self.as_sgd());
        let threads = kernel.threads(input.rows());
        let rows = kernel.inputs.div_ceil(threads);
        self.in_place(weights, state, |values, velocity| {
            let velocities = velocity.chunks_mut(rows * kernel.outputs).chain(std::iter::repeat_with(Default::default));
            let pieces: Vec<_> =
                values.chunks_mut(rows * kernel.outputs).zip(velocities).zip((0..).step_by(rows)).collect();
            input.read(|input| {
                gradient.read(|gradient| {
                    shared(pieces, threads, |((values, velocity), first)| {
                        kernel.update(rule, (input, gradient), first, values, velocity);
                    })
                })
            });
        })
    }

    fn in_place(
        &self,
        weights: Matrix,
        state: &mut OptimizerState,
        change: impl FnOnce(&mut [f32], &mut [f32]),
    ) -> Matrix {
        let mut tensor = weights.0.without_autodiff().try_into_primitive::<Flex>().expect("the weights are on the CPU");
        tensor = tensor.to_contiguous();
        let values: &mut [f32] = tensor.storage_mut();
        state.steps += 1;
        state.moments.resize(values.len() * if self.adam { 2 } else { usize::from(self.momentum != 0.0) }, 0.0);
        change(values, &mut state.moments);
        Matrix(Tensor::from_primitive::<Flex>(tensor))
    }

    pub(super) fn update_by_stock(&self, weights: Matrix, gradient: &Matrix, state: &mut OptimizerState) -> Matrix {
        let weights = weights.detach();
        let gradient = gradient.detach() + &weights * self.weight_decay;
        state.steps += 1;
        let steps = f64::from(state.steps);
        let mut decayed = |moment: usize, keep: f32, addition: Matrix| {
            let value = state.resident[moment].take().map_or(addition.clone(), |old| old * keep + addition);
            state.resident[moment].insert(value).clone()
        };
        let direction = if self.adam {
            let (first, second) = (decayed(0, 0.9, &gradient * 0.1), decayed(1, 0.999, &gradient * &gradient * 0.001));
            let [first_share, second_share] = [0.9_f64, 0.999].map(|keep| (1.0 - keep.powf(steps)) as f32);
            first / first_share / ((second / second_share).sqrt() + 1e-8)
        } else {
            let velocity = decayed(0, self.momentum, gradient.clone());
            if self.nesterov { gradient + velocity * self.momentum } else { velocity }
        };
        weights - direction * self.rate
    }
}

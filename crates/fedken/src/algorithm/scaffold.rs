//! SCAFFOLD, with its option II: Karimireddy et al., "SCAFFOLD: Stochastic Controlled Averaging
//! for Federated Learning", 2020.

use crate::engine::Penalty;
use crate::method::{Algorithm, Matrix, Method, ModelSpec, Optimizer, Role, Sharing, Start, Step, Trained};

const MODEL: usize = 0;
const CONTROL: usize = 1;
const OWN_CONTROL: usize = 2;

pub fn method() -> Method<dyn Algorithm> {
    Method::algorithm("scaffold", "fedavg, with each client's drift corrected by control variates", |options| {
        let all = options.all();
        if all.choice("training.optimizer", &[("sgd", false), ("nesterov", false), ("adam", true)])? {
            return Err(all.invalid("training.optimizer", "scaffold reads gradients off SGD's steps; choose sgd"));
        }
        if all.choice("algorithm.weighting", &[("size", true), ("equal", false)])? {
            return Err(all.invalid("algorithm.weighting", "scaffold's control variate is a plain mean; choose equal"));
        }
        Ok(Scaffold)
    })
    .implies("algorithm.weighting", "equal")
}

struct Scaffold;

impl Algorithm for Scaffold {
    fn models(&self) -> Vec<ModelSpec> {
        vec![
            ModelSpec::new("model", Start::Common),
            ModelSpec::new("control", Start::Zeros),
            ModelSpec::new("own-control", Start::Zeros),
        ]
    }

    fn sharing(&self, model: usize, role: Role) -> Sharing {
        Sharing::averaged_if(model == MODEL || (model == CONTROL && role.is_learned()))
    }

    /// Adds ⟨c − cᵢ, w⟩ to the loss, since its gradient is SCAFFOLD's correction.
    fn loss(&self, step: &Step) -> Matrix {
        let correction = step.received[CONTROL].combine(&step.received[OWN_CONTROL], |_, all, own| all - own);
        step.cross_entropy()
            + step.sum_over_tensors(&correction, |weight, correction| weight.penalty(correction, Penalty::InnerProduct))
    }

    fn after_training(&self, round: Trained) {
        let [start, control, own] = [MODEL, CONTROL, OWN_CONTROL].map(|model| &round.received[model]);
        let effective_step = effective_step(round.optimizer, round.steps);
        let change = start
            .combine(&round.models[MODEL], |role, start, end| {
                (start - end) * if role.is_learned() { 1.0 / effective_step } else { 0.0 }
            })
            .combine(control, |_, gradient, control| gradient - control);
        round.models[OWN_CONTROL] = own.combine(&change, |_, own, change| own + change);
        // Averaging these controls over the round's clients gives the server's rule, c + Σ Δcᵢ / N.
        round.models[CONTROL] = control.combine(&change, |_, control, change| control + change * round.participation);
    }
}

/// How far a constant unit gradient moves a weight: the paper's Kη, extended to momentum.
fn effective_step(optimizer: Optimizer, steps: usize) -> f32 {
    let (mut velocity, mut distance) = (0.0, 0.0);
    for _ in 0..steps {
        velocity = optimizer.momentum * velocity + 1.0;
        distance += if optimizer.nesterov { 1.0 + optimizer.momentum * velocity } else { velocity };
    }
    optimizer.rate * distance
}

//! The whole `fedken` command with one more regularizer: be undecided halfway between two classes.
//!
//!     cargo run --release --example regularizer -- compare DATA --set unknown.detector=msp \
//!         --vary unknown.regularizer=foster,midpoint --out DIR

use std::process::ExitCode;

use fedken::method::{ClientRound, Matrix, Method, Regularizer, Section, Step, Term, uniformity_loss};
use fedken::{Registry, Result};

#[derive(Clone, Copy)]
struct Midpoint {
    weight: f32,
}

impl Regularizer for Midpoint {
    fn begin(&self, _round: ClientRound) -> Result<Option<Box<dyn Term>>> {
        Ok(Some(Box::new(*self)))
    }
}

impl Term for Midpoint {
    fn loss(&mut self, step: &Step) -> Option<Matrix> {
        // Batches are shuffled, so neighbors are random pairs.
        let neighbors = (1..step.labels.len()).map(|row| (row - 1, row));
        let (left, right): (Vec<_>, Vec<_>) = neighbors.filter(|&(a, b)| step.labels[a] != step.labels[b]).unzip();
        if left.is_empty() {
            return None;
        }
        let features = &step.output.features;
        let between = (features.select_rows(&left) + features.select_rows(&right)) / 2.0;
        let logits = step.network.section(Section::Out, &between).select_columns(step.site.classes.own());
        Some(uniformity_loss(&logits) * self.weight)
    }
}

fn main() -> ExitCode {
    let midpoint = Method::regularizer("midpoint", "doubt features halfway between two classes", |options| {
        Ok(Midpoint { weight: options.number("weight", 0.0..)? as f32 })
    })
    .key("weight", "0.1", "the weight of the term");
    fedken_cli::main(Registry::default().with_regularizer(midpoint))
}

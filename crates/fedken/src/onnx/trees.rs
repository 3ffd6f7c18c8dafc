//! A forest in plain operators, which every runtime has. All trees are walked at once, a level at a time.

use super::graph::Value;
use super::proto::{Attribute, INT64};
use crate::model::Forest;
use crate::model::forest::{DEPTH, FORKS, LEAVES};

/// The sum of the trees' logits for each row of `input`. The forest must not be empty.
pub fn logits<'g>(input: Value<'g>, forest: &Forest, classes: usize) -> Value<'g> {
    let (graph, trees, count) = (input.graph, || forest.trees.iter(), forest.trees.len());
    let inputs = graph.integers(trees().flat_map(|tree| tree.inputs.map(|input| input as usize)));
    let thresholds = graph.floats(&[count * FORKS], trees().flat_map(|tree| tree.thresholds));
    let leaves = graph.floats(&[count * LEAVES, classes], trees().flat_map(|tree| tree.leaves.iter().copied()));
    let each = |step| graph.integers((0..count).map(|tree| tree * step));
    let (zeros, first_forks) = ((input.columns([0]) * 0.0).cast(INT64), each(FORKS));
    let mut node = zeros + each(0);
    for _ in 0..DEPTH {
        let fork = node + first_forks;
        let value = input.op("GatherElements", &[inputs.with("Gather", fork)], vec![Attribute::int("axis", 1)]);
        node = node + node + graph.integers([1]) + value.with("Greater", thresholds.with("Gather", fork)).cast(INT64);
    }
    let reached = leaves.with("Gather", node - graph.integers([FORKS]) + each(LEAVES));
    reached.reduced("ReduceSum").reshaped(&[classes])
}

//! Decision trees whose leaves are logits, which add up.

use crate::Result;
use crate::engine::{Matrix, Tensors};
use crate::support::error::refuse;

pub const DEPTH: usize = 5;
pub const LEAVES: usize = 1 << DEPTH;
/// The nodes that ask a question. The children of node `n` are `2n + 1` and `2n + 2`.
pub const FORKS: usize = LEAVES - 1;
/// The threshold of a fork that sends every row to the left. With those, all trees have one shape.
const NEVER: f32 = f32::MAX;
const NAMES: [&str; 3] = ["inputs", "thresholds", "leaves"];

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    /// A row goes to the right if that input is above that threshold.
    pub inputs: [u32; FORKS],
    pub thresholds: [f32; FORKS],
    /// Leaf by leaf, a logit for each class.
    pub leaves: Vec<f32>,
}

impl Tree {
    pub fn blank(classes: usize) -> Self {
        Self { inputs: [0; FORKS], thresholds: [NEVER; FORKS], leaves: vec![0.0; LEAVES * classes] }
    }

    /// The node that a row reaches after so many questions.
    pub fn node(&self, row: &[f32], depth: usize) -> usize {
        (0..depth)
            .fold(0, |node, _| 2 * node + 1 + usize::from(row[self.inputs[node] as usize] > self.thresholds[node]))
    }

    pub fn add_to(&self, row: &[f32], logits: &mut [f32]) {
        let leaf = &self.leaves[(self.node(row, DEPTH) - FORKS) * logits.len()..];
        logits.iter_mut().zip(leaf).for_each(|(logit, value)| *logit += value);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forest {
    pub trees: Vec<Tree>,
}

impl Forest {
    /// Adds to the logits of each row of `inputs`.
    pub fn add_to(&self, inputs: &[f32], width: usize, logits: &mut [f32]) {
        let classes = logits.len() / (inputs.len() / width).max(1);
        for tree in self.trees.iter().filter(|_| classes > 0) {
            inputs
                .chunks_exact(width)
                .zip(logits.chunks_exact_mut(classes))
                .for_each(|(row, logits)| tree.add_to(row, logits));
        }
    }

    /// With the logits of these classes alone, each times `factor`. A class that it lacks gets zeros.
    pub fn select(&self, classes: &[usize], factor: f32) -> Self {
        let select = |tree: &Tree| {
            let leaves = tree.leaves.chunks_exact(tree.leaves.len() / LEAVES);
            let leaves = leaves
                .flat_map(|leaf| classes.iter().map(|&class| leaf.get(class).map_or(0.0, |value| value * factor)));
            Tree { inputs: tree.inputs, thresholds: tree.thresholds, leaves: leaves.collect() }
        };
        Self { trees: self.trees.iter().map(select).collect() }
    }

    /// A row for each tree, or nothing if there is none.
    pub fn to_tensors(&self) -> Tensors {
        let trees = || self.trees.iter();
        let parts: [Vec<f32>; 3] = [
            trees().flat_map(|tree| tree.inputs.map(|input| input as f32)).collect(),
            trees().flat_map(|tree| tree.thresholds).collect(),
            trees().flat_map(|tree| tree.leaves.iter().copied()).collect(),
        ];
        let named = NAMES.into_iter().zip(parts).filter(|_| !self.trees.is_empty());
        named
            .map(|(name, values)| {
                (name.to_owned(), Matrix::new(self.trees.len(), values.len() / self.trees.len(), values))
            })
            .collect()
    }

    /// Its trees must read rows of `width`, and have logits for at most `classes`.
    pub fn from_tensors(tensors: &Tensors, width: usize, classes: usize) -> Result<Self> {
        let (inputs, thresholds, leaves) = match NAMES.map(|name| tensors.get(name)) {
            [None, None, None] => return Ok(Self::default()),
            [Some(inputs), Some(thresholds), Some(leaves)]
                if [inputs, thresholds].iter().all(|forks| forks.shape() == [leaves.rows(), FORKS])
                    && leaves.columns().is_multiple_of(LEAVES)
                    && (1..=classes).contains(&(leaves.columns() / LEAVES))
                    && inputs.read(|inputs| inputs.iter().all(|&input| (input as usize) < width)) =>
            {
                (inputs.to_vec(), thresholds.to_vec(), leaves.map_rows(<[f32]>::to_vec))
            }
            _ => refuse!("its trees do not fit its inputs and classes"),
        };
        let parts = inputs.as_chunks::<FORKS>().0.iter().zip(thresholds.as_chunks().0).zip(leaves);
        let trees = parts.map(|((inputs, &thresholds), leaves)| Tree {
            inputs: inputs.map(|input| input as u32),
            thresholds,
            leaves,
        });
        Ok(Self { trees: trees.collect() })
    }
}

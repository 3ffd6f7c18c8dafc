//! The sums of a step. They are in `f64`, and added in a fixed order.

use std::collections::BTreeMap;

use super::{Declared, DeclaredStep, Gathering, Message};
use crate::Result;
use crate::engine::algebra::Doubles;
use crate::engine::{Matrix, Tensors};
use crate::support::error::refuse;

#[derive(Default)]
pub struct Totals {
    /// The sites that answered, in the order that they were asked.
    pub sites: Vec<usize>,
    /// What each of them sent.
    pub bytes: Vec<u64>,
    pub doubles: Doubles,
    /// Of the noise in each summed value.
    pub noise_variance: f64,
    pub(super) weight: f64,
    pub(super) fields: BTreeMap<String, f64>,
    pub(super) tensors: BTreeMap<String, ([usize; 2], Vec<f64>)>,
}

impl Totals {
    /// Takes the summed parts out of a message that the step has opened, and leaves those that are collected.
    pub fn absorb(&mut self, step: &DeclaredStep, message: &mut Message, weight: f64) {
        // A protected message brings its weight among its words.
        self.weight += if step.is_protected() { 0.0 } else { weight };
        for part in step.sends.iter().filter(|part| part.kind == Gathering::Sum) {
            for (field, value) in part.fields.iter().filter_map(|field| message.fields.remove_entry(field)) {
                *self.fields.entry(field).or_default() += value.as_f64().unwrap_or(0.0);
            }
            let weight = if part.is_weighted { weight } else { 1.0 };
            for (name, &shape) in part.shapes() {
                if let Some((name, matrix)) = message.tensors.remove_entry(name) {
                    let (_, sums) = self.tensors.entry(name).or_insert_with(|| (shape, vec![0.0; shape[0] * shape[1]]));
                    matrix.read(|values| {
                        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += weight * f64::from(value))
                    });
                } else if let Some((name, matrix)) = message.doubles.remove_entry(name) {
                    self.doubles.entry(name).and_modify(|sum| *sum += &matrix).or_insert(matrix);
                }
            }
        }
    }

    pub fn field(&self, name: &str) -> f64 {
        self.fields.get(name).copied().unwrap_or(0.0)
    }

    /// The weighted mean of a tensor, if it was summed.
    pub fn mean(&self, name: &str) -> Option<Matrix> {
        self.divided(name, self.weight)
    }

    pub fn tensors_of(&self, part: &Declared) -> Tensors {
        part.shapes().filter_map(|(name, _)| Some((name.clone(), self.divided(name, 1.0)?))).collect()
    }

    fn divided(&self, name: &str, by: f64) -> Option<Matrix> {
        let ([rows, columns], sums) = self.tensors.get(name)?;
        Some(Matrix::new(*rows, *columns, sums.iter().map(|sum| (sum / by) as f32).collect()))
    }
}

/// Sums shares whose names and shapes were not declared.
pub fn add_by_name(sums: &mut Tensors, share: Tensors) -> Result<()> {
    for (name, share) in share {
        let sum = match sums.get(&name) {
            Some(sum) if sum.shape() != share.shape() => refuse!("the sites' tensors named `{name}` differ in shape"),
            Some(sum) => sum + share,
            None => share,
        };
        sums.insert(name, sum);
    }
    Ok(())
}

//! Copies of an operand in the order in which a product reads it.

use std::marker::PhantomData;

use pulp::{Simd, WithSimd};

use crate::multiply::{Paneled, panel_width};
use crate::planes::Planes;

/// The right operand of a product. Columns beyond the last hold leftovers, whose results are dropped.
pub struct Panels<S> {
    planes: Planes,
    simd: PhantomData<S>,
}

impl<S: Simd> Panels<S> {
    pub fn new(depth: usize, columns: usize) -> Self {
        let width = panel_width::<S>();
        Self { planes: Planes::new(columns.div_ceil(width), depth * width), simd: PhantomData }
    }

    /// Takes the first `columns` values of `depth` rows that begin `row_step` apart.
    pub fn fill(&mut self, simd: S, values: &[f32], row_step: usize, [depth, columns]: [usize; 2]) {
        simd.vectorize(Fill { planes: &mut self.planes, values, row_step, depth, columns });
    }

    /// Takes each run of `depth` values as a column.
    pub fn fill_transposed(&mut self, values: &[f32], depth: usize) {
        let width = panel_width::<S>();
        for (panel, columns) in values.chunks(width * depth).enumerate() {
            transpose(columns, depth, self.planes.at_mut(panel), width, [columns.len() / depth, depth]);
        }
    }

    /// The panels from `row` on, and from a `column` that begins a panel.
    pub fn corner(&self, row: usize, column: usize) -> Paneled<&[f32]> {
        let width = panel_width::<S>();
        let values = &self.planes.at(column / width)[row * width..];
        Paneled { values, row_step: width, panel_step: self.planes.spacing }
    }
}

struct Fill<'a> {
    planes: &'a mut Planes,
    values: &'a [f32],
    row_step: usize,
    depth: usize,
    columns: usize,
}

impl WithSimd for Fill<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let (width, spacing) = (panel_width::<S>(), self.planes.spacing);
        let target = self.planes.at_mut(0);
        for row in 0..self.depth {
            let lines = self.values[row * self.row_step..][..self.columns].chunks_exact(width);
            let (rest, mut at) = (lines.remainder(), row * width);
            for line in lines {
                target[at..at + width].copy_from_slice(line);
                at += spacing;
            }
            if !rest.is_empty() {
                target[at..at + rest.len()].copy_from_slice(rest);
            }
        }
    }
}

/// Copies a block whose rows begin `from_step` apart to one whose rows begin `to_step` apart.
pub fn copy_block(from: &[f32], from_step: usize, to: &mut [f32], to_step: usize, [rows, columns]: [usize; 2]) {
    for row in 0..rows {
        to[row * to_step..][..columns].copy_from_slice(&from[row * from_step..][..columns]);
    }
}

/// Like [`copy_block`], but rows become columns.
pub fn transpose(from: &[f32], from_step: usize, to: &mut [f32], to_step: usize, [rows, columns]: [usize; 2]) {
    // Four rows at a time make whole vectors to store.
    let whole = rows - rows % 4;
    for row in (0..whole).step_by(4) {
        let [a, b, c, d] = [0, 1, 2, 3].map(|offset| &from[(row + offset) * from_step..][..columns]);
        for (column, (((&a, &b), &c), &d)) in a.iter().zip(b).zip(c).zip(d).enumerate() {
            let at = column * to_step + row;
            to[at..at + 4].copy_from_slice(&[a, b, c, d]);
        }
    }
    for row in whole..rows {
        for (column, &value) in from[row * from_step..][..columns].iter().enumerate() {
            to[column * to_step + row] = value;
        }
    }
}

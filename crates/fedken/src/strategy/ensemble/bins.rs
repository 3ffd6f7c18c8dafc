//! Inputs as small whole numbers, from which histograms are quickly made.

use super::Rows;
use crate::privacy::MinCount;
use crate::support::numbers::thinned;

/// A histogram covers so many codes of an input.
pub const SPAN: usize = 128;
/// The distance between two agreed edges, on the scale of the inverse hyperbolic sine.
const AGREED_STEP: f32 = 0.025;
/// Just short of a half, so that an edge is no whole number that rows have, whose side rounding would decide.
const HALFWAY: f32 = 0.4987;
const MOST_FOR_QUANTILES: usize = 4096;

/// An input's code is the number of its edges that it is above.
pub enum Bins {
    /// Edges that all inputs share, in deviations from the federation's mean. That takes no exchange.
    Agreed(Box<[f32; 2 * SPAN - 1]>),
    /// By input, a site's own quantiles, between means of enough people's values.
    Own(Vec<Vec<f32>>),
}

impl Bins {
    pub fn agreed() -> Self {
        Self::Agreed(Box::new(std::array::from_fn(|edge| (((edge + 1) as f32 - SPAN as f32) * AGREED_STEP).sinh())))
    }

    pub fn own(rows: &Rows, rule: MinCount) -> Self {
        let chosen = thinned(&(0..rows.len()).collect::<Vec<_>>(), MOST_FOR_QUANTILES);
        let edges = |input: usize| {
            let values =
                rule.microaggregated(chosen.iter().map(|&row| (rows.row(row)[input], rows.person(row))).collect());
            // Halfway from the quantile to the next other value: above it, or in the upper half below it.
            let edge = |place: usize| {
                let value = values.get(place * values.len() / SPAN).copied().unwrap_or(0.0);
                let above = values.get(values.partition_point(|&other| other <= value));
                let below = values[..values.partition_point(|&other| other < value)].last();
                let other = if 2 * place < SPAN { above.or(below) } else { below.or(above) };
                other.map_or(value, |&other| value + (other - value) * HALFWAY)
            };
            let mut edges: Vec<f32> = (1..SPAN).map(edge).collect();
            edges.sort_unstable_by(f32::total_cmp);
            edges
        };
        Self::Own((0..rows.width).map(edges).collect())
    }

    pub fn edges(&self, input: usize) -> &[f32] {
        match self {
            Self::Agreed(edges) => &edges[..],
            Self::Own(edges) => &edges[input],
        }
    }

    pub fn codes(&self, inputs: &[f32], width: usize) -> Vec<u8> {
        let code = |edges: &[f32], value: f32| edges.partition_point(|&edge| edge < value) as u8;
        match self {
            Self::Agreed(edges) => inputs.iter().map(|&value| code(&edges[..], value)).collect(),
            Self::Own(edges) => {
                inputs.iter().zip(edges[..width].iter().cycle()).map(|(&value, edges)| code(edges, value)).collect()
            }
        }
    }
}

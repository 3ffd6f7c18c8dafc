//! Prototypes: the means of clusters of a client's features, each of many people.

use nalgebra::{DMatrix, DVector};

use crate::data::units;
use crate::engine::Matrix;
use crate::engine::algebra::{at_most, from_double, to_double};
use crate::method::Profile;
use crate::support::numbers::argsort;

/// A cluster's least size, in minimum counts. Its members are alike, so a mean of fewer would be close to each of them.
const COUNTS_PER_CLUSTER: usize = 3;
const POWER_STEPS: usize = 12;

/// A client's prototypes, as rows of unit length. A client with too few people for a cluster gets one row of zeros.
pub fn prototypes(profile: &Profile) -> Matrix {
    let features = to_double(&at_most(profile.widest, &profile.features).unit_rows()).transpose();
    let rows = profile.own_part(&(0..features.ncols()).collect::<Vec<_>>(), false);
    let people = units(rows.into_iter().map(|row| (row, Some(profile.sources[row].person))));
    let people: Vec<DVector<f64>> = people.iter().map(|rows| features.select_columns(rows).column_mean()).collect();
    let (fewest, mut means) = (COUNTS_PER_CLUSTER * profile.min_count.0, Vec::new());
    if people.len() < fewest {
        return Matrix::filled(1, features.nrows(), 0.0);
    }
    bisect(DMatrix::from_columns(&people), fewest, &mut means);
    from_double(&DMatrix::from_columns(&means).transpose()).unit_rows()
}

/// Divisive clustering of columns along their principal direction (Boley 1998), with `fewest` or more on each side.
fn bisect(points: DMatrix<f64>, fewest: usize, means: &mut Vec<DVector<f64>>) {
    let (count, mean) = (points.ncols(), points.column_mean());
    if count < 2 * fewest {
        return means.push(mean);
    }
    let centered = points.map_with_location(|row, _, value| value - mean[row]);
    let furthest = centered.map(|value| value * value).row_sum_tr().imax();
    let start = centered.tr_mul(&centered.column(furthest));
    let places =
        (0..POWER_STEPS).fold(start, |places, _| centered.tr_mul(&(&centered * &places)) / places.norm().max(1e-300));
    let order = argsort(count, |point| places[point]);
    let below = places.iter().filter(|&&place| place < 0.0).count();
    let (left, right) = order.split_at(below.clamp(fewest.max(count / 8), count - fewest.max(count / 8)));
    [left, right].into_iter().for_each(|side| bisect(points.select_columns(side), fewest, means));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_that_lie_apart_are_found_and_none_is_too_small() {
        let found = |points: &[f64]| {
            let mut means = Vec::new();
            bisect(DMatrix::from_row_slice(1, points.len(), points), 3, &mut means);
            crate::support::numbers::sorted(means.iter().map(|mean| (mean[0] * 1e6).round() / 1e6))
        };
        assert_eq!(found(&[1.0, 50.0, 2.0, 51.0, 3.0, 52.0, 53.0, 54.0]), [2.0, 52.0]);
        assert_eq!(found(&[1.0, 2.0, 3.0, 4.0, 5.0, 99.0]), [2.0, 36.0]);
        assert_eq!(found(&[7.0; 6]), [7.0; 2]);
    }
}

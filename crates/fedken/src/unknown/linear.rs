//! Linear algebra in `f64`, for the small matrices that are fitted once.

use nalgebra::{Cholesky, DMatrix};

use crate::engine::Matrix;

/// Detectors that factor a matrix of features work on at most this many.
pub const WIDEST: usize = 512;

pub fn to_wide(matrix: &Matrix) -> DMatrix<f64> {
    DMatrix::from_row_iterator(matrix.rows(), matrix.columns(), matrix.to_vec().into_iter().map(f64::from))
}

pub fn from_wide(matrix: &DMatrix<f64>) -> Matrix {
    Matrix::new(matrix.nrows(), matrix.ncols(), matrix.transpose().iter().map(|&value| value as f32).collect())
}

/// The lower Cholesky factor of a covariance whose diagonal is positive. Where rounding has left the
/// matrix indefinite, correlations are weakened until it is not.
pub fn lower_factor(mut covariance: DMatrix<f64>) -> DMatrix<f64> {
    let variances = covariance.diagonal();
    for exponent in -4..2 {
        if let Some(factor) = Cholesky::new(covariance.clone()) {
            return factor.unpack();
        }
        covariance.set_diagonal(&(&variances * (1.0 + 10_f64.powi(exponent))));
    }
    DMatrix::from_diagonal(&variances.map(f64::sqrt))
}

/// Wider features with every 512th summed, which roughly keeps their distances.
pub fn narrowed(features: &Matrix) -> Matrix {
    if features.columns() <= WIDEST {
        return features.clone();
    }
    let fold = |row: &[f32]| (0..WIDEST).map(|start| row[start..].iter().step_by(WIDEST).sum()).collect::<Vec<f32>>();
    Matrix::new(features.rows(), WIDEST, features.map_rows(fold).concat())
}

/// The squared distance from each row of `points` to each row of `centers`.
pub fn squared_distances(points: &Matrix, centers: &Matrix) -> Matrix {
    let squares = |matrix: &Matrix| (matrix * matrix).row_sums();
    (squares(points) + squares(centers).transpose() - points.matmul(&centers.transpose()) * 2.0).relu()
}

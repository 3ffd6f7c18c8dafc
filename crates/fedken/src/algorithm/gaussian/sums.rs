//! What a site adds to the one exchange.

use nalgebra::{DMatrix, DVector};

use crate::engine::Shapes;
use crate::engine::algebra::Doubles;

const COUNTS: &str = "counts";
const SUMS: &str = "sums";
/// The upper triangle, row by row.
const PRODUCTS: &str = "products";
/// Only totals under a budget have it.
const NOISE: &str = "noise";

/// Of samples x with their classes: each class's count and Σx, and Σxxᵀ over all.
#[derive(Clone, Debug)]
pub struct ClassSums {
    pub counts: DVector<f64>,
    /// A row for each class.
    pub sums: DMatrix<f64>,
    pub products: DMatrix<f64>,
    /// By class, the variance of the noise in each value of its sum.
    pub noise: DVector<f64>,
}

impl ClassSums {
    pub fn zeros(classes: usize, width: usize) -> Self {
        Self {
            counts: DVector::zeros(classes),
            sums: DMatrix::zeros(classes, width),
            products: DMatrix::zeros(width, width),
            noise: DVector::zeros(classes),
        }
    }

    /// Adds a row of `samples` for each of `classes`.
    pub fn add(&mut self, samples: &DMatrix<f64>, classes: impl IntoIterator<Item = usize>) {
        for (sample, class) in samples.row_iter().zip(classes) {
            self.counts[class] += 1.0;
            let mut sum = self.sums.row_mut(class);
            sum += sample;
        }
        self.products.gemm(1.0, &samples.transpose(), samples, 1.0);
    }

    /// The same with a weight for each row, which is first cut to the length `radius`.
    pub fn add_bounded(
        &mut self,
        mut samples: DMatrix<f64>,
        labels: impl IntoIterator<Item = (usize, f64)>,
        radius: f64,
    ) {
        samples.apply(|value| *value = if value.is_finite() { *value } else { 0.0 });
        for (mut sample, (class, weight)) in samples.row_iter_mut().zip(labels) {
            sample *= (radius / sample.norm()).min(1.0);
            self.counts[class] += weight;
            let mut sum = self.sums.row_mut(class);
            sum += &sample * weight;
            sample *= weight.sqrt();
        }
        self.products.gemm(1.0, &samples.transpose(), &samples, 1.0);
    }

    pub fn plus(&self, weight: f64, other: &Self) -> Self {
        Self {
            counts: &self.counts + &other.counts * weight,
            sums: &self.sums + &other.sums * weight,
            products: &self.products + &other.products * weight,
            noise: &self.noise + &other.noise * weight.powi(2),
        }
    }

    /// With room for more classes, of which it has no samples.
    pub fn widened(self, classes: usize) -> Self {
        Self {
            counts: self.counts.resize_vertically(classes, 0.0),
            sums: self.sums.resize_vertically(classes, 0.0),
            noise: self.noise.resize_vertically(classes, 0.0),
            ..self
        }
    }

    pub fn shapes(classes: usize, width: usize) -> Shapes {
        [(COUNTS, [1, classes]), (SUMS, [classes, width]), (PRODUCTS, [1, width * (width + 1) / 2])]
            .map(|(name, shape)| (name.to_owned(), shape))
            .into()
    }

    pub fn to_doubles(&self) -> Doubles {
        let width = self.products.ncols();
        let triangle: Vec<f64> = triangle(width).map(|place| self.products[place]).collect();
        let row = |values: &[f64]| DMatrix::from_row_slice(1, values.len(), values);
        [(COUNTS, row(self.counts.as_slice())), (SUMS, self.sums.clone()), (PRODUCTS, row(&triangle))]
            .into_iter()
            .chain((self.noise.max() > 0.0).then(|| (NOISE, row(self.noise.as_slice()))))
            .map(|(name, matrix)| (name.to_owned(), matrix))
            .collect()
    }

    /// Nothing unless they have the shapes that [`Self::to_doubles`] gives.
    pub fn from_doubles(doubles: &Doubles) -> Option<Self> {
        let sums = doubles.get(SUMS)?.clone();
        let (classes, width) = sums.shape();
        let fits =
            |(name, shape): (String, [usize; 2])| doubles.get(&name).is_some_and(|own| own.shape() == shape.into());
        Self::shapes(classes, width).into_iter().all(fits).then_some(())?;
        let mut products = DMatrix::zeros(width, width);
        for ((column, row), &value) in triangle(width).zip(&doubles[PRODUCTS]) {
            (products[(column, row)], products[(row, column)]) = (value, value);
        }
        let by_class = |name| {
            doubles.get(name).filter(|row| row.len() == classes).map(|row| DVector::from_column_slice(row.as_slice()))
        };
        Some(Self {
            counts: by_class(COUNTS)?,
            sums,
            products,
            noise: by_class(NOISE).unwrap_or(DVector::zeros(classes)),
        })
    }
}

/// The places of the upper triangle, mirrored so that they follow each other in memory.
fn triangle(width: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..width).flat_map(move |row| (row..width).map(move |column| (column, row)))
}

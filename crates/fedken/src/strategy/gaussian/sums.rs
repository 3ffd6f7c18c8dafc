//! What a site adds to the one exchange.

use nalgebra::{DMatrix, DVector};

use crate::engine::Shapes;
use crate::engine::algebra::Doubles;
use crate::privacy::{MinCount, Support, Units};

const COUNTS: &str = "counts";
const SUMS: &str = "sums";
/// The upper triangle of the products, row by row.
const PRODUCTS: &str = "products";
/// Only totals under a budget have noise.
const NOISE: &str = "noise";
/// Only exact sums have these two, on their way to the coordinator.
const PEOPLE: &str = "people";
const CUBES: &str = "cubes";

/// For samples x with their classes: each class's count and Σx, and Σxxᵀ over all.
#[derive(Clone, Debug)]
pub struct ClassSums {
    pub counts: DVector<f64>,
    /// A row for each class.
    pub sums: DMatrix<f64>,
    pub products: DMatrix<f64>,
    /// By class, the variance of the noise in each value of its sum.
    pub noise: DVector<f64>,
    /// The number of people behind all of the samples.
    pub people: f64,
    /// By input, Σ|x|³.
    pub cubes: DVector<f64>,
}

impl ClassSums {
    pub fn zeros(classes: usize, width: usize) -> Self {
        Self {
            counts: DVector::zeros(classes),
            sums: DMatrix::zeros(classes, width),
            products: DMatrix::zeros(width, width),
            noise: DVector::zeros(classes),
            people: 0.0,
            cubes: DVector::zeros(width),
        }
    }

    /// Adds a row of `samples` for each of `classes`.
    pub fn add(&mut self, samples: &DMatrix<f64>, classes: impl IntoIterator<Item = usize>) {
        for (sample, class) in samples.row_iter().zip(classes) {
            self.counts[class] += 1.0;
            let mut sum = self.sums.row_mut(class);
            sum += sample;
        }
        self.cubes += samples.map(|value| value.abs().powi(3)).row_sum_tr();
        self.products.gemm(1.0, &samples.transpose(), samples, 1.0);
    }

    /// Adds weighted rows, each first cut to the length `radius`.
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
            people: self.people + other.people,
            cubes: &self.cubes + &other.cubes * weight,
        }
    }

    /// What the products would be if each sample were its class's mean.
    pub(super) fn between(&self) -> DMatrix<f64> {
        let roots: DVector<f64> = self.counts.map(|count| if count > 0.0 { count.sqrt().recip() } else { 0.0 });
        let scaled = self.sums.map_with_location(|class, _, sum| sum * roots[class]);
        scaled.transpose() * scaled
    }

    /// The sums with what `limit` makes of the scatter within classes, and without any class of too few samples.
    fn limited(self, rule: MinCount, limit: impl FnOnce(DMatrix<f64>) -> DMatrix<f64>) -> Self {
        if !rule.is_on() || self.counts.sum() == 0.0 {
            return self;
        }
        // The sites have counted their people, but some may have dropped out since.
        let is_scarce = |&class: &usize| self.counts[class] > 0.0 && !rule.is_met(self.counts[class]);
        let (scarce, between): (Vec<usize>, _) = ((0..self.counts.len()).filter(is_scarce).collect(), self.between());
        Self { products: limit(&self.products - &between) + between, ..self }.without_classes(&scarce)
    }

    /// The sums as a file may hold them.
    pub fn disclosable(self, rule: MinCount, units: Units) -> Self {
        let support = Support::new(self.people, self.counts.sum(), &self.cubes, &self.products.diagonal());
        let support = support.with_flags(&self.sums.row_sum_tr(), &self.products.diagonal());
        let mut limited = self.limited(rule, |within| rule.disclosable(within, &support, units));
        if rule.is_on() && !support.sparse.is_empty() {
            limited.products -= limited.between();
            limited.sums = rule.rounded_sums(limited.sums, &support);
            limited.products += limited.between();
        }
        limited
    }

    pub fn in_few_directions(self, rule: MinCount, units: Units) -> Self {
        let people = self.people;
        self.limited(rule, |within| rule.few_directions(within, people, units))
    }

    /// Takes out the means of these classes, and keeps their scatter.
    pub fn without_classes(mut self, classes: &[usize]) -> Self {
        let within = &self.products - self.between();
        classes.iter().for_each(|&class| self.forget(class));
        Self { products: within + self.between(), ..self }
    }

    pub(super) fn forget(&mut self, class: usize) {
        (self.counts[class], self.noise[class]) = (0.0, 0.0);
        self.sums.row_mut(class).fill(0.0);
    }

    /// The sums with room for more classes, of which it has no samples.
    pub fn widened(self, classes: usize) -> Self {
        Self {
            counts: self.counts.resize_vertically(classes, 0.0),
            sums: self.sums.resize_vertically(classes, 0.0),
            noise: self.noise.resize_vertically(classes, 0.0),
            ..self
        }
    }

    pub fn shapes(classes: usize, width: usize) -> Shapes {
        let shapes = [(COUNTS, [1, classes]), (SUMS, [classes, width]), (PRODUCTS, [1, width * (width + 1) / 2])];
        shapes.map(|(name, shape)| (name.to_owned(), shape)).into()
    }

    pub fn support_shapes(width: usize) -> Shapes {
        [(PEOPLE.to_owned(), [1, 1]), (CUBES.to_owned(), [1, width])].into()
    }

    pub fn to_doubles_with_support(&self) -> Doubles {
        let support = [named_row(PEOPLE, &[self.people]), named_row(CUBES, self.cubes.as_slice())];
        self.to_doubles().into_iter().chain(support).collect()
    }

    pub fn to_doubles(&self) -> Doubles {
        let triangle: Vec<f64> = triangle(self.products.ncols()).map(|place| self.products[place]).collect();
        let mut doubles = Doubles::from([named_row(COUNTS, self.counts.as_slice()), named_row(PRODUCTS, &triangle)]);
        doubles.insert(SUMS.to_owned(), self.sums.clone());
        doubles.extend((self.noise.max() > 0.0).then(|| named_row(NOISE, self.noise.as_slice())));
        doubles
    }

    /// The sums, if `doubles` have the shapes that [`Self::to_doubles`] gives.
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
        let row = |name, length: usize| {
            doubles.get(name).filter(|row| row.len() == length).map(|row| DVector::from_column_slice(row.as_slice()))
        };
        let counts = row(COUNTS, classes)?;
        Some(Self {
            sums,
            products,
            noise: row(NOISE, classes).unwrap_or(DVector::zeros(classes)),
            people: row(PEOPLE, 1).as_ref().unwrap_or(&counts).sum(),
            cubes: row(CUBES, width).unwrap_or(DVector::zeros(width)),
            counts,
        })
    }
}

fn named_row(name: &str, values: &[f64]) -> (String, DMatrix<f64>) {
    (name.to_owned(), DMatrix::from_row_slice(1, values.len(), values))
}

/// The places of the upper triangle, mirrored so that they follow each other in memory.
fn triangle(width: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..width).flat_map(move |row| (row..width).map(move |column| (column, row)))
}

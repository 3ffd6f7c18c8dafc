//! Class sums under a budget: as one vector that a sample moves by a length of at most 1, and back from its noisy total.

use std::f64::consts::SQRT_2;

use nalgebra::DVector;

use super::ClassSums;

/// The shares of that squared length that go to the counts, the sums and the products.
const SHARES: [f64; 3] = [0.05, 0.55, 0.4];
/// A class is taken to be there if its count is so many deviations of the noise.
const CLEAR_COUNT: f64 = 2.0;
/// Each variance gains this share of the largest that noise alone would give.
const RIDGE: f64 = 0.4;

impl ClassSums {
    /// Just one triangle of the products is sent, so a value off the diagonal stands for two.
    fn scaled(&self, radius: f64, power: i32) -> Self {
        let [counts, sums, products] = [0, 1, 2].map(|degree| SHARES[degree].sqrt() / radius.powi(degree as i32));
        let factor = |row: usize, column: usize| if row == column { products } else { products * SQRT_2 }.powi(power);
        Self {
            counts: &self.counts * counts.powi(power),
            sums: &self.sums * sums.powi(power),
            products: self.products.map_with_location(|row, column, value| value * factor(row, column)),
            noise: &self.noise * sums.powi(2 * power),
            people: self.people,
            cubes: self.cubes.clone(),
        }
    }

    /// Scales the sums of rows that are no longer than `radius`, so that one row moves them by at most 1.
    pub fn normalized(&self, radius: f64) -> Self {
        self.scaled(radius, 1)
    }

    /// Sums that some samples could have, from a total of normalized ones with noise of this deviation.
    pub fn denoised(self, radius: f64, noise: f64) -> Self {
        let (classes, width) = self.sums.shape();
        let mut totals = Self { noise: DVector::from_element(classes, noise * noise), ..self }.scaled(radius, -1);
        let mut ranked: Vec<f64> = totals.counts.iter().copied().collect();
        ranked.sort_by(|a, b| b.total_cmp(a));
        let clear = (CLEAR_COUNT * noise / SHARES[0].sqrt()).max(0.5);
        // Two classes always stay, so that there is a model.
        let least = ranked.get(1).map_or(clear, |second| second.min(clear));
        for class in 0..classes {
            match totals.counts[class] {
                count if count >= least => totals.counts[class] = count.max(clear),
                _ => totals.forget(class),
            }
        }
        totals.even_out_counts(noise * noise / SHARES[0]);
        let between = totals.between();
        let mut within = (&totals.products - &between).symmetric_eigen();
        let ridge = RIDGE * noise * radius.powi(2) * (2.0 * width as f64 / SHARES[2]).sqrt();
        within.eigenvalues.apply(|variance| *variance = variance.max(0.0) + ridge);
        Self { products: within.recompose() + between, ..totals }
    }

    /// Counts that differ by no more than their noise become alike. Under much noise they would otherwise decide most
    /// answers, as the classes' prior. This is James and Stein's estimate, with three times its pull.
    fn even_out_counts(&mut self, variance: f64) {
        let present: Vec<f64> = self.counts.iter().copied().filter(|&count| count > 0.0).collect();
        let mean = present.iter().sum::<f64>() / present.len() as f64;
        let spread: f64 = present.iter().map(|count| (count - mean).powi(2)).sum();
        let kept = (1.0 - 3.0 * present.len().saturating_sub(3) as f64 * variance / spread).max(0.0);
        self.counts.apply(|count| *count = if *count > 0.0 { mean + kept * (*count - mean) } else { 0.0 });
    }

    /// Denoised totals without one site's part in them. Where little is left of a class, that is noise.
    pub fn without(&self, own: &Self) -> Self {
        let mut others = self.plus(-1.0, own);
        for (class, &count) in self.counts.iter().enumerate() {
            if others.counts[class] <= 0.1 * count {
                others.forget(class);
            }
        }
        // The spread within classes stays that of all, which the noise's ridge keeps positive.
        let share = others.counts.sum() / self.counts.sum().max(1.0);
        Self { products: (&self.products - self.between()) * share + others.between(), ..others }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_within_the_noise_become_alike_and_others_stay_apart() {
        let evened = |counts: [f64; 6]| {
            let mut sums = ClassSums { counts: DVector::from_column_slice(&counts), ..ClassSums::zeros(6, 1) };
            sums.even_out_counts(100.0);
            sums.counts.as_slice().to_vec()
        };
        assert_eq!(evened([90.0, 110.0, 95.0, 105.0, 100.0, 0.0]), [100.0, 100.0, 100.0, 100.0, 100.0, 0.0]);
        // The spread is 2,400, of which 3 × 2 × 100 is put down to noise.
        assert_eq!(evened([80.0, 80.0, 100.0, 100.0, 140.0, 0.0]), [85.0, 85.0, 100.0, 100.0, 130.0, 0.0]);
    }
}

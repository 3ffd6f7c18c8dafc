//! From the clients' tensors to one of each name.

use std::collections::BTreeMap;

use crate::Result;
use crate::config::Options;
use crate::engine::{Matrix, Tensors};

/// A rule for `server.aggregator`, by which the clients' shared tensors become the next ones.
pub trait Aggregation: Send + Sync {
    /// Whether it reads [`Uploads::each`]. One that does not works under secure sums.
    fn needs_each(&self) -> bool;

    /// A tensor for each of [`Uploads::current`], of its shape. Running statistics are averaged, unless it gives those too.
    fn aggregate(&self, uploads: Uploads) -> Result<Tensors>;
}

/// What a round's clients sent of the tensors that are averaged.
#[non_exhaustive]
pub struct Uploads<'a> {
    /// The rounds before this one.
    pub round: usize,
    /// The weights that they started from.
    pub current: &'a Tensors,
    /// The weighted mean.
    pub mean: &'a Tensors,
    /// Each client's weight and tensors, running statistics too, if the rule needs them.
    pub each: &'a [(f64, Tensors)],
    /// What the rule keeps from round to round.
    pub memory: &'a mut Tensors,
}

#[derive(Clone, Copy, Debug)]
pub struct Aggregator {
    /// The share of the values that is left out at each end; a half gives the median. Without it the mean is weighted.
    trim: Option<f64>,
    /// The longest that a client's change to the shared tensors may be.
    pub clip: Option<f64>,
    /// Whether a rule of the user's gets each upload.
    pub keeps_each: bool,
}

impl Aggregator {
    /// `own` are the names of the user's rules, and `chosen` is the one that the settings name.
    pub fn read<'a>(
        options: &Options,
        own: impl Iterator<Item = &'a str>,
        chosen: Option<&dyn Aggregation>,
    ) -> Result<Self> {
        let rules = [("mean", None), ("median", Some(0.5)), ("trimmed-mean", Some(options.number("trim", 0.0..0.5)?))];
        Ok(Self {
            trim: options.choice("aggregator", &own.map(|name| (name, None)).chain(rules).collect::<Vec<_>>())?,
            clip: options.optional("clip", |key| options.positive(key))?,
            keeps_each: chosen.is_some_and(Aggregation::needs_each),
        })
    }

    pub fn is_plain(self) -> bool {
        self.trim.is_none() && self.clip.is_none() && !self.keeps_each
    }

    /// Shortens the way from `current` to the named tensors, taken as one vector.
    pub fn clip<'a>(self, tensors: &mut Tensors, current: &Tensors, names: impl Iterator<Item = &'a String> + Clone) {
        let Some(longest) = self.clip else { return };
        // In f64, since garbage may be near the largest f32.
        let changes = |tensors: &Tensors, name: &String| {
            let pairs = tensors[name].to_vec().into_iter().zip(current[name].to_vec());
            pairs.map(|(new, old)| (f64::from(old), f64::from(new) - f64::from(old)))
        };
        let all = names.clone().flat_map(|name| changes(tensors, name));
        let length = all.map(|(_, change)| change * change).sum::<f64>().sqrt();
        for name in names.filter(|_| length > longest) {
            let values = changes(tensors, name).map(|(old, change)| (old + change * longest / length) as f32);
            let [rows, columns] = current[name].shape();
            tensors.insert(name.clone(), Matrix::new(rows, columns, values.collect()));
        }
    }
}

/// For a mean, uploads are added one by one and then dropped. The other rules must keep them all.
#[derive(Default)]
pub struct Average {
    sums: BTreeMap<String, (Vec<f64>, f64)>,
    kept: BTreeMap<String, Vec<Vec<f32>>>,
}

impl Average {
    pub fn add(&mut self, rule: Aggregator, name: &str, matrix: &Matrix, weight: f64) {
        if rule.trim.is_some() {
            return self.kept.entry(name.to_owned()).or_default().push(matrix.to_vec());
        }
        matrix.read(|values| {
            let (sums, total) = self.sums.entry(name.to_owned()).or_insert_with(|| (vec![0.0; values.len()], 0.0));
            sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum += weight * f64::from(value));
            *total += weight;
        });
    }

    pub fn take(&mut self, rule: Aggregator, name: &str, [rows, columns]: [usize; 2]) -> Option<Matrix> {
        let Some(trim) = rule.trim else {
            let (sums, total) = self.sums.remove(name)?;
            return Some(Matrix::new(rows, columns, sums.iter().map(|sum| (sum / total) as f32).collect()));
        };
        let uploads = self.kept.remove(name)?;
        let cut = ((trim * uploads.len() as f64 - 1e-9).ceil() as usize).min((uploads.len() - 1) / 2);
        let mut values = vec![0.0; uploads.len()];
        let middle = |at: usize| {
            values.iter_mut().zip(&uploads).for_each(|(value, upload)| *value = f64::from(upload[at]));
            values.sort_unstable_by(f64::total_cmp);
            (values[cut..values.len() - cut].iter().sum::<f64>() / (values.len() - 2 * cut) as f64) as f32
        };
        Some(Matrix::new(rows, columns, (0..rows * columns).map(middle).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_matches_a_hand_calculation() {
        let of = |trim, values: &[f32]| {
            let (rule, mut average) = (Aggregator { trim, clip: None, keeps_each: false }, Average::default());
            for (&value, weight) in values.iter().zip(1..) {
                average.add(rule, "w", &Matrix::row(vec![value]), weight.into());
            }
            average.take(rule, "w", [1, 1]).unwrap().to_vec()[0]
        };
        assert_eq!(of(None, &[1.0, 4.0]), 3.0);
        let median = |values: &[f32]| of(Some(0.5), values);
        assert_eq!([median(&[9e9, 1.0, 4.0]), median(&[9e9, 1.0, 4.0, 2.0]), median(&[7.0])], [4.0, 3.0, 7.0]);
        assert_eq!(of(Some(0.2), &[-9e9, 1.0, 2.0, 6.0, 9e9]), 3.0);
    }

    #[test]
    fn clipping_keeps_the_direction_even_of_the_largest_floats() {
        let pair = |a: f32, b: f32| {
            Tensors::from([("a".to_owned(), Matrix::row(vec![a])), ("b".to_owned(), Matrix::row(vec![b]))])
        };
        let clipped = |mut tensors: Tensors| {
            let current = pair(1.0, 1.0);
            Aggregator { trim: None, clip: Some(5.0), keeps_each: false }.clip(&mut tensors, &current, current.keys());
            tensors.values().flat_map(Matrix::to_vec).collect::<Vec<_>>()
        };
        assert_eq!(clipped(pair(7.0, -7.0)), [4.0, -3.0]);
        assert_eq!(clipped(pair(2.0, 3.0)), [2.0, 3.0]);
        assert_eq!(clipped(pair(3e38, 1.0)), [6.0, 1.0]);
    }
}

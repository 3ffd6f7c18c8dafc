//! A model's tensors as what they add to tensors that are stored elsewhere. Nothing is rounded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::engine::{Matrix, Tensors};

/// A reference to fewer values than this saves nothing.
const FEWEST_REFERRED: usize = 12;
/// The prefix of a source that is among the model's own tensors.
const OWN: &str = "own/";

/// Part of a source. A site's last layer is some of the shared columns, and its class means the shared rows in another order.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Pick {
    Rows(Vec<usize>),
    Columns(Vec<usize>),
}

/// Where to find each tensor that is not stored with its model.
#[derive(Default, Serialize, Deserialize)]
pub struct References {
    sources: BTreeMap<String, String>,
    picks: BTreeMap<String, Pick>,
}

impl References {
    /// Gives the references, and the tensors that are in no source.
    pub fn find(tensors: Tensors, sources: &[&Tensors]) -> (Self, Tensors) {
        let (mut references, mut own) = (Self::default(), Tensors::new());
        for (name, matrix) in tensors {
            let elsewhere = || sources.iter().copied().flatten().map(|(source, values)| ("", source, values));
            let whole = elsewhere().chain(own.iter().map(|(source, values)| (OWN, source, values)));
            let mut whole = whole
                .filter(|(.., values)| values.is_same(&matrix))
                .map(|(prefix, source, _)| (format!("{prefix}{source}"), None));
            let mut parts =
                elsewhere().filter_map(|(_, source, values)| Some((source.clone(), Some(pick(&matrix, values)?))));
            let is_large = matrix.rows() * matrix.columns() >= FEWEST_REFERRED;
            match is_large.then(|| whole.next().or_else(|| parts.next())).flatten() {
                Some((source, pick)) => {
                    references.picks.extend(pick.map(|pick| (name.clone(), pick)));
                    references.sources.insert(name, source);
                }
                None => drop(own.insert(name, matrix)),
            }
        }
        (references, own)
    }

    /// Whether any reference is to a source whose name begins so.
    pub fn uses(&self, prefix: &str) -> bool {
        self.sources.values().any(|source| source.starts_with(prefix))
    }

    /// All of the model's tensors again.
    pub fn resolve(&self, own: Tensors, sources: &[&Tensors]) -> Result<Tensors> {
        let mut tensors = own.clone();
        for (name, source) in &self.sources {
            let found = source
                .strip_prefix(OWN)
                .map_or_else(|| sources.iter().find_map(|all| all.get(source)), |name| own.get(name));
            let within = |places: &[usize], count| !places.is_empty() && places.iter().all(|&place| place < count);
            let matrix = match (found, self.picks.get(name)) {
                (Some(whole), None) => whole.clone(),
                (Some(whole), Some(Pick::Rows(rows))) if within(rows, whole.rows()) => whole.select_rows(rows),
                (Some(whole), Some(Pick::Columns(columns))) if within(columns, whole.columns()) => {
                    whole.select_columns(columns)
                }
                _ => refuse!("its tensor `{name}` is part of `{source}`, which the run does not have"),
            };
            tensors.insert(name.clone(), matrix);
        }
        Ok(tensors)
    }
}

fn pick(part: &Matrix, whole: &Matrix) -> Option<Pick> {
    let ([rows, columns], [all_rows, all_columns]) = (part.shape(), whole.shape());
    // Each of `count` lines of `length` values among the `all` of the whole. A stride goes to the next line, or along one.
    let lines = |[count, all, length]: [usize; 3], [own_strides, strides]: [[usize; 2]; 2]| {
        part.read(|part| {
            whole.read(|whole| {
                let bits = |values: &[f32], [next, along]: [usize; 2], line: usize, at: usize| {
                    values[line * next + at * along].to_bits()
                };
                let is_same = |own, line| {
                    (0..length).all(|at| bits(part, own_strides, own, at) == bits(whole, strides, line, at))
                };
                (0..count).map(|own| (0..all).find(|&line| is_same(own, line))).collect::<Option<Vec<usize>>>()
            })
        })
    };
    let by_rows = || lines([rows, all_rows, columns], [[columns, 1]; 2]).map(Pick::Rows);
    let by_columns = || lines([columns, all_columns, rows], [[1, columns], [1, all_columns]]).map(Pick::Columns);
    let picked = (columns == all_columns && columns > 1 && rows <= all_rows).then(by_rows).flatten();
    picked.or_else(|| (rows == all_rows && rows > 1 && columns < all_columns).then(by_columns).flatten())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::random::Random;
    use crate::testing::noise;

    #[test]
    fn only_what_no_source_has_is_kept_and_all_comes_back_bit_for_bit() {
        let random = &mut Random::new(0);
        let (whole, private) = (noise(random, 7, 9), noise(random, 7, 9));
        let mut nearly = whole.to_vec();
        nearly[62] = nearly[62].next_up();
        let tensors = [
            ("columns", whole.select_columns(&[8, 2])),
            ("nearly", Matrix::new(7, 9, nearly)),
            ("private", private.clone()),
            ("rows", whole.select_rows(&[3, 0, 1, 2, 4, 5, 6])),
            ("twice", private),
            ("whole", whole.clone()),
        ];
        let tensors = Tensors::from(tensors.map(|(name, matrix)| (name.to_owned(), matrix)));
        let shared = [("shared".into(), whole)].into();
        let (references, own) = References::find(tensors.clone(), &[&shared]);
        assert_eq!(own.keys().collect::<Vec<_>>(), ["nearly", "private"]);
        let again = references.resolve(own.clone(), &[&shared]).unwrap();
        assert!(again.len() == tensors.len() && tensors.iter().all(|(name, matrix)| matrix.is_same(&again[name])));
        assert!(references.resolve(own, &[]).unwrap_err().to_string().contains("does not have"));
    }
}

//! The posterior of FOSTER's global head, read directly and not through a generator.

use std::sync::Arc;

use super::Formula;
use super::posterior::odds_against_own;
use crate::Result;
use crate::method::{Detector, Evidence, Exchange, Fitting, Layout, Matrix, Method, Profile, Random, Shapes, Tensors};
use crate::unknown::statistics::by_class;

const HEAD: &str = "head";

pub fn method() -> Method<dyn Detector> {
    let description = "a low posterior of the best own class under the mean of all clients' last layers";
    Method::detector("global-head", description, |_| Ok(GlobalHead))
}

#[derive(Clone, Copy)]
struct GlobalHead;

impl Exchange for GlobalHead {
    fn description(&self) -> String {
        "its last layer".to_owned()
    }

    fn shapes(&self, layout: &Layout) -> Shapes {
        let columns = layout.by_class("column", [layout.features + 1, 1]);
        layout.by_class("count", [1, 1]).into_iter().chain(columns).collect()
    }

    fn contribute(&self, profile: &Profile, _: &Tensors, privately: bool, _: Random) -> Result<Tensors> {
        let mut share = Tensors::new();
        for (class, name) in profile.classes.iter().enumerate() {
            let count = profile.counts[class];
            if privately || profile.may_share(class) {
                share.insert(format!("count/{name}"), Matrix::filled(1, 1, count as f32));
                share.insert(format!("column/{name}"), profile.head.select_columns(&[class]) * count as f32);
            }
        }
        Ok(share)
    }

    fn combine(&self, sums: Tensors) -> Result<Tensors> {
        Ok(by_class(&sums, "column").map(|(name, sum, count)| (name, sum / count)).collect())
    }
}

impl Detector for GlobalHead {
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let with_ones = evidence.features.beside(&Matrix::filled(evidence.features.rows(), 1, 1.0));
        odds_against_own(&with_ones.matmul(&evidence.state[HEAD]), evidence.logits.columns())
    }

    fn learns(&self) -> bool {
        true
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        let (profile, mut columns) = (fitting.training, fitting.shared.clone());
        let column = |(class, name): (usize, &String)| {
            columns.remove(name).unwrap_or_else(|| profile.head.select_columns(&[class]))
        };
        let own: Vec<Matrix> = profile.classes.iter().enumerate().map(column).collect();
        let head = own.into_iter().chain(columns.into_values()).reduce(|left, column| left.beside(&column));
        Ok(head.map(|head| (HEAD.to_owned(), head)).into_iter().collect())
    }

    fn exchange(&self) -> Option<Arc<dyn Exchange>> {
        Some(Arc::new(*self))
    }

    fn formula(&self) -> Option<Formula> {
        Some(Formula::GlobalHead)
    }
}

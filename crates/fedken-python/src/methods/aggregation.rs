//! A rule of aggregation in Python.

use std::sync::Arc;

use fedken::Result;
use fedken::method::{Aggregation, Tensors, Uploads};
use pyo3::prelude::*;

use super::{all_packed, call, tensors};

pub struct Rule {
    object: Arc<Py<PyAny>>,
    needs_each: bool,
}

impl Rule {
    pub fn new(object: Arc<Py<PyAny>>) -> Result<Self> {
        Ok(Self { needs_each: call(|py| object.getattr(py, "needs_each")?.extract(py))?, object })
    }
}

impl Aggregation for Rule {
    fn needs_each(&self) -> bool {
        self.needs_each
    }

    fn aggregate(&self, uploads: Uploads) -> Result<Tensors> {
        let each: Vec<_> = uploads.each.iter().map(|(weight, own)| (*weight, all_packed(own))).collect();
        let arguments = (uploads.round, [uploads.current, uploads.mean, uploads.memory].map(all_packed), each);
        let (next, memory) = call(|py| self.object.call_method1(py, "aggregate", arguments)?.extract(py))?;
        *uploads.memory = tensors(memory)?;
        tensors(next)
    }
}

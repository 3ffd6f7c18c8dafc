//! A detector in Python.

use std::collections::BTreeMap;
use std::sync::Arc;

use fedken::Result;
use fedken::method::{Detector, Evidence, Exchange, Fitting, Layout, Profile, Random, Shapes, Tensors};
use pyo3::prelude::*;

use super::{Packed, Rows, all_packed, call, packed, tensors};

#[derive(Clone)]
pub struct Scorer {
    object: Arc<Py<PyAny>>,
    learns: bool,
    /// What its sums are, if it has any.
    sums: Option<String>,
}

impl Scorer {
    pub fn new(object: Arc<Py<PyAny>>) -> Result<Self> {
        let (learns, sums) = call(|py| object.call_method0(py, "about")?.extract(py))?;
        Ok(Self { object, learns, sums })
    }
}

/// Labels are among all classes, so that sums by class mean the same at every site.
fn samples(profile: &Profile) -> ([Packed; 3], Vec<usize>, &[String]) {
    let all: BTreeMap<&String, usize> = profile.all_classes.iter().zip(0..).collect();
    let labels = profile.labels.iter().filter_map(|&own| all.get(&profile.classes[own]).copied()).collect();
    ([&profile.features, &profile.descriptors, &profile.logits].map(packed), labels, &profile.all_classes)
}

impl Detector for Scorer {
    /// No scores at all end the job.
    fn score(&self, evidence: &Evidence) -> Vec<f64> {
        let arguments =
            ([evidence.features, evidence.descriptors, evidence.logits].map(packed), all_packed(evidence.state));
        call(|py| self.object.call_method1(py, "score", arguments)?.extract(py)).unwrap_or_default()
    }

    fn learns(&self) -> bool {
        self.learns
    }

    fn fit(&self, fitting: &Fitting) -> Result<Tensors> {
        tensors(call(|py| {
            self.object.call_method1(py, "fit", (samples(fitting.training), all_packed(fitting.shared)))?.extract(py)
        })?)
    }

    fn exchange(&self) -> Option<Arc<dyn Exchange>> {
        self.sums.is_some().then(|| Arc::new(self.clone()) as Arc<dyn Exchange>)
    }

    /// Nothing says that it does not.
    fn keeps_samples(&self) -> bool {
        self.learns
    }
}

impl Exchange for Scorer {
    fn description(&self) -> String {
        self.sums.clone().unwrap_or_default()
    }

    /// After an exception they are none, so that nothing can leave a site.
    fn shapes(&self, layout: &Layout) -> Shapes {
        let sizes = (layout.features, layout.descriptors, layout.classes.len());
        call(|py| self.object.call_method1(py, "shapes", sizes)?.extract(py)).unwrap_or_default()
    }

    fn contribute(&self, profile: &Profile, _: &Tensors, _: bool, _: Random) -> Result<Tensors> {
        tensors(call(|py| {
            self.object.call_method1(py, "sums", (samples(profile),))?.extract::<BTreeMap<String, Rows>>(py)
        })?)
    }

    fn combine(&self, sums: Tensors) -> Result<Tensors> {
        Ok(sums)
    }
}

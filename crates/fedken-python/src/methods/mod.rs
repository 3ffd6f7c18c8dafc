//! Methods that are written in Python. `fedken.methods` wraps each in an object whose calls take and give bytes.

mod aggregation;
mod detector;
mod network;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use fedken::method::{Architecture, Matrix, Method, Options, Shape, Tensors};
use fedken::{Error, Listing, Registry};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::session::raised;

/// Little-endian `f32` values, row by row, and the number of columns.
pub type Rows = (PyBackedBytes, usize);
pub type Packed = (Vec<u8>, usize);

/// The first exception of a user's code, until it is raised in the place of the error that it led to.
static FAILURE: Mutex<Option<PyErr>> = Mutex::new(None);

pub fn take_failure() -> Option<PyErr> {
    FAILURE.lock().unwrap_or_else(PoisonError::into_inner).take()
}

fn failed() -> Error {
    Error::input("a method that is written in Python raised an exception")
}

fn fault() -> Option<Error> {
    FAILURE.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|_| failed())
}

fn call<T>(work: impl FnOnce(Python) -> PyResult<T>) -> fedken::Result<T> {
    Python::attach(work).map_err(|exception| {
        FAILURE.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(exception);
        failed()
    })
}

pub fn matrix((bytes, columns): &Rows) -> fedken::Result<Matrix> {
    let values: Vec<f32> = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    match values.len().checked_div(*columns).filter(|&rows| rows > 0 && rows * columns == values.len()) {
        Some(rows) => Ok(Matrix::new(rows, *columns, values)),
        None => Err(Error::input("the array is empty")),
    }
}

pub fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().map(|value| value.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

fn packed(matrix: &Matrix) -> Packed {
    (bytes(&matrix.to_vec()), matrix.columns())
}

fn all_packed(tensors: &Tensors) -> BTreeMap<&String, Packed> {
    tensors.iter().map(|(name, matrix)| (name, packed(matrix))).collect()
}

fn tensors(all: BTreeMap<String, Rows>) -> fedken::Result<Tensors> {
    all.into_iter().map(|(name, rows)| Ok((name, matrix(&rows)?))).collect()
}

/// The kind, the name, the description, the keys with their defaults, and what builds it from their values.
type Entry = (String, String, String, BTreeMap<String, String>, Py<PyAny>);

fn values(keys: &BTreeMap<String, String>, options: &Options) -> fedken::Result<BTreeMap<String, String>> {
    // An empty default is none.
    keys.keys()
        .map(|key| Ok((key.clone(), if options.has(key) { options.text(key)? } else { String::new() })))
        .collect()
}

fn with_keys<T: ?Sized>(method: Method<T>, keys: &BTreeMap<String, String>) -> Method<T> {
    keys.iter().fold(method, |method, (key, default)| method.key(key, default, "an attribute of its class"))
}

fn with_entry(registry: Registry, (kind, name, description, keys, maker): Entry) -> Registry {
    let (own_name, own_keys) = (name.clone(), keys.clone());
    let build = move |options: &Options| {
        let values = values(&own_keys, options)?;
        call(|py| maker.call1(py, (&values,))).map(|object| (Arc::new(object), values))
    };
    match kind.as_str() {
        "detector" => {
            let method = Method::detector(&name, &description, move |options| detector::Scorer::new(build(options)?.0));
            registry.with_detector(with_keys(method, &keys))
        }
        "aggregation" => {
            let method =
                Method::aggregation(&name, &description, move |options| aggregation::Rule::new(build(options)?.0));
            registry.with_aggregation(with_keys(method, &keys))
        }
        _ => {
            let method = Method::model(&name, &description, move |options| {
                let (object, values) = build(options)?;
                let architecture = Architecture::foreign(&own_name, values, Arc::new(network::Body(object)));
                Ok(move |_: Shape| architecture.clone())
            });
            registry.with_model(with_keys(method, &keys).implies("algorithm.name", "fedavg"))
        }
    }
}

/// The built-in methods, and those that were registered in Python.
pub fn registry(py: Python) -> PyResult<Registry> {
    take_failure();
    let entries: Vec<Entry> = py.import("fedken.methods._registry")?.call_method0("entries")?.extract()?;
    Ok(entries.into_iter().fold(Registry::default(), with_entry))
}

/// Refuses a name or a key that is fedken's own, so that neither means two things in a table of results.
#[pyfunction]
pub fn check_method(kind: &str, name: &str, keys: Vec<String>) -> PyResult<()> {
    let registry = Registry::default();
    let names = |all: Vec<Listing>| all.into_iter().map(|listing| listing.name).collect::<Vec<_>>();
    let (taken, prefix) = match kind {
        "detector" => (
            names(registry.detectors().into_iter().chain(registry.regularizers()).collect()),
            format!("unknown.{name}."),
        ),
        "aggregation" => (["mean", "median", "trimmed-mean"].map(String::from).to_vec(), "server.".to_owned()),
        _ => (names(registry.models()), "model.".to_owned()),
    };
    let own_keys = names(registry.keys());
    let key = keys.iter().map(|key| format!("{prefix}{key}")).find(|key| own_keys.contains(key));
    match (taken.iter().any(|own| own == name), key) {
        (true, _) => Err(raised(Error::input(format!("`{name}` is built in; give yours another name")))),
        (_, Some(key)) => {
            Err(raised(Error::input(format!("`{key}` is a key already; give that attribute another name"))))
        }
        _ => Ok(()),
    }
}

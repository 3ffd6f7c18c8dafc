//! A network of PyTorch.

use std::sync::{Arc, Mutex, PoisonError};

use fedken::method::{Foreign, Kind, Lesson, Matrix, Optimizer, Shape};
use fedken::{Error, Result};
use pyo3::prelude::*;

use super::{Rows, call, fault, matrix, packed};

/// PyTorch has threads of its own and one random stream, so clients take turns. It is taken before the GIL.
static TURN: Mutex<()> = Mutex::new(());

pub struct Body(pub Arc<Py<PyAny>>);

fn sides(shape: Shape) -> [usize; 3] {
    [shape.height, shape.width, shape.channels]
}

fn matrices(all: &[Rows]) -> Result<Vec<Matrix>> {
    all.iter().map(matrix).collect()
}

impl Foreign for Body {
    fn layout(&self, input: Shape) -> Result<(Vec<(String, Kind, usize)>, usize)> {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (tensors, width): (Vec<(String, usize, usize)>, _) =
            call(|py| self.0.call_method1(py, "layout", (sides(input),))?.extract(py))?;
        let kinds = [Kind::Linear, Kind::NormAffine, Kind::NormStatistic];
        Ok((tensors.into_iter().map(|(name, kind, values)| (name, kinds[kind], values)).collect(), width))
    }

    fn initial(&self, input: Shape, seed: u32) -> Result<Vec<Matrix>> {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        matrices(&call(|py| self.0.call_method1(py, "initial", (sides(input), seed))?.extract::<Vec<Rows>>(py))?)
    }

    fn features(&self, shape: Shape, tensors: &[Matrix], input: &Matrix) -> Result<Matrix> {
        let arguments = (sides(shape), tensors.iter().map(packed).collect::<Vec<_>>(), packed(input));
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        matrix(&call(|py| self.0.call_method1(py, "features", arguments)?.extract(py))?)
    }

    fn train(&self, lesson: Lesson) -> Result<(Vec<Matrix>, Vec<f32>)> {
        let Optimizer { rate, weight_decay, momentum, nesterov, adam, .. } = lesson.optimizer;
        let tensors: Vec<_> = lesson.tensors.iter().map(packed).zip(lesson.trained).collect();
        let arguments =
            (sides(lesson.shape), tensors, lesson.visible, (rate, weight_decay, momentum, nesterov, adam), lesson.seed);
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        fault().map_or(Ok(()), Err)?;
        let session = call(|py| self.0.call_method1(py, "begin", arguments))?;
        let step = |batch: Result<(Matrix, Vec<usize>)>| {
            let (input, labels) = batch?;
            call(|py| session.call_method1(py, "step", (packed(&input), labels))?.extract(py))
        };
        let losses: Result<Vec<f32>> = lesson.batches.map(step).collect();
        let trained: Vec<Rows> = call(|py| session.call_method0(py, "end")?.extract(py))?;
        Ok((matrices(&trained)?, losses?))
    }

    fn fault(&self) -> Option<Error> {
        fault()
    }
}

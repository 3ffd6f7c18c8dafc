//! A model's outputs for some rows, beside their labels.

use super::Target;

/// Intercepts are held near zero as if by this much curvature.
const INTERCEPT_PENALTY: f32 = 4.0;

#[derive(Clone, Debug, Default)]
pub struct Outputs<T> {
    /// The outputs, row by row.
    pub values: Vec<f32>,
    pub target: T,
}

impl<T: Target> Outputs<T> {
    /// Puts the parts one below another.
    pub fn stacked(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::default(), |mut all, part| {
            all.values.extend(part.values);
            all.target.append(part.target);
            all
        })
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.target.width()
    }

    pub fn shifted(mut self, intercepts: &[f32]) -> Self {
        self.values.iter_mut().zip(intercepts.iter().cycle()).for_each(|(output, intercept)| *output += intercept);
        self
    }

    pub fn loss(&self) -> f64 {
        self.target.loss(&self.values)
    }

    /// What each output expects, row by row.
    pub fn expected(&self) -> Vec<f32> {
        let mut expected = self.values.clone();
        self.target.expect(&mut expected);
        expected
    }

    /// What to add to each output to fit these rows best. A shared model cannot know how common a class is at a site.
    pub fn intercepts(&self) -> Vec<f32> {
        let mut intercepts = vec![0.0; self.target.width()];
        for _ in 0..8 {
            let mut slopes: Vec<[f32; 2]> =
                intercepts.iter().map(|intercept| [intercept * INTERCEPT_PENALTY, INTERCEPT_PENALTY]).collect();
            let mut expected = self.clone().shifted(&intercepts).values;
            self.target.expect(&mut expected);
            for (row, expected) in expected.chunks_exact(intercepts.len()).enumerate() {
                for (output, ([slope, curvature], &expected)) in slopes.iter_mut().zip(expected).enumerate() {
                    *slope = *slope + expected - self.target.observed(row, output);
                    // All intercepts move at once, which at most doubles the curvature.
                    *curvature += 2.0 * T::curvature(expected);
                }
            }
            let steps = slopes.iter().map(|[slope, curvature]| (slope / curvature).clamp(-1.0, 1.0));
            intercepts.iter_mut().zip(steps.clone()).for_each(|(intercept, step)| *intercept -= step);
            if steps.into_iter().all(|step| step.abs() < 0.01) {
                break;
            }
        }
        intercepts
    }
}

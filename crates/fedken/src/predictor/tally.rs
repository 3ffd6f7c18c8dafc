//! A count of correct answers.

use serde::{Deserialize, Serialize};

/// Correct answers out of all.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub correct: usize,
    pub total: usize,
}

impl Tally {
    pub fn of(mistakes: &[Option<&String>]) -> Self {
        Self { correct: mistakes.iter().filter(|mistake| mistake.is_none()).count(), total: mistakes.len() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { correct: self.correct + other.correct, total: self.total + other.total }
    }

    /// Wilson's 95% interval of the share.
    pub fn interval(self) -> Option<[f64; 2]> {
        const Z: f64 = 1.959_964;
        let (share, total) = (self.share()?, self.total as f64);
        let half = Z * (share * (1.0 - share) / total + Z * Z / (4.0 * total * total)).sqrt();
        Some([-half, half].map(|half| ((share + Z * Z / (2.0 * total) + half) / (1.0 + Z * Z / total)).clamp(0.0, 1.0)))
    }

    pub fn share(self) -> Option<f64> {
        (self.total > 0).then(|| self.correct as f64 / self.total as f64)
    }
}

//! Whether clients gained by joining, by the best estimate that a run has.

use super::{ClientSummary, Summary};
use crate::support::numbers::mean;
use crate::support::text::counted;

/// A client's accuracy by cross-validation if there is any, and otherwise on its test data.
#[derive(Clone, Copy)]
pub struct Standing<'a> {
    pub client: &'a ClientSummary,
    pub accuracy: Option<f64>,
    pub alone: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub tested: usize,
}

impl<'a> Standing<'a> {
    pub fn all(summary: &'a Summary) -> Vec<Self> {
        let of = |client: &'a ClientSummary| {
            let (accuracy, alone, interval, tested) = match &client.folds {
                Some(folds) => (folds.accuracy, folds.alone_accuracy, folds.accuracy_interval, folds.test),
                None => (client.accuracy, client.alone_accuracy, client.accuracy_interval, client.info.test),
            };
            Self { client, accuracy, alone, interval, tested }
        };
        summary.clients.iter().map(of).collect()
    }

    pub fn gain(&self) -> Option<f64> {
        Some(self.accuracy? - self.alone?)
    }

    fn differs_clearly(&self) -> bool {
        self.accuracy.zip(self.alone).is_some_and(|(with, alone)| differ(with, alone, self.tested))
    }
}

/// The two-proportion z-test at 5%. It ignores that both were tested on the same samples, and so errs towards no.
fn differ(first: f64, second: f64, samples: usize) -> bool {
    let both = f64::midpoint(first, second);
    (first - second).abs() > 1.96 * (2.0 * both * (1.0 - both) / samples as f64).sqrt()
}

/// How many clients were compared with themselves alone, and how that went.
pub struct Verdict {
    pub compared: usize,
    pub gained: usize,
    pub lost: usize,
    clear: usize,
    mean_gain: Option<f64>,
}

impl Verdict {
    pub fn of(summary: &Summary) -> Self {
        let all = Standing::all(summary);
        let gains = || all.iter().filter_map(Standing::gain);
        Self {
            compared: gains().count(),
            gained: gains().filter(|&gain| gain > 0.0).count(),
            lost: gains().filter(|&gain| gain < 0.0).count(),
            mean_gain: mean(gains()),
            clear: all.iter().filter(|standing| standing.differs_clearly()).count(),
        }
    }

    /// Says so if, on average over several clients, joining did not help.
    pub fn futility(&self) -> Option<&'static str> {
        let is_futile = self.compared > 1 && self.mean_gain.is_some_and(|gain| gain < 1e-9);
        is_futile.then_some("Joining gained nothing here: on average, training alone did as well or better.")
    }

    pub fn certainty(&self, noun: &str) -> String {
        match self.clear {
            0 => "No difference is more than chance would explain.".to_owned(),
            clear => format!("The difference is more than chance would explain at {}.", counted(clear, noun)),
        }
    }
}

impl Summary {
    /// A sentence or two on what joining did, if that was measured.
    #[doc(hidden)]
    pub fn verdict(&self) -> Option<String> {
        let verdict @ Verdict { compared: 1.., gained, lost, .. } = Verdict::of(self) else { return None };
        let (how, clients) =
            (if self.folds.is_some() { ", over the folds" } else { "" }, counted(verdict.compared, "client"));
        let futility = verdict.futility().map(|sentence| format!("{sentence}\n")).unwrap_or_default();
        Some(format!(
            "By joining, {gained} of {clients} gained and {lost} lost{how}.\n{futility}{}",
            verdict.certainty("client")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::differ;

    #[test]
    fn a_difference_is_clear_where_the_textbook_test_says_so() {
        // 90 against 80 of 100 has z = 1.98, and 89 against 80 has 1.76.
        let cases = [(0.9, 0.8, 100), (0.8, 0.89, 100), (1.0, 59.0 / 60.0, 60), (1.0, 1.0, 5)];
        assert_eq!(cases.map(|(first, second, samples)| differ(first, second, samples)), [true, false, false, false]);
    }
}

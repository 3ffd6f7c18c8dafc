//! The progress bar and notes, on standard error. The bar shows only on a terminal.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use fedken::Event;
use indicatif::{ProgressBar, ProgressStyle};

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    bar: Option<ProgressBar>,
    trial: String,
}

impl Progress {
    pub fn show(&self, event: Event) {
        let state = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match (event, &state.bar) {
            (Event::Stage { name, steps, .. }, _) => {
                state.clear();
                let template = match steps {
                    0 => "{prefix} {spinner}",
                    _ => "{prefix} [{wide_bar}] {pos}/{len}, {eta} left{msg}",
                };
                let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar = ProgressBar::new(steps)
                    .with_style(style.progress_chars("=> "))
                    .with_prefix(format!("{}{name}", state.trial));
                if !bar.is_hidden() {
                    bar.enable_steady_tick(Duration::from_millis(200));
                }
                state.bar = Some(bar);
            }
            (Event::Trial(name), _) => state.trial = format!("{name}: "),
            (Event::Finished(accuracy), _) if !std::io::stderr().is_terminal() => {
                let accuracy = accuracy.map(|share| format!(", accuracy {:.1}%", 100.0 * share)).unwrap_or_default();
                let _ = writeln!(std::io::stderr(), "{}finished{accuracy}", fedken::printable(&state.trial));
            }
            (Event::Advanced(steps), Some(bar)) => bar.inc(steps),
            (Event::Validated(accuracy), Some(bar)) => {
                bar.set_message(format!(", validation accuracy {:.1}%", 100.0 * accuracy))
            }
            (Event::Note(note), bar) => {
                let print = || drop(writeln!(std::io::stderr(), "note: {note}"));
                bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
            }
            _ => {}
        }
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

impl State {
    fn clear(&mut self) {
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}

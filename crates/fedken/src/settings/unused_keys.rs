//! Keys that were set and that do nothing: which of them are refused, and what is said of the others.

use crate::Result;
use crate::config::{About, Config, Meaning, Options, general_key};

/// The algorithm that reads every general key, on any kind of data.
const READS_ALL: &str = "blend";

#[derive(Default)]
pub struct UnusedKeys {
    pub notes: Vec<String>,
    /// The notes on keys that ask for something to be done, for which a new run is refused.
    pub refusals: Vec<String>,
}

/// Whether a key's value asks for anything.
fn asks(config: &Config, key: &str) -> bool {
    let default = general_key(key).map(|known| &*known.default);
    let values = Options::new(config, "").list(key).unwrap_or_default();
    values.iter().any(|value| value != "none" && default.is_none_or(|default| !value.eq_ignore_ascii_case(default)))
}

impl UnusedKeys {
    /// Notes a general key that the algorithm of this name does not read.
    pub fn add_general(&mut self, config: &Config, key: &str, algorithm: &str) -> Result<()> {
        let problem = format!(
            "`{algorithm}` cannot use that; leave it out, or set `algorithm.name` to one that can, such as `{READS_ALL}`"
        );
        if Meaning::Method.of(key) && asks(config, key) {
            return Err(Options::new(config, "").invalid(key, problem));
        }
        self.add(config, key, &problem, &format!("`{algorithm}` does not read it, and `{READS_ALL}` would"));
        Ok(())
    }

    /// Notes a key that only some other methods read, if any does.
    pub fn add_of_others<'a>(&mut self, config: &Config, key: &str, methods: impl Iterator<Item = &'a About>) {
        let mut readers = methods.filter(|about| about.keys.iter().any(|known| known.matches(key)));
        let other = readers.next().map(|about| format!(", and `{}` would", about.name)).unwrap_or_default();
        let cause = format!("none of the chosen methods reads it{other}");
        self.add(config, key, &cause, &cause);
    }

    /// A preset carries keys for its baselines too, so only the user's own count.
    pub fn add(&mut self, config: &Config, key: &str, problem: &str, cause: &str) {
        if config.is_chosen(key) {
            self.notes.push(format!("`{key}` has no effect: {cause}"));
            let is_refused = Meaning::Action.of(key) && asks(config, key);
            self.refusals.extend(is_refused.then(|| Options::new(config, "").invalid(key, problem).to_string()));
        }
    }
}

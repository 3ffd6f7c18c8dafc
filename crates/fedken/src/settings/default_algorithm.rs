//! The algorithm of a run that names none. It follows from the kind of data, which a coordinator learns from the sites.

use super::Settings;
use crate::algorithm::{duet, ensemble};
use crate::config::{Config, Meaning, Options};
use crate::{Registry, Result};

const NAME: &str = "algorithm.name";
/// Keys of the rounds that say nothing about what is trained.
const INCIDENTAL: [&str; 1] = ["training.checkpoint_every"];

/// The first key that asks for what `blend` does, which was the default for all data, and so keeps it.
fn asks_for_blend(given: &Config, is_table: bool) -> Option<&String> {
    let options = Options::new(given, "");
    given.entries.keys().find(|key| match key.as_str() {
        "unknown.regularizer" => options.text(key).is_ok_and(|name| !name.eq_ignore_ascii_case("none")),
        // A private network needs more rounds than a client is then drawn for.
        "training.clients_per_round" => true,
        "unknown.share_statistics" => is_table && options.flag(key).is_ok_and(|shares| !shares),
        key if key.starts_with("algorithm.") || key.starts_with("server.") => true,
        key => is_table && Meaning::Rounds.of(key) && !INCIDENTAL.contains(&key),
    })
}

impl Settings {
    /// These settings with the algorithm that suits a table or images, unless they have one already.
    pub fn suited_to(self, is_table: bool, registry: &Registry) -> Result<Self> {
        let Some(given) = &self.undecided else { return Ok(self) };
        let Some(key) = asks_for_blend(given, is_table).filter(|_| !given.entries.contains_key("algorithm.shares"))
        else {
            return self.decided_for(if is_table { ensemble::NAME } else { duet::NAME }, registry);
        };
        let note = format!(
            "`{key}` is set, so the table gets the algorithm `blend`, a network alone. Most tables do better with \
             `{NAME}` = \"{}\"",
            ensemble::NAME
        );
        let notes = self.notes.iter().cloned().chain(is_table.then_some(note)).collect();
        let settled = Self { undecided: None, notes, ..self };
        settled.check_protection(&Options::new(&settled.config, "")).map(|()| settled)
    }

    /// These settings with that algorithm, unless they have one already.
    pub fn decided_for(mut self, name: &str, registry: &Registry) -> Result<Self> {
        let Some(mut given) = self.undecided.take() else { return Ok(self) };
        given.set_default(NAME, name);
        let mut decided = Self::new(&given, registry)?;
        decided.notes.extend(decided.model.note());
        Ok(decided)
    }

    /// What was given, if the algorithm is left open. With pretrained weights it never is.
    pub(super) fn left_open(given: &Config, completed: &Config) -> Option<Config> {
        let is_implied = Options::new(completed, "").text(NAME).is_ok_and(|name| name != "blend");
        (!given.entries.contains_key(NAME) && !is_implied && !completed.entries.contains_key("model.weights"))
            .then(|| given.clone())
    }
}

//! What a run says about clients that cannot do all that was asked.

use std::sync::Arc;

use crate::config::Settings;
use crate::data::{ClientData, Part};
use crate::federation::{Client, Simulator};
use crate::support::text::listed;
use crate::unknown::{Calibration, FEWEST_TO_BORROW};

/// A larger share for calibration would cost too much training data.
const LARGEST_SUGGESTED: f64 = 0.4;

pub fn about_clients(settings: &Settings, simulator: &Simulator) -> Vec<String> {
    let clients = &simulator.clients;
    let (rate, regularizer) = (settings.detection.false_alarm_rate, &settings.regularizer);
    let fewest = Calibration::fewest_for(rate);
    let calibration = |client: &Client| settings.detection.smallest_group(&client.data);
    let in_all = |client: &Client| client.data.known(Part::Calibration).len();
    let pool: usize = clients.iter().map(|client| in_all(client)).filter(|&samples| samples > FEWEST_TO_BORROW).sum();
    let borrows =
        |client: &Client| settings.detection.pool_small_sites && pool >= fewest && in_all(client) >= FEWEST_TO_BORROW;
    let each = if settings.detection.calibrate_by_class { " of each class" } else { "" };
    let short = |borrowing: bool, outcome: &str| {
        let applies = |client: &Client| (1..fewest).contains(&calibration(client)) && borrows(client) == borrowing;
        let sizes = clients.iter().filter(|client| applies(client)).map(|client| split_samples(&client.data));
        let enough = sizes.min().map(|samples| (100.0 * fewest as f64 / samples as f64).ceil() / 100.0);
        let enough = enough.filter(|&share| share <= LARGEST_SUGGESTED && !settings.detection.calibrate_by_class);
        let to = enough.filter(|&share| share > settings.data.calibration).map(|share| format!(" to about {share},"));
        let advice = format!(
            "A false-alarm rate of {rate} needs {fewest}{each}; raise `data.calibration`{} or raise `unknown.false_alarm_rate`",
            to.unwrap_or_default()
        );
        about(clients, applies, &format!("too few calibration samples, {outcome}. {advice}"))
    };
    let notes = [
        about(clients, |client| calibration(client) == 0, "no calibration data, so no threshold for unknown inputs"),
        short(
            true,
            "so the threshold is approximate: it rests on other clients' scores too, and may flag too much or next to nothing",
        ),
        short(false, "so nothing can be called unknown"),
        about(clients, |client| client.data.part(Part::Test).is_empty(), "no test data, so left out of the means"),
        about(
            clients,
            |client| client.site.classes.own().len() == 1,
            "only one class, so there is nothing to tell apart, and only a detector on distances, such as `fused` or `knn`, can find unknown inputs",
        ),
        about(
            simulator.trainers(),
            |client| regularizer.method.needs_external_classes() && client.site.classes.external().is_empty(),
            &format!("no class is lacking, so `{}` has nothing to work with and adds no term", regularizer.name),
        ),
    ];
    notes.into_iter().flatten().collect()
}

/// The samples that its shares are taken of.
fn split_samples(data: &ClientData) -> usize {
    data.parts.iter().flatten().filter(|&&sample| data.dataset.records[sample].part == Part::Train).count()
}

pub fn after_training(simulator: &Simulator) -> Option<String> {
    let problem = "never drawn for a round, so any private layers are untrained. Raise `training.rounds` or \
                   `training.clients_per_round`";
    about(simulator.trainers(), |client| client.site.rounds_trained == 0, problem)
}

fn about(clients: &[Arc<Client>], applies: impl Fn(&Client) -> bool, problem: &str) -> Option<String> {
    let names: Vec<&str> =
        clients.iter().filter(|client| applies(client)).map(|client| client.data.name.as_str()).collect();
    match names.len() {
        0 => None,
        1 if clients.len() > 1 => Some(format!("client {}: {problem}", names[0])),
        all if all == clients.len() && (all > 5 || all == 1) => Some(format!("every client: {problem}")),
        _ => Some(format!("clients {}: {problem}", listed(names))),
    }
}

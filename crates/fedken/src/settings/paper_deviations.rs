//! The defaults that depart from a method's paper, for the footnotes of a comparison.

use super::Settings;
use crate::config::Options;

const UNMASKED: &str =
    "fedavg fedprox moon scaffold fedavgm fedadam fedper fedrep fedbabu fedbn ditto fedrod copa fed-co2";
/// The methods, the key, its value in their papers, and what the default does.
const DEVIATIONS: [(&str, &str, &str, &str); 7] = [
    (
        UNMASKED,
        "training.mask_external_classes",
        "false",
        "a site's loss and answers range over its own classes only, which helps a shared model most",
    ),
    ("fed-co2", "algorithm.prediction", "paper", "the two models are weighed on validation data, and not summed"),
    (
        "fed-co2",
        "algorithm.intra_client",
        "true",
        "the two models do not teach each other, as they do under feature skew",
    ),
    (
        "fed-co2",
        "algorithm.inter_client",
        "true",
        "no site trains through its peers' heads, as it does under feature skew",
    ),
    ("fedavg fedprox fedbn fedper scaffold", "training.momentum", "0", "the sites' SGD has momentum"),
    ("foster", "unknown.foster.generator_batch", "1000", "the generator's batches are smaller"),
    ("foster", "unknown.foster.samples_per_class", "1000", "fewer features are generated"),
];

impl Settings {
    /// A sentence for each such default that the user has left as it is.
    pub fn paper_deviations(&self) -> Vec<String> {
        // FOSTER's own base is masked, and has momentum.
        let method = if self.regularizer.name == "foster" { &self.regularizer.name } else { &self.algorithm.name };
        let departs = |(methods, key, papers, _): &(&str, &str, &str, &str)| {
            let differs = Options::new(&self.config, "").text(key).is_ok_and(|own| own != *papers);
            methods.split(' ').any(|own| own == method) && !self.config.is_given(key) && differs
        };
        let found = DEVIATIONS.into_iter().filter(departs);
        found.map(|(_, key, papers, what)| format!("Unlike in the paper, {what} ({key}={papers} undoes it).")).collect()
    }
}

use std::path::Path;

use super::*;
use crate::config::presets;
use crate::testing::{settings, settings_in};

fn resolve(config: &Config) -> Result<Settings> {
    Settings::resolve(config, Some(DataKind::Images), &Registry::default())
}

fn from_text(text: &str) -> Result<Settings> {
    resolve(&Config::parse(text, "my.toml", Path::new("/base"))?)
}

#[test]
fn a_fault_names_its_line_and_what_would_do() {
    let cases = [
        (
            "[training]\n\nlearning_rat = 1",
            "line 4: there is no key `training.learning_rat`; the nearest is `training.learning_rate`",
        ),
        ("[model]\nrounds = 1", "the nearest is `training.rounds`"),
        ("training.rounds = 0", "line 2: `training.rounds` is 0, but must be a whole number from 1"),
        ("training.rounds = 2.5", "must be a whole number"),
        ("training.learning_rate = nan", "must be a finite number above 0"),
        ("training.learning_rate = \"0,1\"", "must be a finite number"),
        ("algorithm.name = \"fedco2\"", "did you mean `fed-co2`?"),
        ("algorithm = { name = \"fed-co2\", intra_client = 1 }", "must be true or false"),
        ("algorithm = { name = \"fedavg\", prediction = \"online\" }", "must be one of paper"),
        ("training.augment = [\"flip\", \"blur\"]", "must be one of flip, crop, rotate"),
        ("unknown.sets.external = \"x\"", "that name is taken"),
        ("data.test = 0.8", "leave nothing to train on"),
        ("seed = ", "my.toml is not valid TOML"),
    ];
    for (text, expected) in cases {
        let error = from_text(&format!("data.path = \"x\"\n{text}")).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(from_text("").err().unwrap().to_string(), "`data.path` must be set");
}

#[test]
fn paths_start_from_where_they_were_written() {
    let mut config = Config::parse("data.path = \"sites\"", "", Path::new("/base")).unwrap();
    let settings = resolve(config.set("unknown.sets.a", "1.50")).unwrap();
    assert_eq!(settings.data.path, Path::new("/base/sites"));
    assert_eq!(settings.detection.sets[0].1, std::env::current_dir().unwrap().join("1.50"));
}

#[test]
fn a_list_may_have_lost_its_quotes_to_the_shell() {
    for form in ["[\"flip\", \"crop\"]", "[flip, crop]", "Flip,crop"] {
        let augment = settings(&[&format!("training.augment={form}")]).training.augment;
        assert_eq!((augment.flip, augment.crop, augment.rotate), (true, true, false));
    }
}

#[test]
fn a_method_changes_defaults_and_never_a_choice() {
    assert_eq!(settings(&["model.name=alexnet"]).data.reading.framing.image_size, 256);
    assert_eq!(settings(&["model.name=alexnet", "data.image_size=64"]).data.reading.framing.image_size, 64);
    assert_eq!(settings(&["algorithm.name=fedavg", "algorithm.mu=1"]).notes.len(), 1);
    assert_eq!(settings(&["partition.kind=iid", "partition.alpha=1"]).notes.len(), 1);
    let alone = |name| settings(&[name]).alone(&Registry::default()).unwrap().training_identity();
    assert_eq!(alone("algorithm.name=fedavgm"), alone("algorithm.name=local"));
    assert_eq!(alone("algorithm.name=blend"), alone("algorithm.name=local"));
    let mut preset = Config::open("preset:foster/cifar10").unwrap();
    preset.set("algorithm.name", "scaffold").set("unknown.regularizer", "vos");
    let baseline = Settings::new(&preset, &Registry::default()).unwrap();
    assert!(!baseline.weigh_by_size && baseline.detection.detectors[0].name == "energy");
    assert!(settings_in(&Registry::default(), &["algorithm.name=scaffold", "training.optimizer=adam"]).is_err());
}

#[test]
fn presets_and_odd_names_survive_being_stored() {
    let registry = Registry::default();
    let open = |name: &str| Settings::new(&Config::open(format!("preset:{name}")).unwrap(), &registry).unwrap();
    let mut all: Vec<Settings> = presets().iter().map(|preset| open(&preset.name)).collect();
    assert_eq!(all.len(), 11);
    all.extend([settings(&[]), settings(&["unknown.sets.my \"set\".v2=C:\\x", "partition.classes.St. Mary=[1, 2]"])]);
    for settings in all {
        let stored = from_text(&settings.config.to_toml()).unwrap();
        assert_eq!(stored.config.to_toml(), settings.config.to_toml());
        let named = |own: Settings| format!("{:?}", (own.partition, own.detection.sets));
        assert_eq!(named(stored), named(settings));
    }
}

#[test]
fn alone_gets_the_care_of_duet_and_none_of_its_help() {
    let together = crate::testing::settings(&["algorithm.name=duet"]);
    let alone = together.alone(&crate::Registry::default()).unwrap();
    let care = |training: &super::Training| (training.augment, training.fewest_steps, training.optimizer);
    assert!(care(&alone.training) == care(&together.training));
    assert!(alone.algorithm.name == "local" && alone.detection.voter.is_none());
}

#[test]
fn the_manual_has_every_key_with_its_default_and_meaning() {
    let (manual, registry) = (include_str!("../../../../docs/configuration.md").replace('`', ""), Registry::default());
    let general = general_keys().iter().filter(|key| !key.name.starts_with("stored."));
    for key in general.chain(registry.all().flat_map(|about| &about.keys)) {
        let row =
            format!("| {} | {} | {} |", key.name.replace('*', "NAME"), key.default, key.description).replace('`', "");
        assert!(manual.contains(&row), "docs/configuration.md lacks {row}");
    }
}

#[test]
fn a_preset_gives_a_baseline_its_own_network_unless_told_otherwise() {
    let has_norm = |preset: &str, assignments: &[&str]| {
        let mut config = Config::open(format!("preset:fed-co2/{preset}")).unwrap();
        assignments.iter().for_each(|assignment| _ = config.assign(assignment).unwrap());
        let settings = Settings::new(&config, &Registry::default()).unwrap();
        assert!(!settings.config.to_toml().contains("[for]"));
        let layers = serde_json::to_value(settings.model.named.method.architecture(crate::method::Shape::image(64)));
        layers.unwrap()["neck"].to_string().contains("norm")
    };
    assert!(has_norm("digits", &[]) && has_norm("office-caltech10", &["algorithm.name=copa"]));
    assert!(!has_norm("digits", &["algorithm.name=copa"]) && !has_norm("office-caltech10", &["algorithm.name=moon"]));
    assert!(has_norm("digits", &["algorithm.name=moon", "model.dense_norm=true"]));
}

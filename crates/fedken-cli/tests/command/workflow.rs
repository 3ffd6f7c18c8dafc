//! From folders to a model that answers.

use serde_json::json;

use super::*;

const CALIBRATED: &str = "--set training.rounds=6 --set data.calibration=0.25 --set unknown.sets.blank=blank";

#[test]
fn an_exported_model_labels_known_images_and_flags_others_as_its_summary_says() {
    let desk = Desk::new();
    let summary = desk.train("sites", &format!("{CALIBRATED} --set evaluation.alone=true"));
    assert_eq!(summary, serde_json::from_str::<Value>(&desk.read("run0/summary.json")).unwrap());
    assert!(number(&summary["accuracy"]) > 0.95 && number(&summary["alone"]["accuracy"]) > 0.9);
    assert!(
        number(&summary["unknown"]["msp"]["blank"]["auroc"]) > 0.9
            && summary["unknown"]["msp"]["external"]["auroc"].is_number()
    );
    assert_eq!(summary["cost"]["train_images"], 3 * 54 * 2 * 6);
    let east = &summary["clients"][0];
    assert_eq!(
        json!([east["name"], east["train"], east["validation"], east["calibration"], east["test"]]),
        json!(["east", 54, 12, 30, 24])
    );
    assert_eq!(
        desk.read("run0/rounds.jsonl")
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["round"].clone())
            .collect::<Vec<_>>(),
        [1, 2, 3, 4, 5, 6]
    );

    desk.text("export run0 --client east --out models/east.safetensors");
    std::fs::remove_dir_all(desk.path("run0")).unwrap();
    let flagged = |folder: &str| {
        let answers = desk.json(&format!("predict models/east.safetensors {folder}"));
        let answers = items(&answers["predictions"]).to_vec();
        assert!(answers.iter().all(|answer| answer["unknown"] == (number(&answer["p_value"]) <= 0.05)));
        (answers.iter().filter(|answer| answer["unknown"] == true).count() as f64 / answers.len() as f64, answers)
    };
    assert_eq!(flagged("blank").0, number(&east["unknown"]["msp"]["blank"]["caught"]));
    let (false_alarms, known) = flagged("sites/south/ramp");
    assert!(
        false_alarms < 0.25
            && known.iter().all(|answer| answer["label"] == "ramp" && number(&answer["confidence"]) > 0.34)
    );
    let csv = desk.text("predict models/east.safetensors sites/south/ramp/0.png");
    assert!(csv.starts_with("input,label,confidence,unknown,p_value\nsites/south/ramp/0.png,ramp,"), "{csv}");

    let scored = desk.json("evaluate models/east.safetensors --data sites --unknown blank=blank");
    assert!(
        scored["clients"][0]["test"] == 120 && number(&scored["accuracy"]) > 0.95 && has_note(&scored, &["flatters"])
    );
    assert_eq!(scored["unknown"]["msp"]["blank"]["caught"], east["unknown"]["msp"]["blank"]["caught"]);
}

#[test]
fn weights_depend_on_the_seed_and_not_on_threads_or_scoring() {
    let desk = Desk::new();
    let everything = "--set algorithm.name=fed-co2 --set algorithm.intra_client=true --set algorithm.inter_client=true \
                      --set unknown.regularizer=foster --set training.fine_tune_epochs=1 --set algorithm.statistics_vote=true --set training.augment=flip,crop,rotate --set partition.kind=dirichlet \
                      --set partition.clients=9 --set partition.alpha=1 --set training.clients_per_round=7 --set training.rounds=3";
    let hash = |more: &str| desk.train("sites", &format!("{everything} {more}"))["weights_sha256"].clone();
    let first = hash("--threads 1");
    for more in [
        "--threads 2",
        "--threads 7",
        "--set evaluation.every=3 --set evaluation.alone=true --set unknown.detector=fused",
    ] {
        assert_eq!(hash(more), first, "{more}");
    }
    assert_ne!(hash("--set seed=1"), first);
}

#[test]
fn evaluating_a_run_repeats_its_summary_and_adds_detectors_without_training() {
    let desk = Desk::new();
    let summary = desk.train("sites", &format!("{CALIBRATED} --set evaluation.alone=true"));
    assert_eq!(desk.json("evaluate run0"), summary);
    let with_energy = desk.train("sites", &format!("{CALIBRATED} --set unknown.detector=energy"));
    assert_eq!(desk.json("evaluate run0 --detector energy")["unknown"]["energy"], with_energy["unknown"]["energy"]);

    desk.text("export run0 --client north --detector energy --false-alarm-rate 0.2 --out switched.safetensors");
    desk.text("export run1 --client north --false-alarm-rate 0.2 --out direct.safetensors");
    assert_eq!(desk.text("predict switched.safetensors blank"), desk.text("predict direct.safetensors blank"));

    desk.rename("sites", "moved");
    desk.refuses("evaluate run0", &["the run's data", "sites"]);
    assert_eq!(desk.json("evaluate run0 --data moved"), summary);
}

#[test]
fn a_small_calibration_set_is_named_and_none_gives_no_threshold() {
    let desk = Desk::new();
    let few = desk.train("sites", "--set unknown.small_sites=exact");
    assert!(has_note(&few, &["east", "needs 19"]) && few["unknown"]["msp"]["external"]["caught"] == 0.0);
    assert!(desk.exits(0, "export run0 --client east --out few.safetensors").1.contains("12 calibration samples"));

    let none = desk.train("sites", "--set data.calibration=0");
    assert!(has_note(&none, &["no threshold"]) && none["false_alarm_rate"].is_null());
    assert!(
        none["unknown"]["msp"]["external"]["caught"].is_null()
            && none["unknown"]["msp"]["external"]["auroc"].is_number()
    );
    desk.text("export run1 --client east --out none.safetensors");
    let answer = &desk.json("predict none.safetensors blank/0.png")["predictions"][0];
    assert!(answer["unknown"].is_null() && answer["p_value"].is_null() && answer["label"].is_string());
}

#[test]
fn the_alone_column_is_a_run_of_local() {
    let desk = Desk::new();
    let hard = "--set training.rounds=1 --set training.local_epochs=1 --set training.learning_rate=0.002";
    let federated = desk.train("sites", &format!("{hard} --set algorithm.name=fedavg --set evaluation.alone=true"));
    let local = desk.train("sites", &format!("{hard} --set algorithm.name=local"));
    assert_eq!(federated["alone"]["accuracy"], local["accuracy"]);
    assert_ne!(federated["accuracy"], local["accuracy"]);
}

#[test]
fn the_best_round_is_chosen_on_validation_and_late_tests_are_averaged() {
    let desk = Desk::new();
    let constant = "--set training.schedule=constant --set evaluation.every=1";
    let best = desk.train("sites", &format!("{constant} --set training.rounds=8 --set evaluation.keep=best-validation --set evaluation.test_from_round=7"));
    let log: Vec<Value> =
        desk.read("run0/rounds.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let record = log.iter().map(|line| number(&line["validation_accuracy"])).fold(0.0, f64::max);
    let round = 1 + log.iter().position(|line| line["validation_accuracy"] == record).unwrap();
    assert!(round < 8 && best["kept_round"] == round && log[5]["test"].is_null());
    assert_eq!(
        desk.train("sites", &format!("{constant} --set training.rounds={round}"))["weights_sha256"],
        best["weights_sha256"]
    );
    assert_eq!(
        best["late_accuracy"],
        (number(&log[6]["test"]["accuracy"]) + number(&log[7]["test"]["accuracy"])) / 2.0
    );
}

#[test]
fn a_dumped_split_trains_the_same_weights() {
    let desk = Desk::new();
    let dealt = desk.train("sites", "--set partition.clients=6 --set partition.classes_per_client=2");
    desk.text("dump run0 --out arrays");
    assert!(desk.path("arrays/clients/5.npz").exists());
    assert_eq!(desk.train("sites", "--set partition.file=arrays/split.npz")["weights_sha256"], dealt["weights_sha256"]);
    std::fs::remove_file(desk.path("sites/east/bars/0.png")).unwrap();
    desk.refuses("inspect sites --set partition.file=arrays/split.npz", &["split.npz", "other data"]);
}

#[test]
fn inspect_says_what_leaves_and_writes_nothing() {
    let desk = Desk::new();
    let found = desk.json("inspect sites --set algorithm.name=fed-co2 --set algorithm.inter_client=true");
    assert_eq!(found["classes"], json!(["bars", "dots", "ramp", "stripes"]));
    assert_eq!(found["clients"][1]["classes"], json!(SITES[1].1));
    assert!(
        sent(&found).iter().any(|part| part["what"] == "offline out: weights"
            && part["how"] == "published"
            && part["values"] == 85 * 4)
    );
    assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 2);
}

#[test]
fn a_printed_preset_is_the_preset() {
    let desk = Desk::new();
    desk.write("mine.toml", desk.text("preset fed-co2/digits"));
    let settings = |source: &str| desk.json(&format!("inspect {source} --set data.path=sites"))["config"].clone();
    assert_eq!(settings("mine.toml"), settings("preset:fed-co2/digits"));
    desk.refuses("inspect preset:foster/cifar10", &["fedken fetch cifar10"]);
}

#[test]
fn bench_reports_the_step_that_it_timed() {
    let speed = Desk::empty().json("bench cnn");
    assert!(speed["images_per_second"].is_number() && speed["batch_size"] == 64 && speed["image_size"] == 32);
}

#[test]
fn the_demo_gains_over_training_alone_and_its_next_commands_work() {
    let desk = Desk::empty();
    let printed = desk.text("demo");
    let summary: Value = serde_json::from_str(&desk.read("fedken-demo/summary.json")).unwrap();
    assert!(number(&summary["accuracy"]) > number(&summary["alone"]["accuracy"]).max(0.85), "{printed}");
    let suggested = |verb: &str| {
        printed.lines().find_map(|line| Some(&line[line.find(&format!("fedken {verb} "))? + 7..])).unwrap()
    };
    desk.text(suggested("export"));
    assert_eq!(desk.text(suggested("predict")).lines().count(), 11);
    desk.text(&format!("{} --set training.rounds=1", suggested("compare")));
}

#[test]
fn a_file_that_names_a_preset_trains_as_the_preset_does() {
    let (desk, name) = (Desk::new(), "fed-co2/cifar10-dirichlet");
    let changes = "data.path = 'sites'\npartition.clients = 6\nalgorithm.name = 'fedavgm'";
    desk.write("mine.toml", format!("preset = '{name}'\n{changes}"));
    let flags = "--set data.path=sites --set partition.clients=6 --set algorithm.name=fedavgm";
    let found = desk.json(&format!("inspect mine.toml {QUICK}"));
    assert_eq!(found, desk.json(&format!("inspect preset:{name} {flags} {QUICK}")));
    assert!(has_note(&found, &["no late accuracies"]) && !has_note(&found, &["spelling"]));

    desk.write("wrong.toml", "seed = 1\npreset = 7");
    desk.refuses("inspect wrong.toml", &["wrong.toml, line 2", "no preset `7`"]);
    desk.refuses(&format!("inspect {name}"), &[&format!("preset:{name}")]);
}

#[test]
fn only_real_sites_are_told_to_check_their_spelling() {
    let desk = Desk::new();
    desk.rename("sites/east/dots", "sites/east/dot");
    assert!(has_note(&desk.json("inspect sites"), &["`dot` at east (is it `dots`?)"]));
    assert!(!has_note(&desk.json("inspect sites --set partition.classes_per_client=2"), &["spelling"]));
}

//! Methods combine freely, and a user's own stand beside the built-in ones.

use fedken::method::{Architecture, Layer, Method};
use fedken::{Config, Registry, Runtime};

use super::*;

fn names(desk: &Desk, what: &str) -> Vec<String> {
    items(&desk.json(&format!("list {what}"))).iter().map(|item| item["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_algorithm_trains_with_every_regularizer_and_detector() {
    let desk = Desk::new();
    let detectors = names(&desk, "detectors");
    let small = format!(
        "--set unknown.foogd.rounds=1 --set unknown.foogd.steps=1 --set unknown.exposure.path=blank --set unknown.foster.generator_batch=50 --set unknown.foster.samples_per_class=50 --set evaluation.detectors={}",
        detectors.join(",")
    );
    for algorithm in names(&desk, "algorithms").into_iter().filter(|name| name != "ensemble") {
        for regularizer in names(&desk, "regularizers") {
            let chosen = format!("{small} --set algorithm.name={algorithm} --set unknown.regularizer={regularizer}");
            if algorithm == "gaussian" && regularizer != "none" {
                desk.refuses(&format!("inspect sites {chosen}"), &["`gaussian` cannot use that"]);
                continue;
            }
            let summary = desk.train("sites", &chosen);
            assert!(summary["accuracy"].is_number());
            for detector in &detectors {
                assert!(
                    summary["unknown"][detector]["external"]["auroc"].is_number(),
                    "{algorithm} {regularizer} {detector}"
                );
            }
        }
    }
}

#[test]
fn private_batch_norm_is_refused_for_a_model_without_any() {
    let desk = Desk::new();
    let plain = Method::model("plain", "", |_| Ok(|_| Architecture::new([], [Layer::dense(8), Layer::relu()])));
    let runtime = Runtime::new(Registry::default().with_model(plain));
    let inspect = |name| {
        fedken::inspect(
            Config::open(desk.path("sites"))?.set("model.name", "plain").set("algorithm.name", name),
            &runtime,
        )
    };
    assert!(
        ["fedbn", "fed-co2"]
            .into_iter()
            .all(|name| inspect(name).unwrap_err().to_string().contains("this model has none"))
    );
    assert!(inspect("fedper").is_ok());
}

#[test]
fn each_example_adds_a_method_and_a_key_to_the_whole_command() {
    let cases = [
        ("algorithm", "algorithm.name=fedper,smooth", "algorithm.smoothing=0.5"),
        ("regularizer", "unknown.regularizer=foster,midpoint", "unknown.midpoint.weight=2"),
        ("detector", "unknown.detector=msp,entropy", "unknown.entropy.temperature=0.01"),
        ("model", "model.name=cnn,strided", "model.width=4"),
    ];
    for (example, vary, key) in cases {
        let mut desk = Desk::new();
        desk.program =
            desk.program.with_file_name("examples").join(example).with_extension(std::env::consts::EXE_EXTENSION);
        assert!(desk.program.exists(), "build the examples first, as a plain `cargo test` does");
        let results = |more: &str| {
            let table = desk.json(&format!(
                "compare sites {QUICK} {WEAK} {PLAIN} --set unknown.sets.blank=blank --vary {vary} {more} --out table --resume"
            ));
            [0, 1].map(|row| {
                ["auroc:external", "auroc:blank"].map(|column| number(&table["rows"][row]["cells"][column]["mean"]))
            })
        };
        let (usual, changed) = (results(""), results(&format!("--set {key}")));
        assert!(
            usual[0] == changed[0] && usual[1] != changed[1] && usual[0] != usual[1],
            "{example}: {usual:?} {changed:?}"
        );
    }
}

#[test]
fn an_example_adds_a_strategy_whose_message_is_listed_and_masked() {
    let mut desk = Desk::new();
    desk.program =
        desk.program.with_file_name("examples").join("strategy").with_extension(std::env::consts::EXE_EXTENSION);
    // Three sites with both classes, which lie at −3 and 3 with a spread of under 2.
    let row = |row: usize| {
        format!("s{},c{},{}\n", row % 3, row % 2, (row % 2) as f64 * 6.0 - 3.9 + (row * 37 % 180) as f64 / 100.0)
    };
    desk.write("rows.csv", format!("site,label,x\n{}", (0..240).map(row).collect::<String>()));
    let (plain, masked) = ("rows.csv --set algorithm.name=nearest-mean", "--set privacy.secure_sum=true");

    let found = desk.json(&format!("inspect {plain} {masked}"));
    let step = items(&found["steps"]).iter().find(|step| step["name"] == "class-sums").unwrap();
    assert!(step["masked"] == true && step["sends"][0]["tensors"] == serde_json::json!({ "sums": [2, 2] }), "{step}");
    assert!(desk.text(&format!("inspect {plain} {masked}")).contains("each class's sum of inputs"));
    for (out, more) in [("plain", ""), ("masked", masked)] {
        let summary = desk.json(&format!("train {plain} {more} --out {out}"));
        assert!(
            summary["accuracy"] == 1.0 && summary["alone"]["accuracy"] == 1.0 && summary["rounds"] == 0,
            "{summary}"
        );
    }
    desk.refuses(
        &format!("inspect {plain} --set privacy.epsilon=1 --set data.classes=c0,c1"),
        &["cannot protect each class's sum"],
    );
}

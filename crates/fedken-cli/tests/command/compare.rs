//! Comparisons.

use serde_json::json;

use super::*;

fn compare(desk: &Desk, more: &str) -> Value {
    desk.json(&format!("compare {more} {QUICK} --out table"))
}

fn row_names(table: &Value) -> Vec<&str> {
    items(&table["rows"]).iter().map(|row| row["name"].as_str().unwrap()).collect()
}

fn runs(desk: &Desk) -> usize {
    std::fs::read_dir(desk.path("table/runs")).unwrap().count()
}

#[test]
fn cells_are_the_means_and_paired_differences_of_plain_runs() {
    let desk = Desk::new();
    let columns = "accuracy,accuracy:north,beat_alone,aupr_in:external@energy,bytes";
    let table = compare(
        &desk,
        &format!(
            "sites {WEAK} --vary algorithm.name=fedavg,fedper --seeds 2 --columns {columns} {PLAIN} --set unknown.small_sites=exact"
        ),
    );
    let single = |name: &str, seed: u8| {
        desk.train("sites", &format!("{WEAK} --set algorithm.name={name} --set seed={seed} --set evaluation.alone=true --set evaluation.detectors=energy --set unknown.small_sites=exact"))
    };
    let [fedavg, fedper] = ["fedavg", "fedper"].map(|name| [single(name, 0), single(name, 1)]);
    let pointers = [
        "/accuracy",
        "/clients/1/accuracy",
        "/alone/beaten",
        "/unknown/energy/external/aupr_in",
        "/cost/bytes_uploaded",
    ];
    for (column, pointer) in columns.split(',').zip(pointers) {
        let [[a, b], [c, d]] =
            [&fedavg, &fedper].map(|seeds| seeds.each_ref().map(|summary| number(summary.pointer(pointer).unwrap())));
        let cell = &table["rows"][1]["cells"][column];
        let found = [&cell["mean"], &cell["deviation"], &cell["difference"]["mean"], &cell["difference"]["deviation"]]
            .map(number);
        let expected =
            [(c + d) / 2.0, (c - d).abs() / 2_f64.sqrt(), (c - a + d - b) / 2.0, (c - a - d + b).abs() / 2_f64.sqrt()];
        assert!(
            found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-6),
            "{column}: {found:?}"
        );
    }
    assert_eq!(runs(&desk), 6, "both rows share the runs alone");

    let cell = &table["rows"][1]["cells"]["accuracy"];
    let [mean, deviation] = [&cell["mean"], &cell["deviation"]].map(|value| format!("{:.2}", 100.0 * number(value)));
    assert!(desk.read("table/table.md").contains(&format!("| fedper | {mean} ± {deviation} |")));
    assert!(desk.read("table/table.tex").contains(&format!("{mean} $\\pm$ {deviation}")));
    assert!(desk.read("table/table.tex").contains("Sites that gain (\\%)"));
    assert!(desk.read("table/table.csv").contains(&format!("\nfedper,,{},", number(&cell["mean"]))));
}

#[test]
fn detectors_share_a_run_and_added_rows_repeat_nothing() {
    let desk = Desk::new();
    let compare = |desk, more: &str| compare(desk, &format!("{more} {WEAK}"));
    let first = compare(&desk, "sites --vary unknown.detector=msp,energy");
    assert!(
        runs(&desk) == 1
            && first["rows"][0]["cells"]["auroc:external"]["mean"]
                != first["rows"][1]["cells"]["auroc:external"]["mean"]
    );
    desk.refuses(&format!("compare sites {QUICK} --vary seed=1 --out table"), &["--resume"]);

    let later = compare(&desk, "sites --vary algorithm.name=local --vary training.augment=[],[flip,crop] --resume");
    assert_eq!(row_names(&later), ["msp", "energy", "local augment=[]", "local augment=[flip,crop]"]);
    let again = compare(&desk, "sites --vary unknown.detector=msp,energy --resume --baseline msp");
    assert!(runs(&desk) == 3 && again["rows"][2] == first["rows"][0], "the time would differ had it trained again");
    assert_eq!(row_names(&compare(&desk, "sites --set seed=9 --vary algorithm.name=local --resume")), ["local"]);
}

#[test]
fn named_rows_choose_on_validation_and_can_run_as_separate_jobs() {
    let desk = Desk::new();
    desk.write(
        "rows.toml",
        "data.path = 'sites'\n[rows.plain]\n[rows.\"Prox v1.2\"]\nalgorithm.name = 'fedprox'\n\
         sweep.training.learning_rate = [1e-9, 0.05, 1e-8]\n[rows.alone]\nalgorithm.name = 'local'\n",
    );
    let jobs = ["alone", "plain"].map(|row| {
        desk.command(&format!("compare rows.toml {QUICK} --only {row} --out table"))
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    });
    assert!(jobs.map(|mut job| job.wait().unwrap().success()) == [true; 2] && runs(&desk) == 2);
    let table = compare(&desk, "rows.toml --resume");
    assert_eq!((row_names(&table), runs(&desk)), (vec!["plain", "Prox v1.2", "alone"], 5));
    assert_eq!(table["rows"][1]["chosen"], json!({"training.learning_rate": "0.05"}));
    desk.refuses("train rows.toml --out run", &["fedken compare"]);
    desk.refuses("compare rows.toml --set data.validation=0 --out other", &["Prox v1.2", "data.validation"]);
}

#[test]
fn a_fault_in_any_row_is_found_before_the_first_trains() {
    let desk = Desk::new();
    let cases: [(&str, &[&str]); 5] = [
        ("--vary algorithm.name=fedavg,fedapp", &["row `fedapp`", "must be one of"]),
        ("--vary training.clients_per_round=2,9", &["clients_per_round=9"]),
        ("--vary seed=1,2 --columns auroc:textures", &["textures", "external"]),
        ("--vary seed=1,2 --baseline x", &["`seed=1`"]),
        ("", &["--vary"]),
    ];
    for (arguments, words) in cases {
        desk.refuses(&format!("compare sites {arguments} --out table"), words);
        assert!(!desk.path("table").exists());
    }
}

#[test]
fn a_diverging_row_loses_and_rows_on_other_data_are_left_out() {
    let desk = Desk::new();
    desk.write("rows.toml", "data.path = 'sites'\n[rows.a]\nsweep.training.learning_rate = [1e6, 0.01]\n[rows.b]\ntraining.learning_rate = 1e7");
    assert_eq!(compare(&desk, "rows.toml")["rows"][0]["chosen"], json!({"training.learning_rate": "0.01"}));
    assert!(desk.read("table/table.md").contains("| b (diverged) | - |"));

    compare(&desk, "sites --vary algorithm.name=local --resume");
    desk.rename("blank/0.png", "sites/east/bars/0.png");
    assert_eq!(row_names(&compare(&desk, "sites --vary algorithm.name=fedavg --resume")), ["fedavg"]);
}

#[test]
fn rows_that_are_not_what_they_seem_get_a_note() {
    let desk = Desk::new();
    let notes = |line: &str| desk.exits(0, &format!("compare {line} {QUICK} --resume --out table")).1;
    let regularizers = "sites --vary unknown.regularizer=none,vos";
    assert!(notes(regularizers).contains("`energy` for vos; `fused` for none"));
    assert!(!notes(&format!("{regularizers} --set unknown.detector=msp")).contains("their detector"));

    desk.write("rows.toml", "data.path = 'sites'\n[rows.a]\nalgorithm.name = 'fedavg'\n[rows.b]");
    let told = notes("rows.toml --set algorithm.name=local --only a");
    assert!(
        told.contains("whatever --set says: `algorithm.name`\n") && told.contains("with these settings: b\n"),
        "{told}"
    );
}

#[test]
fn seeds_alone_make_a_row() {
    let table = compare(&Desk::new(), "sites --seeds 2");
    let row = &table["rows"][0];
    assert_eq!(
        (items(&table["rows"]).len(), items(&row["runs"]).len(), row["detector"].as_str()),
        (1, 2, Some("fused"))
    );
}

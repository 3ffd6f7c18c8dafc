//! What can be done with a finished run: joining it, recalibrating its models, and its report.

use super::*;

fn share(desk: &Desk, command: &str, field: &str, value: impl Into<Value>) -> f64 {
    let (answers, value) = (desk.json(command)["predictions"].clone(), value.into());
    items(&answers).iter().filter(|answer| answer[field] == value).count() as f64 / items(&answers).len() as f64
}

#[test]
fn a_new_site_joins_under_any_kind_of_algorithm_and_the_run_stays_as_it_was() {
    let desk = Desk::new();
    desk.rename("sites/south", "south");
    for (index, methods) in [
        "",
        "--set algorithm.name=fed-co2 --set unknown.regularizer=foster",
        "--set algorithm.name=fedrod",
        "--set algorithm.name=scaffold",
    ]
    .iter()
    .enumerate()
    {
        let before = desk.json(&format!("train sites {QUICK} --set training.rounds=8 --set unknown.detector=fused --set unknown.foster.generator_batch=32 {methods} --out run{index}"));
        let joined = desk
            .json(&format!("join run{index} south --client south --set data.calibration=0.2 --out south.safetensors"));
        assert!(
            number(&joined["accuracy"]) > 0.9 && joined["clients"][0]["threshold"] == "exact",
            "{methods}: {joined}"
        );
        assert!(share(&desk, "predict south.safetensors sites/north/stripes", "label", "stripes") > 0.8, "{methods}");
        assert!(share(&desk, "predict south.safetensors sites/east/bars", "unknown", true) > 0.8, "{methods}");
        assert_eq!(desk.json(&format!("evaluate run{index}"))["weights_sha256"], before["weights_sha256"]);
    }
    desk.rename("blank", "south/noise");
    desk.rename("south/dots", "south/Dots");
    for run in ["run0", "run1"] {
        let joined =
            desk.json(&format!("join {run} south --client south --set evaluation.alone=true --out south.safetensors"));
        assert!(
            has_note(&joined, &["no client of the run had", "noise"])
                && has_note(&joined, &["`Dots` was read as `dots`"])
        );
        assert!(
            number(&joined["by_class"]["noise"]["recall"]) > 0.5 && joined["alone"]["accuracy"].is_number(),
            "{joined}"
        );
    }
    desk.refuses("join run0 sites --client suth --out s.safetensors", &["`east`", "none for `suth`"]);
    desk.write("run1/config.toml", desk.read("run1/config.toml").replace("fed-co2", "fedper"));
    desk.refuses("join run1 south --client south --out s.safetensors", &["config.toml", "was changed"]);
    desk.refuses(
        "join run0 south --client south --set training.rounds=1 --out s.safetensors",
        &["`training.rounds` is the run's"],
    );
}

#[test]
fn recalibration_restores_the_false_alarm_rate_after_a_drift_and_keeps_the_labels() {
    let desk = Desk::empty();
    let drifted = |range: std::ops::Range<usize>, first_column: usize| {
        let mut rows = tables::rows();
        rows[1..]
            .iter_mut()
            .for_each(|row| (row[0], row[2]) = ("east".into(), (row[2].parse::<f32>().unwrap() + 5.0).to_string()));
        tables::csv(rows[..1].iter().chain(&rows[range]).map(|row| &row[first_column..]), ",")
    };
    desk.write("table.csv", tables::csv(tables::rows(), ","));
    desk.text("train table.csv --set data.calibration=0.2 --out run");
    desk.text("export run --client east --out old.safetensors");
    for (name, content) in [
        ("fresh.csv", drifted(1..200, 0)),
        ("bare.csv", drifted(1..200, 2)),
        ("later.csv", drifted(200..361, 0)),
        ("few.csv", drifted(1..19, 0)),
    ] {
        desk.write(name, content);
    }
    assert!(share(&desk, "predict old.safetensors later.csv", "unknown", true) > 0.5);
    desk.text("recalibrate old.safetensors fresh.csv --out new.safetensors");
    assert!(share(&desk, "predict new.safetensors later.csv", "unknown", true) < 0.12);
    // On its own 199 samples the rule flags just those ranks.
    assert_eq!(share(&desk, "predict new.safetensors fresh.csv", "unknown", true), 9.0 / 199.0);
    let [old, new] =
        ["old", "new"].map(|model| share(&desk, &format!("predict {model}.safetensors later.csv"), "label", "worn"));
    assert_eq!(old, new);

    desk.text("recalibrate old.safetensors bare.csv --out bare.safetensors");
    assert_eq!(desk.text("predict bare.safetensors later.csv"), desk.text("predict new.safetensors later.csv"));
    desk.refuses("recalibrate old.safetensors few.csv --out few.safetensors", &["18 known samples", "needs 19"]);
    assert_eq!(
        desk.json("recalibrate old.safetensors few.csv --false-alarm-rate 0.1 --out few.safetensors")["threshold"],
        "exact"
    );
}

#[test]
fn the_report_needs_no_data_and_shows_images_only_on_request() {
    let desk = Desk::new();
    desk.train("sites", "");
    let written = desk.read("run0/report.html");
    desk.text("report run0 --images");
    assert_eq!([&written, &desk.read("run0/report.html")].map(|page| page.matches("<img").count()), [0, 24]);
    desk.rename("sites", "moved");
    desk.text("report run0");
    assert_eq!(desk.read("run0/report.html"), written);

    desk.write("run0/summary.json", desk.read("run0/summary.json").replacen("\"rounds\": 2", "\"rounds\": 1", 1));
    desk.refuses("report run0", &["summary.json", "damaged"]);
    desk.refuses("export run0 --client east --detector odin --out m.onnx", &["summary.json"]);
    desk.train("moved", "");
    desk.refuses("export run1 --client east --detector odin --out m.onnx", &["`odin`", "ONNX"]);
}

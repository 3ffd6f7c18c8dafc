//! One exchange of class statistics, the model for a site that took no part, and wide features.

use super::*;

const GAUSSIAN: &str = "--set algorithm.name=gaussian";

/// Rows of three classes. `site` names each row's site, and `cell` gives each of its values.
fn table(rows: usize, columns: usize, site: fn(usize) -> usize, mut cell: impl FnMut(usize, usize) -> f32) -> String {
    let names: String = (0..columns).map(|column| format!(",x{column}")).collect();
    let row = |row: usize| {
        format!(
            "s{},c{}{}\n",
            site(row),
            row % 3,
            (0..columns).map(|column| format!(",{}", cell(row % 3, column))).collect::<String>()
        )
    };
    format!("site,label{names}\n{}", (0..rows).map(row).collect::<String>())
}

fn blobs(rows: usize, site: fn(usize) -> usize) -> String {
    let random = &mut Random::new(0);
    table(rows, 4, site, |class, column| {
        random.normal() + 1.5 * f32::from(class == column) + [0.0, 0.0, 1e4, -3.0][column]
    })
}

fn confidences(desk: &Desk, model: &str, input: &str) -> Vec<(Value, f64)> {
    let answers = desk.json(&format!("predict {model} {input}"));
    items(&answers["predictions"])
        .iter()
        .map(|answer| (answer["label"].clone(), number(&answer["confidence"])))
        .collect()
}

#[test]
fn the_global_model_is_the_same_however_the_rows_are_dealt() {
    let desk = Desk::empty();
    let dealings: [fn(usize) -> usize; 4] = [|_| 0, |row| row % 3, |row| row % 7, |row| row];
    let mut answers = dealings.into_iter().enumerate().map(|(index, site)| {
        desk.write("rows.csv", blobs(7500, site));
        let all = "--set data.test=0 --set data.calibration=0 --set evaluation.alone=false";
        let summary = desk.json(&format!("train rows.csv {GAUSSIAN} {all} --out run{index}"));
        assert!(
            summary["rounds"] == 0
                && summary["cost"]["train_images"] == 7500
                && summary["cost"]["detector_bytes_uploaded"] == 0
        );
        desk.text(&format!("export run{index} --global --out global.safetensors"));
        confidences(&desk, "global.safetensors", "rows.csv")
    });
    let pooled = answers.next().unwrap();
    assert!(answers.all(|dealt| {
        dealt.iter().zip(&pooled).all(|(dealt, pooled)| dealt.0 == pooled.0 && (dealt.1 - pooled.1).abs() < 1e-5)
    }));
}

#[test]
fn thin_classes_are_named_or_left_out() {
    let desk = Desk::empty();
    desk.write("rows.csv", blobs(300, |row| row % 2) + "s0,rare,9,9,10000,9\n");
    let summary = desk.json(&format!("train rows.csv {GAUSSIAN} {NO_MINIMUM} --out run"));
    assert!(has_note(&summary, &["under three samples", "rare"]) && summary["alone"]["accuracy"].is_number());
    assert_eq!(desk.json("evaluate run"), summary);
    assert_eq!(items(&desk.json("export run --global --out all.safetensors")["classes"]).len(), 4);

    let summary = desk.json(&format!("train rows.csv {GAUSSIAN} --out careful"));
    assert!(!has_note(&summary, &["under three samples"]) && has_note(&summary, &["no model learns them: rare"]));
    assert_eq!(items(&desk.json("export careful --global --out common.safetensors")["classes"]).len(), 3);
    desk.text("export careful --client s0 --out own.safetensors");
    assert_eq!(desk.json("predict own.safetensors rows.csv")["predictions"][300]["unknown"], true);
    desk.refuses(&format!("train rows.csv {GAUSSIAN} --set unknown.regularizer=foster --out no"), &["cannot use that"]);
}

#[test]
fn a_new_site_joins_with_a_class_of_its_own_or_recalibrates_the_global_model() {
    let desk = Desk::empty();
    desk.write("rows.csv", blobs(600, |row| row % 2));
    desk.write("new.csv", blobs(300, |_| 9).replace(",c2,", ",fresh,"));
    desk.text(&format!("train rows.csv {GAUSSIAN} --out run"));
    let joined = desk.json("join run new.csv --client s9 --out new.safetensors");
    assert!(number(&joined["by_class"]["fresh"]["recall"]) > 0.5 && joined["clients"][0]["own_weight"].is_number());

    let (_, notes) = desk.exits(0, "export run --global --out global.safetensors");
    assert!(notes.contains("fedken recalibrate"));
    assert_eq!(desk.json("recalibrate global.safetensors new.csv --out ready.safetensors")["threshold"], "exact");
    desk.write("far.csv", "x0,x1,x2,x3\n9,9,10000,9\n");
    assert_eq!(desk.json("predict ready.safetensors far.csv")["predictions"][0]["unknown"], true);
}

#[test]
fn every_algorithm_that_shares_a_whole_model_exports_it() {
    let desk = Desk::empty();
    desk.write("rows.csv", blobs(900, |row| row % 2));
    for algorithm in items(&desk.json("list algorithms")).iter().map(|listing| listing["name"].as_str().unwrap()) {
        desk.text(&format!("train rows.csv --set algorithm.name={algorithm} --set training.rounds=6 --set evaluation.alone=false --out {algorithm}"));
        let export = format!("export {algorithm} --global --out global.safetensors");
        if ["local", "fedper", "fedbn", "fed-co2", "fedrep"].contains(&algorithm) {
            desk.refuses(&export, &["no whole model", "fedken join"]);
        } else {
            desk.text(&export);
            assert!(number(&desk.json("evaluate global.safetensors --data rows.csv")["accuracy"]) > 0.7, "{algorithm}");
        }
    }
    desk.refuses("export fedavg --global --detector knn --out global.safetensors", &["own data"]);
    desk.refuses("export fedavg --out global.safetensors", &["--client"]);
}

#[test]
fn wide_features_are_whole_up_to_the_stated_limit() {
    let (desk, random) = (Desk::empty(), &mut Random::new(0));
    // Folding adds the columns 512 apart, and so loses all that tells the classes, and the odd rows, apart.
    let mut rows = |count, level: fn(usize) -> f32| {
        let sign = |column| f32::from(column < 60) - f32::from((512..572).contains(&column));
        table(count, 600, |row| row % 2, |class, column| random.normal() + sign(column) * level(class))
    };
    desk.write("wide.csv", rows(1800, |class| class as f32));
    desk.write("odd.csv", rows(60, |_| 9.0));
    let auroc = |more: &str| {
        let detectors = "--set unknown.detector=mahalanobis --set model.hidden=[] --set algorithm.name=fedavg --set unknown.sets.odd=odd.csv";
        let summary = desk.train("wide.csv", &format!("{detectors} {more}"));
        (number(&summary["unknown"]["mahalanobis"]["odd"]["auroc"]), has_note(&summary, &["600 features", "folded"]))
    };
    let [whole, folded] = ["", "--set unknown.widest_features=599"].map(auroc);
    assert!(whole.0 > 0.95 && folded.0 < 0.7 && !whole.1 && folded.1, "{whole:?} {folded:?}");
    assert!(number(&desk.json(&format!("train wide.csv {GAUSSIAN} --out run"))["accuracy"]) > 0.99);
    desk.refuses(
        &format!("train wide.csv {GAUSSIAN} --set unknown.widest_features=599 --out no"),
        &["600 inputs", "widest_features"],
    );
}

#[test]
fn a_table_of_clients_and_a_model_with_another_detector_are_refused_in_another_run() {
    let desk = Desk::empty();
    desk.write("plant.csv", fixture("plant.csv"));
    let tabled = ["seed=0", "seed=1"].map(|seed| format!("storage.listed_clients=1 --set {seed}"));
    let whole = ["msp", "knn"].map(|name| format!("storage.compact=false --set unknown.detector={name}"));
    for (pair, file, index) in [(tabled, "clients.csv", 0), (whole, "models/0.safetensors", 1)] {
        for (more, name) in pair.iter().zip(["own", "other"]) {
            desk.text(&format!("train plant.csv --set algorithm.name=gaussian --set {more} --out {name}{index}"));
        }
        desk.rename(&format!("other{index}/{file}"), &format!("own{index}/{file}"));
        desk.refuses(&format!("evaluate own{index}"), &[file, "another run"]);
    }
}

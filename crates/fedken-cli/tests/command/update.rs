//! New samples, classes and sites in a finished run.

use std::collections::BTreeMap;

use super::*;

/// Rows of three classes that lie apart. Each follows from its site and its number.
fn rows(site: &str, classes: &[usize], numbers: std::ops::Range<usize>) -> String {
    let row = |number: usize| {
        let (class, mut random) = (classes[number % classes.len()], Random::new(0).stream(site).stream(number));
        let [x, y] = [[0.0, 0.0], [4.0, 0.0], [0.0, 4.0]][class].map(|center: f32| center + random.normal());
        format!("{site},{},{x},{y}\n", ["ill", "well", "dead"][class])
    };
    numbers.map(row).collect()
}

const HEADER: &str = "site,label,x,y\n";

/// `old.csv`, `new.csv` with more at `east` and the new site `alps`, and `all.csv` with both.
fn desk() -> Desk {
    let desk = Desk::empty();
    let old = ["east", "north", "west"].map(|site| rows(site, &[0, 1], 0..80)).concat();
    let new = rows("east", &[0, 2], 80..120) + &rows("alps", &[1, 2], 0..90);
    desk.write("old.csv", format!("{HEADER}{old}"));
    desk.write("new.csv", format!("{HEADER}{new}"));
    desk.write("all.csv", format!("{HEADER}{old}{new}"));
    desk
}

/// Each sample's part, by its values.
fn parts(desk: &Desk, run: &str) -> BTreeMap<Vec<u8>, u8> {
    desk.text(&format!("dump {run} --out {run}-arrays"));
    let mut archive =
        zip::ZipArchive::new(std::fs::File::open(desk.path(&format!("{run}-arrays/split.npz"))).unwrap()).unwrap();
    let mut values = |name: &str| {
        let bytes = std::io::Read::bytes(std::io::BufReader::new(archive.by_name(name).unwrap()));
        let bytes: Vec<u8> = bytes.map(Result::unwrap).collect();
        bytes[bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1..].to_vec()
    };
    let (features, parts) = (values("features.npy"), values("part.npy"));
    features.chunks(8).zip(parts.chunks(8)).map(|(row, part)| (row.to_vec(), part[0])).collect()
}

#[test]
fn only_the_new_data_all_of_it_and_a_file_that_grew_give_one_run_in_which_no_sample_has_moved() {
    let desk = desk();
    desk.text("train old.csv --out first");
    let before = parts(&desk, "first");
    let (text, notes) = desk.exits(0, "update first new.csv --out second");
    assert!(notes.contains("90 at alps, which is new, 40 at east") && notes.contains("new classes: dead"), "{notes}");
    assert!(text.contains("alps"));
    let (after, summary) = (parts(&desk, "second"), desk.json("evaluate second"));
    assert!(before.len() == 240 && after.len() == 370 && before.iter().all(|(row, part)| after[row] == *part));
    assert!(number(&summary["accuracy"]) > 0.9 && number(&summary["by_class"]["dead"]["recall"]) > 0.8);
    assert_eq!(desk.json("update first all.csv --out whole")["weights_sha256"], summary["weights_sha256"]);
    desk.write("old.csv", desk.read("all.csv"));
    assert_eq!(desk.json("update first old.csv --out grown")["weights_sha256"], summary["weights_sha256"]);
    desk.text("export grown --client alps --out alps.onnx");
    desk.text("join grown all.csv --client west --out west.safetensors");

    desk.write("more/south.csv", "label,x,y\n".to_owned() + &rows("south", &[0, 1], 0..50).replace("south,", ""));
    assert!(desk.exits(0, "update whole more --out third").1.contains("50 at south, which is new"));
    assert!(parts(&desk, "third").into_iter().filter(|(row, part)| after.get(row) == Some(part)).count() == 370);
}

#[test]
fn an_update_of_gaussian_is_one_exchange_and_equals_training_on_everything() {
    let desk = desk();
    let gaussian = "--set algorithm.name=gaussian --set data.splitting=by-content --set algorithm.own_weight=1";
    desk.text(&format!("train old.csv {gaussian} --out first"));
    assert_eq!(desk.json("update first new.csv --out second")["rounds"], 0);
    desk.text(&format!("train all.csv {gaussian} --out afresh"));
    let [updated, afresh] = ["second", "afresh"].map(|run| {
        desk.text(&format!("export {run} --client east --out {run}.safetensors"));
        desk.json(&format!("predict {run}.safetensors all.csv"))
    });
    for (updated, afresh) in items(&updated["predictions"]).iter().zip(items(&afresh["predictions"])) {
        let apart = (number(&updated["confidence"]) - number(&afresh["confidence"])).abs();
        assert!(updated["label"] == afresh["label"] && apart < 1e-4);
    }
}

#[test]
fn an_update_goes_on_from_the_shared_and_the_private_weights_and_can_be_resumed() {
    let desk = desk();
    let idle = "--set training.learning_rate=1e-9 --set training.rounds=1";
    for (form, compact) in [("whole", false), ("compact", true)] {
        let first = desk.json(&format!("train old.csv {PLAIN} --set storage.compact={compact} --out {form}"));
        let second = desk.json(&format!("update {form} new.csv {idle} --out {form}-idle"));
        // It has learned nothing since.
        let accuracies = [&first["clients"][1], &second["clients"][2], &second["clients"][3]];
        assert!(accuracies.iter().all(|site| number(&site["accuracy"]) > 0.85) && second["rounds"] == 1);
    }
    let unbroken = desk.json("update whole new.csv --out second");
    assert!(unbroken["rounds"] == 10 && number(&unbroken["accuracy"]) > 0.9);
    desk.refuses("update whole new.csv --out second", &["already holds a run"]);
    std::fs::remove_file(desk.path("second/run.json")).unwrap();
    std::fs::remove_dir_all(desk.path("second/state")).unwrap();
    assert_eq!(desk.json("update whole new.csv --out second --resume")["weights_sha256"], unbroken["weights_sha256"]);
    desk.refuses("update whole new.csv --out compact --resume", &["no update of whole"]);
    desk.refuses("train second/config.toml --out second --resume", &["holds an update"]);
}

#[test]
fn what_an_update_cannot_take_is_named() {
    let desk = desk();
    desk.text("train old.csv --out first");
    desk.refuses("update first old.csv --out second", &["nothing that the run does not have"]);
    desk.refuses("update first new.csv --set algorithm.name=gaussian --out second", &["cannot change"]);
    desk.write("odd.csv", desk.read("new.csv").replace("label,x", "label,z"));
    desk.refuses("update first odd.csv --out second", &["odd.csv", "lacks `x`"]);
    desk.rename("old.csv", "moved.csv");
    desk.refuses("update first new.csv --out second", &["old.csv is gone", "240 samples"]);
    assert!(!desk.path("second").exists());
    desk.text("update first all.csv --out second");
}

#[test]
fn a_protected_update_needs_company_and_counts_all_that_was_spent() {
    let desk = desk();
    let protected = "--set privacy.secure_sum=true --set privacy.epsilon=1 --set data.classes=dead,ill,well";
    desk.text(&format!("train old.csv {protected} --out first"));
    desk.refuses("update first new.csv --out second", &["at 3 sites or more", "only at alps, east"]);
    desk.write("new.csv", desk.read("new.csv") + &rows("west", &[0], 80..100));
    let privacy = &desk.json("update first new.csv --out second")["privacy"];
    assert!((number(&privacy["epsilon"]) - 1.47).abs() < 0.01);
    assert_eq!(desk.json("evaluate second")["privacy"], *privacy);
}

#[test]
fn images_that_were_dealt_keep_their_clients_and_a_withheld_class_can_be_let_in() {
    let desk = Desk::new();
    let dealt = "--set partition.clients=6 --set partition.kind=iid --set unknown.holdout_classes=ramp";
    let first = desk.json(&format!("train sites {QUICK} {dealt} --out first"));
    let second = desk.json("update first sites --set unknown.holdout_classes=[] --out second");
    for (before, after) in items(&first["clients"]).iter().zip(items(&second["clients"])) {
        assert!(before["counts"].as_object().unwrap().iter().all(|(class, count)| after["counts"][class] == *count));
    }
    assert!(first["by_class"]["ramp"].is_null() && second["by_class"]["ramp"].is_object());
}

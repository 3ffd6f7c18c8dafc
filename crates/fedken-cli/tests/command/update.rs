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

fn changes(summary: &Value) -> [u64; 4] {
    ["kept", "added", "changed", "dropped"].map(|field| summary["update"][field].as_u64().unwrap())
}

#[test]
fn rows_that_equal_earlier_ones_by_chance_are_asked_about_and_then_all_kept() {
    let (desk, random) = (Desk::empty(), &mut Random::new(0));
    let mut answers = |count: usize| -> String {
        let line = |row: usize| format!("s{},c{},{},{}\n", row % 3, random.below(2), random.below(2), random.below(2));
        (0..count).map(line).collect()
    };
    let [old, few, many] = [300, 90, 3000].map(&mut answers);
    for (name, rows) in [("old", &old), ("few", &few), ("many", &many), ("all", &(old.clone() + &few))] {
        desk.write(&format!("{name}.csv"), format!("{HEADER}{rows}"));
    }
    desk.text("train old.csv --set algorithm.name=gaussian --out first");
    for (name, count) in [("few", 90), ("many", 3000)] {
        desk.refuses(&format!("update first {name}.csv --out {name}"), &["--append", "--replace"]);
        assert_eq!(changes(&desk.json(&format!("update first {name}.csv --append --out {name}"))), [300, count, 0, 0]);
    }
    assert_eq!(changes(&desk.json("update first all.csv --out all")), [300, 90, 0, 0]);
    desk.refuses("update first all.csv --append --out twice", &["count twice", "--replace"]);
    assert_eq!(changes(&desk.json("evaluate few")), [300, 90, 0, 0]);
}

#[test]
fn a_table_with_every_number_rewritten_is_known_by_its_labels() {
    let (desk, random) = (Desk::empty(), &mut Random::new(0));
    let rows: Vec<_> = (0..200).map(|row| (row % 2, random.below(2), random.normal(), random.normal())).collect();
    for (name, digits) in [("old", 6), ("rounded", 2)] {
        let line = |(site, class, x, y): &(_, _, f32, f32)| format!("s{site},c{class},{x:.digits$},{y:.digits$}\n");
        desk.write(&format!("{name}.csv"), HEADER.to_owned() + &rows.iter().map(line).collect::<String>());
    }
    desk.text("train old.csv --set algorithm.name=gaussian --out first");
    desk.refuses("update first rounded.csv --out second", &["--append", "--replace"]);
    assert_eq!(changes(&desk.json("update first rounded.csv --replace --out second")), [0, 0, 200, 0]);
    assert_eq!(desk.dumped("first", "part"), desk.dumped("second", "part"));
}

#[test]
fn an_update_of_too_few_people_is_refused_and_a_few_of_one_class_wait() {
    let desk = desk();
    desk.text("train old.csv --set algorithm.name=gaussian --set data.test=0 --set data.calibration=0 --out first");
    desk.write("four.csv", HEADER.to_owned() + &rows("east", &[0], 100..104));
    desk.refuses(
        "update first four.csv --append --out second",
        &["4 persons", "privacy.min_count", "again with later ones"],
    );
    desk.write("less.csv", HEADER.to_owned() + &rows("east", &[0, 1], 1..80) + &rows("east", &[1], 100..120));
    desk.refuses("update first less.csv --replace --out second", &["drops training samples of ill"]);
    assert!(!desk.path("second").exists());

    desk.write("some.csv", desk.read("four.csv") + &rows("east", &[1], 104..120));
    let second = desk.json("update first some.csv --append --out second");
    assert!(has_note(&second, &["wait for a later update: ill"]) && second["clients"][0]["train"] == 100);
    desk.write("more.csv", HEADER.to_owned() + &rows("west", &[0], 100..101) + &rows("west", &[1], 101..110));
    assert!(!has_note(&desk.json("update second more.csv --append --out third"), &["wait for a later"]));
}

#[test]
fn after_any_updates_every_row_is_there_once_and_in_its_part() {
    const SITES: usize = 4;
    for seed in 0..6 {
        let (desk, random) = (Desk::empty(), &mut Random::new(seed));
        // Each row's site, class, serial number and measurement. The serial is a column like any other.
        let (mut all, mut parts, mut serials) = (Vec::<(usize, usize, usize, f32)>::new(), BTreeMap::new(), 0..);
        for step in 0..5 {
            let is_replace = step > 0 && random.below(2) == 0;
            let sites = if step == 0 { vec![0, 1, 2] } else { random.choose(SITES, 2) };
            let (before, mut expected) = (all.len(), [0; 4]);
            all.retain(|row| !(is_replace && sites.contains(&row.0) && random.below(10) == 0));
            for row in all.iter_mut().filter(|row| is_replace && sites.contains(&row.0)) {
                match random.below(8) {
                    0 => row.1 = 1 - row.1,
                    1 => row.3 += 0.5,
                    _ => continue,
                }
                expected[2] += 1;
            }
            let kept = all.len();
            all.extend(
                (0..90)
                    .map(|row| (sites[row % sites.len()], random.below(2), serials.next().unwrap(), random.normal())),
            );
            (expected[0], expected[1], expected[3]) = (kept as u64 - expected[2], 90, (before - kept) as u64);
            let mut given: Vec<_> =
                all[if is_replace { 0 } else { kept }..].iter().filter(|row| sites.contains(&row.0)).collect();
            random.shuffle(&mut given);
            let lines = given.iter().map(|(site, class, serial, y)| format!("s{site},c{class},{serial},{y}\n"));
            desk.write(&format!("{step}.csv"), HEADER.to_owned() + &lines.collect::<String>());
            if step == 0 {
                desk.text("train 0.csv --set algorithm.name=gaussian --set evaluation.alone=false --out run0");
            } else {
                let flag = if is_replace { "--replace" } else { "--append" };
                let summary = desk.json(&format!("update run{} {step}.csv {flag} --out run{step}", step - 1));
                assert_eq!(changes(&summary), expected, "seed {seed}, step {step}");
            }
            let (features, now) =
                (desk.dumped(&format!("run{step}"), "features"), integers(&desk.dumped(&format!("run{step}"), "part")));
            let values = features
                .as_chunks::<4>()
                .0
                .chunks(2)
                .map(|row| (f32::from_le_bytes(row[0]) as usize, f32::from_le_bytes(row[1])));
            let mut found: Vec<((usize, f32), i64)> = values.zip(now).collect();
            found.sort_by_key(|&((serial, _), _)| serial);
            assert!(
                found.iter().map(|&(row, _)| row).eq(all.iter().map(|row| (row.2, row.3))),
                "seed {seed}, step {step}"
            );
            assert!(found.iter().all(|&((serial, _), part)| part >= 0 && *parts.entry(serial).or_insert(part) == part));
        }
    }
}

#[test]
fn a_file_that_grows_takes_only_its_own_place_and_rows_under_another_site_have_moved() {
    let desk = desk();
    desk.text("train old.csv --set algorithm.name=gaussian --out first");
    desk.text("update first new.csv --out second");
    for (name, flag) in [("new", ""), ("old", "--append")] {
        let before = desk.read(&format!("{name}.csv"));
        desk.write(&format!("{name}.csv"), before.clone() + &rows("east", &[0, 1], 200..260));
        assert_eq!(changes(&desk.json(&format!("update second {name}.csv {flag} --out {name}-run"))), [370, 60, 0, 0]);
        desk.write(&format!("{name}.csv"), before);
    }
    desk.write("renamed.csv", desk.read("old.csv").replace("east", "orient"));
    desk.refuses("update first renamed.csv --out renamed", &["--append", "--replace"]);
    assert_eq!(changes(&desk.json("update first renamed.csv --replace --out renamed")), [160, 0, 80, 0]);
}

#[test]
fn of_two_sites_each_must_change_enough_people() {
    let desk = Desk::empty();
    desk.write("old.csv", HEADER.to_owned() + &rows("east", &[0, 1], 0..80) + &rows("west", &[0, 1], 0..80));
    desk.text("train old.csv --set algorithm.name=gaussian --set data.test=0 --set data.calibration=0 --out first");
    let more = rows("east", &[0, 1], 80..120);
    desk.write("east.csv", format!("{HEADER}{more}"));
    desk.write("both.csv", format!("{HEADER}{more}{}", rows("west", &[0], 80..81)));
    let [east, both] = ["east", "both"].map(|name| desk.json(&format!("update first {name}.csv --out {name}")));
    assert!(has_note(&both, &["wait for a later update: 1 at west"]) && changes(&both) == [160, 41, 0, 0]);
    assert_eq!(east["weights_sha256"], both["weights_sha256"]);
    desk.write("less.csv", HEADER.to_owned() + &rows("east", &[0, 1], 0..120) + &rows("west", &[0, 1], 1..80));
    desk.refuses("update first less.csv --replace --out less", &["ill", "one of two sites", "again with later ones"]);
}

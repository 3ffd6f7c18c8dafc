//! What each format version stored must open, whole, in every later release. `stored/VERSION` is never changed.

use super::*;

pub fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = std::fs::copy(from, to).unwrap() }
    }
}

pub fn desks() -> Vec<Desk> {
    let versions = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/command/stored")).unwrap();
    let desks: Vec<Desk> = versions
        .map(|version| (version.unwrap().path(), Desk::empty()))
        .inspect(|(version, desk)| copy(version, desk.folder.path()))
        .map(|(_, desk)| desk)
        .collect();
    assert!(!desks.is_empty());
    desks
}

#[track_caller]
fn assert_predicts(desk: &Desk, model: &str, input: &str, stored: &str) {
    let (found, stored) =
        (desk.json(&format!("predict {model} {input}")), serde_json::from_str::<Value>(&desk.read(stored)).unwrap());
    assert_eq!(items(&found["predictions"]).len(), items(&stored["predictions"]).len());
    for (found, stored) in items(&found["predictions"]).iter().zip(items(&stored["predictions"])) {
        let differs = |field: &str| (number(&found[field]) - number(&stored[field])).abs();
        assert!(
            found["label"] == stored["label"] && differs("confidence") < 1e-3 && differs("p_value") < 0.11,
            "{found} {stored}"
        );
    }
}

#[test]
fn stored_models_give_their_stored_answers() {
    for desk in desks() {
        assert_predicts(&desk, "table.safetensors", "plant.csv", "table.json");
        assert_predicts(&desk, "images.safetensors", "images.npy", "images.json");
        if desk.path("ensemble").exists() {
            desk.text("export ensemble --client east --allow-samples --out east.safetensors");
            assert_predicts(&desk, "east.safetensors", "plant.csv", "ensemble.json");
            assert!(desk.json("join ensemble plant.csv --client west --out w.safetensors")["accuracy"].is_number());
        }
        if desk.path("budget").exists() {
            desk.text("export budget --client east --allow-samples --out east.safetensors");
            assert_predicts(&desk, "east.safetensors", "plant.csv", "budget.json");
            let stored: Value = serde_json::from_str(&desk.read("budget/summary.json")).unwrap();
            let scored = desk.json("evaluate budget");
            assert!(
                scored["accuracy"] == stored["accuracy"]
                    && scored["privacy"]["epsilon"] == stored["privacy"]["epsilon"]
            );
            assert!(desk.json("join budget plant.csv --client west --out w.safetensors")["accuracy"].is_number());
        }
        if desk.path("encoders").exists() {
            for (model, input) in [("vision", "images.npy"), ("graph", "images.npy"), ("text", "encoders/texts.csv")] {
                assert_predicts(
                    &desk,
                    &format!("encoders/{model}.safetensors"),
                    input,
                    &format!("encoders/{model}.json"),
                );
            }
        }
    }
}

#[test]
fn stored_runs_can_be_exported_scored_joined_reported_and_extended() {
    for desk in desks() {
        desk.text("export run --client east --allow-samples --out east.safetensors");
        assert_predicts(&desk, "east.safetensors", "plant.csv", "table.json");
        let stored: Value = serde_json::from_str(&desk.read("run/summary.json")).unwrap();
        let scored = desk.json("evaluate run --data plant.csv");
        assert!(scored["accuracy"] == stored["accuracy"] && scored["weights_sha256"] == stored["weights_sha256"]);
        assert!(desk.json("join run plant.csv --client west --out west.safetensors")["accuracy"].is_number());
        desk.text("report run");
        let (extended, notes) = desk.exits(0, "train run.toml --set training.rounds=4 --out run --resume");
        assert!(notes.contains("going on after round 3") && extended.contains("4 rounds"));
    }
}

#[test]
fn stored_compact_runs_give_their_stored_answers_and_take_a_new_site() {
    let desks: Vec<Desk> = desks().into_iter().filter(|desk| desk.path("compact").exists()).collect();
    assert!(!desks.is_empty());
    for desk in desks {
        for run in ["compact", "gaussian"] {
            desk.text(&format!("export {run} --client east --allow-samples --out east.safetensors"));
            assert_predicts(&desk, "east.safetensors", "plant.csv", &format!("{run}.json"));
            let stored: Value = serde_json::from_str(&desk.read(&format!("{run}/summary.json"))).unwrap();
            let scored = desk.json(&format!("evaluate {run}"));
            for field in ["accuracy", "false_alarm_rate", "weights_sha256"] {
                assert_eq!(scored[field], stored[field], "{run} {field}");
            }
            assert!(
                desk.json(&format!("join {run} plant.csv --client west --out w.safetensors"))["accuracy"].is_number()
            );
        }
        desk.text("export gaussian --global --out global.safetensors");
        let more = "--set storage.compact=true --set training.rounds=4";
        assert!(desk.exits(0, &format!("train run.toml {more} --out compact --resume")).1.contains("after round 3"));
    }
}

#[test]
fn stored_runs_can_be_updated() {
    for desk in desks() {
        // Version 1 has it in the run's own folder.
        desk.write("run/plant.csv", desk.read("plant.csv"));
        desk.write("more.csv", desk.read("plant.csv").replace("east", "south"));
        let line = |line: &str| if line.contains("south") { line.replace('.', ".1") } else { line.to_owned() } + "\n";
        desk.write("more.csv", desk.read("more.csv").lines().map(line).collect::<String>());
        for run in ["run", "updated"].into_iter().filter(|run| desk.path(run).exists()) {
            let stored: Value = serde_json::from_str(&desk.read(&format!("{run}/summary.json"))).unwrap();
            assert_eq!(desk.json(&format!("evaluate {run}"))["accuracy"], stored["accuracy"]);
            let updated = desk.json(&format!("update {run} more.csv --out {run}-next"));
            assert_eq!(items(&updated["clients"]).len(), items(&stored["clients"]).len() + 1);
            assert_eq!(updated["clients"][0]["counts"], stored["clients"][0]["counts"]);
        }
    }
}

#[test]
fn a_new_export_of_an_earlier_run_follows_the_minimum_count_with_nearly_the_same_labels() {
    for desk in desks() {
        let is_earlier = desk.json("inspect table.safetensors")["min_count"].is_null();
        let said = desk.text("inspect table.safetensors").replace('\n', " ");
        assert_eq!(
            said.contains("features of single training samples") && said.contains("Export it again"),
            is_earlier
        );
        for run in ["run", "compact", "updated", "ensemble", "gaussian", "budget"]
            .into_iter()
            .filter(|run| desk.path(run).exists())
        {
            let [stored, new] = ["--allow-samples", ""].map(|flag| {
                let facts = desk.json(&format!("export {run} --client east {flag} --out east.safetensors"));
                (facts, desk.json("predict east.safetensors plant.csv"))
            });
            assert!(new.0["min_count"] == 5 && new.0["holds_samples"] == false, "{run}");
            let pairs = items(&stored.1["predictions"]).iter().zip(items(&new.1["predictions"]));
            let same = pairs.filter(|(stored, new)| stored["label"] == new["label"]).count();
            assert!(same >= 81, "{run}: {same} of 90");
            // The data of version 1 is not where its run says.
            assert_eq!(
                new.0["threshold"] == "none",
                !desk.read(&format!("{run}/config.toml")).contains("../plant.csv"),
                "{run}"
            );
        }
        if is_earlier && desk.path("ensemble").exists() {
            desk.rename("plant.csv", "moved.csv");
            desk.refuses(
                "export ensemble --client east --out e.safetensors",
                &["before `privacy.min_count`", "--allow-samples"],
            );
            assert_eq!(desk.json("export gaussian --global --out all.safetensors")["min_count"], 5);
        }
    }
}

#[test]
fn a_newer_run_is_refused() {
    let desk = desks().remove(0);
    desk.write("run/run.json", r#"{"format_version": 999, "inputs": "something new"}"#);
    for command in ["evaluate run", "report run", "train run.toml --out run --resume"] {
        desk.refuses(command, &["version 999", "update fedken"]);
    }
}

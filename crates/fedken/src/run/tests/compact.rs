//! The compact form holds the same models in less room.

use super::*;
use crate::support::files;

fn bytes(path: &Path) -> u64 {
    if path.is_dir() {
        files::entries(path).unwrap().iter().map(|entry| bytes(entry)).sum()
    } else {
        files::size(path).unwrap()
    }
}

/// A client's model file, without the time at which it was made.
fn exported(run: &Run, client: &str) -> Vec<u8> {
    let path = run.path().with_extension("safetensors");
    crate::SiteModel { provenance: None, ..run.model(client, &Runtime::default()).unwrap() }.save(&path).unwrap();
    files::read(&path).unwrap()
}

#[test]
fn every_method_exports_the_same_bytes_and_needs_no_checkpoint_for_that() {
    let folder = table_folder();
    for (index, case) in method_cases().into_iter().chain([vec!["algorithm.name=gaussian".into()]]).enumerate() {
        let mut config = table_config(folder.path(), &case.iter().map(String::as_str).collect::<Vec<_>>());
        if case != ["algorithm.name=gaussian"] {
            config.set("training.clients_per_round", "2");
            config.set("evaluation.keep", ["last", "best-validation"][index % 2]);
        }
        let [whole, compact] = ["false", "true"].map(|form| {
            resume(config.set("storage.compact", form), &folder.path().join(format!("{form}{index}"))).unwrap()
        });
        fs::remove_dir_all(compact.path().join("state")).unwrap();
        for client in ["a", "b", "c"] {
            assert!(exported(&whole, client) == exported(&compact, client), "{case:?}");
        }
    }
}

#[test]
fn weights_are_stored_once_and_an_extended_run_stays_whole_meanwhile() {
    let folder = table_folder();
    let many = ["partition.kind=iid", "partition.clients=30", "training.clients_per_round=10"];
    let mut config = table_config(folder.path(), &many);
    config.set("algorithm.name", "fed-co2").set("model.hidden", "64,64").set("training.schedule", "constant");
    config.set("unknown.detector", "msp").set("unknown.small_sites", "exact");
    let [whole, compact] =
        ["false", "true"].map(|form| resume(config.set("storage.compact", form), &folder.path().join(form)).unwrap());
    let room = |run: &Run| bytes(&run.path().join("models")) + bytes(&run.path().join("state"));
    assert!(2 * room(&compact) < room(&whole), "{} of {}", room(&compact), room(&whole));

    interrupt(config.set("training.rounds", "700"), compact.path(), 6);
    assert_eq!(exported(&Run::open(compact.path()).unwrap(), "7"), exported(&whole, "7"));
    let [extended, longer] = [compact.path(), &folder.path().join("longer")]
        .map(|out| resume(config.set("training.rounds", "7"), out).unwrap());
    assert!((0..30).all(|client| exported(&extended, &client.to_string()) == exported(&longer, &client.to_string())));
    assert_eq!(bytes(&extended.path().join("models")), bytes(&longer.path().join("models")));
}

#[test]
fn very_many_clients_are_in_a_table_and_the_means_are_the_same() {
    let (folder, runtime) = (table_folder(), &Runtime::default());
    let sites = folder.path().join("sites.csv");
    fs::write(&sites, files::read_text(&sites).unwrap().replace("\nb,", "\n=b,")).unwrap();
    let mut config =
        table_config(folder.path(), &["algorithm.name=gaussian", "evaluation.alone=true", "evaluation.folds=2"]);
    let [listed, tabled] =
        ["3", "2"].map(|most| resume(config.set("storage.listed_clients", most), &folder.path().join(most)).unwrap());
    let [mut all, mut means] = [&listed, &tabled].map(|run| results(run.summary()));
    assert_eq!((all["clients"].take().as_array().unwrap().len(), means["clients"].take()), (3, serde_json::json!([])));
    assert_eq!(means.as_object_mut().unwrap().remove("client_table").unwrap()["clients"], 3);
    // The answers of so many clients are not kept, so these are of the test samples and not of the folds.
    assert!(means["brier"].is_number() && means["classification"].is_null());
    for field in crate::evaluation::Quality::NAMES.into_iter().chain(["classification", "column_importance"]) {
        [&mut all, &mut means].into_iter().for_each(|summary| drop(summary.as_object_mut().unwrap().remove(field)));
    }
    assert_eq!(all, means);
    let table = files::read_text(&tabled.path().join("clients.csv")).unwrap();
    assert!(table.lines().nth(1).unwrap().starts_with("'=b,3,"));
    assert!(table.contains(&listed.summary().clients[2].weights_sha256));
    assert_eq!(exported(&listed, "=b"), exported(&tabled, "=b"));
    let scored = crate::evaluate(tabled.path(), &Default::default(), runtime).unwrap();
    assert_eq!(results(&scored), results(tabled.summary()));
}

//! A run that is stopped in any way goes on to the weights of an unbroken one.

mod binding;
mod compact;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crate::testing::{method_cases, table_config, table_folder, with_room_for};
use crate::{Config, ErrorKind, Event, IfExists, Result, Run, Runtime, Summary, train};

fn resume(config: &Config, out: &Path) -> Result<Run> {
    train(config, out, IfExists::Resume, &Runtime::default().with_threads(1))
}

fn refusal(config: &Config, out: &Path) -> String {
    resume(config, out).unwrap_err().to_string()
}

fn rounds_logged(out: &Path) -> usize {
    fs::read_to_string(out.join("rounds.jsonl")).unwrap().lines().count()
}

/// All of a summary but its times.
fn results(summary: &Summary) -> serde_json::Value {
    let mut all = serde_json::to_value(summary).unwrap();
    all["cost"].as_object_mut().unwrap().retain(|key, _| !key.contains("seconds"));
    all["notes"].take();
    all
}

/// Trains, and asks the run to stop once so many rounds are done.
fn interrupt(config: &Config, out: &Path, rounds: usize) {
    let (done, signal) = (AtomicUsize::new(0), Arc::new(std::sync::OnceLock::<Arc<AtomicBool>>::new()));
    let (is_training, stop) = (AtomicBool::new(false), signal.clone());
    let runtime = Runtime::default().with_listener(move |event| match event {
        Event::Stage { name, .. } => is_training.store(name == "training", Ordering::Relaxed),
        Event::Advanced(steps)
            if is_training.load(Ordering::Relaxed)
                && done.fetch_add(steps as usize, Ordering::Relaxed) + steps as usize >= rounds =>
        {
            stop.wait().store(true, Ordering::Relaxed);
        }
        _ => {}
    });
    signal.set(runtime.stop_signal()).unwrap();
    assert_eq!(train(config, out, IfExists::Resume, &runtime).unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(rounds_logged(out), rounds);
}

#[test]
fn every_method_resumes_to_the_same_results() {
    let folder = table_folder();
    for (index, case) in method_cases().iter().enumerate() {
        let mut config = table_config(folder.path(), &case.iter().map(String::as_str).collect::<Vec<_>>());
        config.set("training.clients_per_round", "2").set("evaluation.keep", ["last", "best-validation"][index % 2]);
        let [whole, broken] = ["whole", "broken"].map(|name| folder.path().join(format!("{name}{index}")));
        let in_memory = config.clone();
        config.set("training.memory", "0").set("storage.compact", ["false", "true"][index / 2 % 2]);
        interrupt(&config, &broken, 1);
        interrupt(&config, &broken, 3);
        let whole = resume(&in_memory, &whole).unwrap();
        assert_eq!(results(whole.summary()), results(resume(&config, &broken).unwrap().summary()), "{case:?}");
    }
}

#[test]
fn the_defaults_for_a_table_resume_to_the_same_results_on_any_number_of_threads() {
    let folder = table_folder();
    let config = Config::open(folder.path().join("sites.csv")).unwrap();
    let [whole, broken] = ["whole", "broken"].map(|name| folder.path().join(name));
    interrupt(&config, &broken, 1);
    interrupt(&config, &broken, 7);
    let whole = train(&config, whole, IfExists::Refuse, &Runtime::default().with_threads(4)).unwrap();
    assert_eq!(whole.summary().algorithm.as_deref(), Some("ensemble"));
    assert_eq!(results(whole.summary()), results(resume(&config, &broken).unwrap().summary()));
}

#[test]
fn a_disk_that_fills_at_any_write_loses_nothing() {
    let folder = table_folder();
    let more = ["algorithm.name=fed-co2", "unknown.regularizer=foster", "evaluation.alone=true"];
    let mut config = table_config(folder.path(), &more);
    config.set("training.checkpoint_every", "1").set("training.rounds", "2");
    let expected = results(resume(&config, &folder.path().join("whole")).unwrap().summary());
    for writes in 0.. {
        let out = folder.path().join(writes.to_string());
        config.set("storage.compact", ["false", "true"][writes % 2]);
        let Err(error) = with_room_for(writes, &out, || resume(&config, &out)) else { return assert!(writes > 25) };
        assert!(error.kind() == ErrorKind::System && error.to_string().contains(out.to_str().unwrap()), "{error}");
        assert_eq!(results(resume(&config, &out).unwrap().summary()), expected, "after {error}");
        assert_eq!(rounds_logged(&out), 2);
    }
}

#[test]
fn an_extended_run_equals_a_longer_one_and_stays_whole_meanwhile() {
    let folder = table_folder();
    let mut config =
        table_config(folder.path(), &["training.schedule=constant", "algorithm.name=ditto", "evaluation.alone=true"]);
    let (out, runtime) = (folder.path().join("run"), Runtime::default());
    let short = resume(&config, &out).unwrap().summary().weights_sha256.clone();

    interrupt(config.set("training.rounds", "700"), &out, 7);
    config.set("training.rounds", "8");
    let meanwhile = Run::open(&out).unwrap();
    assert!(meanwhile.summary().weights_sha256 == short && meanwhile.model("a", &runtime).is_ok());
    assert!(refusal(config.clone().set("training.rounds", "6"), &out).contains("at round 7 already"));

    let [extended, longer] = [out.clone(), folder.path().join("longer")].map(|out| resume(&config, &out).unwrap());
    assert_eq!(results(extended.summary()), results(longer.summary()));
    assert_ne!(extended.summary().weights_sha256, short);
    assert!(extended.summary().notes.iter().any(|note| note.contains("ended at round 4")));
    assert!(refusal(config.set("training.rounds", "5"), &out).contains("only be extended"));
    fs::remove_dir_all(out.join("state")).unwrap();
    assert!(refusal(config.set("training.rounds", "9"), &out).contains("cannot be extended"));
}

#[test]
fn each_damaged_file_of_a_checkpoint_is_named_and_changes_are_refused() {
    let folder = table_folder();
    let (config, out) = (table_config(folder.path(), &["algorithm.name=fedper"]), folder.path().join("run"));
    interrupt(&config, &out, 2);
    let files = crate::support::files::entries(&out.join("state")).unwrap();
    assert_eq!(files.len(), 5);
    for file in files {
        let whole = fs::read(&file).unwrap();
        for at in [3, 40, whole.len() / 2, whole.len() - 1] {
            let mut bytes = whole.clone();
            bytes[at] ^= 1;
            fs::write(&file, bytes).unwrap();
            let error = refusal(&config, &out);
            assert!(error.contains(file.to_str().unwrap()), "{error}");
        }
        fs::write(&file, whole).unwrap();
    }
    assert!(refusal(config.clone().set("training.rounds", "9"), &out).contains("`training.rounds` 4, and now it is 9"));
    let table = folder.path().join("sites.csv");
    let text = fs::read_to_string(&table).unwrap();
    fs::write(&table, text.clone() + "b,class 1,0,0,u\n").unwrap();
    assert!(refusal(&config, &out).contains("`b/class 1` has 21 samples and had 20"));
    fs::write(&table, text).unwrap();
    resume(&config, &out).unwrap();
}

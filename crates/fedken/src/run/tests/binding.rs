//! A run goes by its own files and its own settings.

use super::*;
use crate::support::files;

#[test]
fn each_file_of_another_run_is_refused_by_name() {
    for compact in ["storage.compact=false", "storage.compact=true"] {
        let (folder, runtime) = (table_folder(), &Runtime::default());
        let assignments = ["algorithm.name=fed-co2", "evaluation.alone=true", "training.rounds=3", compact];
        let config = table_config(folder.path(), &assignments);
        let [own, other] = ["own", "other"].map(|name| folder.path().join(name));
        resume(&config, &own).unwrap();
        resume(config.clone().set("training.learning_rate", "0.01"), &other).unwrap();

        let mut swapped = 0;
        let mut refused = |file: &Path, job: &dyn Fn() -> Result<()>| {
            let whole = fs::read(file).unwrap();
            fs::copy(other.join(file.strip_prefix(&own).unwrap()), file).unwrap();
            let error = job().unwrap_err().to_string();
            assert!(error.contains(file.to_str().unwrap()), "{error}");
            assert!(error.contains("another run") || error.contains("replaced"), "{error}");
            fs::write(file, whole).unwrap();
            swapped += 1;
        };
        let (sites, run) = (folder.path().join("sites.csv"), || Run::open(&own));
        refused(&own.join("shared.safetensors"), &|| run()?.join("b", &sites, &[], runtime).map(drop));
        for file in files::entries(&own.join("models")).unwrap() {
            refused(&file, &|| {
                ["a", "b", "c"].into_iter().try_for_each(|client| run()?.model(client, runtime).map(drop))
            });
        }
        fs::remove_file(own.join("run.json")).unwrap();
        for file in files::entries(&own.join("state")).unwrap() {
            refused(&file, &|| resume(&config, &own).map(drop));
        }
        assert!(swapped >= 8 && resume(&config, &own).is_ok(), "{swapped}");
    }
}

#[test]
fn a_stored_default_outlasts_the_releases_own_and_a_forgotten_choice_is_still_refused() {
    let folder = table_folder();
    let (config, out) = (table_config(folder.path(), &["algorithm.name=fedavg"]), folder.path().join("run"));
    let mut earlier = config.clone();
    earlier.set("training.batch_size", "8").set("data.test", "0.3");
    interrupt(&earlier, &out, 2);
    assert!(refusal(&config, &out).contains("`data.test` 0.3, and now it is 0.2"));

    // As a release with those defaults would have written it.
    let text = fs::read_to_string(out.join("config.toml")).unwrap();
    let text = text
        .replace("batch_size = 8\n", "batch_size = 8 # default\n")
        .replace("test = 0.3\n", "test = 0.3 # default\n");
    fs::write(out.join("config.toml"), text).unwrap();
    let [resumed, whole] =
        [(&config, out), (&earlier, folder.path().join("whole"))].map(|(config, out)| resume(config, &out).unwrap());
    assert_eq!(results(resumed.summary()), results(whole.summary()));
}

#[test]
fn a_relative_path_in_a_runs_settings_starts_from_that_file() {
    let folder = table_folder();
    let (out, sites) = (folder.path().join("run"), folder.path().join("sites.csv"));
    let mut config = table_config(folder.path(), &["algorithm.name=fedavg"]);
    config.set("unknown.sets.again", sites.to_str().unwrap());
    let run = resume(&config, &out).unwrap();
    let text = fs::read_to_string(out.join("config.toml")).unwrap();
    fs::write(out.join("config.toml"), text.replace(sites.to_str().unwrap(), "../sites.csv")).unwrap();
    let scored = crate::evaluate(&out, &Default::default(), &Runtime::default()).unwrap();
    assert_eq!(results(&scored), results(run.summary()));
    assert_eq!(resume(config.set("training.rounds", "5"), &out).unwrap().summary().rounds, 5);
}

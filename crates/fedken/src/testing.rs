//! Helpers for the unit tests.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::data::{Dataset, Images, Inputs, Part, Record};
use crate::engine::Matrix;
use crate::settings::Settings;
use crate::support::random::Random;
use crate::{Config, Registry, Result};

pub fn noise(random: &mut Random, rows: usize, columns: usize) -> Matrix {
    Matrix::new(rows, columns, (0..rows * columns).map(|_| random.normal()).collect())
}

/// Compares relative to the largest expected value, or to 1 if that is smaller.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    let scale = expected.iter().fold(1.0_f32, |largest, value| largest.max(value.abs()));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance * scale, "value {index} is {found}, not {expected}");
    }
}

pub fn settings_in(registry: &Registry, assignments: &[&str]) -> Result<Settings> {
    let mut config = Config::open("unused")?;
    config.set_default("algorithm.name", "blend");
    for assignment in assignments {
        config.assign(assignment)?;
    }
    Settings::new(&config, registry)
}

pub fn settings(assignments: &[&str]) -> Settings {
    settings_in(&Registry::default(), assignments).unwrap()
}

/// Black images with the given site, part and class. Sites are `a`, `b`, … if there are several.
pub fn dataset(side: usize, samples: impl IntoIterator<Item = (usize, Part, usize)>) -> Dataset {
    let records: Vec<Record> =
        samples.into_iter().map(|(site, part, class)| Record { site, part, class, group: None }).collect();
    let count = |field: fn(&Record) -> usize| records.iter().map(field).max().unwrap() + 1;
    let sites = Some(count(|record| record.site)).filter(|&sites| sites > 1).unwrap_or(0);
    let mut images = Images::of(side, vec![0; records.len() * 3 * side * side]);
    images.digests = (0..records.len() as u64).collect();
    let inputs = Inputs::Images(images);
    Dataset {
        classes: (0..count(|record| record.class)).map(|class| class.to_string()).collect(),
        sites: ('a'..='z').take(sites).map(String::from).collect(),
        records,
        ..Dataset::of(inputs)
    }
}

/// Folders, each with the number of writes that it has room for.
static ROOM: Mutex<Vec<(PathBuf, usize)>> = Mutex::new(Vec::new());

/// Runs `work` with room for so many writes below `folder`.
pub fn with_room_for<T>(writes: usize, folder: &Path, work: impl FnOnce() -> T) -> T {
    ROOM.lock().unwrap().push((folder.to_owned(), writes));
    let outcome = work();
    ROOM.lock().unwrap().retain(|(limited, _)| limited != folder);
    outcome
}

pub fn disk_is_full(path: &Path) -> bool {
    let mut room = ROOM.lock().unwrap();
    let Some((_, writes)) = room.iter_mut().find(|(folder, _)| path.starts_with(folder)) else { return false };
    let is_full = *writes == 0;
    *writes = writes.saturating_sub(1);
    is_full
}

/// A folder with `sites.csv`: three sites with some of four classes, and a numeric and a categorical column with gaps.
pub fn table_folder() -> tempfile::TempDir {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut Random::new(0));
    let mut text = "site,label,x,y,kind\n".to_owned();
    for (site, classes, rows) in [("a", [0, 1, 2], 45), ("b", [1, 2, 3], 60), ("c", [0, 3, 3], 210)] {
        for class in classes.into_iter().cycle().take(rows) {
            let (x, y) = (random.normal() + 2.0 * class as f32, random.normal() + 3.0 * (class % 2) as f32);
            text += &format!("{site},class {class},{x},{y},{}\n", ["u", "v", ""][random.below(3)]);
        }
    }
    std::fs::write(folder.path().join("sites.csv"), text).unwrap();
    folder
}

/// Settings for that table, which train it in a moment.
pub fn table_config(folder: &Path, assignments: &[&str]) -> Config {
    let quick = [
        "algorithm.name=blend",
        "training.rounds=4",
        "training.local_epochs=1",
        "model.hidden=8",
        "evaluation.alone=false",
        "unknown.foster.generator_batch=16",
        "unknown.foster.samples_per_class=16",
        "unknown.vos.warmup_steps=2",
    ];
    let mut config = Config::open(folder.join("sites.csv")).unwrap();
    config.set("unknown.exposure.path", folder.join("sites.csv").to_str().unwrap());
    quick.iter().chain(assignments).for_each(|assignment| _ = config.assign(assignment).unwrap());
    config
}

/// Every algorithm of networks alone with one of the regularizers in turn, and every regularizer with the algorithm that holds the most.
pub fn method_cases() -> Vec<Vec<String>> {
    let registry = Registry::default();
    let regularizers =
        || registry.regularizers().into_iter().map(|method| format!("unknown.regularizer={}", method.name));
    let with_rounds =
        registry.algorithms().into_iter().filter(|method| !["gaussian", "ensemble"].contains(&method.name.as_str()));
    let algorithms = with_rounds.map(|method| format!("algorithm.name={}", method.name));
    let fullest =
        ["algorithm.name=fed-co2", "algorithm.intra_client=true", "algorithm.inter_client=true"].map(String::from);
    let pairs = algorithms.zip(regularizers().cycle()).map(<[String; 2]>::from).map(Vec::from);
    pairs.chain(regularizers().map(|regularizer| [&fullest[..], &[regularizer]].concat())).collect()
}

/// The totals of tensors by their names.
pub fn total(shares: impl IntoIterator<Item = crate::engine::Tensors>) -> crate::engine::Tensors {
    let mut totals = crate::engine::Tensors::new();
    for (name, share) in shares.into_iter().flatten() {
        totals.entry(name).and_modify(|sum| *sum = &*sum + &share).or_insert(share);
    }
    totals
}

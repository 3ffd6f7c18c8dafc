//! A whole run on a built-in sample of Fashion-MNIST.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Run, train};
use crate::config::Config;
use crate::data::{Dataset, Framing, Part, ReadSettings};
use crate::store::{Folder, IfExists};
use crate::support::files;
use crate::{Error, Result, Runtime};

macro_rules! embedded {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../../demo/", $name)) as &[u8])),*]
    };
}

const DATA: [(&str, &[u8]); 6] = embedded![
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
    "classes.txt",
    "LICENSE"
];
const SETTINGS: &str = include_str!("../../demo/demo.toml");
const SIDE: usize = 28;

/// What [`demo`] made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Demo {
    /// The run.
    pub run: Run,
    /// The run's settings file, as a start for one's own.
    pub config: PathBuf,
    /// A folder with a test image of each class, to try a model on.
    pub samples: PathBuf,
}

/// Writes the sample into `out`, and trains on it there. It needs no network and no other file.
pub fn demo(out: impl AsRef<Path>, runtime: &Runtime) -> Result<Demo> {
    let out = out.as_ref();
    let (data, samples, config) = (out.join("fashion-mnist"), out.join("fashion-samples"), out.join("demo.toml"));
    let folder = Folder(out.to_owned());
    if !folder.is_started() {
        folder.check_free()?;
    }
    let mut contents: Vec<(PathBuf, &[u8])> = DATA.iter().map(|&(name, bytes)| (data.join(name), bytes)).collect();
    contents.push((config.clone(), SETTINGS.as_bytes()));
    for (path, bytes) in contents {
        if path.exists() && files::read(&path)? != bytes {
            return Err(Error::in_file(&path, "would be replaced by the demo's; give another --out"));
        }
        files::write(&path, bytes)?;
    }
    let reading = ReadSettings::strict(Framing::stretched(SIDE));
    runtime.install(|| write_samples(&Dataset::read(&data, &reading, &runtime.monitor)?, &samples))?;
    Ok(Demo { run: train(&Config::open(&config)?, out, IfExists::Resume, runtime)?, config, samples })
}

fn write_samples(dataset: &Dataset, folder: &Path) -> Result<()> {
    let tests = dataset.records.iter().enumerate().filter(|(_, record)| record.part == Part::Test);
    let first_of_class: BTreeMap<usize, usize> = tests.rev().map(|(sample, record)| (record.class, sample)).collect();
    for (class, sample) in first_of_class {
        let png = dataset.inputs.images().map(|images| images.png(sample)).transpose()?.unwrap_or_default();
        files::write(&folder.join(format!("{}.png", dataset.classes[class])), &png)?;
    }
    Ok(())
}

//! The speed of a training step, through the loop that `train` uses.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::bench_kernels::{KernelSpeed, kernels, peak};
use super::training::LocalTraining;
use crate::algorithm::{Classes, Phase, Site};
use crate::config::Config;
use crate::data::{Images, Inputs};
use crate::encoder::{Augment, Pixels, Preprocessing};
use crate::engine::{Optimizer, Tensors, instruction_set};
use crate::settings::{Settings, Training};
use crate::support::text::listed;
use crate::{Result, Runtime};

const CLASSES: usize = 10;
const SHORTEST: Duration = Duration::from_secs(2);
/// Models with fewer parameters than this are timed at batch 64, and the others at 32, as their papers train them.
const SMALL_MODEL: usize = 1_000_000;

/// What [`bench()`] measured.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Speed {
    /// The training throughput at the median step.
    pub images_per_second: f64,
    /// The model's name.
    pub model: String,
    /// The number of the model's learned values, with ten classes.
    pub parameters: usize,
    /// The number of images in a step.
    pub batch_size: usize,
    /// The side of an image, in pixels.
    pub image_size: usize,
    /// The vector instructions that the kernels used.
    pub instruction_set: String,
    /// The device that ran the steps.
    pub device: String,
    /// Billions of operations a second that one core can do at best.
    pub peak_gflops: f64,
    /// The speed of each kind of convolution and dense layer by itself, on the CPU.
    pub kernels: Vec<KernelSpeed>,
}

/// Times forward, backward and a plain SGD update on random images, on the calling thread.
pub fn bench(model: &str, runtime: &Runtime) -> Result<Speed> {
    if runtime.registry.models().iter().all(|known| !known.name.eq_ignore_ascii_case(model)) {
        refuse!(
            "there is no model `{model}`; choose from {}, or give an encoder as hf:OWNER/NAME or by its path",
            listed(runtime.registry.models().iter().map(|known| &known.name))
        );
    }
    let settings = Settings::new(
        Config::default().set("model.name", model).set("algorithm.name", "fedavg").set("data.path", "unused"),
        &runtime.registry,
    )?;
    let mut random = settings.random();
    let image_size = settings.data.reading.framing.image_size;
    let preprocessing = Preprocessing::Images(Pixels::plain(image_size));
    let mut network = settings.model.network(&preprocessing, CLASSES, &mut random)?;
    let parameters = network.parameter_count();
    let (batch_size, steps) = if parameters < SMALL_MODEL { (64, 20) } else { (32, 4) };

    let steps = if runtime.device.is_cpu() { steps } else { 5 * steps };
    let mut pixels = vec![0; batch_size * preprocessing.shape().size()];
    random.fill(&mut pixels);
    let images = Inputs::Images(Images::of(image_size, pixels));
    let local = LocalTraining {
        training: &Training { batch_size, ..settings.training },
        optimizer: Optimizer::sgd(0.01, 0.0),
        augment: &Augment::default().into(),
        preprocessing: &preprocessing,
        inputs: &images,
        samples: &(0..batch_size).map(|sample| (sample, sample % CLASSES)).collect::<Vec<_>>(),
        resident: &Default::default(),
        outliers: (&images, &[]),
        site: &Site { classes: Classes::all(CLASSES), class_counts: Vec::new(), rounds_trained: 0 },
        received: &[],
        peers: &[],
        on_device: Default::default(),
        random,
        runtime,
    };
    let (mut durations, mut is_warm) = (Vec::new(), false);
    while durations.iter().sum::<Duration>() < SHORTEST {
        // From one loss to the next is one whole step.
        let (start, mut last, mut each) = (Instant::now(), None, Vec::new());
        local.run(&Phase::new("bench", 0).epochs(steps + 1), &mut network, &mut Tensors::new(), |step| {
            each.extend(last.replace(Instant::now()).map(|last| last.elapsed()));
            step.cross_entropy()
        })?;
        // A GPU only queues its steps, so whole phases are timed there. The first is skipped, since it compiles
        // kernels.
        if runtime.device.is_cpu() {
            durations.extend(each);
        } else if std::mem::replace(&mut is_warm, true) {
            durations.extend(vec![start.elapsed() / (steps as u32 + 1); steps]);
        }
    }
    durations.sort();
    Ok(Speed {
        images_per_second: batch_size as f64 / durations[durations.len() / 2].as_secs_f64(),
        model: settings.model.name_for(&preprocessing),
        parameters,
        batch_size,
        image_size,
        instruction_set: instruction_set().name().to_owned(),
        device: runtime.device.name().to_owned(),
        peak_gflops: peak(),
        kernels: if runtime.device.is_cpu() { kernels(&network, batch_size) } else { Vec::new() },
    })
}

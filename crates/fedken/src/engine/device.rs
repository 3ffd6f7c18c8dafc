//! Where a matrix lives. An operation runs on the GPU if any of its operands is there.

use burn::tensor::Tensor;

use super::Matrix;
use crate::Result;
use crate::support::error::contained_on_any_thread;

/// The CPU, with our kernels, or a GPU, with Burn's.
#[derive(Clone, Debug, Default)]
pub struct Device(Option<(burn::tensor::Device, &'static str)>);

impl Device {
    pub fn open(name: &str) -> Result<Self> {
        let (make, name): (Option<fn() -> burn::tensor::Device>, _) = match name {
            "cpu" => return Ok(Self(None)),
            #[cfg(feature = "wgpu")]
            "wgpu" => (Some(|| burn::tensor::Device::wgpu(Default::default())), "wgpu"),
            #[cfg(feature = "cuda")]
            "cuda" => (Some(|| burn::tensor::Device::cuda(0)), "cuda"),
            #[cfg(not(feature = "wgpu"))]
            "wgpu" => (None, "wgpu"),
            #[cfg(not(feature = "cuda"))]
            "cuda" => (None, "cuda"),
            _ => refuse!("there is no device `{name}`; choose cpu, wgpu or cuda"),
        };
        let Some(make) = make else {
            refuse!("this fedken was built without `{name}`; build it with `--features {name}`, or use the device cpu");
        };
        #[cfg(any(feature = "wgpu", feature = "cuda"))]
        cache_kernels();
        // A backend starts at its first use, and panics if it finds no driver.
        let tried = contained_on_any_thread(|| {
            Some(Self(Some((make(), name))))
                .filter(|device| (Matrix::row(vec![1.0]).on(device) * 2.0).to_vec() == [2.0])
        });
        match tried.flatten() {
            Some(device) => Ok(device),
            None => {
                let needs = if name == "cuda" { "its driver and the CUDA toolkit" } else { "its driver" };
                refuse!("this machine has no working `{name}` device; check {needs}, or use the device cpu")
            }
        }
    }

    pub fn is_cpu(&self) -> bool {
        self.0.is_none()
    }

    pub fn name(&self) -> &'static str {
        self.0.as_ref().map_or("cpu", |(_, name)| name)
    }
}

/// Caches GPU kernels on disk, since they are compiled and tuned at their first use. A program that has configured
/// Burn's runtime already keeps its own settings, and a `cubecl.toml` keeps its folder.
#[cfg(any(feature = "wgpu", feature = "cuda"))]
fn cache_kernels() {
    use cubecl_runtime::config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig};

    let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
    config.compilation.cache = true;
    if matches!(config.environment.path, CacheConfig::Target) {
        config.environment.path = CacheConfig::Directory(crate::support::files::cache_folder().join("kernels"));
    }
    CubeClRuntimeConfig::try_set(config);
}

impl Matrix {
    pub(crate) fn on(&self, device: &Device) -> Self {
        match &device.0 {
            Some((gpu, _)) => Self(self.0.clone().to_device(gpu)),
            None if self.is_on_cpu() => self.clone(),
            None => Self(self.0.clone().to_device(&burn::tensor::Device::flex())),
        }
    }

    pub(crate) fn is_on_cpu(&self) -> bool {
        !cfg!(any(feature = "wgpu", feature = "cuda")) || self.home() == burn::tensor::Device::flex()
    }

    /// The matrix's device, for making constants there.
    pub(super) fn home(&self) -> burn::tensor::Device {
        self.0.device().without_autodiff()
    }

    /// Moves the operands of one operation to one device.
    pub(super) fn together<const N: usize>(operands: [&Self; N]) -> [Tensor<2>; N] {
        match operands.iter().find(|matrix| !matrix.is_on_cpu()).map(|matrix| matrix.home()) {
            Some(gpu) => operands.map(|matrix| matrix.0.clone().to_device(&gpu)),
            None => operands.map(|matrix| matrix.0.clone()),
        }
    }
}

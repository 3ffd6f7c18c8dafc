//! PyTorch's tensors, found by name and put in our order of axes.

use std::collections::BTreeSet;

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

use crate::{Result, SUPPORTED, Tensors};

pub struct Weights<'a> {
    file: SafeTensors<'a>,
    prefix: String,
    used: BTreeSet<String>,
    /// The tensors that have been converted so far.
    pub tensors: Tensors,
}

impl<'a> Weights<'a> {
    /// Opens a safetensors file. Wrappers add a prefix such as `module.` to all names, which is found from the `known`
    /// one.
    pub fn open(bytes: &'a [u8], known: &str) -> Result<Self> {
        let Ok(file) = SafeTensors::deserialize(bytes) else {
            refuse!(
                "it is damaged, or not a safetensors file; write a PyTorch model with \
                 safetensors.torch.save_file(model.state_dict(), \"weights.safetensors\")"
            );
        };
        let prefixes = file.names().into_iter().filter_map(|name| name.strip_suffix(known));
        let prefix = prefixes.min_by_key(|prefix| (prefix.len(), *prefix)).unwrap_or_default().to_owned();
        Ok(Self { file, prefix, used: BTreeSet::new(), tensors: Tensors::new() })
    }

    /// A tensor's name in the file. Some BERT checkpoints have other names for a norm's weight and bias.
    fn full_name(&self, name: &str) -> String {
        let (usual, early) = (
            format!("{}{name}", self.prefix),
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
        );
        Some(format!("{}{early}", self.prefix)).filter(|early| self.file.tensor(early).is_ok()).unwrap_or(usual)
    }

    pub fn has(&self, name: &str) -> bool {
        self.file.tensor(&self.full_name(name)).is_ok()
    }

    pub fn shape<const AXES: usize>(&self, name: &str) -> Result<[usize; AXES]> {
        let name = self.full_name(name);
        let Ok(view) = self.file.tensor(&name) else { refuse!("it has no tensor `{name}`. {SUPPORTED}") };
        let shape = <[usize; AXES]>::try_from(view.shape()).ok().filter(|shape| !shape.contains(&0));
        shape.ok_or_else(|| format!("its tensor `{name}` has the shape {:?}. {SUPPORTED}", view.shape()))
    }

    pub fn take<const AXES: usize>(&mut self, name: &str, shape: [usize; AXES]) -> Result<Vec<f32>> {
        fn each<const N: usize>(bytes: &[u8], convert: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().map(|&value| convert(value)).collect()
        }
        let (found, name) = (self.shape::<AXES>(name)?, self.full_name(name));
        if found != shape {
            refuse!("its tensor `{name}` has the shape {found:?}, where {shape:?} belongs. {SUPPORTED}");
        }
        let values = self.file.tensor(&name).ok().and_then(|view| match view.dtype() {
            Dtype::F32 => Some(each(view.data(), f32::from_le_bytes)),
            Dtype::F64 => Some(each(view.data(), |bytes| f64::from_le_bytes(bytes) as f32)),
            Dtype::F16 => Some(each(view.data(), |bytes| f16::from_le_bytes(bytes).into())),
            Dtype::BF16 => Some(each(view.data(), |bytes| bf16::from_le_bytes(bytes).into())),
            _ => None,
        });
        let Some(values) = values.filter(|values| values.iter().all(|value| value.is_finite())) else {
            refuse!("its tensor `{name}` does not hold finite floats");
        };
        self.used.insert(name);
        Ok(values)
    }

    /// A convolution's weights, as (row, column, input) × outputs.
    pub fn conv(&mut self, name: &str, [outputs, inputs, size]: [usize; 3]) -> Result<([usize; 2], Vec<f32>)> {
        let (values, taps) = (self.take(name, [outputs, inputs, size, size])?, size * size);
        let source = |row: usize, output: usize| (output * inputs + row % inputs) * taps + row / inputs;
        Ok(([taps * inputs, outputs], (0..values.len()).map(|at| values[source(at / outputs, at % outputs)]).collect()))
    }

    pub fn put(&mut self, layer: &str, weight: ([usize; 2], Vec<f32>), bias: Vec<f32>) {
        self.tensors.extend([(format!("{layer}.weight"), weight), (format!("{layer}.bias"), ([1, bias.len()], bias))]);
    }

    /// Joins the file's dense layers `theirs` side by side into the layer `ours`, and folds in any layer scale.
    pub fn dense(
        &mut self,
        ours: &str,
        theirs: &[String],
        [inputs, outputs]: [usize; 2],
        scale: Option<String>,
    ) -> Result<()> {
        let (mut rows, mut bias, each) = (Vec::new(), Vec::new(), outputs / theirs.len());
        for layer in theirs {
            rows.extend(self.take(&format!("{layer}.weight"), [each, inputs])?);
            let name = format!("{layer}.bias");
            bias.extend(if self.has(&name) { self.take(&name, [each])? } else { vec![0.0; each] });
        }
        let scale = scale.filter(|name| self.has(name)).map(|name| self.take(&name, [outputs])).transpose()?;
        let scale = scale.unwrap_or_else(|| vec![1.0; outputs]);
        let mut weight = Vec::with_capacity(rows.len());
        for input in 0..inputs {
            weight.extend(rows[input..].iter().step_by(inputs).zip(&scale).map(|(value, scale)| value * scale));
        }
        self.put(
            ours,
            ([inputs, outputs], weight),
            bias.iter().zip(&scale).map(|(bias, scale)| bias * scale).collect(),
        );
        Ok(())
    }

    pub fn norm(&mut self, ours: &str, theirs: &str, width: usize) -> Result<()> {
        let [weight, bias] = ["weight", "bias"].map(|part| self.take(&format!("{theirs}.{part}"), [width]));
        self.put(ours, ([1, width], weight?), bias?);
        Ok(())
    }

    /// Returns the converted tensors. An unused tensor of the encoder is an error, since it implies another
    /// architecture.
    pub fn finish(self, is_of_encoder: impl Fn(&str) -> bool) -> Result<Tensors> {
        let idle = ["num_batches_tracked", "position_ids", "token_type_ids", "mask_token"];
        let is_left = |name: &&str| {
            let is_own = name.strip_prefix(&self.prefix).is_some_and(&is_of_encoder);
            is_own && !self.used.contains(*name) && !idle.iter().any(|idle| name.ends_with(idle))
        };
        match self.file.names().into_iter().filter(is_left).min() {
            Some(name) => refuse!("it has the tensor `{name}`, of a layer that fedken does not know. {SUPPORTED}"),
            None => Ok(self.tensors),
        }
    }
}

//! From PyTorch's names and order of axes to ours.

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::Result;
use crate::engine::{Matrix, Tensors};
use crate::model::plan::Plan;
use crate::model::{Architecture, Shape};
use crate::support::error::refuse;

/// All tensors of a network with one output. `names` are those of its body, and the rest is zeros.
pub fn convert(bytes: &[u8], architecture: &Architecture, names: &[String]) -> Result<Tensors> {
    let Ok(file) = SafeTensors::deserialize(bytes) else {
        refuse!(
            "it is damaged, or not a safetensors file; write a PyTorch model with \
             safetensors.torch.save_file(model.state_dict(), \"weights.safetensors\")"
        );
    };
    // Training code wraps a model in `module.` or the like.
    let last = names.last().map_or("", String::as_str);
    let prefix = file.names().into_iter().filter_map(|name| name.strip_suffix(last)).min().unwrap_or_default();
    let other_network = "it must hold a ResNet-18 as timm or torchvision name it";
    let is_extra = |name: &&str| {
        let own =
            name.strip_prefix(prefix).filter(|own| own.starts_with("layer") && !own.ends_with("num_batches_tracked"));
        own.is_some_and(|own| names.iter().all(|known| known != own))
    };
    if let Some(extra) = file.names().into_iter().filter(is_extra).min() {
        refuse!("it has the tensor `{extra}`, and {other_network}");
    }
    let mut tensors = Tensors::new();
    for (index, slot) in Plan::compile(architecture, Shape::image(224), 1)?.slots.into_iter().enumerate() {
        let [rows, columns] = slot.shape;
        let Some(name) = names.get(index).map(|name| format!("{prefix}{name}")) else {
            tensors.insert(slot.name, Matrix::filled(rows, columns, 0.0));
            continue;
        };
        let Ok(view) = file.tensor(&name) else { refuse!("it has no tensor `{name}`, and {other_network}") };
        let Some(values) = floats(&view).filter(|values| values.iter().all(|value| value.is_finite())) else {
            refuse!("its tensor `{name}` does not hold finite floats");
        };
        let values = match *view.shape() {
            [channels] if [1, channels] == slot.shape => values,
            [outputs, inputs, height, width] if height == width && [height * width * inputs, outputs] == slot.shape => {
                let source =
                    |row: usize, output: usize| (output * inputs + row % inputs) * height * width + row / inputs;
                (0..values.len()).map(|at| values[source(at / outputs, at % outputs)]).collect()
            }
            ref shape => refuse!("its tensor `{name}` has the shape {shape:?}, and {other_network}"),
        };
        tensors.insert(slot.name, Matrix::new(rows, columns, values));
    }
    Ok(tensors)
}

fn floats(view: &TensorView) -> Option<Vec<f32>> {
    fn each<const N: usize>(bytes: &[u8], convert: fn([u8; N]) -> f32) -> Option<Vec<f32>> {
        Some(bytes.as_chunks().0.iter().map(|&value| convert(value)).collect())
    }
    match view.dtype() {
        Dtype::F32 => each(view.data(), f32::from_le_bytes),
        Dtype::F64 => each(view.data(), |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::F16 => each(view.data(), |bytes| f16::from_le_bytes(bytes).into()),
        Dtype::BF16 => each(view.data(), |bytes| bf16::from_le_bytes(bytes).into()),
        _ => None,
    }
}

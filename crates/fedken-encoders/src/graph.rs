//! An image encoder in ONNX, which RTen runs.

use std::sync::Arc;

use rten::{DataType, Dimension, Model, ModelOptions, NodeId, RunOptions, ThreadPool, Value, ValueType};
use serde::{Deserialize, Serialize};

use crate::{Files, Result};

/// The name of the graph among an encoder's files. The other files hold its external data, under their own names.
pub const GRAPH: &str = "graph";
/// Where a graph has several outputs, the first of these is its features.
const OUTPUTS: [&str; 5] = ["features", "embedding", "image_embeds", "pooler_output", "last_hidden_state"];

/// The attribute `mode = "cubic"` as ONNX stores it. RTen would silently resize linearly instead.
const CUBIC: &[u8] = b"\x0A\x04mode\x22\x05cubic";

/// How a graph is called.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphDesign {
    /// The side of an input image, in pixels.
    pub side: usize,
    /// Whether the graph takes raw pixels, and not normalized floats.
    pub takes_bytes: bool,
    channels_first: bool,
    /// The batch size that the graph demands. An image is repeated to fill the batch.
    batch: usize,
    pub(crate) width: usize,
}

/// An ONNX image encoder that is ready to run.
pub struct GraphEncoder {
    design: GraphDesign,
    model: Model,
    input: NodeId,
    output: NodeId,
}

impl GraphDesign {
    /// Finds out how to call the graph by trying it. `side` counts only if the graph leaves the image size open.
    pub fn find(files: &Files, side: usize) -> Result<Self> {
        if files.get(GRAPH).is_some_and(|graph| graph.windows(CUBIC.len()).any(|bytes| bytes == CUBIC)) {
            refuse!(
                "it resizes bicubically, which RTen cannot. If that is of a transformer's positions, export it for one size of \
                 image, and fold the step away with `python -m onnxruntime.tools.optimize_onnx_model --opt_level basic IN OUT`"
            );
        }
        let design = Self { side, takes_bytes: false, channels_first: true, batch: 1, width: 0 };
        let mut encoder = GraphEncoder::new(design, files)?;
        let info = encoder.model.node_info(encoder.input);
        let fixed = |dimension| if let Dimension::Fixed(size) = dimension { Some(size) } else { None };
        let shape: Vec<_> = info.as_ref().and_then(|info| info.shape()).into_iter().flatten().map(fixed).collect();
        let (batch, own_side, channels_first) = match shape[..] {
            [batch, Some(3) | None, height, width] if height == width => (batch, height, true),
            [batch, height, width, Some(3)] if height == width => (batch, height, false),
            _ => refuse!("its input is not square RGB images, as batch × 3 × side × side or batch × side × side × 3"),
        };
        let takes_bytes = info.and_then(|info| info.dtype()) == Some(ValueType::Tensor(DataType::UInt8));
        let (side, batch) = (own_side.unwrap_or(side), batch.unwrap_or(1));
        if !(1..=1024).contains(&side) || !(1..=8).contains(&batch) {
            refuse!(
                "it takes {batch} images of {side} pixels at a time; export it for a batch of any size, and up to 1024 pixels"
            );
        }
        encoder.design = Self { side, takes_bytes, channels_first, batch, width: 0 };
        let width = encoder.run(&vec![0; 3 * side * side], &vec![0.0; 3 * side * side])?.len();
        Ok(Self { width, ..encoder.design })
    }
}

impl GraphEncoder {
    pub(crate) fn new(design: GraphDesign, files: &Files) -> Result<Self> {
        let mut options = ModelOptions::with_all_ops();
        for (name, bytes) in files.iter().filter(|(name, _)| *name != GRAPH) {
            options.external_data(name, bytes.clone());
        }
        let model = options.prepack_weights(true).load(files.get(GRAPH).cloned().unwrap_or_default());
        let model = model.map_err(|error| format!("it is damaged, or an ONNX graph that RTen cannot run ({error})"))?;
        let (&[input], outputs @ &[first, ..]) = (model.input_ids(), model.output_ids()) else {
            refuse!("it has {} inputs, and an encoder in ONNX must have just one, of images", model.input_ids().len());
        };
        let output = OUTPUTS.iter().filter_map(|name| model.find_node(name)).find(|node| outputs.contains(node));
        Ok(Self { design, input, output: output.unwrap_or(first), model })
    }

    /// The features of one image, given both as it is and normalized, by row, column and channel.
    pub fn features(&self, pixels: &[u8], normalized: &[f32]) -> Result<Vec<f32>> {
        match self.run(pixels, normalized)? {
            features if features.len() == self.design.width => Ok(features),
            _ => refuse!("the size of its output depends on the image"),
        }
    }

    fn run(&self, pixels: &[u8], normalized: &[f32]) -> Result<Vec<f32>> {
        // RTen gets a single thread, since each of the caller's threads encodes an image of its own.
        thread_local!(static POOL: Arc<ThreadPool> = Arc::new(ThreadPool::with_num_threads(1)));
        let GraphDesign { side, takes_bytes, channels_first, batch, .. } = self.design;
        let (shape, area) = (if channels_first { [batch, 3, side, side] } else { [batch, side, side, 3] }, side * side);
        let places = (0..batch * 3 * area)
            .map(|at| if channels_first { at % area * 3 + at / area % 3 } else { at % (3 * area) });
        let input = match takes_bytes {
            true => Value::from_shape(shape, places.map(|at| pixels[at]).collect()).map_err(|error| error.to_string()),
            false => {
                Value::from_shape(shape, places.map(|at| normalized[at]).collect()).map_err(|error| error.to_string())
            }
        };
        let mut options = RunOptions::default();
        options.thread_pool = Some(POOL.with(Arc::clone));
        let outputs = self.model.run_n(vec![(self.input, input?.into())], [self.output], Some(options));
        let [output] = outputs.map_err(|error| format!("it fails on an image of {side} pixels ({error})"))?;
        match (
            output.clone().into_shape_vec::<f32, 2>(),
            output.clone().into_shape_vec::<f32, 3>(),
            output.into_shape_vec::<f32, 4>(),
        ) {
            (Ok(([_, width], values)), ..) | (_, Ok(([_, _, width], values)), _) if !values.is_empty() => {
                Ok(values[..width].to_vec())
            }
            (.., Ok(([_, channels, height, width], values))) if !values.is_empty() => Ok(values
                .chunks(height * width)
                .take(channels)
                .map(|plane| plane.iter().sum::<f32>() / plane.len() as f32)
                .collect()),
            _ => refuse!(
                "its output is not floats as batch × features, batch × tokens × features, or batch × channels × height × width"
            ),
        }
    }
}

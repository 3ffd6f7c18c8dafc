//! A pretrained ResNet as one of our own networks.

use fedken_encoders::Files;
use fedken_encoders::resnet::{self, Unit};

use crate::engine::{Matrix, Tensors};
use crate::model::{Architecture, Layer, Network, Shape, resnet::stem_and_blocks};
use crate::support::random::Random;
use crate::{Error, Result};

/// The architecture and all tensors of the ResNet, with a last layer of one output, which is zero.
pub fn read(bytes: &[u8], files: &Files) -> Result<(Architecture, Tensors)> {
    let (stem, blocks) = resnet::read(bytes, files).map_err(Error::input)?;
    let conv = |unit: &Unit| Layer::conv_without_bias(unit.channels, unit.size, unit.stride, unit.size / 2);
    let convs = blocks.iter().map(|block| (block.branch.iter().map(conv).collect(), block.shortcut.as_ref().map(conv)));
    let architecture = stem_and_blocks(conv(&stem), convs);

    // The network's own order is the one in which the units were read.
    let units = std::iter::once(stem)
        .chain(blocks.into_iter().flat_map(|block| block.branch.into_iter().chain(block.shortcut)));
    let mut given =
        units.flat_map(|unit| unit.tensors).map(|([rows, columns], values)| Matrix::new(rows, columns, values));
    let blank = Network::new(&architecture, Shape::image(224), 1, &mut Random::new(0))?;
    let filled = blank
        .combine(&blank, |_, own, _| given.next().unwrap_or_else(|| Matrix::filled(own.rows(), own.columns(), 0.0)));
    Ok((architecture, filled.to_tensors()))
}

//! A vision transformer: Dosovitskiy et al., "An Image is Worth 16x16 Words", 2021. Its features are the class token.

use fedken_kernels::inference::{Finish, LayerNorm, Linear, Rows};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::stack::{Maker, Stack, StackDesign};

/// A vision transformer's shape. Besides its blocks it has the layers `patch` and `norm`, and `positions`, whose first
/// row is the whole class token.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VisionDesign {
    /// The transformer's blocks.
    pub stack: StackDesign,
    /// The side of a patch, whose values go by row, column and channel.
    pub patch: usize,
    /// The side of an image. What is left beyond the last whole patch is not used.
    pub side: usize,
}

/// A vision transformer that is ready to run.
pub struct VisionEncoder {
    design: VisionDesign,
    patch: Linear,
    positions: Vec<f32>,
    stack: Stack,
    norm: LayerNorm,
}

impl VisionEncoder {
    pub(crate) fn new(design: VisionDesign, maker: &Maker) -> Result<Self> {
        let VisionDesign { stack, patch, side } = design;
        Ok(Self {
            design,
            patch: maker.in_floats().linear("patch", [3 * patch * patch, stack.width])?,
            positions: maker.matrix("positions", [1 + (side / patch).pow(2), stack.width])?,
            stack: Stack::new(stack, maker)?,
            norm: maker.norm("norm", stack)?,
        })
    }

    /// The features of one normalized image, which goes by row, column and channel.
    pub fn features(&self, image: &[f32]) -> Vec<f32> {
        let VisionDesign { stack: StackDesign { width, .. }, patch, side } = self.design;
        let (grid, tokens) = (side / patch, self.positions.len() / width);
        let (mut patches, mut x) = (Rows::new(tokens, 3 * patch * patch), Rows::new(tokens, width));
        for token in 1..tokens {
            let corner = 3 * patch * ((token - 1) / grid * side + (token - 1) % grid);
            for (row, line) in patches.row_mut(token).chunks_mut(3 * patch).enumerate() {
                line.copy_from_slice(&image[corner + 3 * row * side..][..3 * patch]);
            }
            x.row_mut(token).copy_from_slice(&self.positions[token * width..][..width]);
        }
        self.patch.apply(&patches, &mut x, Finish::Add);
        x.row_mut(0).copy_from_slice(&self.positions[..width]);
        let (mut first, mut features) = (self.stack.first_token(x), Rows::new(1, width));
        first.truncate(1);
        self.norm.apply(&first, &mut features);
        features.row(0).to_vec()
    }
}

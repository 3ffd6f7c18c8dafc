//! The labelled part of STL-10 binary: 96-pixel planes stored by column, and labels from 1.

use std::path::Path;

use super::{Sink, Stack, class_names};
use crate::data::Part;
use crate::support::files;
use crate::{Error, Result};

const SIDE: usize = 96;
const IMAGE: usize = 3 * SIDE * SIDE;

pub fn is_member(name: &str) -> bool {
    ["train_X.bin", "test_X.bin"].contains(&name)
}

pub fn read(folder: &Path, sink: &mut Sink) -> Result<()> {
    for part in [Part::Train, Part::Test] {
        let [images, labels] = ["X", "y"].map(|axis| folder.join(format!("{}_{axis}.bin", part.name())));
        if !images.exists() {
            continue;
        }
        let (bytes, numbers) = (files::read(&images)?, files::read(&labels)?);
        if bytes.len() % IMAGE != 0 {
            return Err(Error::in_file(&images, "is cut short or is not STL-10 binary; get it again"));
        }
        if !numbers.iter().all(|number| (1..=10).contains(number)) {
            return Err(Error::in_file(&labels, "has a label outside 1 to 10, so it is not STL-10; get it again"));
        }
        let names = class_names(folder, "class_names.txt", numbers.iter().map(|number| number - 1))?;
        let (count, strides) = (bytes.len() / IMAGE, [IMAGE, 1, SIDE, SIDE * SIDE]);
        let stack = Stack { bytes: &bytes, count, height: SIDE, width: SIDE, channels: 3, strides };
        sink.add(&images, part, &stack, names)?;
    }
    Ok(())
}

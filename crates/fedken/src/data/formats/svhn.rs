//! SVHN's cropped digits: MATLAB files with `X` (row, column, channel, image) and `y`, where 10 means 0.

use std::io::{self, Read};
use std::path::Path;

use flate2::read::ZlibDecoder;
use matfile::{MatFile, NumericData};

use super::{Sink, Stack};
use crate::data::{Part, limits};
use crate::support::error::contained;
use crate::support::files;
use crate::{Error, Result};

pub fn is_member(name: &str) -> bool {
    ["train_32x32.mat", "test_32x32.mat"].contains(&name)
}

pub fn read(folder: &Path, sink: &mut Sink) -> Result<()> {
    for part in [Part::Train, Part::Test] {
        let file = folder.join(format!("{}_32x32.mat", part.name()));
        if file.exists() {
            read_part(&file, part, sink)?;
        }
    }
    Ok(())
}

/// The parser unpacks all of a file at once, so its compressed elements are measured first.
fn check_expansion(file: &[u8]) -> Result<()> {
    const COMPRESSED: u32 = 15;
    let word = if file.get(126..128) == Some(b"MI") { u32::from_be_bytes } else { u32::from_le_bytes };
    let (mut rest, mut unpacked) = (file.get(128..).unwrap_or_default(), 0);
    while let Some((tag, after)) = rest.split_first_chunk::<8>() {
        let [kind, length] = [0, 1].map(|index| word(tag.as_chunks().0[index]));
        let element;
        (element, rest) = after.split_at(after.len().min(length as usize));
        if kind == COMPRESSED {
            let mut content = ZlibDecoder::new(element).take(limits::unpacked_bytes(file.len() as u64) + 1);
            unpacked += io::copy(&mut content, &mut io::sink()).unwrap_or(0);
            limits::check_expansion(file.len() as u64, unpacked)?;
        }
    }
    Ok(())
}

fn read_part(file: &Path, part: Part, sink: &mut Sink) -> Result<()> {
    let fault = |problem: &str| Error::in_file(file, format!("{problem}; get SVHN's cropped digits again"));
    let bytes = files::read(file)?;
    check_expansion(&bytes).map_err(|error| error.within(file.display()))?;
    let content = contained(|| MatFile::parse(bytes.as_slice()).ok()).flatten();
    let content = content.ok_or_else(|| fault("is damaged, or not a MATLAB 5 file"))?;
    let (Some(x), Some(y)) = (content.find_by_name("X"), content.find_by_name("y")) else {
        return Err(fault("is cut short, or lacks the array `X` or `y`"));
    };
    let (NumericData::UInt8 { real: bytes, .. }, &[height, width, 3, count]) = (x.data(), x.size().as_slice()) else {
        return Err(fault("its `X` is not uint8 of shape height × width × 3 × images"));
    };
    if [height, width, count].into_iter().try_fold(3, usize::checked_mul) != Some(bytes.len()) {
        return Err(fault("its `X` is cut short"));
    }
    let labels: Vec<f64> = match y.data() {
        NumericData::UInt8 { real, .. } => real.iter().copied().map(f64::from).collect(),
        NumericData::Int32 { real, .. } => real.iter().copied().map(f64::from).collect(),
        NumericData::Int64 { real, .. } => real.iter().map(|&label| label as f64).collect(),
        NumericData::Double { real, .. } => real.clone(),
        _ => return Err(fault("its `y` has a type other than uint8, int32, int64 or double")),
    };
    if !labels.iter().all(|label| label.fract() == 0.0 && (0.0..=10.0).contains(label)) {
        return Err(fault("its `y` holds something other than digits"));
    }
    let strides = [3 * height * width, 1, height, height * width];
    let names = labels.iter().map(|&label| (label as u8 % 10).to_string()).collect();
    sink.add(file, part, &Stack { bytes, count, height, width, channels: 3, strides }, names)
}

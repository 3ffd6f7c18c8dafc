//! Images at the model's size, held once as bytes: in memory, or in a file when there are many.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};

use crate::support::files;
use crate::support::text::digest;
use crate::{Error, Result};

/// Square RGB images of one size, NHWC.
#[derive(Debug)]
pub struct Images {
    pub side: usize,
    pub digests: Vec<u64>,
    store: Store,
}

#[derive(Debug)]
enum Store {
    /// Each image stays where it was decoded, since one growing buffer would be copied again and again.
    Memory {
        images: Vec<Box<[u8]>>,
        limit: usize,
    },
    Disk(Mutex<File>),
}

impl Images {
    /// An empty set, whose images move to disk once they take more than `limit` bytes.
    pub fn new(side: usize, limit: usize) -> Self {
        Self { side, digests: Vec::new(), store: Store::Memory { images: Vec::new(), limit } }
    }

    pub fn of(side: usize, pixels: Vec<u8>) -> Self {
        let (digests, images) = pixels.chunks_exact(3 * side * side).map(|image| (digest(image), image.into())).unzip();
        Self { side, digests, store: Store::Memory { images, limit: usize::MAX } }
    }

    /// Images that lie one after another in a file.
    pub fn in_file(side: usize, digests: Vec<u64>, file: File) -> Self {
        Self { side, digests, store: Store::Disk(Mutex::new(file)) }
    }

    /// Copies of some images, each given by its set and its index there.
    pub fn gathered<'a>(side: usize, limit: usize, images: impl Iterator<Item = (&'a Self, usize)>) -> Result<Self> {
        let mut all = Self::new(side, limit);
        for (source, index) in images {
            all.push(source.get(index)?.into_owned(), source.digests[index])?;
        }
        Ok(all)
    }

    pub fn len(&self) -> usize {
        self.digests.len()
    }

    pub fn image_len(&self) -> usize {
        3 * self.side * self.side
    }

    pub fn push(&mut self, image: Vec<u8>, digest: u64) -> Result<()> {
        if let Store::Memory { images, limit } = &self.store
            && (images.len() + 1) * image.len() > *limit
        {
            let mut file = files::scratch_file().map_err(cache_failed)?;
            images.iter().try_for_each(|image| file.write_all(image)).map_err(cache_failed)?;
            self.store = Store::Disk(Mutex::new(file));
        }
        match &mut self.store {
            Store::Memory { images, .. } => images.push(image.into()),
            Store::Disk(file) => {
                let file = file.get_mut().unwrap_or_else(PoisonError::into_inner);
                file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(&image)).map_err(cache_failed)?;
            }
        }
        self.digests.push(digest);
        Ok(())
    }

    pub fn png(&self, index: usize) -> Result<Vec<u8>> {
        let (side, mut png) = (self.side as u32, Vec::new());
        let written = PngEncoder::new(&mut png).write_image(&self.get(index)?, side, side, ExtendedColorType::Rgb8);
        written.map(|()| png).map_err(|error| Error::system(error.to_string()))
    }

    pub fn get(&self, index: usize) -> Result<Cow<'_, [u8]>> {
        let len = self.image_len();
        match &self.store {
            Store::Memory { images, .. } => Ok(Cow::Borrowed(&images[index])),
            Store::Disk(file) => {
                let (mut file, mut image) = (file.lock().unwrap_or_else(PoisonError::into_inner), vec![0; len]);
                file.seek(SeekFrom::Start(index as u64 * len as u64)).map_err(cache_failed)?;
                file.read_exact(&mut image).map_err(cache_failed)?;
                Ok(Cow::Owned(image))
            }
        }
    }
}

fn cache_failed(error: std::io::Error) -> Error {
    files::scratch_failed("the images", "data.memory", &error)
}

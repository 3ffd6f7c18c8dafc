//! Tensors that wait for their turn: in memory up to a budget, and beyond it in a file without a name.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Tensors, archive, bytes_of};
use crate::support::files;
use crate::{Error, Result};

#[derive(Clone)]
pub struct SpillCache(Arc<Mutex<Space>>);

struct Space {
    /// Bytes of memory that are left.
    room: usize,
    file: Option<File>,
    end: u64,
    /// The places in the file that can be used again, by their size.
    free: BTreeMap<usize, Vec<u64>>,
}

/// Tensors in a [`SpillCache`]. Cloning is cheap, and their place is free again once the last clone is dropped.
#[derive(Clone)]
pub struct Spillable(Arc<Item>);

struct Item {
    spill_cache: SpillCache,
    bytes: usize,
    place: Place,
}

enum Place {
    Memory(Tensors),
    Disk(u64),
}

/// Sizes are rounded up to this, so that a place fits the next state of about the same size.
const BLOCK: usize = 4096;

impl SpillCache {
    pub fn new(memory: usize) -> Self {
        Self(Arc::new(Mutex::new(Space { room: memory, file: None, end: 0, free: BTreeMap::new() })))
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn put(&self, tensors: Tensors) -> Result<Spillable> {
        let spillable = |bytes, place| Ok(Spillable(Arc::new(Item { spill_cache: self.clone(), bytes, place })));
        let bytes = bytes_of(tensors.values());
        {
            let room = &mut self.space().room;
            if let Some(left) = room.checked_sub(bytes) {
                *room = left;
                return spillable(bytes, Place::Memory(tensors));
            }
        }
        let content = archive::encode(&(), &tensors)?;
        let (size, space) = (content.len().next_multiple_of(BLOCK), &mut *self.space());
        let start = space.free.get_mut(&size).and_then(Vec::pop).unwrap_or(space.end);
        space.end = space.end.max(start + size as u64);
        let file = match &mut space.file {
            Some(file) => file,
            none => none.insert(files::scratch_file().map_err(failed)?),
        };
        file.seek(SeekFrom::Start(start)).and_then(|_| file.write_all(&content)).map_err(failed)?;
        spillable(content.len(), Place::Disk(start))
    }
}

impl Spillable {
    pub fn get(&self) -> Result<Tensors> {
        let (start, mut content) = match &self.0.place {
            Place::Memory(tensors) => return Ok(tensors.clone()),
            Place::Disk(start) => (*start, vec![0; self.0.bytes]),
        };
        if let Some(file) = &mut self.0.spill_cache.space().file {
            file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut content)).map_err(failed)?;
        }
        archive::decode::<()>(&content).map(|(_, tensors)| tensors)
    }
}

impl Drop for Item {
    fn drop(&mut self) {
        let space = &mut *self.spill_cache.space();
        match self.place {
            Place::Memory(_) => space.room += self.bytes,
            Place::Disk(start) => space.free.entry(self.bytes.next_multiple_of(BLOCK)).or_default().push(start),
        }
    }
}

fn failed(error: std::io::Error) -> Error {
    files::scratch_failed("idle clients' state", "training.memory", &error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Matrix;

    #[test]
    fn memory_and_places_on_disk_are_used_again() {
        let spill_cache = SpillCache::new(5000);
        let state = |value| Tensors::from([("w".to_owned(), Matrix::filled(10, 100, value))]);
        let mut items: Vec<Spillable> = (0..4).map(|_| spill_cache.put(state(0.0)).unwrap()).collect();
        (0..100).for_each(|turn| items[turn % 4] = spill_cache.put(state(turn as f32)).unwrap());
        let values: Vec<f32> = items.iter().map(|item| item.get().unwrap()["w"].to_vec()[999]).collect();
        assert_eq!(values, [96.0, 97.0, 98.0, 99.0]);
        assert!(spill_cache.space().end <= 10 * BLOCK as u64);
        drop(items);
        assert_eq!(spill_cache.space().room, 5000);
    }
}

//! An in-memory cache of costly results, with a limit in bytes.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;

type Items = HashMap<(TypeId, String), Arc<dyn Any + Send + Sync>>;

/// A cache whose entries are identified by their type and their key. Nothing is evicted.
pub struct Memo {
    /// The entries, and the number of bytes that are still free.
    items: Mutex<(Items, usize)>,
}

impl Memo {
    pub fn new(bytes: usize) -> Self {
        Self { items: Mutex::new((Items::new(), bytes)) }
    }

    /// The entry under `key`, or else the result of `make`, which is cached if `bytes` gives a size that fits.
    pub fn get_or<T: Any + Send + Sync>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<T>,
        bytes: impl FnOnce(&T) -> Option<usize>,
    ) -> Result<Arc<T>> {
        let (key, lock) =
            ((TypeId::of::<T>(), key.to_owned()), || self.items.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(item) = lock().0.get(&key).and_then(|item| item.clone().downcast().ok()) {
            return Ok(item);
        }
        let item = Arc::new(make()?);
        if let Some(bytes) = bytes(&item) {
            let (items, room) = &mut *lock();
            if let Some(left) = room.checked_sub(bytes) {
                *room = left;
                items.insert(key, item.clone());
            }
        }
        Ok(item)
    }
}

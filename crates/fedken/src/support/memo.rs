//! Results that are costly to make, kept for as long as there is room.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;

type Items = HashMap<(TypeId, String), Arc<dyn Any + Send + Sync>>;

/// A result is known by its type and its key.
pub struct Memo {
    /// With the bytes that are left.
    items: Mutex<(Items, usize)>,
}

impl Memo {
    pub fn new(bytes: usize) -> Self {
        Self { items: Mutex::new((Items::new(), bytes)) }
    }

    /// What was kept under `key`, or else what `make` gives. That is kept if `bytes` gives a size that fits.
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

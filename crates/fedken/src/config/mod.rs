//! What the user wrote and where, the keys that exist, and the way in which a method declares its own.

mod document;
mod keys;
mod method;
mod options;
mod presets;

pub use document::{Config, Entry};
pub use keys::{Key, Meaning, general_key, general_keys};
pub use method::{About, Listing, Method, Named};
pub use options::Options;
pub use presets::{preset, presets};

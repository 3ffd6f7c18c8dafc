//! From files to clients: read → match class names → partition → split → batches.

mod augment;
mod columns;
mod dataset;
mod dealing;
mod division;
mod fetch;
mod formats;
mod framing;
mod images;
mod inputs;
mod limits;
mod partition;
mod preprocessing;
mod settings;
mod site;
mod split;
mod stored;
mod table;
#[cfg(test)]
mod tests;

pub use augment::Augment;
pub use columns::{Coding, Column, ColumnProfile, FEWEST_OF_CATEGORY, FURTHEST};
pub use dataset::{Dataset, Part, Record, Skipped};
pub use division::{ClientData, Division};
pub use fetch::{datasets, fetch, fetched_folder};
pub use formats::{Unlabelled, npz};
pub use framing::Framing;
pub use images::Images;
pub use inputs::Inputs;
pub use partition::PartitionSettings;
pub use preprocessing::{Pixels, Preprocessing};
pub use settings::{DataSettings, ReadSettings, TableSettings};
pub use table::{Heading, Table};

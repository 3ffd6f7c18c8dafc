//! The one place that knows what earlier format versions stored. All that is read from disk passes through here, and
//! comes out in today's form. Version 2 has several schemas, so most steps go by which fields are present.

mod files;
mod settings;

pub use files::{check_unnoted_shared, checkpoint, follows_min_count, model, run_state, shared, site_data, summary};
pub use settings::{check_loosely_hashed, settings, unwritten_settings};

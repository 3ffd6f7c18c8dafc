//! What may leave a site. A step declares it, and a message is checked against that as it leaves and as it arrives.

mod declaration;
mod fixed_point;
mod message;
mod totals;

pub(crate) use declaration::Release;
pub use declaration::{Declared, DeclaredStep, Gathering, Mechanism, Sensitivity, Shared};
pub use fixed_point::{FIRST_VALUE, STEP, add_words, from_bytes, to_bytes};
pub use message::Message;
pub use totals::Totals;

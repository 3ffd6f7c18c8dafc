//! What may leave a site. A step declares it, and a message is checked against that as it leaves and as it arrives.

mod declaration;
mod message;
mod totals;

pub use declaration::{Declared, DeclaredStep, Gathering, Shared};
pub use message::Message;
pub use totals::{Totals, add_by_name};

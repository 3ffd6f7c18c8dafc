//! The headers of what the halves send each other. Tensors travel beside them, as safetensors.

use serde::{Deserialize, Serialize};

use crate::data::ColumnProfile;

/// The prefix of what a regularizer broadcasts.
pub const BROADCAST: &str = "broadcast";

/// A client introduces itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub member: Member,
    /// Of its training rows; none if it has images.
    pub columns: Vec<ColumnProfile>,
}

/// What the server keeps of that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// The names of the classes in its training data.
    pub classes: Vec<String>,
    pub samples: usize,
}

/// From the server, with the averages, the peers' published tensors and the broadcast.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    /// The round to train, from 0, which is also the number of those that are done.
    pub round: usize,
    pub participation: f32,
    pub peers: Vec<PeerHeader>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerHeader {
    pub name: String,
    pub classes: Vec<usize>,
}

/// From a client, with the tensors that the declaration lets out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Upload {
    pub round: usize,
    /// Of the first model, as are the next two.
    pub steps: usize,
    pub images: usize,
    pub loss: f64,
}

/// The prefix of the tensors of a download's peer.
pub fn peer_prefix(index: usize) -> String {
    format!("peer.{index}")
}

//! What a regularizer says, and what it is shown.

use std::path::PathBuf;

use crate::Result;
use crate::algorithm::{Classes, Site, Step};
use crate::engine::{Matrix, Shapes, Tensors};
use crate::model::{Network, Role};
use crate::support::random::Random;

/// Adds a term to the loss of a client's first model. It may have a half on the server.
pub trait Regularizer: Send + Sync {
    /// Prepares a client's term for one round, or none.
    fn begin(&self, round: ClientRound) -> Result<Option<Box<dyn Term>>>;

    /// The first values of private matrices that are trained along with the network.
    fn parameters(&self, _network: &Network) -> Tensors {
        Tensors::new()
    }

    /// Whether the server must see this tensor of the first model. It then leaves the client.
    fn observes(&self, _role: Role) -> bool {
        false
    }

    /// What [`Self::summand`] is, in words for `fedken inspect`, and its shapes.
    fn summed(&self, _network: &Network) -> Option<(String, Shapes)> {
        None
    }

    /// What a client adds to [`ServerRound::sums`], from its trained first model and its weight in an average.
    fn summand(&self, _site: &Site, _network: &Network, _weight: f32) -> Tensors {
        Tensors::new()
    }

    /// Whether [`Self::serve`] reads [`ServerRound::clients`]. If not, that is empty, and sums are all that it sees.
    fn reads_clients(&self) -> bool {
        true
    }

    /// The server's work after a round.
    fn serve(&self, _round: ServerRound) -> Result<()> {
        Ok(())
    }

    /// Whether the term comes from classes that a client lacks. A run says which clients lack none.
    fn needs_external_classes(&self) -> bool {
        false
    }

    /// Where to draw as many more images for each batch. They come back as [`Step::outliers`].
    fn outliers(&self) -> Outliers {
        Outliers::None
    }
}

/// Images that join a client's batches without labels.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outliers {
    /// None.
    None,
    /// Other clients' training images of the classes that it lacks. Only a simulation can do this.
    ExternalClasses,
    /// The samples in a folder, an array or a table.
    File(PathBuf),
}

/// A regularizer at work on one client in one round.
pub trait Term {
    /// What to add to the loss of this batch, as a 1 × 1 matrix.
    fn loss(&mut self, step: &Step) -> Option<Matrix>;

    /// Some of the features that it makes up, if it does, for the report's map.
    fn made_up_features(&mut self) -> Option<Matrix> {
        None
    }

    /// What the client keeps for its next round, privately.
    fn memory(&self) -> Tensors {
        Tensors::new()
    }
}

/// A client at the start of a round.
#[non_exhaustive]
pub struct ClientRound<'a> {
    /// The round, from 0.
    pub round: usize,
    /// The rounds in the run.
    pub rounds: usize,
    /// The client.
    pub site: &'a Site,
    /// Its first model.
    pub network: &'a Network,
    /// What [`Regularizer::serve`] last broadcast; empty in the first round.
    pub broadcast: &'a Tensors,
    /// The client's last [`Term::memory`].
    pub memory: &'a Tensors,
    /// A stream of this client's and this round's own.
    pub random: Random,
}

/// The server at the end of a round.
#[non_exhaustive]
pub struct ServerRound<'a> {
    /// The round, from 0.
    pub round: usize,
    /// The network that all clients started from.
    pub initial: &'a Network,
    /// The clients that trained in this round.
    pub clients: &'a [Observation],
    /// The total of their [`Regularizer::summand`]s.
    pub sums: &'a Tensors,
    /// The mean number of steps that their first models took, rounded up.
    pub steps: usize,
    /// What stays on the server from round to round.
    pub memory: &'a mut Tensors,
    /// What goes to the clients of the next round.
    pub broadcast: &'a mut Tensors,
    /// A stream of this round's own.
    pub random: Random,
}

/// What the server saw of one client.
#[non_exhaustive]
pub struct Observation {
    /// Its classes.
    pub classes: Classes,
    /// Its weight in an average.
    pub weight: f32,
    /// The steps that its first model took.
    pub steps: usize,
    /// The initial network, with the client's observed tensors put in.
    pub network: Network,
}

/// The mean cross-entropy from the uniform distribution to the softmax of each row.
pub fn uniformity_loss(logits: &Matrix) -> Matrix {
    logits.log_sum_exp().mean() - logits.mean()
}

//! What the server holds at the end of a run: all that a new client needs to join.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::engine::{Tensors, archive};
use crate::evaluation::{Common, ScoreGroups};
use crate::federation::Agreement;
use crate::federation::message::Download;

const RESULT: &str = "result";

pub struct SharedState {
    pub agreement: Agreement,
    /// The server's last message.
    pub download: Download,
    pub tensors: Tensors,
    pub common: Common,
}

#[derive(Serialize, Deserialize)]
struct Header {
    agreement: Agreement,
    download: Download,
    exchanges: Vec<String>,
    pool: ScoreGroups,
}

impl SharedState {
    pub fn save(path: &Path, agreement: Agreement, result: &[u8], common: &Common) -> Result<()> {
        let ((download, of_result), (exchanges, mut tensors)) = (archive::decode(result)?, common.pack());
        tensors.extend(archive::nested(RESULT, &of_result));
        archive::save(path, &Header { agreement, download, exchanges, pool: common.pool.clone() }, &tensors)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let (Header { agreement, download, exchanges, pool }, tensors) = archive::load(path)?;
        Ok(Self {
            agreement,
            download,
            common: Common::unpack(exchanges, &tensors, pool),
            tensors: archive::under(RESULT, &tensors),
        })
    }
}

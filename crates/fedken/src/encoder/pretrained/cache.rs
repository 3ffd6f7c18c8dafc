//! One encoder's features on disk, each found by the content of its sample. A fault here only costs time.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::engine::{Matrix, Tensors, archive};
use crate::support::files;
use crate::support::text::short_hash;

/// New features are written once there are so many, or once they took so long. No more is lost when a job is killed.
const PIECE: usize = 1024;
const LONGEST_UNWRITTEN: Duration = Duration::from_secs(5);
/// Fewer features than this are soon computed, and are most often the inputs of a prediction.
const FEWEST_CACHED: usize = 32;
/// About 64 MB of pieces stay open.
const MOST_OPEN_VALUES: usize = 16 << 20;
const FEATURES: &str = "features";

pub struct FeatureCache {
    folder: PathBuf,
    width: usize,
    state: Mutex<State>,
}

#[derive(Serialize, Deserialize)]
struct Piece {
    digests: Vec<u64>,
}

#[derive(Default)]
struct State {
    /// Each digest's piece and row, once the folder has been read.
    places: Option<HashMap<u64, (usize, usize)>>,
    pieces: Vec<PathBuf>,
    /// The values of the pieces in use, which are empty for a damaged piece.
    open: HashMap<usize, Vec<f32>>,
    unwritten: (Vec<u64>, Vec<f32>),
    since: Option<Instant>,
    /// The number of samples that were computed in this pass.
    computed: usize,
}

impl State {
    fn add(&mut self, path: PathBuf, digests: &[u64]) {
        let places = digests.iter().enumerate().map(|(row, &digest)| (digest, (self.pieces.len(), row)));
        self.places.get_or_insert_default().extend(places);
        self.pieces.push(path);
    }
}

impl FeatureCache {
    pub fn new(key: &str, width: usize) -> Self {
        Self { folder: files::cache_folder().join(FEATURES).join(key), width, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.places.is_none() {
            state.places = Some(HashMap::new());
            for path in files::entries(&self.folder).unwrap_or_default() {
                archive::peek::<Piece>(&path).into_iter().for_each(|piece| state.add(path.clone(), &piece.digests));
            }
        }
        state
    }

    pub fn get(&self, digest: u64) -> Option<Vec<f32>> {
        let state = &mut *self.state();
        let &(piece, row) = state.places.as_ref()?.get(&digest)?;
        if !state.open.contains_key(&piece) && state.open.values().map(Vec::len).sum::<usize>() > MOST_OPEN_VALUES {
            state.open.clear();
        }
        let values = state.open.entry(piece).or_insert_with(|| {
            let loaded = archive::load::<Piece>(&state.pieces[piece])
                .inspect_err(|_| _ = std::fs::remove_file(&state.pieces[piece]));
            loaded.ok().and_then(|(_, tensors)| tensors.get(FEATURES).map(Matrix::to_vec)).unwrap_or_default()
        });
        values.get(row * self.width..(row + 1) * self.width).map(<[f32]>::to_vec)
    }

    pub fn put(&self, digest: u64, features: &[f32]) {
        let state = &mut *self.state();
        state.unwritten.0.push(digest);
        state.unwritten.1.extend(features);
        state.computed += 1;
        if state.unwritten.0.len() >= PIECE
            || state.since.get_or_insert_with(Instant::now).elapsed() >= LONGEST_UNWRITTEN
        {
            self.write(state);
        }
    }

    /// Ends a pass, and writes its last features unless it was a short one.
    pub fn flush(&self) {
        let state = &mut *self.state();
        if state.computed >= FEWEST_CACHED && !state.unwritten.0.is_empty() {
            self.write(state);
        }
        (state.unwritten, state.since, state.computed) = Default::default();
    }

    fn write(&self, state: &mut State) {
        let (digests, values) = std::mem::take(&mut state.unwritten);
        let path = self.folder.join(short_hash(&format!("{digests:?}")) + ".safetensors");
        let (features, piece) = (Matrix::new(digests.len(), self.width, values), Piece { digests });
        if archive::save(&path, &piece, &Tensors::from([(FEATURES.to_owned(), features)])).is_ok() {
            state.add(path, &piece.digests);
        }
        state.since = None;
    }
}

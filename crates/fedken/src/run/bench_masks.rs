//! What a secure sum costs one site.

use std::time::{Duration, Instant};

use ed25519_dalek::SigningKey;
use serde::Serialize;

use crate::Result;
use crate::engine::Matrix;
use crate::federation::protected::Stage;
use crate::privacy::masking::{BySite, Circle, Party, Survivors};
use crate::privacy::{Privacy, secret_bytes};
use crate::protocol::{Declared, DeclaredStep, Gathering, Message};

const SITES: usize = 100;
const VALUES: usize = 1_000_000;

/// What [`bench_masks`] measured.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MaskSpeed {
    /// The number of sites in the secure sum.
    pub sites: usize,
    /// The number of values that each site contributes.
    pub values: usize,
    /// The time that one site works in all five stages, on one thread.
    pub seconds: f64,
    /// The bytes that one site sends in all five stages.
    pub bytes: usize,
    /// The bytes that one site would send without masks.
    pub plain_bytes: usize,
}

/// Takes all sites through one secure sum, and times the first, which alone masks its values.
pub fn bench_masks() -> Result<MaskSpeed> {
    let keys = (0..SITES).map(|_| Ok(SigningKey::from_bytes(&secret_bytes()?))).collect::<Result<Vec<_>>>()?;
    let members = keys.iter().map(SigningKey::verifying_key).enumerate().collect();
    let circle = Circle { context: [0; 32], attempt: 0, members, threshold: Privacy::default().threshold(SITES)? };
    let parties = keys.iter().enumerate().map(|(site, key)| Party::new(&circle, site, key, None));
    let mut bench = Bench { parties: parties.collect::<Result<_>>()?, spent: Duration::ZERO, bytes: 0 };

    let adverts = bench.stage(&Stage::Advertise, |party| Ok(party.advertise()))?;
    let letters = bench.stage(&Stage::Share(BySite::new()), |party| party.share(&adverts))?;
    let part = Declared::new(Gathering::Sum, "", "").with_tensors([("weights".into(), [1, VALUES])].into());
    let plain = DeclaredStep::new("train", [part]);
    let values = Message { tensors: [("weights".into(), Matrix::filled(1, VALUES, 0.1))].into(), ..Message::default() };
    let (masked, mut message, start) = (DeclaredStep { masked: true, ..plain.clone() }, values.clone(), Instant::now());
    let post = |site: usize| letters.iter().map(|(&sender, letters)| (sender, letters[&site].clone())).collect();
    bench.parties[0].receive(&post(0))?;
    masked.to_words(&mut message, 1, SITES)?;
    bench.parties[0].mask(&mut message.words)?;
    bench.bytes += masked.seal(message, None)?.len();
    bench.spent += start.elapsed();
    (1..SITES).try_for_each(|site| bench.parties[site].receive(&post(site)))?;
    let survivors: Survivors = (0..SITES).collect();
    let signatures = bench.stage(&Stage::Confirm(Survivors::new()), |party| party.confirm(&survivors))?;
    bench.stage(&Stage::Unmask(BySite::new()), |party| party.unmask(&signatures))?;

    let (seconds, plain_bytes) = (bench.spent.as_secs_f64(), plain.seal(values, None)?.len());
    Ok(MaskSpeed { sites: SITES, values: VALUES, seconds, bytes: bench.bytes, plain_bytes })
}

struct Bench<'a> {
    parties: Vec<Party<'a>>,
    spent: Duration,
    bytes: usize,
}

impl Bench<'_> {
    fn stage<T: Serialize>(&mut self, stage: &Stage, work: impl Fn(&mut Party) -> Result<T>) -> Result<BySite<T>> {
        let start = Instant::now();
        let first = work(&mut self.parties[0])?;
        self.bytes += stage.declare().seal(Message::default().with(stage.field(), &first), None)?.len();
        self.spent += start.elapsed();
        let others = self.parties.iter_mut().enumerate().skip(1).map(|(site, party)| Ok((site, work(party)?)));
        others.chain([Ok((0, first))]).collect()
    }
}

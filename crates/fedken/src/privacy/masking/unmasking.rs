//! The coordinator's half: taking the masks off a total.

use vsss_rs::Gf256;
use x25519_dalek::StaticSecret;

use super::{Advert, Blob, BySite, Circle, Mask, Survivors, add_masks};
use crate::{Error, Result};

/// `total` is the sum of the survivors' masked words. `opened` has, for each site that sent letters, the shares that
/// were opened of one of its secrets.
pub fn unmask(
    circle: &Circle,
    (adverts, survivors): (&BySite<Advert>, &Survivors),
    opened: &BySite<Vec<Vec<u8>>>,
    total: &mut [u64],
) -> Result<()> {
    let mut masks = Vec::new();
    for (&site, shares) in opened {
        let secret = Gf256::combine_bytes(&shares[..circle.threshold.min(shares.len())]);
        let secret =
            Blob(secret.map_err(|error| Error::input(format!("the opened shares do not fit together ({error})")))?)
                .key()?;
        if survivors.contains(&site) {
            masks.push(Mask { seed: secret, is_negative: true });
            continue;
        }
        // What the site that dropped out would have added cancels what the survivors added for it.
        let key = StaticSecret::from(secret);
        for &peer in survivors {
            masks.push(circle.pair_mask(site, &key, peer, &adverts[&peer])?);
        }
    }
    add_masks(total, &masks);
    Ok(())
}

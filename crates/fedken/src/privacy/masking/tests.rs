//! Secure aggregation against a malicious coordinator. `deployment/tests/secure_sums.rs` covers an honest one.

use ed25519_dalek::SigningKey;

use super::*;

const SITES: usize = 5;

fn identities() -> Vec<SigningKey> {
    (0..SITES as u8).map(|site| SigningKey::from_bytes(&[site; 32])).collect()
}

fn circle(keys: &[SigningKey], context: u8) -> Circle {
    Circle {
        context: [context; 32],
        attempt: 0,
        members: keys.iter().map(SigningKey::verifying_key).enumerate().collect(),
        threshold: 3,
    }
}

fn advertised<'a>(circle: &'a Circle, keys: &'a [SigningKey]) -> (Vec<Party<'a>>, BySite<Advert>) {
    let parties: Vec<Party> =
        keys.iter().enumerate().map(|(site, key)| Party::new(circle, site, key, None).unwrap()).collect();
    let adverts = parties.iter().map(Party::advertise).enumerate().collect();
    (parties, adverts)
}

/// The encrypted shares of all parties, by receiver and then by sender.
fn post(parties: &mut [Party], adverts: &BySite<Advert>) -> Vec<BySite<Blob>> {
    let sent: Vec<BySite<Blob>> = parties.iter_mut().map(|party| party.share(adverts).unwrap()).collect();
    (0..SITES).map(|site| sent.iter().map(|letters| letters[&site].clone()).enumerate().collect()).collect()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("it was not refused").to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn keys_that_are_swapped_replayed_or_too_few_are_refused() {
    let keys = identities();
    let (this, other) = (circle(&keys, 0), circle(&keys, 1));
    let ((mut parties, adverts), (_, earlier)) = (advertised(&this, &keys), advertised(&other, &keys));
    let own_key = Party::new(&this, 1, &SigningKey::from_bytes(&[9; 32]), None).unwrap().advertise();
    let swapped = Advert { masking: own_key.masking.clone(), ..adverts[&1].clone() };
    for forged in [own_key, swapped, earlier[&1].clone(), adverts[&2].clone()] {
        let mut told = adverts.clone();
        told.insert(1, forged);
        assert_refused(parties[0].share(&told), "site number 2 did not sign");
    }
    let some = |sites: std::ops::Range<usize>| sites.map(|site| (site, adverts[&site].clone())).collect();
    assert_refused(parties[0].share(&some(0..2)), "needs 3");
    assert_refused(parties[0].share(&some(1..5)), "lack this site's own");
    assert_eq!(parties[0].share(&adverts).unwrap(), parties[0].share(&adverts).unwrap());
    assert_refused(parties[0].share(&some(0..4)), "only one set");
    assert_refused(Party::new(&other, 0, &keys[0], Some(parties[0].secrets.clone())), "other contents");
}

#[test]
fn letters_that_are_changed_misdirected_or_withheld_are_refused() {
    let keys = identities();
    let circle = circle(&keys, 0);
    let (mut parties, adverts) = advertised(&circle, &keys);
    let letters = post(&mut parties, &adverts);
    let mut flipped = letters[0][&1].clone();
    flipped.0[0] ^= 1;
    for forged in [flipped, letters[2][&1].clone(), letters[1][&0].clone()] {
        let mut told = letters[0].clone();
        told.insert(1, forged);
        assert_refused(parties[0].receive(&told), "changed on their way");
    }
    let first = |count| letters[0].clone().into_iter().take(count).collect();
    assert_refused(parties[0].receive(&first(2)), "needs 3");
    assert_refused(parties[0].mask(&mut [0]), "missed an earlier stage");
    parties[0].receive(&first(4)).unwrap();
    assert_refused(parties[0].receive(&first(5)), "only one set");
    assert_refused(parties[0].confirm(&[0, 1, 4].into()), "not among the sites that this one masked with");
}

#[test]
fn a_coordinator_that_tells_two_stories_gets_no_share_for_the_second() {
    let keys = identities();
    let circle = circle(&keys, 0);
    let (mut parties, adverts) = advertised(&circle, &keys);
    post(&mut parties, &adverts).iter().zip(&mut parties).for_each(|(letters, party)| party.receive(letters).unwrap());
    // The coordinator wants the self-mask of site 0 from some sites, and its masking key from the others.
    let (with, without): (Survivors, Survivors) = ((0..5).collect(), (1..5).collect());
    let signatures: BySite<Blob> = (0..SITES)
        .map(|site| (site, parties[site].confirm(if site < 3 { &with } else { &without }).unwrap()))
        .collect();
    let of = |sites: std::ops::Range<usize>| sites.map(|site| (site, signatures[&site].clone())).collect();
    assert!(parties[1].unmask(&of(0..3)).is_ok());
    assert_refused(parties[1].confirm(&without), "only one set");
    let again = Circle { attempt: 1, ..self::circle(&keys, 1) };
    assert_refused(Party::new(&again, 1, &keys[1], Some(parties[1].secrets.clone())), "other contents");
    assert_refused(parties[3].unmask(&of(3..5)), "needs 3");
    assert_refused(parties[3].unmask(&of(2..5)), "did not sign this list");
}

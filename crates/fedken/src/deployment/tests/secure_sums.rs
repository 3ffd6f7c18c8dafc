//! What a coordinator can read from a secure sum, whoever drops out whenever.

use vsss_rs::Gf256;
use x25519_dalek::{PublicKey, StaticSecret};

use super::protected::{Consortium, Line, NAMES, in_time};
use super::*;
use crate::client::SharedState;
use crate::federation::protected::Stage;
use crate::privacy::masking::{Advert, Blob, BySite, Survivors, unmask};
use crate::protocol::STEP;

/// With a minimum count, the stored totals would be rounded.
const GAUSSIAN: [&str; 3] = ["algorithm.name=gaussian", "privacy.min_count=1", "privacy.secure_sum=true"];
const STAGES: [&str; 5] = ["keys", "key-shares", "statistics", "survivors", "unmask"];

fn stage<'a>(sites: &'a Consortium, name: &str) -> Vec<&'a Line> {
    let is_of_statistics = |line: &&Line| key_call(&line.request).subject.topic.name() == "statistics";
    sites.lines(name).into_iter().filter(|line| name == "statistics" || is_of_statistics(line)).collect()
}

/// Each site's class sums, as it sends them without masks.
fn plain_sums() -> Vec<Vec<f64>> {
    let mut sites = Consortium::new(&GAUSSIAN[..2]);
    sites.run("run", &mut in_time).unwrap();
    let sums = |line: &&Line| ["counts", "products", "sums"].map(|name| line.message().doubles[name].clone());
    sites.lines("statistics").iter().map(|line| sums(line).iter().flatten().copied().collect()).collect()
}

fn stored_total(sites: &Consortium, run: &str) -> Vec<f64> {
    let shared = SharedState::load(&sites.path(run).join("shared.safetensors"), None, false).unwrap();
    shared.header.sums().values().flatten().copied().collect()
}

#[track_caller]
fn assert_is_total(found: &[f64], plain: &[Vec<f64>], survivors: &Survivors) {
    assert_eq!(found.len(), plain[0].len());
    for (place, found) in found.iter().enumerate() {
        let expected: f64 = survivors.iter().map(|&site| plain[site][place]).sum();
        assert!((found - expected).abs() <= 0.501 * STEP * survivors.len() as f64, "{found} is not {expected}");
    }
}

/// Site `b` is too late from this stage of the class statistics on, though all of its replies reach the transcript.
fn losing_b(stage: usize) -> impl FnMut(&str, &str) -> Result<bool> {
    let mut sums_done = 0;
    move |site, task| {
        sums_done += usize::from((site, task) == ("e", "unmask"));
        Ok(!(site == "b" && sums_done == 3 && STAGES[stage..].contains(&task)))
    }
}

#[test]
fn the_transcript_gives_the_survivors_total_and_no_sites_own_part() {
    let plain = plain_sums();
    for lost_at in 0..=STAGES.len() {
        let mut sites = Consortium::new(&GAUSSIAN);
        sites.run("run", &mut losing_b(lost_at)).unwrap();
        let survivors: Survivors = (0..5).filter(|&site| site != 1 || lost_at > 2).collect();
        assert_is_total(&stored_total(&sites, "run"), &plain, &survivors);

        let adverts: BySite<Advert> =
            stage(&sites, "keys").iter().map(|line| (line.site, line.message().field("keys").unwrap())).collect();
        let mut opened: BySite<Vec<Vec<u8>>> = BySite::new();
        let shares = |line: &&Line| line.message().field::<BySite<Blob>>("shares").unwrap();
        for (site, share) in stage(&sites, "unmask").iter().flat_map(shares) {
            opened.entry(site).or_default().push(share.0);
        }
        // All shares about one site are of one secret: its key if it dropped out, and otherwise not.
        for (site, shares) in &opened {
            let secret = Gf256::combine_bytes(shares).unwrap();
            assert!(shares.windows(3).all(|three| Gf256::combine_bytes(three).unwrap() == secret));
            let public = PublicKey::from(&StaticSecret::from(Blob(secret).key().unwrap()));
            assert_eq!(public.as_bytes()[..] == adverts[site].masking.0, !survivors.contains(site), "{lost_at}");
        }

        // With every mask taken off that those secrets give, each site's message is still noise.
        let first = &stage(&sites, "keys")[0].request;
        let settings = Settings::new(&sites.config, sites.runtime.registry()).unwrap();
        let ring = key_ring(&settings.privacy, &first.run, &[]).0;
        let circle = key_call(first).subject.circle_of(0, &settings, &ring).unwrap();
        assert_eq!(stage(&sites, "statistics").len(), if lost_at < 2 { 4 } else { 5 });
        for line in stage(&sites, "statistics") {
            let (masked, mut known) = (line.message().words, opened.clone());
            let mut bare = masked.clone();
            if survivors.contains(&line.site) {
                known.retain(|site, _| *site == line.site || !survivors.contains(site));
                unmask(&circle, (&adverts, &[line.site].into()), &known, &mut bare).unwrap();
            } else {
                let mut pair_masks = vec![0; bare.len()];
                known.retain(|site, _| *site == line.site);
                unmask(&circle, (&adverts, &survivors), &known, &mut pair_masks).unwrap();
                bare.iter_mut().zip(pair_masks).for_each(|(word, mask)| *word = word.wrapping_sub(mask));
            }
            // A site's own values are under 2³⁴ steps, and a random word is once in half a billion.
            assert!(bare != masked && bare.iter().chain(&masked).all(|&word| (word as i64).unsigned_abs() > 1 << 34));
        }
    }
}

#[test]
fn a_site_refuses_a_swapped_key_a_second_list_and_to_answer_without_masks() {
    let mut sites = Consortium::new(&GAUSSIAN);
    sites.run("run", &mut in_time).unwrap();
    let refusal = |name: &str, change: &dyn Fn(&mut Envelope)| {
        assert_eq!(sites.refusal(stage(&sites, name)[0], |_| {}), None);
        sites.refusal(stage(&sites, name)[0], change).unwrap()
    };
    let in_stage = |change: fn(&mut Stage)| {
        move |request: &mut Envelope| {
            let mut call = key_call(request);
            change(&mut call.stage);
            set_fields(request, call.stage.name(), call);
        }
    };
    let swap = |stage: &mut Stage| {
        if let Stage::Share(adverts) = stage {
            adverts.get_mut(&3).unwrap().masking = Blob(vec![9; 32])
        }
    };
    assert!(refusal("key-shares", &in_stage(swap)).contains("site number 4 did not sign"));
    assert!(
        refusal("survivors", &in_stage(|stage| *stage = Stage::Confirm([0, 2, 3, 4].into()))).contains("only one set")
    );
    refusal("statistics", &|request| request.letters = None);
    refusal("statistics", &|request| drop(request.letters.as_mut().unwrap().remove(&4)));
    refusal("statistics", &|request| request.agreement.as_mut().unwrap().classes.push("more".into()));

    assert_fails(sites.run("again without b", &mut losing_b(2)), "this site has answered the same question");
    assert!(sites.run("again with all", &mut in_time).is_ok());
}

#[test]
fn a_coordinator_that_restarts_at_any_reply_ends_with_one_right_total() {
    let plain = plain_sums();
    // The introductions, the two counts and the columns take 80 replies.
    for replies in (3..50).step_by(11).chain((53..108).step_by(3)) {
        let mut sites = Consortium::new(&GAUSSIAN);
        sites.crash_after(replies, "run", &mut losing_b(2));
        sites.run("run", &mut in_time).unwrap();
        let Stage::Confirm(survivors) = &key_call(&stage(&sites, "survivors")[0].request).stage else { panic!() };
        assert_eq!(survivors.len(), if replies < 95 { 5 } else { 4 }, "{replies}");
        assert_is_total(&stored_total(&sites, "run"), &plain, survivors);
        assert!(NAMES.iter().all(|site| sites.path(site).join("model.safetensors").exists()));
    }
}

#[test]
fn a_sum_that_lost_too_many_sites_is_begun_again_with_those_that_are_back() {
    let mut sites = Consortium::new(&GAUSSIAN);
    let mut lose = losing_b(0);
    sites.crash_after(130, "run", &mut |site, task| Ok(lose(site, task)? && !(task == "statistics" && site > "c")));
    assert!(stage(&sites, "survivors").is_empty());
    sites.run("run", &mut in_time).unwrap();
    assert_is_total(&stored_total(&sites, "run"), &plain_sums(), &(0..5).collect());
    let of_a: Vec<&Line> = stage(&sites, "statistics").into_iter().filter(|line| line.site == 0).collect();
    assert!(of_a.len() == 2 && of_a[0].reply != of_a[1].reply && sites.refusal(of_a[0], |_| {}).is_some());
}

#[test]
fn too_few_sites_or_a_wrong_roster_give_no_sum() {
    let mut sites = Consortium::new(&[&GAUSSIAN[..], &["privacy.dropouts=0"]].concat());
    sites.crash_after(250, "run", &mut losing_b(2));
    assert!(stage(&sites, "statistics").len() > 100 && stage(&sites, "survivors").is_empty());
    std::fs::copy(sites.path("a/signing.key"), sites.path("b/signing.key")).unwrap();
    assert_fails(sites.run("other key", &mut in_time), "keep failing: `b`");
    sites.config.entries.remove("privacy.roster.e");
    assert_fails(sites.run("no key", &mut in_time), "`privacy.roster` must hold");
}

#[test]
fn rounds_under_masks_give_the_simulations_models() {
    for case in [
        &["training.rounds=2", "algorithm.name=ensemble"][..],
        &["training.rounds=3", "training.clients_per_round=3", "algorithm.name=blend"],
    ] {
        let mut sites = Consortium::new(&[case, &["privacy.secure_sum=true", "model.hidden=4"]].concat());
        sites.run("run", &mut in_time).unwrap();
        let simulated = simulate(&sites.config, &sites.path("simulated"));
        for client in &simulated.clients {
            let own = sites.summary_at(&client.info.name);
            assert_eq!(own.clients[0].weights_sha256, client.weights_sha256, "{case:?}");
        }
    }
}

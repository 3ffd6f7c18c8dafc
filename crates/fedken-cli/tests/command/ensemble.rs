//! The defaults for tables: no site loses by joining, whichever kind of model suits its data.

use super::*;

/// `rule` gives a row's class from its site and its values.
fn table(sites: usize, rows: usize, columns: usize, mut rule: impl FnMut(usize, &mut [f64]) -> usize) -> String {
    let random = &mut Random::new(1);
    let row = |row: usize| {
        let mut values: Vec<f64> = (0..columns).map(|_| random.normal().into()).collect();
        let class = rule(row % sites, &mut values);
        format!("s{},c{class}{}\n", row % sites, values.iter().map(|value| format!(",{value:.3}")).collect::<String>())
    };
    let names: String = (0..columns).map(|column| format!(",x{column}")).collect();
    format!("site,label{names}\n{}", (0..rows).map(row).collect::<String>())
}

fn accuracies(summary: &Value) -> [f64; 2] {
    [&summary["accuracy"], &summary["alone"]["accuracy"]].map(number)
}

fn mean_confidence(desk: &Desk, run: &str, input: &str) -> f64 {
    desk.text(&format!("export {run} --client s0 --out s0.safetensors"));
    let answers = desk.json(&format!("predict s0.safetensors {input}"))["predictions"].clone();
    items(&answers).iter().map(|answer| number(&answer["confidence"])).sum::<f64>() / items(&answers).len() as f64
}

#[test]
fn small_sites_learn_together_what_none_can_alone_and_say_what_they_sent() {
    let desk = Desk::empty();
    desk.write("rows.csv", table(20, 1000, 6, |_, x| usize::from((x[0] > 0.4) != (x[1] > -0.3))));
    let summary = desk.json("train rows.csv --out run");
    let [together, alone] = accuracies(&summary);
    assert!(summary["algorithm"] == "ensemble" && together > 0.92 && together > alone + 0.1, "{together} {alone}");
    assert!(
        number(&summary["rounds"]) <= 20.0 && number(&summary["clients"][0]["model_weights"]["shared trees"]) > 0.3
    );
    let round = items(&summary["steps"]).iter().find(|step| step["name"] == "train").unwrap();
    assert!(
        items(&round["sends"]).iter().all(|part| part["kind"] == "sum") && round.to_string().contains("histograms")
    );
    assert_eq!(desk.json("evaluate run"), summary);

    let homely =
        desk.json("train rows.csv --set algorithm.shares=linear --set evaluation.holdout_sites=s3 --out homely");
    assert!(!homely["steps"].to_string().contains("histograms") && !homely["steps"].to_string().contains("network"));
    let global =
        desk.json("train rows.csv --set evaluation.holdout_sites=s3 --set evaluation.alone=false --out global");
    let [weak, strong] = [homely, global].map(|summary| number(&summary["holdout_sites"][0]["accuracy"]));
    assert!(weak < 0.75 && strong > 0.9, "{weak} {strong}");
}

#[test]
fn sites_that_contradict_each_other_lose_nothing() {
    let desk = Desk::empty();
    desk.write("rows.csv", table(4, 1600, 4, |site, x| usize::from((x[0] + x[1] * x[1] > 1.0) == (site % 2 == 0))));
    let [together, alone] = accuracies(&desk.json("train rows.csv --set data.test=0.5 --out run"));
    assert!(together > 0.9 && together > alone - 0.01, "{together} {alone}");
}

#[test]
fn where_there_is_nothing_to_learn_no_model_believes_that_it_has() {
    let (desk, coin) = (Desk::empty(), &mut Random::new(7));
    desk.write("noise.csv", table(3, 600, 40, |_, _| coin.below(2)));
    let summary = desk.json("train noise.csv --out noise");
    // Scored on rows that they had trained on, trees and networks would be right nearly always.
    assert!(number(&summary["validation_accuracy"]) < 0.6 && number(&summary["rounds"]) < 15.0, "{summary}");
    desk.write(
        "fresh.csv",
        table(1, 1000, 40, |_, x| {
            x.reverse();
            0
        }),
    );
    assert!(mean_confidence(&desk, "noise", "fresh.csv") < 0.6);

    desk.write(
        "plain.csv",
        table(3, 300, 2, |_, x| {
            x[0] += 9.0 * x[0].signum();
            usize::from(x[0] > 0.0)
        }),
    );
    assert!(desk.text("train plain.csv --out plain").contains("Joining gained nothing here"));
    assert!(desk.read("plain/report.html").contains("Joining gained nothing here"));
}

#[test]
fn neither_an_outlier_nor_an_offset_ruins_a_column() {
    let desk = Desk::empty();
    for algorithm in ["ensemble", "blend", "gaussian"] {
        let train = |name: &str, offset: f64, wild: Option<f64>| {
            let mut cells = wild.into_iter();
            let rule = |_, x: &mut [f64]| {
                let class = usize::from(x[0] > 0.0);
                x[0] = cells.next().unwrap_or(x[0] + x[0].signum() + offset);
                class
            };
            // The first row is one to train on.
            let rows = table(3, 900, 3, rule);
            let parts = ["split"].into_iter().chain(["train", "train", "train", "train", "test"].into_iter().cycle());
            desk.write(
                "rows.csv",
                rows.lines().zip(parts).map(|(line, part)| format!("{line},{part}\n")).collect::<String>(),
            );
            let plain = "--set evaluation.alone=false --set data.calibration=0 --set data.validation=0";
            desk.json(&format!("train rows.csv --set algorithm.name={algorithm} {plain} --out {algorithm}-{name}"))
        };
        for (name, offset, wild) in [("wild", 0.0, Some(999_999.0)), ("offset", 1.7e12, None), ("both", 1e9, Some(0.0))]
        {
            let summary = train(name, offset, wild);
            assert!(number(&summary["accuracy"]) > 0.97, "{algorithm}, {name}: {}", summary["accuracy"]);
            assert_eq!(has_note(&summary, &["far from the rest", "`x0` has 1, such as", "at s0"]), wild.is_some());
            assert!(!has_note(&summary, &["duplicate"]));
        }
    }
}

#[test]
fn a_newcomer_with_a_class_of_its_own_gains_and_odd_sites_get_models() {
    let desk = Desk::empty();
    let rule = |_, x: &mut [f64]| usize::from((x[0] > 0.4) != (x[1] > -0.3));
    desk.write("rows.csv", table(3, 900, 4, rule) + "one,c0,1,1,0,0\ntwo,c0,1,1,1,0\ntwo,c1,1,-1,0,1\n");
    desk.write(
        "new.csv",
        table(1, 150, 4, |site, x| if x[2] > 1.0 { 2 } else { rule(site, x) }).replace("s0,", "new,"),
    );
    for (run, more) in [("masked", "storage.compact=true"), ("open", "training.mask_external_classes=false")] {
        let summary = desk.json(&format!("train rows.csv --set {more} --out {run}"));
        assert!(items(&summary["clients"]).len() == 5 && number(&summary["accuracy"]) > 0.9);
        let joined = desk.json(&format!("join {run} new.csv --client new --set data.test=0.5 --out new.safetensors"));
        let [together, alone] = accuracies(&joined);
        assert!(together > alone && number(&joined["by_class"]["c2"]["recall"]) > 0.5, "{joined}");
    }
}

#[test]
fn balanced_classes_raise_the_recall_of_a_rare_one() {
    let (desk, noise) = (Desk::empty(), &mut Random::new(3));
    desk.write("rows.csv", table(2, 1500, 2, |_, x| usize::from(x[0] + f64::from(noise.normal()) > 2.0)));
    let [plain, balanced] = [false, true].map(|flag| {
        let summary = desk.json(&format!(
            "train rows.csv --set training.balance_classes={flag} --set evaluation.alone=false --out {flag}"
        ));
        number(&summary["by_class"]["c1"]["recall"])
    });
    assert!(plain < 0.45 && balanced > 0.7, "{plain} {balanced}");
}

#[test]
fn what_it_cannot_do_is_refused_and_a_run_is_extended() {
    let desk = Desk::new();
    desk.write("rows.csv", table(2, 200, 2, |_, x| usize::from(x[0] > 0.0)));
    let named = "--set algorithm.name=ensemble";
    desk.refuses(&format!("inspect sites {named}"), &["takes tables"]);
    desk.refuses(&format!("inspect rows.csv {named} --set unknown.regularizer=vos"), &["`ensemble` cannot use that"]);
    desk.refuses(&format!("inspect rows.csv {named} --set server.clip=1"), &["`ensemble` cannot use that"]);
    assert!(has_note(
        &desk.json(&format!("inspect rows.csv {named} --set training.fine_tune_rate=0.1")),
        &["no effect"]
    ));

    let short = desk.json(&format!("train rows.csv {named} --set training.rounds=2 --out run"));
    let (_, notes) = desk.exits(0, &format!("train rows.csv {named} --set training.rounds=4 --out run --resume"));
    assert!(short["rounds"] == 2 && notes.contains("after round 2"));
}

#[test]
fn every_detector_scores_an_ensemble_and_the_default_finds_a_class_that_no_site_saw() {
    let desk = Desk::empty();
    let rule = |site: usize, x: &mut [f64]| {
        let class = (site + (x[5] * 1e3).abs() as usize % 3) % 4;
        x[class] += 6.0;
        class
    };
    desk.write("rows.csv", table(3, 900, 6, rule));
    let all: Vec<String> = items(&desk.json("list detectors")).iter().map(|item| item["name"].to_string()).collect();
    let more = format!("--set evaluation.detectors=[{}] --set unknown.foogd.rounds=1", all.join(","));
    let summary = desk
        .json(&format!("train rows.csv {more} --set unknown.holdout_classes=c3 --set data.calibration=0.2 --out run"));
    let found = summary["unknown"].as_object().unwrap();
    assert!(found.len() == all.len() && found.values().all(|sets| sets["holdout"]["auroc"].is_number()));
    assert!(number(&found["fused"]["holdout"]["caught"]) > 0.8 && number(&found["fused"]["external"]["caught"]) > 0.8);
}

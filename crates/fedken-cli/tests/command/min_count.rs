//! What too few people have stays out of a model, and the run goes on.

use super::*;

const GAUSSIAN: &str = "--set algorithm.name=gaussian";

/// Rows of two classes. `cells` gives each one's site and its kind.
fn table(rows: usize, cells: impl Fn(usize) -> (usize, String)) -> String {
    let random = &mut Random::new(0);
    let line = |row: usize| {
        let (site, kind) = cells(row);
        format!("s{site},c{},{},{kind}\n", row % 2, random.normal() + 3.0 * (row % 2) as f32)
    };
    "site,label,size,kind\n".to_owned() + &(0..rows).map(line).collect::<String>()
}

fn holds(desk: &Desk, file: &str, text: &str) -> bool {
    String::from_utf8_lossy(&std::fs::read(desk.path(file)).unwrap()).contains(text)
}

const ALL_TRAINED: &str = "--set data.test=0 --set data.calibration=0 --set evaluation.alone=false";

#[test]
fn a_category_counts_over_all_sites_unless_they_are_two() {
    let desk = Desk::empty();
    // Six people have `spread`, and four have `scarce`.
    let kind = |row: usize| ["spread", "scarce", "usual"][usize::from(row >= 6) + usize::from(row >= 10)].to_owned();
    for (sites, more, is_named) in
        [(3, "", true), (3, "--set privacy.secure_sum=true", true), (6, "", true), (2, "", false)]
    {
        desk.write("rows.csv", table(120, |row| (row / 2 % sites, kind(row))));
        let _ = std::fs::remove_dir_all(desk.path("run"));
        let summary = desk.json(&format!("train rows.csv {GAUSSIAN} {ALL_TRAINED} {more} --out run"));
        assert!(has_note(&summary, &["categories of fewer than 5 people", "`kind`"]), "{}", summary["notes"]);
        desk.text("export run --client s0 --out own.safetensors");
        let found = ["usual", "spread", "scarce"].map(|name| holds(&desk, "own.safetensors", name));
        assert_eq!(found, [true, is_named, false], "{sites} sites");
    }
}

#[test]
fn common_categories_are_found_among_thousands_of_names_at_tiny_sites() {
    let desk = Desk::empty();
    desk.write(
        "rows.csv",
        table(4000, |row| {
            (row / 4, if row % 20 == 0 { format!("kind{}", row / 20 % 4) } else { format!("name{row}") })
        }),
    );
    desk.text(&format!("train rows.csv {GAUSSIAN} {ALL_TRAINED} --out run"));
    desk.text("export run --global --out all.safetensors");
    assert!((0..4).all(|kind| holds(&desk, "all.safetensors", &format!("kind{kind}"))));
    assert!((1..10).all(|digit| !holds(&desk, "all.safetensors", &format!("name{digit}"))));
}

#[test]
fn a_tiny_site_gets_a_model_from_the_totals_and_one_with_only_a_rare_class_gets_none() {
    let desk = Desk::empty();
    for (sites, algorithm) in [(1, "ensemble"), (1, "gaussian"), (3, "ensemble"), (3, "gaussian")] {
        desk.write("rows.csv", table(200, |row| (if row < 2 { 9 } else { row / 2 % sites }, "usual".into())));
        let run = format!("{algorithm}{sites}");
        desk.text(&format!("train rows.csv --set algorithm.name={algorithm} {ALL_TRAINED} --out {run}"));
        desk.text(&format!("export {run} --client s9 --out tiny.safetensors"));
        assert!(number(&desk.json("evaluate tiny.safetensors --data rows.csv")["accuracy"]) > 0.85, "{run}");
    }
    desk.write("more.csv", desk.read("rows.csv") + "lone,odd,1,usual\nlone,odd,2,usual\n");
    let summary = desk.json("train more.csv --out lone");
    assert!(items(&summary["clients"]).len() == 4 && has_note(&summary, &["of lone", "no model for them"]));
}

#[test]
fn what_leaves_nothing_to_learn_names_the_key() {
    let desk = Desk::empty();
    desk.write("rows.csv", table(8, |row| (row / 2, "usual".into())));
    desk.refuses("train rows.csv --out run", &["nothing to learn", "privacy.min_count=1"]);
    assert!(
        !desk.path("run").exists() && has_note(&desk.json("inspect rows.csv"), &["would refuse", "privacy.min_count"])
    );
    desk.text(&format!("train rows.csv {NO_MINIMUM} --out run"));
    desk.refuses("train rows.csv --set unknown.min_shared_samples=3 --out old", &["there is no key"]);
}

#[test]
fn a_model_says_what_it_holds_and_one_with_samples_needs_a_flag() {
    let desk = Desk::empty();
    desk.write("rows.csv", table(300, |row| (row / 2 % 3, "usual".into())));
    desk.text("train rows.csv --out run");
    desk.text("export run --client s0 --out own.safetensors");
    let said = desk.text("inspect own.safetensors").replace('\n', " ");
    assert!(
        ["5 people or more", "not a proof", "names of categories"].iter().all(|words| said.contains(words)),
        "{said}"
    );
    for file in ["knn.safetensors", "knn.onnx"] {
        desk.refuses(&format!("export run --client s0 --detector knn --out {file}"), &["`knn`", "--allow-samples"]);
        assert!(!desk.path(file).exists());
        assert!(
            desk.text(&format!("export run --client s0 --detector knn --allow-samples --out {file}"))
                .contains("guard it")
        );
    }
    assert_eq!(desk.json("inspect knn.safetensors")["holds_samples"], true);
}

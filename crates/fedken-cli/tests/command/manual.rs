//! The examples in the README and the manual work as they are written.

use super::*;

fn page(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name)).unwrap()
}

/// The lines of each fenced block in a language.
fn blocks(name: &str, language: &str) -> Vec<String> {
    page(name)
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language))
        .map(String::from)
        .collect()
}

#[test]
fn every_fedken_command_runs() {
    for (page, fewest) in [("README.md", 4), ("docs/tutorial.md", 6), ("docs/runs.md", 6), ("docs/comparing.md", 1)] {
        let (desk, text) = (Desk::new().with_hub(), blocks(page, "sh").concat());
        desk.rename("blank", "new-photos");
        let commands: Vec<&str> =
            text.lines().filter_map(|line| line.strip_prefix("fedken ")?.split('#').next()).collect();
        assert!(commands.len() >= fewest, "{page}");
        for (verb, rest) in commands.iter().filter_map(|command| command.split_once(' ')) {
            let quick = if ["inspect", "train", "compare"].contains(&verb) { QUICK } else { "" };
            let quick = if rest.contains("--pretrained") { "" } else { quick };
            assert!(!desk.text(&format!("{verb} {quick} {rest}")).is_empty());
        }
    }
}

#[test]
fn every_file_of_settings_runs() {
    let desk = Desk::new().with_hub();
    desk.write("settings.toml", &blocks("docs/configuration.md", "toml")[0]);
    assert!(desk.train("settings.toml", "")["unknown"]["msp"]["holdout"]["auroc"].is_number());
    desk.write("short.toml", &blocks("docs/configuration.md", "toml")[1]);
    assert_eq!(desk.json("inspect short.toml --set data.path=sites --set data.image_size=8")["algorithm"], "fed-co2");
    desk.write("weights.toml", &blocks("docs/pretrained.md", "toml")[0]);
    assert_eq!(desk.json(&format!("inspect weights.toml --set data.path=sites {QUICK}"))["frozen_body"], true);
    desk.write("rows.toml", &blocks("docs/comparing.md", "toml")[0]);
    assert_eq!(items(&desk.json(&format!("compare rows.toml {QUICK} --out table"))["rows"]).len(), 3);
}

#[test]
fn the_table_is_read() {
    let desk = Desk::empty();
    desk.write("table.csv", &blocks("docs/tables.md", "csv")[0]);
    let found = desk.json("inspect table.csv");
    assert_eq!(found["numeric_columns"], serde_json::json!(["weight", "width"]));
}

#[test]
fn the_protections_are_set() {
    let (desk, row) = (Desk::empty(), |row: usize| format!("s{},{},{row}\n", row % 3, ["disease", "healthy"][row % 2]));
    desk.write("sites.csv", format!("site,label,x\n{}", (0..120).map(row).collect::<String>()));
    desk.write("private.toml", &blocks("docs/privacy.md", "toml")[0]);
    let privacy = &desk.json("train private.toml --out run")["privacy"];
    assert!(privacy["secure_sum"] == true && privacy["epsilon"] == 3.0);
}

#[test]
fn every_comparison_of_the_papers_is_accepted() {
    let (desk, page) = (Desk::empty(), page("docs/comparing.md"));
    let lines = page.split("## The papers' rows").nth(1).unwrap().lines().take_while(|line| !line.starts_with("## "));
    let flags: Vec<&str> = lines.flat_map(|line| line.split('`')).filter(|part| part.starts_with("--")).collect();
    assert!(flags.len() >= 10);
    for flags in flags {
        // Settings are checked before data is looked for.
        desk.refuses(&format!("compare preset:fed-co2/cifar10-classes {flags} --out table"), &["fedken fetch cifar10"]);
    }
}

//! The examples in the README and the manual work as they are written.

use super::*;

/// The lines of each fenced block in a language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(page)).unwrap();
    text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).map(String::from).collect()
}

#[test]
fn every_fedken_command_runs() {
    for (page, fewest) in [("README.md", 8), ("docs/tutorial.md", 6), ("docs/runs.md", 4), ("docs/comparing.md", 1)] {
        let (desk, text) = (Desk::new().with_hub(), blocks(page, "sh").concat());
        desk.rename("blank", "new-photos");
        let commands: Vec<&str> =
            text.lines().filter_map(|line| line.strip_prefix("fedken ")?.split('#').next()).collect();
        assert!(commands.len() >= fewest, "{page}");
        for (verb, rest) in commands.iter().filter_map(|command| command.split_once(' ')) {
            let quick = if ["inspect", "train", "compare"].contains(&verb) { QUICK } else { "" };
            assert!(!desk.text(&format!("{verb} {quick} {rest}")).is_empty());
        }
    }
}

#[test]
fn every_file_of_settings_runs() {
    let desk = Desk::new();
    desk.write("settings.toml", &blocks("docs/configuration.md", "toml")[0]);
    assert!(desk.train("settings.toml", "")["unknown"]["msp"]["holdout"]["auroc"].is_number());
    desk.write("rows.toml", &blocks("docs/comparing.md", "toml")[0]);
    assert_eq!(items(&desk.json(&format!("compare rows.toml {QUICK} --out table"))["rows"]).len(), 3);
}

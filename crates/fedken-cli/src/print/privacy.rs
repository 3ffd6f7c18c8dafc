//! A run's guarantee, in words.

use fedken::Guarantee;

const WIDTH: usize = 110;

fn bullet(sentence: &str) -> String {
    textwrap::fill(sentence, textwrap::Options::new(WIDTH).initial_indent("- ").subsequent_indent("  ")) + "\n"
}

pub fn guarantee(privacy: &Guarantee) -> String {
    let [covered, not_covered] = [&privacy.covered, &privacy.not_covered]
        .map(|all| all.iter().map(|sentence| bullet(sentence)).collect::<String>());
    format!("\nWhat is protected:\n{covered}What is not covered:\n{not_covered}")
}

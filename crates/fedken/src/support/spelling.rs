//! Deciding whether two spellings are certainly the same name.

use super::text::folded;

/// A key that is equal for names that differ only in case, spacing or a closing period, and for equal numbers.
pub fn key(name: &str) -> String {
    // In a genotype, such as `Aa`, the case is all that tells one from another.
    if matches!(name.trim().as_bytes(), [first, second] if first.is_ascii_alphabetic() && first.eq_ignore_ascii_case(second))
    {
        return name.trim().to_owned();
    }
    let name = folded(name);
    let bare = name.strip_suffix('.').filter(|bare| !bare.is_empty() && !bare.ends_with('.')).unwrap_or(&name);
    plain_number(bare).unwrap_or_else(|| bare.to_owned())
}

/// A decimal number in its shortest form. The digits are handled as text, since a float would merge long numbers.
pub fn plain_number(text: &str) -> Option<String> {
    let (sign, rest) = text.strip_prefix(['-', '−']).map_or(("", text), |rest| ("-", rest));
    // Without its sign, an exponent may as well be part of a name, such as 2E1.
    let (rest, shift) = match rest.split_once(['e', 'E']) {
        Some((rest, power)) if power.starts_with(['+', '-']) => (rest, isize::from(power.parse::<i8>().ok()?)),
        _ => (rest, 0),
    };
    let (whole, decimals) = rest.split_once(['.', ',']).unwrap_or((rest, ""));
    let digits = format!("{whole}{decimals}");
    let may_be_thousands = rest.contains(',') && decimals.len() == 3;
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) || may_be_thousands {
        return None;
    }
    let room = "0".repeat(shift.unsigned_abs());
    let padded = format!("{room}{digits}{room}");
    let (whole, decimals) = padded.split_at((room.len() + whole.len()).saturating_add_signed(shift));
    Some(match (whole.trim_start_matches('0'), decimals.trim_end_matches('0')) {
        ("", "") => "0".to_owned(),
        (whole, "") => format!("{sign}{whole}"),
        (whole, decimals) => format!("{sign}{whole:0>1}.{decimals}"),
    })
}

/// Decodes a name. Bytes that are not UTF-8 are escaped as `\xe4`, so that two such names never become one.
pub fn from_bytes(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_names_have_one_key_and_others_do_not() {
        let kinds: [&[&str]; 13] = [
            &["1", "01", "1.0", "1.", "1,00", "1.000000000000000000e+00"],
            &["100000", "1e+05"],
            &["-0.05", "-.050", "−5E-02"],
            &["0", "-0.0"],
            &["<=50K", " <=50k. "],
            &["9007199254740992"],
            &["9007199254740993"],
            &["1,000"],
            &["2E1"],
            &["20"],
            &["Aa"],
            &["AA"],
            &["aa"],
        ];
        let names = || kinds.iter().enumerate().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name)));
        for ((kind, name), (other_kind, other)) in names().flat_map(|one| names().map(move |other| (one, other))) {
            assert_eq!(key(name) == key(other), kind == other_kind, "{name} and {other}");
        }
        assert_eq!(from_bytes(b"B\xe4r"), "B\\xe4r");
    }
}

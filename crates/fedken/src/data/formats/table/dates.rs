//! Dates as people write them, and the numbers that they become.

use jiff::civil::{Date, DateTime, Time};

use crate::data::DatePart;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// What a cell is if the day comes first, and if the month does. A time zone is passed over, so the clock is as written.
pub fn readings(cell: &str) -> [Option<DateTime>; 2] {
    let read = |day_first| {
        let is_gap = |character: char| character == ' ' || character == 'T';
        let start = cell.find(':').map_or(Some(cell.len()), |colon| cell[..colon].rfind(is_gap))?;
        let time = if start == cell.len() { Time::midnight() } else { time(&cell[start + 1..])? };
        Some(date(cell[..start].trim_end_matches([',', ' ']), day_first)?.to_datetime(time))
    };
    if (6..=40).contains(&cell.len()) { [true, false].map(read) } else { [None; 2] }
}

fn time(text: &str) -> Option<Time> {
    let text = text.to_ascii_uppercase().replace(' ', "");
    let clock = text.split(['+', '-', 'Z', 'U']).next()?;
    ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p"].into_iter().find_map(|format| Time::strptime(format, clock).ok())
}

fn date(text: &str, day_first: bool) -> Option<Date> {
    let runs = text.as_bytes().chunk_by(|a, b| {
        a.is_ascii_digit() == b.is_ascii_digit() && a.is_ascii_alphabetic() == b.is_ascii_alphabetic()
    });
    let (fields, gaps): (Vec<&[u8]>, Vec<&[u8]>) = runs.partition(|run| run[0].is_ascii_alphanumeric());
    let [first, second, third] =
        <[&[u8]; 3]>::try_from(fields).ok()?.map(|field| str::from_utf8(field).unwrap_or_default());
    let named = |field: &str| {
        let index = MONTHS.iter().position(|month| field.len() >= 3 && month.starts_with(&field.to_lowercase()))?;
        Some(index as i8 + 1)
    };
    // With dots the day always comes first, and 1.2.10 is a version.
    let has_dots = gaps == [b".", b"."];
    let is_numeric = (has_dots && text.len() >= 8) || gaps == [b"/", b"/"] || gaps == [b"-", b"-"];
    let (year, month, day) = match (named(first), named(second)) {
        (Some(month), _) => (third, month, second),
        (_, Some(month)) if first.len() == 4 => (first, month, third),
        (_, Some(month)) => (third, month, first),
        _ if !is_numeric => return None,
        _ if first.len() == 4 => (first, second.parse().ok()?, third),
        _ if day_first || has_dots => (third, second.parse().ok()?, first),
        _ => (third, first.parse().ok()?, second),
    };
    let year = match (year.len(), year.parse::<i16>().ok()?) {
        (4, year) => year,
        (2, year) => year + if year < 69 { 2000 } else { 1900 },
        _ => return None,
    };
    Date::new(year, month, day.parse().ok()?).ok()
}

/// A part of a date as a number, or without a part, the days since 1970.
pub fn number(time: DateTime, part: Option<DatePart>) -> f64 {
    match part {
        None => time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs() as f64 / 86_400.0,
        Some(DatePart::Month) => time.month().into(),
        Some(DatePart::Weekday) => time.weekday().to_monday_one_offset().into(),
        Some(DatePart::Hour) => f64::from(time.hour()) + f64::from(time.minute()) / 60.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_value_in_each_order() {
        let (fifth, third) = ("2024-03-05T00:00:00", "2024-05-03T00:00:00");
        let cases = [
            ("2024-03-05", [fifth; 2]),
            ("5.3.2024", [fifth; 2]),
            ("05MAR2024", [fifth; 2]),
            ("March 5, 2024", [fifth; 2]),
            ("05-Mar-24", [fifth; 2]),
            ("5/3/24", [fifth, third]),
            ("13/3/1999 7:30 PM", ["1999-03-13T19:30:00", ""]),
            ("2024-03-05T18:00:01.000-05:00", ["2024-03-05T18:00:01"; 2]),
            ("2024-03-05 18:00:01.000 +00:00", ["2024-03-05T18:00:01"; 2]),
            ("1.2.10", [""; 2]),
            ("2024-02-30", [""; 2]),
            ("120/80 mm", [""; 2]),
            ("08:30:00", [""; 2]),
        ];
        for (cell, expected) in cases {
            let found = readings(cell).map(|time| time.map(|time| time.to_string()).unwrap_or_default());
            assert_eq!(found, expected, "{cell}");
        }
        // By Python's datetime.
        let (time, parts) = (readings("2024-03-05 18:00")[0].unwrap(), DatePart::ALL.map(|(part, _)| Some(part)));
        assert_eq!((number(time, None), parts.map(|part| number(time, part))), (19_787.75, [3.0, 2.0, 18.0]));
    }
}

//! What a column's name says about whether it holds times.

use crate::TimeColumns;

/// Words that make a name a time's whatever else it holds.
const CERTAIN: [&str; 6] = ["timestamp", "datetime", "epoch", "unix", "unixtime", "zeitstempel"];
/// Words that do so only among qualifiers: `response_time` is a duration.
const LIKELY: [&str; 13] =
    ["time", "date", "ts", "utc", "when", "zeit", "uhrzeit", "datum", "tijd", "heure", "fecha", "hora", "horodatage"];
const QUALIFIERS: [&str; 16] = [
    "local",
    "gmt",
    "stamp",
    "and",
    "of",
    "day",
    "s",
    "ms",
    "us",
    "ns",
    "sample",
    "reading",
    "measurement",
    "event",
    "log",
    "iso",
];

/// Whether a name such as `Time (UTC)`, `eventTime` or `created_at` promises times.
pub fn is_time_name(name: &str) -> bool {
    let words = words(name);
    let among = |list: &[&str], word: &String| list.contains(&word.as_str());
    words.iter().any(|word| among(&CERTAIN, word))
        || (words.len() == 2 && words[1] == "at")
        || (words.iter().any(|word| among(&LIKELY, word))
            && words.iter().all(|word| among(&LIKELY, word) || among(&QUALIFIERS, word)))
}

/// Whether a name promises the time of day that a column of bare dates lacks.
pub fn is_clock_name(name: &str) -> bool {
    is_time_name(name) || matches!(words(name).as_slice(), [word] if ["hour", "hr", "hhmm"].contains(&word.as_str()))
}

/// Whether `--time` names this column, alone or in a pair.
pub fn is_named(name: &str, time: &TimeColumns) -> bool {
    let TimeColumns::Named(given) = time else { return false };
    same_name(name, given) || splits(given).any(|(date, clock)| same_name(name, date) || same_name(name, clock))
}

/// Every way to read `given` as `DATE+TIME`.
pub fn splits(given: &str) -> impl Iterator<Item = (&str, &str)> {
    given.match_indices('+').map(|(at, _)| (&given[..at], &given[at + 1..]))
}

pub fn same_name(a: &str, b: &str) -> bool {
    a.trim().chars().flat_map(char::to_lowercase).eq(b.trim().chars().flat_map(char::to_lowercase))
}

/// The lower-case words of a name, up to any unit in brackets.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars().take_while(|c| !matches!(c, '(' | '[')).take(100) {
        if after_lower && c.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

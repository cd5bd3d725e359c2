//! What was done to each value, and whether a get can be true. No I/O.
//!
//! Values are numbered, and several share a key. Only one change to a value is under way at a time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const VALUES_PER_KEY: u64 = 8;

#[derive(Default)]
pub struct Slots {
    /// For each value, the changes that were not refused, in order.
    changes: BTreeMap<u64, Vec<Change>>,
    pub counts: Counts,
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Counts {
    pub puts: u64,
    pub renewals: u64,
    pub removals: u64,
    pub refused: u64,
    pub in_doubt: u64,
    pub gets: u64,
}

struct Change {
    /// When the value may then expire. A removal has none.
    expires_ms: Option<RangeInclusive<i64>>,
    is_accepted: bool,
}

pub enum Outcome {
    /// With the expiry of a put.
    Accepted(Option<i64>),
    Refused,
    InDoubt,
}

/// For each value that had any, which of its changes was the last to be accepted when a get began.
pub struct Before(BTreeMap<u64, usize>);

pub fn key_of(value: u64) -> u64 {
    value / VALUES_PER_KEY
}

impl Slots {
    pub fn key_count(&self) -> u64 {
        self.changes.keys().last().map_or(0, |value| key_of(*value) + 1)
    }

    /// A put says when it expires at the earliest.
    pub fn begin(&mut self, value: u64, expires_ms: Option<i64>) {
        let expires_ms = expires_ms.map(|earliest_ms| earliest_ms..=i64::MAX);
        self.changes.entry(value).or_default().push(Change { expires_ms, is_accepted: false });
    }

    pub fn end(&mut self, value: u64, outcome: Outcome) {
        let (changes, counts) = (self.changes.get_mut(&value).unwrap(), &mut self.counts);
        match outcome {
            Outcome::Accepted(expires_ms) => {
                *changes.last_mut().unwrap() = Change { expires_ms: expires_ms.map(|ms| ms..=ms), is_accepted: true };
                match expires_ms {
                    None => counts.removals += 1,
                    Some(_) if changes.len() == 1 => counts.puts += 1,
                    Some(_) => counts.renewals += 1,
                }
            }
            Outcome::Refused => (_, counts.refused) = (changes.pop(), counts.refused + 1),
            Outcome::InDoubt => counts.in_doubt += 1,
        }
    }

    pub fn before_get(&self, key: u64) -> Before {
        let last = |(value, changes): (&u64, &Vec<Change>)| {
            Some((*value, changes.iter().rposition(|change| change.is_accepted)?))
        };
        Before(self.changes.range(key * VALUES_PER_KEY..(key + 1) * VALUES_PER_KEY).filter_map(last).collect())
    }

    /// What is wrong with a get that ended at `now_ms`. It showed these values, each with its expiry.
    pub fn check_get(&mut self, key: u64, before: &Before, shown: &[(String, i64)], now_ms: i64) -> Vec<String> {
        self.counts.gets += 1;
        let wrong = shown.iter().filter_map(|(text, expires_ms)| self.check_shown(key, before, text, *expires_ms));
        let missing = before.0.keys().filter(|value| shown.iter().all(|(text, _)| *text != value.to_string()));
        wrong.chain(missing.filter_map(|value| self.check_missing(*value, before, now_ms))).collect()
    }

    /// What is wrong with not finding a value.
    pub fn check_missing(&self, value: u64, before: &Before, now_ms: i64) -> Option<String> {
        let is_gone = |change: &Change| change.expires_ms.as_ref().is_none_or(|ms| *ms.start() <= now_ms);
        let since = &self.changes[&value][*before.0.get(&value)?..];
        (!since.iter().any(is_gone)).then(|| format!("an accepted value is missing: {value}"))
    }

    fn check_shown(&self, key: u64, before: &Before, text: &str, expires_ms: i64) -> Option<String> {
        let value = text.parse().ok().filter(|value| key_of(*value) == key);
        let changes = value.and_then(|value| self.changes.get(&value)).map_or(&[][..], Vec::as_slice);
        let (old, since) = changes.split_at(value.and_then(|value| before.0.get(&value)).copied().unwrap_or(0));
        let is_it = |change: &Change| change.expires_ms.as_ref().is_some_and(|ms| ms.contains(&expires_ms));
        let kind = match old.iter().any(is_it) {
            _ if since.iter().any(is_it) => return None,
            true if since[0].expires_ms.is_none() => "a removed value returns",
            true => "a renewal is lost",
            false => "a value that nobody put",
        };
        Some(format!("{kind}: {text} under key {key}, until {expires_ms}"))
    }
}

#[test]
fn each_wrong_get_is_named() {
    use Outcome::*;
    // A value is put until 100, and changed once more. A get at 50 then shows it with an expiry, or not at all.
    let cases = [
        (Some(200), Accepted(Some(200)), Some(200), None),
        (Some(200), Accepted(Some(200)), Some(100), Some("a renewal is lost")),
        (Some(200), Accepted(Some(200)), None, Some("an accepted value is missing")),
        (Some(40), Accepted(Some(40)), None, None),
        (Some(200), Refused, Some(200), Some("a value that nobody put")),
        (Some(200), InDoubt, Some(200), None),
        (Some(200), InDoubt, Some(100), None),
        (Some(200), InDoubt, None, Some("an accepted value is missing")),
        (None, Accepted(None), Some(100), Some("a removed value returns")),
        (None, Accepted(None), None, None),
        (None, InDoubt, None, None),
        (None, Refused, None, Some("an accepted value is missing")),
    ];
    for (at, (change, outcome, shown, kind)) in cases.into_iter().enumerate() {
        let mut slots = Slots::default();
        for (change, outcome) in [(Some(100), Accepted(Some(100))), (change, outcome)] {
            slots.begin(1, change);
            slots.end(1, outcome);
        }
        let shown = Vec::from_iter(shown.map(|expires_ms| ("1".to_owned(), expires_ms)));
        let wrong = slots.check_get(0, &slots.before_get(0), &shown, 50);
        assert_eq!(wrong.first().and_then(|violation| violation.split(':').next()), kind, "case {at}");
    }
}

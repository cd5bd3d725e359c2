//! What clients were told, and whether it can all be true. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use super::slots::Slots;

#[derive(Default)]
pub struct History {
    logs: HashMap<&'static str, Seen>,
    /// For each recipient and body, whether it was accepted, and how often it was shown.
    mail: HashMap<(&'static str, String), (bool, u32)>,
    /// The name and the body of each message that was accepted, in order.
    pub sent_mail: Vec<(&'static str, String)>,
    pub slots: Slots,
    pub removed_users: Vec<String>,
    pub violations: Vec<String>,
    /// What last kept each client waiting, and when.
    pub last_errors: BTreeMap<String, (Instant, String)>,
}

#[derive(Default)]
struct Seen {
    /// Each value, and whether a writer was told of it.
    values: BTreeMap<u64, (String, bool)>,
    numbers: HashMap<String, u64>,
    acknowledged: u64,
    /// How far each follower has come.
    followers: HashMap<&'static str, u64>,
}

impl History {
    pub fn acknowledge(&mut self, log: &'static str, n: u64, value: &str) {
        self.see(log, n, value);
        let seen = self.logs.entry(log).or_default();
        seen.values.entry(n).and_modify(|(_, is_acknowledged)| *is_acknowledged = true);
        seen.acknowledged = seen.acknowledged.max(n);
    }

    pub fn see(&mut self, log: &'static str, n: u64, value: &str) {
        let seen = self.logs.entry(log).or_default();
        let (known, _) = seen.values.entry(n).or_insert_with(|| (value.to_owned(), false));
        if known != value {
            self.violations.push(format!("two values at one number: {log} {n} is {known} and {value}"));
        }
        let first = *seen.numbers.entry(value.to_owned()).or_insert(n);
        if first != n {
            self.violations.push(format!("a duplicate: {value} is both {first} and {n} of {log}"));
        }
    }

    pub fn follow(&mut self, log: &'static str, follower: &'static str, n: u64, value: &str) {
        self.see(log, n, value);
        let last = self.logs.entry(log).or_default().followers.insert(follower, n).unwrap_or(0);
        if n != last + 1 {
            self.violations.push(format!("a gap: {follower} got {n} of {log} after {last}"));
        }
    }

    pub fn acknowledged(&self, log: &str) -> u64 {
        self.logs.get(log).map_or(0, |seen| seen.acknowledged)
    }

    /// The newest record that anyone was told of.
    pub fn newest(&self, log: &str) -> u64 {
        self.logs.get(log).and_then(|seen| seen.values.keys().last().copied()).unwrap_or(0)
    }

    pub fn followed(&self, log: &str, follower: &str) -> u64 {
        self.logs.get(log).and_then(|seen| seen.followers.get(follower).copied()).unwrap_or(0)
    }

    /// `size` is the log's, by a read that began when `newest` had been told.
    pub fn check_size(&mut self, log: &'static str, newest: u64, size: u64) {
        let lost = self.logs.entry(log).or_default().values.range(size + 1..).take_while(|(n, _)| **n <= newest);
        match lost.max_by_key(|(_, (_, is_acknowledged))| *is_acknowledged) {
            Some((n, (_, true))) => self.violations.push(format!("an acknowledged record is lost: {log} {n}")),
            Some((n, _)) => self.violations.push(format!("a record that was read is taken back: {log} {n}")),
            None => {}
        }
    }

    /// Checks all of a log. A lone writer's values are the numbers from 1, and none may be missing.
    pub fn check_whole(&mut self, log: &'static str, newest: u64, values: &[String], has_one_writer: bool) {
        self.check_size(log, newest, values.len() as u64);
        (1..).zip(values).for_each(|(n, value)| self.see(log, n, value));
        let is_misplaced = |(n, value): &(u64, &String)| has_one_writer && !value.ends_with(&format!(" {n}"));
        if let Some((n, value)) = (1..).zip(values).find(is_misplaced) {
            self.violations.push(format!("a gap: {log} {n} is {value}"));
        }
    }

    pub fn accept_mail(&mut self, to: &'static str, body: &str) {
        self.mail.entry((to, body.to_owned())).or_default().0 = true;
    }

    pub fn show_mail(&mut self, to: &'static str, body: &str) {
        let (_, count) = self.mail.entry((to, body.to_owned())).or_default();
        *count += 1;
        if *count > 1 {
            self.violations.push(format!("a message is doubled: {to} got {body} again"));
        }
    }

    /// How many messages were accepted for a recipient, and how many they were shown.
    pub fn mail_counts(&self, to: &str) -> (usize, usize) {
        let own = || self.mail.iter().filter(|((recipient, _), _)| *recipient == to).map(|(_, state)| state);
        (own().filter(|(is_accepted, _)| *is_accepted).count(), own().filter(|(_, count)| *count > 0).count())
    }

    /// For when no server holds mail any more.
    pub fn check_all_mail(&mut self) {
        for ((to, body), state) in &self.mail {
            match state {
                (true, 0) => self.violations.push(format!("an accepted message is lost: {body} to {to}")),
                (false, _) => self.violations.push(format!("a message is astray: {to} got {body}")),
                _ => {}
            }
        }
    }

    /// The kinds of what has gone wrong.
    pub fn kinds(&self) -> HashSet<&str> {
        self.violations.iter().filter_map(|violation| violation.split(':').next()).collect()
    }
}

#[test]
fn each_kind_of_violation_is_named() {
    type Event = fn(&mut History);
    let cases: [(Event, &[&str]); 10] = [
        (|history| (0..2).for_each(|_| history.show_mail("u", "m")), &["a message is doubled"]),
        (|history| (history.accept_mail("u", "m"), history.check_all_mail()).1, &["an accepted message is lost"]),
        (|history| (history.show_mail("u", "m"), history.check_all_mail()).1, &["a message is astray"]),
        (|history| history.check_whole("a", 2, &["w 1".into(), "w 2".into()], true), &[]),
        (|history| history.see("a", 1, "other"), &["two values at one number"]),
        (|history| history.see("a", 3, "w 1"), &["a duplicate"]),
        (|history| history.follow("a", "f", 2, "w 2"), &["a gap"]),
        (|history| history.check_whole("a", 2, &["w 1".into(), "w 2".into(), "w 4".into()], true), &["a gap"]),
        (|history| history.check_size("a", 2, 0), &["an acknowledged record is lost"]),
        (|history| history.check_size("a", 2, 1), &["a record that was read is taken back"]),
    ];
    for (event, kinds) in cases {
        let mut history = History::default();
        history.acknowledge("a", 1, "w 1");
        history.see("a", 2, "w 2");
        event(&mut history);
        assert_eq!(history.kinds(), kinds.iter().copied().collect());
    }
}

//! The windows that are open. Each record goes into exactly one result, whether or not its number is taken. No I/O.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::result::{Coverage, Run, Summary, Tally};

/// The runs of one result, which must fit a record.
const MAX_RUNS: usize = 10_000;
const LEAST_RUNS_EACH: usize = 4;

pub(super) struct Windows {
    field: String,
    every_ns: i64,
    /// All windows before this one are closed. Window `w` starts at `w * every_ns`.
    first_open: i64,
    /// By window and source.
    parts: BTreeMap<(i64, usize), Part>,
    /// What was left out while its source had no open window, for the next result.
    strays: BTreeMap<usize, Part>,
    sources: Vec<Source>,
    /// How many of them are not gone.
    present: usize,
    runs: usize,
}

struct Source {
    log: String,
    id: String,
    /// The window of its last record, if that is known.
    window: Option<i64>,
    is_gone: bool,
}

#[derive(Default)]
struct Part {
    runs: Vec<Run>,
    tally: Tally,
    numbers: Numbers,
}

struct Numbers {
    min: f64,
    max: f64,
    sum: f64,
    /// What rounding has taken from the sum (Neumaier).
    lost: f64,
}

impl Windows {
    /// The windows that end by `closed_until` have had their results.
    pub(super) fn new(field: String, every_ns: i64, closed_until: Option<Timestamp>) -> Self {
        let first_open =
            closed_until.map_or(i64::MIN / every_ns, |end| (end.as_nanosecond() / i128::from(every_ns)) as i64);
        Self {
            field,
            every_ns,
            first_open,
            parts: BTreeMap::new(),
            strays: BTreeMap::new(),
            sources: Vec::new(),
            present: 0,
            runs: 0,
        }
    }

    /// Returns the number by which the source goes.
    pub(super) fn add_source(&mut self, log: String, id: String) -> usize {
        self.sources.push(Source { log, id, window: None, is_gone: false });
        self.present += 1;
        self.sources.len() - 1
    }

    /// One that is gone does not count as silent.
    pub(super) fn set_gone(&mut self, source: usize, is_gone: bool) {
        let was_gone = std::mem::replace(&mut self.sources[source].is_gone, is_gone);
        self.present = self.present + usize::from(was_gone) - usize::from(is_gone);
    }

    /// A measure of the memory that is held.
    pub(super) fn runs(&self) -> usize {
        self.runs
    }

    /// Takes record `n` of a source, and says what became of it. Each source's come in order.
    pub(super) fn add(&mut self, source: usize, n: u64, time_ns: i64, value: Option<f64>) -> Tally {
        let (window, max_runs) =
            (time_ns.div_euclid(self.every_ns), (MAX_RUNS / self.present.max(1)).max(LEAST_RUNS_EACH));
        let part = (window >= self.first_open).then(|| self.parts.entry((window, source)).or_default());
        let Some(part) = part.filter(|part| part.runs.len() < max_runs || part.is_continued_by(n)) else {
            return self.leave_out(source, (n, n), Tally { late: 1, ..Tally::default() });
        };
        let tally = Tally { count: value.is_some().into(), non_numeric: value.is_none().into(), ..Tally::default() };
        value.into_iter().for_each(|value| part.numbers.add(value, value, value));
        self.runs += part.cover((n, n), &tally);
        self.sources[source].window = Some(window);
        tally
    }

    /// Counts records that belong to no open window with the source's record before them, or else in the next result.
    pub(super) fn leave_out(&mut self, source: usize, run: Run, tally: Tally) -> Tally {
        let before = self.sources[source].window.and_then(|window| self.parts.get_mut(&(window, source)));
        let part =
            before.filter(|part| part.is_continued_by(run.0)).unwrap_or_else(|| self.strays.entry(source).or_default());
        self.runs += part.cover(run, &tally);
        tally
    }

    /// The result of the oldest window that has any record, if that ends by `time_ns`.
    pub(super) fn close_oldest(&mut self, time_ns: i64) -> Option<Summary> {
        let window = self.parts.first_key_value()?.0.0;
        if window >= time_ns.div_euclid(self.every_ns) {
            return None;
        }
        let (mut parts, mut silent) = (std::mem::take(&mut self.strays), self.present);
        self.runs -= parts.values().map(|part| part.runs.len()).sum::<usize>();
        while let Some(entry) = self.parts.first_entry().filter(|entry| entry.key().0 == window) {
            let ((_, source), mut part) = entry.remove_entry();
            self.runs -= part.runs.len();
            silent -= usize::from(!self.sources[source].is_gone);
            if let Some(strays) = parts.remove(&source) {
                part.tally.add(&strays.tally);
                let mut runs = [strays.runs, std::mem::take(&mut part.runs)].concat();
                runs.sort_unstable();
                runs.into_iter().for_each(|run| _ = part.cover(run, &Tally::default()));
            }
            parts.insert(source, part);
        }
        self.first_open = window + 1;
        Some(self.summarise(window, parts, silent as u64))
    }

    /// What no result accounts for yet.
    pub(super) fn pending(&self) -> Tally {
        let mut all = Tally::default();
        self.parts.values().chain(self.strays.values()).for_each(|part| all.add(&part.tally));
        all
    }

    fn summarise(&self, window: i64, parts: BTreeMap<usize, Part>, silent: u64) -> Summary {
        let (mut numbers, mut tally, mut sources) = (Numbers::default(), Tally::default(), Vec::new());
        for (source, Part { runs, tally: own, numbers: Numbers { min, max, sum, lost } }) in parts {
            numbers.add(min, max, sum);
            numbers.lost += lost;
            tally.add(&own);
            let Source { log, id, .. } = &self.sources[source];
            sources.push(Coverage { log: log.clone(), id: id.clone(), records: runs, tally: own });
        }
        let (start, sum) =
            (Timestamp::UNIX_EPOCH + SignedDuration::from_nanos(window * self.every_ns), numbers.sum + numbers.lost);
        let if_any = |value: f64| (tally.count > 0).then_some(value);
        Summary {
            start,
            end: start + SignedDuration::from_nanos(self.every_ns),
            field: self.field.clone(),
            min: if_any(numbers.min),
            max: if_any(numbers.max),
            // Rounding must not put it outside the others.
            mean: if_any((sum / tally.count as f64).max(numbers.min).min(numbers.max)),
            sum,
            tally,
            silent,
            sources,
        }
    }
}

impl Part {
    fn is_continued_by(&self, n: u64) -> bool {
        self.runs.last().is_some_and(|(_, last)| last + 1 == n)
    }

    /// Returns how many runs that adds.
    fn cover(&mut self, run: Run, tally: &Tally) -> usize {
        self.tally.add(tally);
        match self.runs.last_mut().filter(|(_, last)| last + 1 == run.0) {
            Some((_, last)) => *last = run.1,
            None => {
                // Nearly all have one run, and would be given room for four.
                self.runs.reserve_exact(usize::from(self.runs.is_empty()));
                self.runs.push(run);
                return 1;
            }
        }
        0
    }
}

impl Default for Numbers {
    fn default() -> Self {
        Self { min: f64::INFINITY, max: f64::NEG_INFINITY, sum: 0.0, lost: 0.0 }
    }
}

impl Numbers {
    fn add(&mut self, min: f64, max: f64, more: f64) {
        let sum = self.sum + more;
        self.lost += if self.sum.abs() >= more.abs() { (self.sum - sum) + more } else { (more - sum) + self.sum };
        (self.min, self.max, self.sum) = (self.min.min(min), self.max.max(max), sum);
    }
}

#[cfg(test)]
mod tests {
    use super::super::done::Done;
    use super::*;

    const EVERY: i64 = 10;

    /// Times wander, jump and go back. Windows are closed, and all is forgotten but the results, at random.
    #[test]
    fn each_record_is_in_one_result_across_restarts() {
        vinelog_testkit::for_seeds(200, |random| {
            let mut logs = vec![Vec::<(i64, Option<f64>)>::new(); random.usize(1..4)];
            for log in &mut logs {
                let mut time = random.i64(-50..50);
                for _ in 0..random.usize(..80) {
                    time += if random.u8(..10) == 0 { random.i64(-40..40) } else { random.i64(0..4) };
                    log.push((time, (random.u8(..8) > 0).then(|| random.i32(-99..99).into())));
                }
                log.push((100_000, Some(1.0)));
            }
            let (mut done, mut results) = (Done::default(), Vec::<Summary>::new());
            for is_last in [false, false, true] {
                let mut windows = Windows::new("v".into(), EVERY, done.last.as_ref().map(|last| last.2));
                let mut reads: Vec<_> = (0..logs.len()).map(|at| (1, done.of(&at.to_string()))).collect();
                (0..logs.len()).for_each(|at| _ = windows.add_source(at.to_string(), at.to_string()));
                let steps = if is_last { 3000 } else { random.usize(..150) };
                for step in 1..=steps {
                    let source = random.usize(..logs.len());
                    let n = reads[source].1.next_free(reads[source].0);
                    if let Some((time, value)) = logs[source].get(n as usize - 1) {
                        windows.add(source, n, *time, *value);
                        reads[source].0 = n + 1;
                    }
                    let limit = if step == 3000 { i64::MAX } else { step as i64 / 2 - random.i64(0..60) };
                    while let Some(summary) = windows.close_oldest(limit) {
                        done.add(serde_json::from_str(&serde_json::to_string(&summary).unwrap()).unwrap());
                        results.push(summary);
                    }
                }
                assert!(!is_last || windows.runs() == 0);
            }
            assert!(results.is_sorted_by(|a, b| a.end <= b.start));
            let mut covered = vec![Vec::new(); logs.len()];
            for result in &results {
                let (span, mut values) = (result.start.as_nanosecond()..result.end.as_nanosecond(), Vec::new());
                for source in &result.sources {
                    let at: usize = source.id.parse().unwrap();
                    let numbers: Vec<u64> = source.records.iter().flat_map(|(first, last)| *first..=*last).collect();
                    assert_eq!(source.tally.total(), numbers.len() as u64);
                    let own = numbers
                        .iter()
                        .map(|n| logs[at][*n as usize - 1])
                        .filter(|(time, _)| span.contains(&(*time).into()));
                    assert_eq!(own.clone().count() as u64, source.tally.count + source.tally.non_numeric);
                    values.extend(own.filter_map(|(_, value)| value));
                    covered[at].extend(numbers);
                }
                assert_eq!((result.tally.count, result.sum), (values.len() as u64, values.iter().sum()));
                assert_eq!(result.min, values.iter().copied().reduce(f64::min));
                assert_eq!(result.max, values.iter().copied().reduce(f64::max));
            }
            for (log, mut covered) in logs.iter().zip(covered) {
                covered.sort_unstable();
                assert_eq!(covered, (1..=log.len() as u64).collect::<Vec<_>>());
            }
        });
    }

    #[test]
    fn a_sum_loses_no_small_numbers_and_a_result_stays_small() {
        let mut windows = Windows::new("v".into(), EVERY, None);
        let source = windows.add_source("a".into(), "a".into());
        for (n, value) in (1..).zip([1e16, 1.0, 1.0, -1e16]) {
            windows.add(source, n, 0, Some(value));
        }
        assert_eq!(windows.close_oldest(EVERY).unwrap().sum, 2.0);

        (5..100_005).for_each(|n| _ = windows.add(source, n, EVERY * (1 + n as i64 % 2), Some(1.0)));
        let results: Vec<Summary> = std::iter::from_fn(|| windows.close_oldest(i64::MAX)).collect();
        assert_eq!(results.iter().map(|result| result.tally.total()).sum::<u64>(), 100_000);
        assert!(results.iter().all(|result| result.sources[0].records.len() <= MAX_RUNS));
    }
}

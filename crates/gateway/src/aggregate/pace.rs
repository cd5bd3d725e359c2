//! How far time has come for the sources together. No I/O, and no clock.

use std::time::Duration;

/// Times are in nanoseconds since 1970. Moments are durations since any fixed one, by a steady clock.
pub(super) struct Pace {
    patience: Duration,
    /// The newest time that any source is at, and the moment at which that was first seen.
    lead: Option<(i64, Duration)>,
}

/// Where one source is.
#[derive(Default)]
pub(super) struct Progress {
    /// The time of its last record that was neither late nor ahead.
    pub(super) time_ns: Option<i64>,
    /// The greatest of those times, since its clock may go back.
    newest_ns: Option<i64>,
    pub(super) has_unread: bool,
    /// The lead that it has to reach, and since when.
    goal: Option<(i64, Duration)>,
}

/// The time before which nothing more is expected.
#[derive(Debug, PartialEq)]
pub(super) struct Mark {
    pub(super) time_ns: i64,
    /// Whether it is held back for a source that has nothing unread.
    pub(super) is_waiting: bool,
}

impl Progress {
    pub(super) fn reach(&mut self, time_ns: i64) {
        (self.time_ns, self.newest_ns) = (Some(time_ns), self.newest_ns.max(Some(time_ns)));
    }

    pub(super) fn forget_goal(&mut self) {
        self.goal = None;
    }
}

impl Pace {
    /// A source that is behind the others, silent or not, is waited for during `patience`.
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, lead: None }
    }

    /// All that the sources had at the moment `now`, when this machine's clock said `wall_ns`, is read or marked unread.
    pub(super) fn mark(&mut self, sources: &mut [&mut Progress], now: Duration, wall_ns: i64) -> Mark {
        let Some(lead_ns) = sources.iter().filter_map(|source| source.newest_ns).max().or(self.lead.map(|lead| lead.0))
        else {
            return Mark { time_ns: i64::MIN, is_waiting: false };
        };
        let (_, since) = *self.lead.insert(self.lead.filter(|lead| lead.0 == lead_ns).unwrap_or((lead_ns, now)));
        // When all are silent, the newest record's clock is taken to run on.
        let time_ns = lead_ns.saturating_add((now - since).as_nanos() as i64).min(wall_ns);
        let mut mark = Mark { time_ns, is_waiting: false };
        for source in sources {
            let own_ns = source.time_ns.unwrap_or(i64::MIN);
            let goal = source.goal.filter(|(goal_ns, _)| own_ns < *goal_ns && !source.has_unread);
            let (_, since) = *source.goal.insert(goal.unwrap_or((lead_ns, now)));
            if own_ns < mark.time_ns && (source.has_unread || (own_ns < lead_ns && now - since < self.patience)) {
                mark = Mark { time_ns: own_ns, is_waiting: !source.has_unread };
            }
        }
        mark
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    /// Each step is a second of the steady clock, the times of the sources, and the mark. The patience is 10 s.
    fn check(wall: i64, steps: &[(u64, [Option<i64>; 2], i64)]) {
        let (mut pace, [mut a, mut b]) = (Pace::new(Duration::from_secs(10)), [(); 2].map(|()| Progress::default()));
        for (now, times, expected) in steps {
            for (source, time) in [&mut a, &mut b].into_iter().zip(times) {
                time.iter().for_each(|time| source.reach(time * SECOND));
            }
            let mark = pace.mark(&mut [&mut a, &mut b], Duration::from_secs(*now), (wall + *now as i64) * SECOND);
            assert_eq!(mark.time_ns, expected.saturating_mul(SECOND), "at {now}");
        }
    }

    #[test]
    fn a_silent_source_is_waited_for_once() {
        let at = |a, b| [Some(a), Some(b)];
        check(1000, &[(0, at(50, 20), 20), (9, at(90, 20), 20), (10, at(95, 20), 95), (11, at(200, 20), 200)]);
        check(1000, &[(0, [Some(50), None], i64::MIN), (10, [Some(60), None], 60)]);
    }

    #[test]
    fn a_source_that_keeps_up_is_waited_for_and_one_with_a_slow_clock_is_not() {
        let at = |a, b| [Some(a), Some(b)];
        check(1000, &[(0, at(50, 20), 20), (8, at(90, 50), 50), (16, at(130, 90), 90)]);
        check(1000, &[(0, at(1000, 1), 1), (5, at(1005, 6), 6), (10, at(1010, 11), 1010)]);
    }

    #[test]
    fn a_clock_that_is_reset_does_not_keep_its_earlier_windows_open() {
        check(1000, &[(0, [Some(900); 2], 900), (1, [Some(1); 2], 1), (11, [Some(11); 2], 911)]);
    }

    #[test]
    fn time_runs_on_in_silence_and_never_passes_this_machines() {
        check(1000, &[(0, [Some(50); 2], 50), (30, [Some(50); 2], 80)]);
        check(1000, &[(0, [Some(1200); 2], 1000), (30, [Some(1200); 2], 1030)]);
    }
}

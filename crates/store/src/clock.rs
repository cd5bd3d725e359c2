//! The clock by which records age. A wall clock that jumps must not trim anything early.
//!
//! While the server runs, it follows the monotonic clock alone. Across a restart only the wall clock can tell how
//! long the server was down; a gap that is negative or longer than a day may be a jump, and does not count.

use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};

const MAX_DOWNTIME_MS: i64 = 24 * 3600 * 1000;
const SAVE_EVERY_MS: u64 = 10 * 60 * 1000;
const JUMP_MS: u64 = 2000;
/// Where a new clock starts, so that batches from other replicas can keep their ages: some 139 years.
const FIRST_READING_MS: u64 = 1 << 42;

/// The retention clock and the wall clock, read together.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct ClockMark {
    /// The retention clock.
    pub age_ms: u64,
    /// Milliseconds since 1970.
    pub wall_ms: i64,
}

/// The retention clock of one run of the server.
#[derive(Debug, Clone, Copy)]
pub struct RetentionClock {
    start_ms: u64,
}

impl RetentionClock {
    /// Goes on from the last saved mark.
    pub fn resume(saved: Option<ClockMark>, wall_ms: i64) -> Self {
        let start_ms = saved.map_or(FIRST_READING_MS, |saved| match wall_ms.saturating_sub(saved.wall_ms) {
            downtime_ms @ 0..=MAX_DOWNTIME_MS => saved.age_ms + downtime_ms as u64,
            _ => saved.age_ms,
        });
        Self { start_ms }
    }

    /// The reading when the server has run for `uptime`.
    pub fn now_ms(&self, uptime: Duration) -> u64 {
        self.start_ms + uptime.as_millis() as u64
    }
}

impl ClockMark {
    /// Whether this reading should replace `saved`: that is old, or the wall clock has jumped since.
    pub fn outdates(&self, saved: &Self) -> bool {
        let aged_ms = self.age_ms.saturating_sub(saved.age_ms);
        aged_ms >= SAVE_EVERY_MS || self.wall_ms.saturating_sub(saved.wall_ms).abs_diff(aged_ms as i64) > JUMP_MS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR_MS: i64 = 365 * MAX_DOWNTIME_MS;
    const SAVED: ClockMark = ClockMark { age_ms: 5000, wall_ms: 50 * YEAR_MS };

    #[test]
    fn downtime_counts_and_a_jump_does_not() {
        for (gap_ms, age_ms) in [(0, 5000), (60_000, 65_000), (YEAR_MS, 5000), (-YEAR_MS, 5000)] {
            let clock = RetentionClock::resume(Some(SAVED), SAVED.wall_ms + gap_ms);
            assert_eq!(clock.now_ms(Duration::from_secs(1)), age_ms + 1000);
        }
    }

    #[test]
    fn a_jump_is_saved_at_once_so_that_a_crash_does_not_turn_it_into_downtime() {
        assert!(!ClockMark { age_ms: 6000, wall_ms: SAVED.wall_ms + 1000 }.outdates(&SAVED));
        assert!(ClockMark { age_ms: 6000, wall_ms: SAVED.wall_ms + 3_600_000 }.outdates(&SAVED));
    }
}

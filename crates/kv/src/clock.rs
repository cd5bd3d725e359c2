//! The time by which values expire and mail waits. That is the wall clock's, unless it has just jumped.

use borsh::{BorshDeserialize, BorshSerialize};

const JUMP_MS: u64 = 2000;
const DOUBTED_FOR_MS: u64 = 24 * 3600 * 1000;

/// One moment, in milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Now {
    /// By the wall clock. Puts are admitted by this.
    pub wall_ms: u64,
    /// It is at least this late, whether or not a jump was right. Whether a time has run out is judged by this.
    pub floor_ms: u64,
    /// It is no later than this. A wait starts at this, so that the end of a jump does not pass for time spent waiting.
    pub ceiling_ms: u64,
}

impl Now {
    /// By the wall clock, leaving out a jump that is still doubted.
    pub fn believed_ms(&self) -> u64 {
        if self.floor_ms < self.wall_ms { self.floor_ms } else { self.ceiling_ms }
    }
}

/// Compares the wall clock with a steady one, and believes a jump only once it has stood for a day.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct ExpiryClock {
    /// What the wall clock is believed to be ahead of the steady one.
    offset_ms: i64,
    doubt: Option<Doubt>,
}

/// A jump that is not yet believed.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
struct Doubt {
    /// On the steady clock.
    since_ms: u64,
    /// At the last reading.
    offset_ms: i64,
}

impl ExpiryClock {
    /// One that believes the wall clock.
    pub fn new(steady_ms: u64, wall_ms: u64) -> Self {
        Self { offset_ms: wall_ms as i64 - steady_ms as i64, doubt: None }
    }

    /// Reads it, given the two clocks. Slow drift is followed, if this is called now and then.
    pub fn now(&mut self, steady_ms: u64, wall_ms: u64) -> Now {
        let read = Self::new(steady_ms, wall_ms);
        // Each jump must stand for a day of its own.
        let same_jump = self.doubt.filter(|doubt| doubt.offset_ms.abs_diff(read.offset_ms) <= JUMP_MS);
        let since_ms = same_jump.map_or(steady_ms, |doubt| doubt.since_ms);
        if read.offset_ms.abs_diff(self.offset_ms) <= JUMP_MS || steady_ms.saturating_sub(since_ms) >= DOUBTED_FOR_MS {
            *self = read;
        } else {
            self.doubt = Some(Doubt { since_ms, offset_ms: read.offset_ms });
        }
        let believed_ms = steady_ms.saturating_add_signed(self.offset_ms);
        Now { wall_ms, floor_ms: wall_ms.min(believed_ms), ceiling_ms: wall_ms.max(believed_ms) }
    }

    /// Whether it should replace `saved`, so that a restart does not forget a jump or make one up.
    pub fn outdates(&self, saved: &Self) -> bool {
        let has_drifted = |new_ms: i64, old_ms| new_ms.abs_diff(old_ms) > JUMP_MS / 2;
        has_drifted(self.offset_ms, saved.offset_ms)
            || match (self.doubt, saved.doubt) {
                (Some(new), Some(old)) => new.since_ms != old.since_ms || has_drifted(new.offset_ms, old.offset_ms),
                (new, old) => new != old,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR_MS: u64 = 365 * DOUBTED_FOR_MS;
    const START_MS: u64 = 50 * YEAR_MS;

    #[test]
    fn a_jump_ahead_holds_off_expiry_for_a_day_or_until_it_is_undone() {
        let mut clock = ExpiryClock::new(0, START_MS);
        assert_eq!(clock.now(10, START_MS + 500).floor_ms, START_MS + 500);
        assert_eq!(clock.now(20, START_MS + YEAR_MS).floor_ms, START_MS + 510);
        let mut undone = clock;
        assert_eq!(undone.now(1020, START_MS + 1000).floor_ms, START_MS + 1000);
        assert!(undone.outdates(&clock));
        let day_later = START_MS + YEAR_MS + DOUBTED_FOR_MS;
        assert!(clock.now(DOUBTED_FOR_MS + 19, day_later).floor_ms < START_MS + YEAR_MS);
        assert_eq!(clock.now(DOUBTED_FOR_MS + 20, day_later).floor_ms, day_later);
    }

    #[test]
    fn a_jump_back_that_is_undone_is_no_jump_ahead() {
        let mut clock = ExpiryClock::new(0, START_MS);
        assert_eq!(clock.now(10, START_MS - YEAR_MS).floor_ms, START_MS - YEAR_MS);
        assert_eq!(clock.now(20, START_MS + 20).floor_ms, START_MS + 20);
    }

    #[test]
    fn a_wait_that_starts_during_a_jump_is_not_cut_short_when_that_is_undone_or_believed() {
        let late_ms = DOUBTED_FOR_MS - 10;
        for (jumped_ms, then_ms) in [
            (START_MS - YEAR_MS, START_MS),
            (START_MS - YEAR_MS, START_MS - YEAR_MS),
            (START_MS + YEAR_MS, START_MS),
            (START_MS + YEAR_MS, START_MS + YEAR_MS),
        ] {
            let mut clock = ExpiryClock::new(0, START_MS);
            clock.now(0, jumped_ms);
            let since_ms = clock.now(late_ms, jumped_ms + late_ms).ceiling_ms;
            assert!(clock.now(late_ms + 20, then_ms + late_ms + 20).floor_ms <= since_ms + 20);
        }
    }

    #[test]
    fn a_second_jump_does_not_count_the_day_of_the_first_even_across_a_restart() {
        let mut clock = ExpiryClock::new(0, START_MS);
        clock.now(0, START_MS + 60_000);
        let restarted = ExpiryClock::try_from_slice(&vinelog_core::encode(&clock)).unwrap();
        for mut clock in [clock, restarted] {
            let mut unmoved = clock;
            assert_eq!(clock.now(DOUBTED_FOR_MS, START_MS + YEAR_MS).floor_ms, START_MS + DOUBTED_FOR_MS);
            let day_later = START_MS + 60_000 + DOUBTED_FOR_MS;
            assert_eq!(unmoved.now(DOUBTED_FOR_MS, day_later).floor_ms, day_later);
        }
    }
}

//! The time by which values expire. That is the wall clock's, unless it has just jumped ahead.

use borsh::{BorshDeserialize, BorshSerialize};

const JUMP_MS: u64 = 2000;
const DOUBTED_FOR_MS: u64 = 24 * 3600 * 1000;

/// One moment, in milliseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Now {
    /// By the wall clock. Puts are admitted by this.
    pub wall_ms: u64,
    /// It is at least this late, whether or not a jump was right. Values are served and dropped by this.
    pub floor_ms: u64,
}

/// Compares the wall clock with a steady one, and believes a jump only once it has stood for a day.
#[derive(Debug, Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct ExpiryClock {
    /// What the wall clock is believed to be ahead of the steady one.
    offset_ms: i64,
    /// On the steady clock.
    doubted_since_ms: Option<u64>,
}

impl ExpiryClock {
    /// One that believes the wall clock.
    pub fn new(steady_ms: u64, wall_ms: u64) -> Self {
        Self { offset_ms: wall_ms as i64 - steady_ms as i64, doubted_since_ms: None }
    }

    /// Reads it, given the two clocks. Slow drift is followed, if this is called now and then.
    pub fn now(&mut self, steady_ms: u64, wall_ms: u64) -> Now {
        let believed = Self::new(steady_ms, wall_ms);
        if believed.offset_ms.abs_diff(self.offset_ms) <= JUMP_MS
            || steady_ms.saturating_sub(*self.doubted_since_ms.get_or_insert(steady_ms)) >= DOUBTED_FOR_MS
        {
            *self = believed;
        }
        Now { wall_ms, floor_ms: wall_ms.min(steady_ms.saturating_add_signed(self.offset_ms)) }
    }

    /// Whether it should replace `saved`, so that a restart does not forget a jump or make one up.
    pub fn outdates(&self, saved: &Self) -> bool {
        self.doubted_since_ms != saved.doubted_since_ms || self.offset_ms.abs_diff(saved.offset_ms) > JUMP_MS / 2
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
}

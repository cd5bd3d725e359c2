//! Slowing down whoever keeps failing. No I/O and no clock.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

const FREE_FAILURES: u32 = 5;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Each entry costs a password's hash, so this also bounds how many there are: some tens of thousands.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Throttle<K> {
    /// How many attempts in a row have failed, and when the last was made.
    failures: HashMap<K, (u32, Instant)>,
    sweep_at: usize,
}

impl<K> Default for Throttle<K> {
    fn default() -> Self {
        Self { failures: HashMap::new(), sweep_at: 0 }
    }
}

impl<K: Eq + Hash> Throttle<K> {
    /// Fails with the time that is left to wait.
    pub(crate) fn check(&self, key: &K, now: Instant) -> Result<(), Duration> {
        let Some((count, last)) = self.failures.get(key) else { return Ok(()) };
        let wait =
            count.checked_sub(FREE_FAILURES).map_or(Duration::ZERO, |over| Duration::from_secs(1 << over.min(16)));
        let left = wait.min(LONGEST_WAIT).saturating_sub(now.duration_since(*last));
        if left.is_zero() { Ok(()) } else { Err(left) }
    }

    /// Allows an attempt, which counts as failed until it is forgiven.
    pub(crate) fn attempt(&mut self, key: K, now: Instant) -> Result<(), Duration> {
        self.check(&key, now)?;
        let is_recent = |last: &Instant| now.duration_since(*last) < FORGOTTEN_AFTER;
        if self.failures.len() >= self.sweep_at {
            self.failures.retain(|_, (_, last)| is_recent(last));
            self.sweep_at = 2 * self.failures.len();
        }
        let before = self.failures.get(&key).filter(|(_, last)| is_recent(last)).map_or(0, |(count, _)| *count);
        self.failures.insert(key, (before.saturating_add(1), now));
        Ok(())
    }

    pub(crate) fn forgive(&mut self, key: &K) {
        self.failures.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_guessing_gets_one_guess_a_minute_and_holds_up_nobody_else() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let mut guess = |key, second| throttle.attempt(key, start + Duration::from_secs(second)).is_ok();
        assert_eq!((0..10).filter(|_| guess(0, 0)).count(), 5);
        assert!(guess(1, 0));
        assert_eq!((0..86_400).filter(|second| guess(0, *second)).count(), 1444);
    }

    #[test]
    fn old_failures_take_no_memory() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        (0..20_000).for_each(|second| throttle.attempt(second, start + Duration::from_secs(second)).unwrap());
        assert!(throttle.failures.len() <= 2 * FORGOTTEN_AFTER.as_secs() as usize);
    }
}

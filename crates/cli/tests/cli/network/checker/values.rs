//! The clients that put, renew, remove and get values all through a check.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use vinelog_client::{Client, Error, ErrorKind};

use super::clients::{Clients, PAUSE, quiet};
use super::slots::{Outcome, key_of};
use crate::harness::User;

pub const PUTTERS: u64 = 2;
const LONG_TTL_MS: u64 = 86_400_000;

impl Clients {
    /// Changes values through any server. Each putter has numbers of its own.
    pub async fn change_values(self, users: Vec<User>, putter: u64, mut rng: fastrand::Rng) {
        let (clients, mut count) = (Vec::from_iter(users.iter().map(quiet)), 0);
        while !self.is_over.load(Ordering::SeqCst) {
            let (client, is_new) = (rng.choice(&clients).unwrap(), count == 0 || rng.u8(..5) < 2);
            count += u64::from(is_new);
            let value = PUTTERS * if is_new { count - 1 } else { often_recent(count, &mut rng) } + putter;
            if is_new || rng.bool() {
                self.put(client, value, if rng.u8(..3) == 0 { rng.u64(3000..20_000) } else { LONG_TTL_MS }).await;
            } else {
                self.remove(client, value).await;
            }
            tokio::time::sleep(PAUSE * 2).await;
        }
    }

    pub async fn get_values(self, users: Vec<User>, mut rng: fastrand::Rng) {
        let clients = Vec::from_iter(users.iter().map(quiet));
        while !self.is_over.load(Ordering::SeqCst) {
            let count = self.history().slots.key_count().max(1);
            self.get(rng.choice(&clients).unwrap(), often_recent(count, &mut rng)).await;
            tokio::time::sleep(PAUSE * 2).await;
        }
    }

    /// Returns whether it was answered.
    pub async fn get(&self, client: &Client, key: u64) -> bool {
        let before = self.history().slots.before_get(key);
        let got = async { client.get(key.to_string(), None).await?.collect().await };
        let Some(values) = self.allow("a getter", got.await) else { return false };
        let shown =
            values.iter().map(|value| (String::from_utf8_lossy(&value.data).into(), value.expires.as_millisecond()));
        let mut history = self.history();
        let wrong = history.slots.check_get(key, &before, &Vec::from_iter(shown), now_ms());
        history.violations.extend(wrong);
        true
    }

    async fn put(&self, client: &Client, value: u64, ttl_ms: u64) {
        self.history().slots.begin(value, Some(now_ms() + ttl_ms as i64));
        let put = client.put(key_of(value).to_string(), value.to_string(), Duration::from_millis(ttl_ms)).await;
        self.conclude(value, put.map(|expires| Some(expires.as_millisecond())));
    }

    async fn remove(&self, client: &Client, value: u64) {
        let before = self.history().slots.before_get(key_of(value));
        self.history().slots.begin(value, None);
        match client.remove(key_of(value).to_string(), value.to_string()).await {
            Err(Error::NotFound(_)) => {
                let mut history = self.history();
                history.slots.end(value, Outcome::Refused);
                let wrong = history.slots.check_missing(value, &before, now_ms());
                history.violations.extend(wrong.map(|violation| violation + ", says its removal"));
            }
            removed => self.conclude(value, removed.map(|()| None)),
        }
    }

    fn conclude(&self, value: u64, answer: Result<Option<i64>, Error>) {
        let is_refused = answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::TryLater);
        let otherwise = if is_refused { Outcome::Refused } else { Outcome::InDoubt };
        let outcome = self.allow("a putter", answer).map_or(otherwise, Outcome::Accepted);
        self.history().slots.end(value, outcome);
    }
}

/// A number below `count`, half of the time one of the last.
fn often_recent(count: u64, rng: &mut fastrand::Rng) -> u64 {
    let first = if rng.bool() { count.saturating_sub(4) } else { 0 };
    rng.u64(first..count)
}

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

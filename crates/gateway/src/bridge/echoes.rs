//! Which topics the bridges of this home publish to. Logging those would bring each command back, and could loop.
//!
//! MQTT 3.1.1 cannot tell a subscriber's own messages from others'. A bridge that publishes holds a shared lock on a file
//! for each topic, so that this works between processes too.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use vinelog_client::{Home, Result};

use super::Broker;
use crate::digest;
use crate::files::{at, lock_file};

/// What was found out stands for this long, so a new publisher waits as long before it starts.
pub(super) const STANDS_FOR: Duration = Duration::from_millis(200);

pub(super) struct Echoes {
    folder: PathBuf,
    known: HashMap<String, bool>,
    since: Instant,
}

impl Echoes {
    pub(super) fn of(home: &Home, broker: &Broker) -> Self {
        let folder = home.path().join("bridge/published").join(digest(&[broker.key().as_bytes()]));
        Self { folder, known: HashMap::new(), since: Instant::now() }
    }

    /// Marks a topic as published to, until the file is dropped.
    pub(super) fn claim(&self, topic: &str) -> Result<File> {
        let path = self.path(topic);
        let file = lock_file(&path)?;
        file.lock_shared().map(|()| file).map_err(at(&path))
    }

    pub(super) fn is_published(&mut self, topic: &str) -> bool {
        if self.since.elapsed() > STANDS_FOR {
            (self.known, self.since) = (HashMap::new(), Instant::now());
        }
        if let Some(known) = self.known.get(topic) {
            return *known;
        }
        // Another bridge that is only looking holds the lock alone, which no publisher does.
        let is_claimed =
            |file: File| matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && file.try_lock_shared().is_ok();
        let is_published = File::open(self.path(topic)).is_ok_and(is_claimed);
        self.known.insert(topic.to_owned(), is_published);
        is_published
    }

    fn path(&self, topic: &str) -> PathBuf {
        self.folder.join(digest(&[topic.as_bytes()]))
    }
}

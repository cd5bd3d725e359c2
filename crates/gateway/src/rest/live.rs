//! The newest records of each log that is followed. However many follow it, that takes one reader, which none can hold up.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use vinelog_client::{Error, Log, LogId, Query, Record, Result};

/// The records that came last, in order and with no gap. A follower that has missed any before them reads those itself.
pub(super) type Tail = watch::Receiver<Result<Arc<[Record]>>>;
type Feed = watch::Sender<Result<Arc<[Record]>>>;

#[derive(Default)]
pub(super) struct Tails(Arc<Mutex<HashMap<LogId, Feed>>>);

impl Tails {
    /// It starts with the log's newest record, so that a follower learns of any that it has yet to read.
    pub(super) fn of(&self, log: &Log) -> Tail {
        let mut all = self.0.lock();
        if let Some(feed) = all.get(&log.id()) {
            return feed.subscribe();
        }
        let (feed, tail) = watch::channel(Ok(Arc::default()));
        all.insert(log.id(), feed.clone());
        let (all, log) = (self.0.clone(), log.clone());
        tokio::spawn(async move {
            let unused = async {
                // Someone may subscribe between the last one's leaving and the lock.
                loop {
                    feed.closed().await;
                    let mut all = all.lock();
                    if feed.is_closed() {
                        return drop(all.remove(&log.id()));
                    }
                }
            };
            tokio::select! {
                Err(error) = follow(&log, &feed) => {
                    all.lock().remove(&log.id());
                    drop(feed.send_replace(Err(error)));
                }
                () = unused => {}
            }
        });
        tail
    }
}

async fn follow(log: &Log, feed: &Feed) -> Result<()> {
    let mut reader = log.read(Query::new().from(-1).follow()).await?;
    loop {
        let first = match reader.next().await {
            Err(Error::Trimmed { .. }) => continue,
            first => first?.ok_or_else(|| Error::Failed(format!("{} can be followed no further", log.name())))?,
        };
        drop(feed.send_replace(Ok(std::iter::once(first).chain(std::iter::from_fn(|| reader.next_ready())).collect())));
    }
}

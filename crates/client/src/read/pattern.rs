//! Feeding all the logs that match a pattern, those made later included.
//!
//! One stream says which logs have appeared or grown, and each is then read from where it was left. So a thousand
//! quiet logs cost one stream.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use vinelog_core::tree::TimeSpan;
use vinelog_core::{LogId, Pattern};
use vinelog_registry::Ref;

use super::feed::{Events, Feed, reached};
use super::scan::Patience;
use crate::registry::Listing;
use crate::{Client, Error, Log, Notice, Result};

pub(super) struct Feeds {
    pub(super) client: Client,
    pub(super) pattern: Pattern,
    pub(super) owner: Ref,
    pub(super) times: Option<TimeSpan>,
    pub(super) feeds: HashMap<LogId, Feed>,
    /// The logs that cannot be read for now, and why. Each keeps its place.
    pub(super) skipped: HashMap<LogId, Error>,
}

impl Feeds {
    /// Feeds what the logs have now, one after another.
    pub(super) async fn catch_up(&mut self, logs: &[Log], events: &Events) -> Result<()> {
        for log in logs {
            self.add(log);
            self.catch_up_one(log.id(), events).await?;
        }
        self.skipped.values().next().cloned().map_or(Ok(()), Err)
    }

    pub(super) async fn follow(&mut self, listing: Listing, until: Option<Timestamp>, events: &Events) -> Result<()> {
        let mut listing = Some(listing);
        tokio::select! {
            failed = self.watch(&mut listing, true, events) => failed,
            () = reached(until) => self.watch(&mut None, false, events).await,
        }
    }

    /// Feeds the logs across lost connections. Without `goes_on`, it ends once it has caught up.
    async fn watch(&mut self, first: &mut Option<Listing>, goes_on: bool, events: &Events) -> Result<()> {
        let mut patience = Patience::default();
        while let Err(error) = self.watch_once(first.take(), goes_on, &mut patience, events).await {
            patience.wait_out(&self.client, error).await?;
        }
        Ok(())
    }

    async fn watch_once(
        &mut self,
        listing: Option<Listing>,
        goes_on: bool,
        patience: &mut Patience,
        events: &Events,
    ) -> Result<()> {
        let Listing { logs, channel, mut rest } = match listing {
            Some(listing) => listing,
            None => self.client.listing(&self.pattern, self.owner, goes_on).await?,
        };
        patience.end(&self.client);
        logs.iter().for_each(|log| self.add(log));
        // Logs that were deleted meanwhile are not listed, and are found out here.
        let mut due: Vec<(&str, LogId)> =
            self.feeds.values().map(|feed| (feed.log.name().folded(), feed.log.id())).collect();
        due.sort_unstable();
        let mut due: Vec<LogId> = due.into_iter().map(|(_, id)| id).collect();
        loop {
            for id in due.drain(..) {
                self.catch_up_one(id, events).await?;
            }
            if !goes_on {
                return Ok(());
            }
            let news = self.client.0.link.wait(&channel, Duration::MAX, rest.message()).await?;
            let news = news.ok_or_else(|| channel.lost("it ended the stream"))?;
            due.extend(news.changed.iter().filter_map(|id| vinelog_proto::log_id(id).ok()));
            for log in self.client.listed(&channel, &news.answer, &self.pattern, self.owner).await? {
                self.add(&log);
                due.push(log.id());
            }
        }
    }

    /// A log that was not there at the start is read from its first record.
    fn add(&mut self, log: &Log) {
        let new =
            || Feed { log: log.clone(), next: 0, to: u64::MAX, head: None, times: self.times, takes_oldest: false };
        self.feeds.entry(log.id()).or_insert_with(new);
    }

    async fn catch_up_one(&mut self, id: LogId, events: &Events) -> Result<()> {
        let Some(feed) = self.feeds.get_mut(&id) else { return Ok(()) };
        match feed.catch_up(events).await {
            Err(Error::NotFound(_)) => {
                self.client.notify(Notice::Deleted { log: feed.log.name().to_string() });
                self.feeds.remove(&id);
                Ok(())
            }
            Err(revoked @ Error::NotAllowed(_)) if self.client.ask_me().await?.is_none() => Err(revoked),
            Err(cause @ (Error::KeyPending { .. } | Error::NotAllowed(_))) => {
                if self.skipped.insert(id, cause.clone()).is_none_or(|before| before.kind() != cause.kind()) {
                    self.client.notify(Notice::Skipped(cause));
                }
                Ok(())
            }
            outcome => outcome.inspect(|()| drop(self.skipped.remove(&id))),
        }
    }
}

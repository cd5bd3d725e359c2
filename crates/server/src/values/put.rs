//! Putting and removing a value.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{Either, join_all};
use futures::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_core::limits::{MAX_TTL_MS, MAX_VALUE_BYTES};
use vinelog_core::value::{Kept, Signed};
use vinelog_fair::{Refusal, Why};
use vinelog_kv::{Circle, Denial, Summary, client_of};
use vinelog_proto::v1::Reason;
use vinelog_registry::Id;

use super::no_majority;
use super::peer::{Claim, LeftOut, Request};
use crate::fair::over_share;
use crate::node::Node;
use crate::refusal::{invalid, later, reason};

/// A put is refused if its author's clock is off by more than this, or than half its TTL.
const MOST_SKEW_MS: u64 = 30_000;
/// This much is always allowed, since the request takes time too.
const LEAST_SKEW_MS: u64 = 2000;
/// A version can always be followed by another, since the greatest that is taken grows with the time.
const MAX_VERSION_LEAD_MS: u64 = 10 * MAX_TTL_MS;

pub(super) enum Outcome {
    Kept,
    /// Nothing was done, since the slot has this version.
    Newer(u64),
}

impl Node {
    /// Takes a version from its author, who joined by the change `joining`.
    pub(super) async fn put(self: &Arc<Self>, signed: Signed, joining: Id, ttl_ms: u64) -> Result<Outcome, Status> {
        let is_removal = signed.stamp.expires_ms == 0;
        match signed.content.data() {
            Some(data) if data.len() > MAX_VALUE_BYTES => return Err(invalid("a value has up to 64 KiB")),
            data if data.is_none() != is_removal => return Err(invalid("a put has its value, and a removal has not")),
            _ if signed.stamp.version / 1000 > self.now().wall_ms + MAX_VERSION_LEAD_MS => {
                return Err(later("the value's version is years ahead of the server's clock"));
            }
            _ => {}
        }
        let (network, (circle, holders)) = (self.network, self.holders_with_me(&signed.key).await?);
        let check = move |turn| async move { (signed.is_signed(&network.0).then_some(signed), turn).0 };
        let signed =
            self.turns.checks.take(1, check).await.ok_or_else(|| invalid("its author did not sign the value"))?;
        let (client, version) = (client_of(&signed.author), Summary::of(&signed, 0));
        let until_ms = if is_removal {
            Box::pin(self.find_removed(&version)).await?
        } else {
            self.reserve_all(&circle, &holders, Claim { client, terms: self.terms(client).await, version, ttl_ms })
                .await?
        };
        match until_ms {
            Ok(until_ms) => self.keep_all(&circle, &holders, Kept { signed, joined: joining.0, until_ms }).await,
            Err(newer) => Ok(Outcome::Newer(newer)),
        }
    }

    /// Sets room aside here, if this server's own limits and clock allow the put.
    pub(super) fn reserve(
        &self,
        Claim { client, terms, version, ttl_ms }: Claim,
    ) -> Result<Result<u64, Denial>, Status> {
        let (shelf, now, name) = (&self.values.shelf, self.now(), || self.roster().name_of(&self.key));
        let words = |ms| humantime::format_duration(Duration::from_millis(ms));
        if ttl_ms > shelf.limits().longest_ttl_ms {
            let longest = words(shelf.limits().longest_ttl_ms);
            return Err(invalid(format!(
                "the longest TTL on {} is {longest}\nhint: put the value again to renew it",
                name()
            )));
        }
        let skew_ms = version.stamp.expires_ms.abs_diff(now.wall_ms + ttl_ms);
        if skew_ms > (ttl_ms / 2).clamp(LEAST_SKEW_MS, MOST_SKEW_MS) || version.stamp.expires_ms <= now.wall_ms {
            return Err(later(format!(
                "the put is {} off the clock of {}\nhint: set the clock that is wrong, or over a slow link give a longer TTL",
                words(skew_ms),
                name()
            )));
        }
        self.check_disk(version.bytes().into())?;
        Ok(shelf.reserve(now, &client, terms.less(self.shares.held(&client)), &version))
    }

    /// Until when the slot must be kept, or else the later version that it has.
    async fn reserve_all(
        self: &Arc<Self>,
        circle: &Circle,
        holders: &[PublicKey],
        claim: Claim,
    ) -> Result<Result<u64, u64>, Status> {
        let ask = async |server: &PublicKey| {
            let answer = if *server == self.key {
                self.reserve(claim)
            } else {
                self.ask(*server, Request::Reserve(claim)).await
            };
            (*server, answer)
        };
        let mut answers: FuturesUnordered<_> = holders.iter().map(ask).collect();
        let (mut granted, mut until_ms, mut outcome, mut refusals) = (Vec::new(), 0, Err(no_majority()), 0);
        while let Some((server, answer)) = answers.next().await {
            match answer {
                Ok(Ok(theirs)) => (_, until_ms) = (granted.push_mut(server), until_ms.max(theirs)),
                Ok(Err(Denial::Newer(version))) => (outcome, refusals) = (Ok(Err(version)), holders.len()),
                Ok(Err(Denial::Room(refusal))) => {
                    (outcome, refusals) = (Err(self.no_share(&server, refusal)), refusals + 1)
                }
                Err(silence) if reason(&silence) == Reason::Failed => {}
                Err(refusal) => (outcome, refusals) = (Err(refusal), refusals + 1),
            }
            if refusals > holders.len() / 2 {
                break;
            }
            if circle.is_majority(&granted) {
                return Ok(Ok(until_ms));
            }
        }
        // A client that puts again at once must find this room free.
        self.values.shelf.cancel(&claim.version);
        let others = granted.into_iter().filter(|server| *server != self.key);
        join_all(others.map(|server| self.ask::<()>(server, Request::Cancel(claim.version)))).await;
        outcome
    }

    /// The same for a removal, which needs no room.
    async fn find_removed(self: &Arc<Self>, removal: &Summary) -> Result<Result<u64, u64>, Status> {
        let (found, now) = (self.gather(removal.slot, removal.slot).await?.summaries.pop(), self.now());
        match found {
            Some(found) if found.stamp == removal.stamp => Ok(Ok(found.until_ms)),
            Some(found) if found.stamp.expires_ms > now.floor_ms => {
                Ok(if found.stamp > removal.stamp { Err(found.stamp.version) } else { Ok(found.until_ms) })
            }
            _ => Err(Reason::NotFound.status("you have no such value under that key")),
        }
    }

    /// The holders that are not waited for still get it, and one that fails gets it by a hand-over.
    async fn keep_all(self: &Arc<Self>, circle: &Circle, holders: &[PublicKey], kept: Kept) -> Result<Outcome, Status> {
        let send = |server: &PublicKey| {
            let (node, server, kept, (sender, outcome)) = (self.clone(), *server, kept.clone(), oneshot::channel());
            self.spawn(async move {
                let is_kept = node.ask(server, Request::Keep(vec![kept])).await.ok() == Some(LeftOut::Nothing);
                node.values.rounds.want_unless(is_kept);
                let _ = sender.send(is_kept.then_some(server));
            });
            Either::Left(async { outcome.await.ok().flatten() })
        };
        let mut outcomes: FuturesUnordered<_> =
            holders.iter().filter(|server| **server != self.key).map(send).collect();
        let own = async move {
            let is_kept = self.shelve(vec![kept]).await.is_ok();
            self.values.rounds.want_unless(is_kept);
            is_kept.then_some(self.key)
        };
        outcomes.push(Either::Right(own));
        let (mut keepers, mut is_own_done) = (Vec::new(), false);
        while let Some(keeper) = outcomes.next().await {
            is_own_done |= keeper == Some(self.key);
            keepers.extend(keeper);
            if circle.is_majority(&keepers) && (is_own_done || outcomes.is_empty()) {
                return Ok(Outcome::Kept);
            }
        }
        Err(Reason::Failed.status("no majority of the servers that hold the key has said that it kept the value"))
    }

    fn no_share(&self, server: &PublicKey, Refusal { why, retry_ms }: Refusal) -> Status {
        let server = self.roster().name_of(server);
        let message = match why {
            Why::Cap => format!("the value would take you over your cap on {server}"),
            Why::Share => format!("you are over your share of {server}: what is left is kept for those who hold less"),
            Why::Rate => {
                format!("you are over your share of {server} for that TTL: what is left is kept for later puts")
            }
            Why::Size => return invalid(format!("{server} has too little capacity for a value of that size and TTL")),
        };
        over_share(message, retry_ms.map(Duration::from_millis))
    }
}

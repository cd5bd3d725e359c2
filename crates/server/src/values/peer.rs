//! What holders ask of one another, and taking the versions that they send.

use std::sync::Arc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tokio::sync::oneshot;
use tonic::Status;
use vinelog_core::limits::{MAX_TTL_MS, MAX_VALUE_BYTES};
use vinelog_core::value::{Author, Kept, Slot};
use vinelog_core::{PublicKey, encode};
use vinelog_fair::{Client, Terms};
use vinelog_kv::{OVERHEAD_BYTES, Summary, client_of};
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{Id, Ref};
use vinelog_store::StoreError;

use crate::fair::on_behalf;
use crate::node::{Node, blocking};
use crate::peers::Lane;
use crate::refusal::{decode, invalid, refuse};

const ASK_TIMEOUT: Duration = Duration::from_millis(1500);
/// For what carries values, or waits for a disk.
const CARRY_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_FETCHED: usize = 256;
/// Fewer signatures than this are checked at once, which is quicker than handing them to another thread.
const FEW_VALUES: usize = 4;

/// Each comment ends with the reply.
#[derive(BorshSerialize, BorshDeserialize)]
pub(super) enum Request {
    /// Sets room aside: until when the slot is kept, or a denial.
    Reserve(Claim),
    /// Gives it back: nothing.
    Cancel(Summary),
    /// Stores versions durably, fair or not: what was left out.
    Keep(Vec<Kept>),
    /// Lists a range, both ends included: a page, and whether the server is still being handed its values.
    List(Slot, Slot),
    /// Reads slots: their versions.
    Fetch(Vec<Slot>),
    /// Asks which of these are news: their slots.
    Offer(Vec<Summary>),
    /// Asks for all that the sender should hold: whether it has had that since it first sent this number.
    HandOver(u64),
}

/// A put, as far as admission goes.
#[derive(Clone, Copy, BorshSerialize, BorshDeserialize)]
pub(super) struct Claim {
    pub(super) client: Client,
    pub(super) terms: Terms,
    pub(super) version: Summary,
    pub(super) ttl_ms: u64,
}

/// Why some of the versions that were sent were not kept.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord, BorshSerialize, BorshDeserialize)]
pub(super) enum LeftOut {
    Nothing,
    /// No user of the network signed them.
    Forged,
    /// The registry of their author cannot be read now.
    Unchecked,
}

impl Node {
    /// A server that is known to be silent is not waited for.
    pub(super) async fn ask<T: BorshDeserialize>(&self, server: PublicKey, request: Request) -> Result<T, Status> {
        let limit = if matches!(request, Request::Keep(_) | Request::Fetch(_)) { CARRY_TIMEOUT } else { ASK_TIMEOUT };
        let packet = v1::Packet { content: encode(&request).into() };
        // Boxed, since it is large and would be moved about with each put, even on a lone server.
        let call = Box::pin(
            self.peers.call((server, Lane::Values), limit, |mut peer| async move { peer.values(packet).await }),
        );
        decode(&self.while_up(server, call).await?.content)
    }

    pub(crate) async fn answer_holder(self: &Arc<Self>, sender: PublicKey, request: &[u8]) -> Result<Vec<u8>, Status> {
        if !self.roster().stores(&sender) {
            return Err(Reason::NotAllowed.status("a router holds no values"));
        }
        let shelf = &self.values.shelf;
        Ok(match decode(request)? {
            Request::Reserve(claim) => encode(&self.reserve(claim)?),
            Request::Cancel(version) => encode(&shelf.cancel(&version)),
            Request::Keep(versions) => {
                // A put takes its author's turns, or one who floods would hold up all who put through the same server.
                let author = if let [kept] = &versions[..] { Some(client_of(&kept.signed.author)) } else { None };
                encode(&on_behalf(author, self.take_over(versions)).await?)
            }
            Request::List(from, to) => {
                // What is handed over after it was listed must not pass for all there is.
                let is_filling = self.is_filling().await;
                encode(&(shelf.list(self.now(), from..=to), is_filling))
            }
            Request::Fetch(slots) if slots.len() > MAX_FETCHED => {
                return Err(invalid("too many values are fetched at once"));
            }
            Request::Fetch(slots) => encode(&self.load(slots).await?),
            Request::Offer(versions) => {
                let now = self.now();
                encode(
                    &versions
                        .iter()
                        .filter(|version| shelf.lacks(now, version))
                        .map(|version| version.slot)
                        .collect::<Vec<_>>(),
                )
            }
            Request::HandOver(number) => encode(&self.values.rounds.ask(sender, number)),
        })
    }

    /// Keeps what another server sends. What its author did not sign is left out, so no server can undo a value.
    pub(super) async fn take_over(self: &Arc<Self>, mut versions: Vec<Kept>) -> Result<LeftOut, Status> {
        let (network, now) = (self.network, self.now());
        let is_sound = move |kept: &Kept| {
            let (signed, data) = (&kept.signed, kept.signed.content.data());
            let is_whole = data.map_or(signed.stamp.expires_ms <= now.ceiling_ms, |data| data.len() <= MAX_VALUE_BYTES);
            is_whole
                && kept.until_ms.max(signed.stamp.expires_ms) <= now.ceiling_ms + 2 * MAX_TTL_MS
                && signed.is_signed(&network.0)
        };
        let (count, check) =
            (versions.len(), move || versions.extract_if(.., |kept| is_sound(kept)).collect::<Vec<_>>());
        let checked = self.turns.checks.take(1, move |turn| async move {
            let mut check = check;
            (if count < FEW_VALUES { check() } else { blocking(check).await }, turn).0
        });
        let (mut genuine, mut unreadable) = (Vec::new(), Vec::new());
        for kept in checked.await {
            let author = kept.signed.author;
            match if unreadable.contains(&author.registry) {
                None
            } else {
                self.knows_author(author, kept.joined).await
            } {
                Some(is_known) => genuine.extend(is_known.then_some(kept)),
                None => unreadable.push(author.registry),
            }
        }
        let bytes: usize = genuine.iter().filter_map(|kept| kept.signed.content.data()).map(<[u8]>::len).sum();
        if bytes > 0 {
            self.check_disk(bytes as u64)?;
        }
        let left_out = match genuine.len() == count {
            true => LeftOut::Nothing,
            false if unreadable.is_empty() => LeftOut::Forged,
            false => LeftOut::Unchecked,
        };
        self.shelve(genuine).await.map(|()| left_out)
    }

    /// Stores versions that have been checked, durably.
    pub(super) async fn shelve(self: &Arc<Self>, versions: Vec<Kept>) -> Result<(), Status> {
        let size = |kept: &Kept| kept.signed.content.data().map_or(0, <[u8]>::len) + OVERHEAD_BYTES as usize;
        let keys: Vec<_> = versions.iter().map(|kept| kept.signed.key).collect();
        let (node, bytes, (sender, outcome)) = (self.clone(), versions.iter().map(size).sum(), oneshot::channel());
        let stage = move |turn| async move {
            node.values.shelf.stage(versions, move |result| drop((sender.send(result), turn)));
            node.values.commit_due.raise_soon();
        };
        self.turns.staging.take(bytes, stage).await;
        let written = outcome.await.map_err(|_| Reason::Failed.status("the server is stopping"))?;
        written.map_err(|error| {
            refuse(if vinelog_disk::is_full(&error) { StoreError::Full } else { StoreError::Io(error) })
        })?;
        // The sender may not have seen a nearer server yet.
        let circle = self.circle().await;
        self.values.rounds.want_unless(keys.iter().all(|key| circle.holders(key).contains(&self.key)));
        Ok(())
    }

    /// Whether the device is the user's, if that can be found out.
    async fn knows_author(&self, author: Author, joined: [u8; 32]) -> Option<bool> {
        if self.values.authors.get(&(author, joined)).is_some() {
            return Some(true);
        }
        let user = Ref::from(client_of(&author));
        let reading = self.registries(move |view| {
            Ok(view.entry(&view.group_of(user.registry))?.is_some()
                && view.has_joined(&user, &author.device, Id(joined))?)
        });
        let reading = reading.await;
        let has_joined = reading.value.ok().filter(|has_joined| *has_joined || reading.stale.is_none())?;
        if has_joined {
            self.values.authors.insert((author, joined), ());
        }
        Some(has_joined)
    }
}

//! Reading a key's values. This server first takes what others have and it lacks, and then answers from its own shelf.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_core::value::{Kept, Slot};
use vinelog_kv::{COPIES, Page, Summary};

use super::no_majority;
use super::peer::{LeftOut, Request};
use crate::node::{Node, blocking};
use crate::refusal::{later, refuse};

/// For each server that is still being handed its values, the next nearest is asked too, up to this many in all.
const MAX_ASKED: usize = 3 * COPIES;

impl Node {
    /// The first values in a range of one key's slots, and where the rest start.
    pub(super) async fn get(self: &Arc<Self>, from: Slot, to: Slot) -> Result<(Vec<Kept>, Option<Slot>), Status> {
        // Reading a value may show that it is damaged, and another holder may have it.
        for _ in 0..2 {
            let (page, floor_ms) = (self.gather(from, to).await?, self.now().floor_ms);
            let live = page.summaries.iter().filter(|version| version.stamp.expires_ms > floor_ms);
            let slots: Vec<Slot> = live.map(|version| version.slot).collect();
            let (count, mut values) = (slots.len(), self.load(slots).await?);
            if values.len() == count {
                values.retain(|kept| kept.signed.content.data().is_some());
                return Ok((values, page.next));
            }
        }
        Err(later("the key's values are being moved or repaired"))
    }

    pub(super) async fn load(self: &Arc<Self>, slots: Vec<Slot>) -> Result<Vec<Kept>, Status> {
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        let node = self.clone();
        self.turns.disk.take(1, |turn| blocking(move || (node.values.shelf.load(slots), turn).0)).await.map_err(refuse)
    }

    /// The start of such a range, once this server has all of it that the others have.
    pub(super) async fn gather(self: &Arc<Self>, from: Slot, to: Slot) -> Result<Page, Status> {
        let (pages, is_blind) = self.ask_around(from, to).await?;
        let (shelf, now) = (&self.values.shelf, self.now());
        let next = pages.iter().filter_map(|(_, page)| page.next).filter(|next| (from..=to).contains(next)).min();
        let is_wanted = |version: &&Summary| {
            (from..=to).contains(&version.slot)
                && next.is_none_or(|next| version.slot < next)
                && shelf.lacks(now, version)
        };
        let mut newest = BTreeMap::<Slot, (Summary, PublicKey)>::new();
        for (server, page) in &pages {
            for version in page.summaries.iter().filter(is_wanted) {
                if newest.get(&version.slot).is_none_or(|(known, _)| known.stamp < version.stamp) {
                    newest.insert(version.slot, (*version, *server));
                }
            }
        }
        let mut wanted = HashMap::<PublicKey, Vec<Slot>>::new();
        newest.into_iter().for_each(|(slot, (_, server))| wanted.entry(server).or_default().push(slot));
        let fetch = async |(server, slots)| self.take_over(self.ask(server, Request::Fetch(slots)).await?).await;
        let fetched = try_join_all(wanted.into_iter().map(fetch)).await.map_err(|refusal| later(refusal.message()))?;
        if fetched.contains(&LeftOut::Unchecked) {
            return Err(later("this server lacks a value, and cannot read the registry of its author"));
        }

        let mut page = shelf.list(now, from..=to);
        page.next = page.next.into_iter().chain(next).min();
        page.summaries.retain(|version| page.next.is_none_or(|next| version.slot < next));
        if is_blind && page.summaries.is_empty() && page.next.is_none() { Err(no_majority()) } else { Ok(page) }
    }

    /// What the other servers near the key have, and whether none that has all of its values may have answered.
    async fn ask_around(self: &Arc<Self>, from: Slot, to: Slot) -> Result<(Vec<(PublicKey, Page)>, bool), Status> {
        let (circle, holders) = self.holders_with_me(&from.key).await?;
        let (nearest, mut waiting) = (circle.by_distance(&from.key), [&holders[..], &circle.leaving].concat());
        let (mut pages, mut asked, mut filling, mut has_failed) = (Vec::new(), holders.len(), 0, false);
        let list = async |server: PublicKey| match server == self.key {
            true => (server, Ok((Page::default(), self.is_filling().await))),
            false => (server, self.ask::<(Page, bool)>(server, Request::List(from, to)).await),
        };
        while !waiting.is_empty() {
            for (server, answer) in join_all(waiting.into_iter().map(list)).await {
                has_failed |= answer.is_err();
                let Ok((page, is_filling)) = answer else { continue };
                filling += usize::from(is_filling);
                pages.push((server, page));
            }
            let count = (holders.len() + filling).min(MAX_ASKED).min(nearest.len());
            waiting = nearest[std::mem::replace(&mut asked, count)..count].to_vec();
        }
        let answered: Vec<PublicKey> =
            pages.iter().map(|(server, _)| *server).filter(|server| holders.contains(server)).collect();
        if !circle.is_majority(&answered) {
            return Err(no_majority());
        }
        let is_blind =
            circle.is_blind_to(&from.key) || (has_failed && filling == pages.len() && nearest.len() > COPIES);
        Ok((pages, is_blind))
    }
}

//! Getting a key's values, and checking each back to the network's founding.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use borsh::BorshDeserialize;
use futures::future::BoxFuture;
use jiff::Timestamp;
use vinelog_core::value::{Content, Kept, Key, Place, places_of};
use vinelog_proto::v1;
use vinelog_registry::{Caller, Founding, Id, Kind, Ref};

use super::{named, timestamp};
use crate::link::{ANSWER_TIMEOUT, Channel};
use crate::route::Whom;
use crate::{Client, Error, ErrorKind, Notice, Result};

/// The user is told of a server whose clock is further off than this.
const MOST_SKEW_MS: u64 = 30_000;

/// A value that its author signed, and that has not expired.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Value {
    /// Its bytes.
    pub data: Vec<u8>,
    /// The full name that its author had when they were added.
    pub author: String,
    /// Their id, which never stands for anyone else.
    pub author_id: Id,
    /// When it expires, unless it is put again.
    pub expires: Timestamp,
}

/// The values under one key. Those of one author come together, and the order means nothing else.
pub struct Values {
    client: Client,
    key: Key,
    by: Option<Ref>,
    from: Option<Place>,
}

/// Versions in the order of their places, by a server's word.
pub(super) struct Page {
    pub(super) channel: Channel,
    pub(super) versions: Vec<Kept>,
    pub(super) next: Option<Place>,
}

impl Client {
    /// The values under a key, or those of them that the user `by` put.
    pub async fn get(&self, key: impl AsRef<[u8]>, by: Option<&str>) -> Result<Values> {
        let key = named(key.as_ref())?;
        let by = match by {
            Some(name) => Some(self.find(name, &[Kind::User]).await?.at),
            None => None,
        };
        Ok(Values { client: self.clone(), key, by, from: Some(places_of(by.as_ref().map(|by| &by.id.0)).0) })
    }

    /// Asks for a page, and gives it to `check`. If that fails verification, the next holder is asked.
    pub(super) async fn ask_page<T>(
        &self,
        key: Key,
        (from, to): (Place, Place),
        check: impl Fn(Page) -> BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        let request = v1::GetRequest { key: key.0.to_vec().into(), from: from.to_vec().into(), to: to.to_vec().into() };
        let (mut tour, mut lie) = (self.tour(Whom::Key(key)), None::<(Channel, Error)>);
        loop {
            let channel = tour.next().await.map_err(|failure| lie.clone().map_or(failure.into(), |(_, lie)| lie))?;
            let reply = match self.0.link.wait(&channel, ANSWER_TIMEOUT, channel.values().get(request.clone())).await {
                Ok(reply) => reply.into_inner(),
                Err(failure) => {
                    tour.note(failure)?;
                    continue;
                }
            };
            match async { check(self.read_page(channel.clone(), key, (from, to), reply)?).await }.await {
                Err(error) if error.kind() == ErrorKind::Verification => lie = Some((channel, error)),
                outcome => {
                    if let Some((liar, cause)) = lie {
                        self.notify(Notice::BadReplica { server: self.roster().await?.name_of(&liar.key), cause });
                    }
                    return outcome;
                }
            }
        }
    }

    /// Checks the page's shape, and leaves out what has expired by this machine's clock.
    fn read_page(&self, channel: Channel, key: Key, (from, to): (Place, Place), reply: v1::GetReply) -> Result<Page> {
        let mut versions = Vec::<Kept>::try_from_slice(&reply.values).map_err(|_| altered("the page is malformed"))?;
        let next = reply
            .next
            .map(|next| vinelog_proto::array(&next))
            .transpose()
            .map_err(|_| altered("the page is malformed"))?;
        let places: Vec<Place> = versions.iter().map(|kept| kept.signed.slot().place).chain(next).collect();
        let is_in_order = places.is_sorted_by(|a, b| a < b) && places.iter().all(|place| (from..=to).contains(place));
        if !is_in_order || next == Some(from) || versions.iter().any(|kept| kept.signed.key != key) {
            return Err(altered("the page has what was not asked for"));
        }
        let now_ms = Timestamp::now().as_millisecond().max(0) as u64;
        if now_ms.abs_diff(reply.wall_ms) > MOST_SKEW_MS && !self.0.has_told_of_clock.swap(true, Ordering::Relaxed) {
            self.notify(Notice::ClocksDiffer { by: Duration::from_millis(now_ms.abs_diff(reply.wall_ms)) });
        }
        versions.retain(|kept| kept.signed.stamp.expires_ms > now_ms);
        Ok(Page { channel, versions, next })
    }

    /// Checks that a user signed each version. Those whose registry cannot be reached are left out, with a notice.
    pub(super) async fn verify(&self, channel: &Channel, versions: Vec<Kept>) -> Result<Vec<Value>> {
        let (network, mut wanted) = (channel.network, HashMap::<Id, Vec<(Id, Id)>>::new());
        let maker =
            |user: Ref| if user == Founding::of(network).admin { (network, network) } else { (user.registry, user.id) };
        for kept in &versions {
            if !kept.signed.is_signed(&network.0) {
                return Err(altered("its author did not sign it"));
            }
            let user = user_of(kept);
            wanted.entry(user.registry).or_default().extend([(user.registry, Id(kept.joined)), maker(user)]);
        }
        let (mut proved, mut unreadable) = (HashMap::new(), None);
        for changes in wanted.into_values() {
            match self.prove(channel, changes).await {
                Err(error @ Error::TryLater(_)) => unreadable = Some(error),
                more => proved.extend(more?),
            }
        }
        let mut values = Vec::new();
        for kept in versions {
            let (user, device) = (user_of(&kept), kept.signed.author.device);
            let Some((joining, making)) = proved.get(&Id(kept.joined)).zip(proved.get(&maker(user).1)) else {
                continue;
            };
            let entry = making.entries().find(|entry| entry.at == user);
            let entry = entry.filter(|_| joining.newcomer() == Some(Caller { user, device }));
            let Some((entry, Content::Data(data))) = entry.zip(Some(kept.signed.content)) else {
                return Err(altered("it is not from the user that it names"));
            };
            values.push(Value {
                data,
                author: entry.name,
                author_id: user.id,
                expires: timestamp(kept.signed.stamp.expires_ms),
            });
        }
        if let Some(cause) = unreadable {
            self.notify(Notice::Unverified(cause));
        }
        Ok(values)
    }
}

impl Values {
    /// The next values, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Value>>> {
        while let Some(from) = self.from {
            let (client, by) = (&self.client, self.by);
            let check = |mut page: Page| -> BoxFuture<'static, _> {
                let client = client.clone();
                page.versions.retain(|kept| by.is_none_or(|by| user_of(kept) == by));
                Box::pin(async move {
                    Ok((page.versions.len(), client.verify(&page.channel, page.versions).await?, page.next))
                })
            };
            let to = places_of(by.as_ref().map(|by| &by.id.0)).1;
            let (count, values, next) = client.ask_page(self.key, (from, to), check).await?;
            self.from = next;
            if !values.is_empty() {
                return Ok(Some(values));
            }
            if count > 0 && next.is_none() {
                return Err(Error::TryLater("the key has values that cannot be verified now".to_owned()));
            }
        }
        Ok(None)
    }

    /// All that are left.
    pub async fn collect(mut self) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        while let Some(page) = self.next_page().await? {
            values.extend(page);
        }
        Ok(values)
    }
}

pub(super) fn user_of(kept: &Kept) -> Ref {
    Id(kept.signed.author.user).of(Kind::User, Id(kept.signed.author.registry))
}

fn altered(detail: &str) -> Error {
    Error::Altered { log: "a value".to_owned(), record: None, detail: detail.to_owned() }
}

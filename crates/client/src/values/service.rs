//! Service discovery. A service is a group, and its members announce their addresses in a ReDiR tree.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use vinelog_core::value::{Kept, Key, places_of};
use vinelog_registry::limits::MAX_TEXT_BYTES;
use vinelog_registry::{Id, Kind, Ref};

use super::get::{Page, user_of};
use super::redir::{Node, Nodes, Shape, Start};
use crate::link::Channel;
use crate::{Client, Error, ErrorKind, Notice, Result};

const SHAPE: Shape = Shape { branching: 10, deepest_level: 18 };
const ANNOUNCED_FOR: Duration = Duration::from_secs(30);
const RENEW_EVERY: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const MEMBERSHIP_STANDS_FOR: Duration = Duration::from_secs(2);
/// Only this many of one author's entries in a node are looked at, the newest first.
const MAX_ENTRIES_EACH: usize = 4;

/// The service that a group's members provide. Keep it for many lookups: it learns where in the tree to start.
#[derive(Clone)]
pub struct Service {
    client: Client,
    name: String,
    group: Ref,
    start: Arc<Mutex<Start>>,
    /// Whether each user is a member, and when that was asked.
    members: Arc<Mutex<HashMap<Ref, (bool, Instant)>>>,
}

/// A member that has announced itself.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Provider {
    /// What it announced.
    pub address: String,
    /// Its full name.
    pub name: String,
    /// Its id, which gives its place on the ring.
    pub id: Id,
    /// How many gets the lookup took.
    pub gets: u32,
}

/// This user's announcement. It lapses within 30 s unless it is renewed.
pub struct Announcement {
    service: Service,
    address: String,
    /// The nodes that may list it, each with when it was last put there.
    nodes: HashMap<Node, Instant>,
}

/// One walk through the tree.
struct Walk<'a> {
    service: &'a Service,
    /// The address that is being announced, and the nodes that may list it.
    own: Option<(&'a str, &'a mut HashMap<Node, Instant>)>,
    /// The registries that could not be read, with why. Their users are passed over.
    unreadable: HashMap<Id, Error>,
    gets: u32,
}

/// What a node lists, by a server's word until `provider` is filled in.
struct Entry {
    channel: Channel,
    kept: Kept,
    provider: std::sync::OnceLock<Provider>,
}

impl Client {
    /// The service that the members of a group provide.
    pub async fn service(&self, group: &str) -> Result<Service> {
        let entry = self.find(group, &[Kind::Group]).await?;
        Ok(Service {
            client: self.clone(),
            name: entry.name,
            group: entry.at,
            start: Arc::default(),
            members: Arc::default(),
        })
    }
}

impl Service {
    /// The provider that is responsible for a key: the first whose id is at or after the key's SHA-256 hash, wrapping round.
    /// A key of 64 hex digits is taken as it is. Without a key, it is one at random.
    pub async fn find(&self, key: Option<&[u8]>) -> Result<Provider> {
        let hash = |key: &[u8]| hex::FromHex::from_hex(key).unwrap_or_else(|_| vinelog_core::sha256(key));
        let (key, level) = (position(&key.map_or_else(vinelog_core::random, hash)), self.start.lock().level());
        let mut walk = Walk { service: self, own: None, unreadable: HashMap::new(), gets: 0 };
        let (found, ended) = SHAPE.lookup(&mut walk, key, level).await?;
        self.start.lock().note_end(ended);
        let provider = found.and_then(|entry| entry.provider.into_inner()).ok_or_else(|| {
            walk.unreadable.into_values().next().unwrap_or_else(|| {
                Error::NotFound(format!(
                    "no member of {} has announced itself\nhint: one runs `vinelog service announce`",
                    self.name
                ))
            })
        });
        Ok(Provider { gets: walk.gets, ..provider? })
    }

    /// Announces this user, who must be a member, at an address.
    pub async fn announce(&self, address: &str) -> Result<Announcement> {
        if !is_address(address) {
            return Err(Error::BadInput(format!(
                "an address has from 1 to {MAX_TEXT_BYTES} bytes, and no control character"
            )));
        }
        let mut announcement =
            Announcement { service: self.clone(), address: address.to_owned(), nodes: HashMap::new() };
        match announcement.renew().await {
            Ok(()) => Ok(announcement),
            Err(error) => {
                let _ = announcement.withdraw().await;
                Err(error)
            }
        }
    }

    fn key(&self, node: Node) -> Key {
        Key::of_service(&self.group.id.0, node.level, node.number)
    }

    async fn has(&self, user: Ref) -> Result<bool> {
        let (known, asked_at) = (self.members.lock().get(&user).copied(), Instant::now());
        if let Some((is_member, _)) = known.filter(|(_, at)| at.elapsed() < MEMBERSHIP_STANDS_FOR) {
            return Ok(is_member);
        }
        let is_member = self.client.has_member(self.group, user).await?;
        let mut members = self.members.lock();
        if members.len() == members.capacity() {
            members.retain(|_, (_, at)| at.elapsed() < MEMBERSHIP_STANDS_FOR);
        }
        members.insert(user, (is_member, asked_at));
        Ok(is_member)
    }
}

impl Announcement {
    /// Renews it every 10 s, through outages too. This ends only with an error that waiting cannot mend, such as the
    /// user's removal from the group.
    pub async fn keep_up(&mut self) -> Error {
        let mut is_offline = false;
        loop {
            tokio::time::sleep(if is_offline { RETRY_AFTER } else { RENEW_EVERY }).await;
            let notice = match self.renew().await {
                Ok(()) => Notice::Online,
                Err(error) if matches!(error.kind(), ErrorKind::TryLater | ErrorKind::Unknown) => {
                    Notice::Offline(error)
                }
                Err(error) => return error,
            };
            if std::mem::replace(&mut is_offline, matches!(notice, Notice::Offline(_))) != is_offline {
                self.service.client.notify(notice);
            }
        }
    }

    /// Renews it once.
    pub async fn renew(&mut self) -> Result<()> {
        let (service, me) = (&self.service, self.service.client.author().await?);
        if !service.has(me.at).await? {
            return Err(Error::NotAllowed(format!(
                "{} is not a member of {}\nhint: an owner of the group adds members with `vinelog group add`",
                me.name, service.name
            )));
        }
        self.nodes.retain(|_, at| at.elapsed() < 2 * ANNOUNCED_FOR);
        let mut walk =
            Walk { service, own: Some((&self.address, &mut self.nodes)), unreadable: HashMap::new(), gets: 0 };
        SHAPE.register(&mut walk, position(&me.at.id.0)).await
    }

    /// Takes it back at once.
    pub async fn withdraw(self) -> Result<()> {
        let (service, address) = (&self.service, self.address.as_bytes());
        let remove = async |node: Node| match service.client.remove_at(service.key(node), address).await {
            Err(Error::NotFound(_)) => Ok(()),
            outcome => outcome,
        };
        futures::future::join_all(self.nodes.into_keys().map(remove)).await.into_iter().collect()
    }
}

impl Walk<'_> {
    /// An outsider whose registry is down must not hold a service up.
    async fn has(&mut self, user: Ref) -> Result<bool> {
        if self.unreadable.contains_key(&user.registry) {
            return Ok(false);
        }
        match self.service.has(user).await {
            Err(error @ Error::TryLater(_)) => {
                self.unreadable.insert(user.registry, error);
                Ok(false)
            }
            known => known,
        }
    }
}

impl Nodes for Walk<'_> {
    type Entry = Entry;

    async fn fetch(&mut self, node: Node) -> Result<Vec<(u64, Entry)>> {
        let (service, (first, last)) = (self.service, places_of(None));
        let (mut entries, mut from) = (Vec::new(), Some(first));
        while let Some(start) = from {
            let Page { channel, mut versions, next } = service
                .client
                .ask_page(service.key(node), (start, last), |page| futures::future::ok(page).boxed())
                .await?;
            (self.gets, from) = (self.gets + 1, next);
            // However much an outsider has put here, it costs one page.
            if let Some(user) = versions.last().map(user_of).filter(|_| next.is_some())
                && !self.has(user).await?
            {
                from = next.map(|next| next.max(places_of(Some(&user.id.0)).1));
            }
            versions.retain(|kept| {
                kept.signed.content.data().is_some_and(|data| str::from_utf8(data).is_ok_and(is_address))
            });
            for own in versions.chunk_by_mut(|a, b| a.signed.author.user == b.signed.author.user) {
                own.sort_by_key(|kept| std::cmp::Reverse(kept.signed.stamp));
                let entry =
                    |kept: &Kept| Entry { channel: channel.clone(), kept: kept.clone(), provider: Default::default() };
                entries.extend(
                    own.iter().take(MAX_ENTRIES_EACH).map(|kept| (position(&kept.signed.author.user), entry(kept))),
                );
            }
        }
        Ok(entries)
    }

    async fn counts(&mut self, entry: &Entry) -> Result<bool> {
        if !self.has(user_of(&entry.kept)).await? {
            return Ok(false);
        }
        let value = self.service.client.verify(&entry.channel, vec![entry.kept.clone()]).await?.pop();
        let value =
            value.ok_or_else(|| Error::TryLater("a provider's announcement cannot be verified now".to_owned()))?;
        let address = String::from_utf8_lossy(&value.data).into_owned();
        let _ = entry.provider.set(Provider { address, name: value.author, id: value.author_id, gets: 0 });
        Ok(true)
    }

    async fn store(&mut self, node: Node) -> Result<()> {
        let (address, nodes) = self.own.as_mut().expect("only an announcement registers");
        nodes.insert(node, Instant::now());
        self.service.client.put_at(self.service.key(node), (*address).into(), ANNOUNCED_FOR).await.map(drop)
    }
}

fn position(id: &[u8; 32]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|at| id[at]))
}

fn is_address(text: &str) -> bool {
    (1..=MAX_TEXT_BYTES).contains(&text.len()) && !text.contains(vinelog_core::name::disrupts)
}

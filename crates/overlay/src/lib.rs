//! Which servers are alive, where they are, and which are nearest a key. This is the only crate that knows libp2p.
//!
//! The overlay listens on the port after the server's own. It takes in only the members that it is told of, and
//! nothing can be stored through it. Addresses here are always those of the servers' own ports.

mod address;
mod lan;
mod swarm;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use vinelog_core::{Identity, PublicKey};

pub use lan::discover;

use crate::swarm::Driver;

const MAX_WAITING_LOOKUPS: usize = 1024;

/// One server's part in the overlay. It leaves when this is dropped.
pub struct Overlay {
    members: watch::Sender<Vec<Member>>,
    sightings: watch::Receiver<Sightings>,
    lookups: mpsc::Sender<Lookup>,
    started: Instant,
    task: JoinHandle<()>,
}

/// A server that may take part.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    /// Its key.
    pub key: PublicKey,
    /// Where it said that it is, as `HOST:PORT`.
    pub addresses: Vec<String>,
    /// Whether keys can be near it. A router stores nothing.
    pub stores: bool,
}

/// What is known of each member. It is marked as changed when one comes or goes.
pub type Sightings = HashMap<PublicKey, Sighting>;

/// What is known of one member.
#[derive(Debug, Clone, Default)]
pub struct Sighting {
    /// `None` while it answers.
    silent_since: Option<Instant>,
    /// Where it last said that it listens.
    addresses: Vec<String>,
}

struct Lookup {
    key: [u8; 32],
    count: usize,
    found: oneshot::Sender<Vec<PublicKey>>,
}

impl Overlay {
    /// Joins the overlay of `network` as the server that listens on `address`. With `announces`, it also answers mDNS.
    pub fn start(
        identity: &Identity,
        network: &str,
        address: SocketAddr,
        announces: bool,
        members: Vec<Member>,
    ) -> io::Result<Self> {
        let (members, sightings) = (watch::Sender::new(members), watch::Sender::default());
        let ((lookups, wanted), watched) = (mpsc::channel(MAX_WAITING_LOOKUPS), sightings.subscribe());
        let driver = Driver::new(identity, network, address, announces, sightings)?;
        let task = tokio::spawn(driver.run(members.subscribe(), wanted));
        Ok(Self { members, sightings: watched, lookups, started: Instant::now(), task })
    }

    /// Fails if the overlay of a server that listens on `address` would find its port taken. libp2p itself would share it.
    pub fn check_port(address: SocketAddr) -> io::Result<()> {
        std::net::TcpListener::bind(address::beside(address)?).map(drop)
    }

    /// Says who the members are, this server included.
    pub fn set_members(&self, members: Vec<Member>) {
        self.members.send_if_modified(|known| std::mem::replace(known, members) != *known);
    }

    /// For how long a member has not answered, unless it does.
    pub fn silence(&self, key: &PublicKey) -> Option<Duration> {
        self.sightings
            .borrow()
            .get(key)
            .map_or(Some(self.started), |seen| seen.silent_since)
            .map(|since| since.elapsed())
    }

    /// Where a member was last heard of, which may be newer than what it has announced.
    pub fn addresses(&self, key: &PublicKey) -> Vec<String> {
        self.sightings.borrow().get(key).map(|seen| seen.addresses.clone()).unwrap_or_default()
    }

    /// Is marked as changed when a member comes or goes.
    pub fn watch(&self) -> watch::Receiver<Sightings> {
        self.sightings.clone()
    }

    /// Up to `count` of the living members that store, the nearest to `key` first. This server may be among them.
    pub async fn nearest(&self, key: [u8; 32], count: usize) -> Vec<PublicKey> {
        let (found, answer) = oneshot::channel();
        let _ = self.lookups.send(Lookup { key, count, found }).await;
        answer.await.unwrap_or_default()
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

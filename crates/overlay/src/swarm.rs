//! The libp2p swarm, and the task that drives it.
//!
//! Every server pings every member itself, and takes a silent one out of its own Kademlia table. A lookup that waited for
//! silent nodes would take seconds.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use futures::StreamExt;
use libp2p::allow_block_list::{self, AllowedPeers};
use libp2p::identity::{Keypair, ed25519};
use libp2p::kad::store::{MemoryStore, MemoryStoreConfig};
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{NetworkBehaviour, SwarmEvent};
use libp2p::{
    Multiaddr, PeerId, StreamProtocol, Swarm, SwarmBuilder, dns, identify, kad, mdns, noise, ping, tcp, yamux,
};
use tokio::sync::{mpsc, watch};
use vinelog_core::{Identity, PublicKey};

use crate::address::{beside, overlay_of, server_of};
use crate::{Lookup, Member, Sighting, Sightings};

const TICK: Duration = Duration::from_millis(250);
const PING_EVERY: Duration = Duration::from_secs(2);
/// A member that has answered no ping for this long is taken to be down.
const SILENCE: Duration = Duration::from_secs(6);
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const LONGEST_REDIAL_PAUSE: Duration = Duration::from_secs(2);
/// Half of all members fall into one bucket, so the table has all of a network that is about twice as large.
const BUCKET_SIZE: NonZeroUsize = NonZeroUsize::new(64).expect("it is not zero");
const QUERY_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_HEARD_ADDRESSES: usize = 8;

#[derive(NetworkBehaviour)]
struct Behaviour {
    members: allow_block_list::Behaviour<AllowedPeers>,
    kademlia: kad::Behaviour<MemoryStore>,
    identify: identify::Behaviour,
    ping: ping::Behaviour,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

pub(crate) struct Driver {
    swarm: Swarm<Behaviour>,
    key: PublicKey,
    stores: bool,
    peers: HashMap<PeerId, Peer>,
    sightings: watch::Sender<Sightings>,
    queries: HashMap<kad::QueryId, Lookup>,
}

struct Peer {
    member: Member,
    /// Where identify or mDNS last had it.
    heard_at: Vec<Multiaddr>,
    /// When it last answered, while it counts as alive.
    answered: Option<Instant>,
    dial_at: Instant,
    pause: Duration,
}

impl Driver {
    pub(crate) fn new(
        identity: &Identity,
        network: &str,
        address: SocketAddr,
        announces: bool,
        sightings: watch::Sender<Sightings>,
    ) -> io::Result<Self> {
        let keys = Keypair::ed25519_from_bytes(&mut identity.signing_seed()[..]).map_err(io::Error::other)?;
        let (me, protocol) = (keys.public().to_peer_id(), format!("/vinelog/{network}/1"));
        let mut config =
            kad::Config::new(StreamProtocol::try_from_owned(format!("{protocol}/kad")).map_err(io::Error::other)?);
        config.set_kbucket_size(BUCKET_SIZE).set_query_timeout(QUERY_TIMEOUT).set_periodic_bootstrap_interval(None);
        config.set_kbucket_inserts(kad::BucketInserts::Manual).set_record_filtering(kad::StoreInserts::FilterBoth);
        let nothing = MemoryStoreConfig { max_records: 0, max_provided_keys: 0, ..MemoryStoreConfig::default() };
        let mut kademlia = kad::Behaviour::with_config(me, MemoryStore::with_config(me, nothing), config);
        kademlia.set_mode(Some(kad::Mode::Server));
        let behaviour = Behaviour {
            members: allow_block_list::Behaviour::default(),
            kademlia,
            identify: identify::Behaviour::new(identify::Config::new(protocol, keys.public()).with_cache_size(0)),
            ping: ping::Behaviour::new(ping::Config::new().with_interval(PING_EVERY).with_timeout(SILENCE)),
            mdns: announces.then(|| mdns::tokio::Behaviour::new(mdns::Config::default(), me)).transpose()?.into(),
        };
        // A machine that has no name server must still run a server.
        let (resolver, options) = hickory_resolver::system_conf::read_system_conf()
            .unwrap_or_else(|_| (dns::ResolverConfig::from_parts(None, Vec::new(), Vec::new()), Default::default()));
        let mut swarm = SwarmBuilder::with_existing_identity(keys)
            .with_tokio()
            .with_tcp(tcp::Config::default(), noise::Config::new, yamux::Config::default)
            .map_err(io::Error::other)?
            .with_dns_config(resolver, options)
            .with_behaviour(|_| behaviour)
            .map_err(io::Error::other)?
            .with_swarm_config(|config| config.with_idle_connection_timeout(Duration::from_secs(u32::MAX.into())))
            .with_connection_timeout(DIAL_TIMEOUT)
            .build();
        let own = beside(address)?;
        swarm
            .listen_on(Multiaddr::from(own.ip()).with(libp2p::multiaddr::Protocol::Tcp(own.port())))
            .map_err(io::Error::other)?;
        let key = identity.signing_key().public();
        sightings.send_modify(|all| drop(all.insert(key, Sighting::default())));
        Ok(Self { swarm, key, stores: false, peers: HashMap::new(), sightings, queries: HashMap::new() })
    }

    pub(crate) async fn run(mut self, mut members: watch::Receiver<Vec<Member>>, mut lookups: mpsc::Receiver<Lookup>) {
        // mDNS tells of each address once, so the members must be known before it starts.
        self.set_members(members.borrow_and_update().clone());
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.handle(event),
                Ok(()) = members.changed() => {
                    let members = members.borrow_and_update().clone();
                    self.set_members(members);
                    self.probe();
                }
                Some(lookup) = lookups.recv() => self.look_up(lookup),
                _ = tick.tick(), if !self.peers.is_empty() => self.probe(),
            }
        }
    }

    fn set_members(&mut self, members: Vec<Member>) {
        self.stores = members.iter().any(|member| member.key == self.key && member.stores);
        let (mut old, now) = (std::mem::take(&mut self.peers), Instant::now());
        for (id, member) in members.into_iter().filter(|member| member.key != self.key).filter_map(with_id) {
            self.swarm.behaviour_mut().members.allow_peer(id);
            let peer = old.remove(&id).map(|peer| Peer { member: member.clone(), ..peer }).unwrap_or_else(|| {
                let unseen = Sighting { silent_since: Some(now), addresses: Vec::new() };
                self.sightings.send_modify(|all| drop(all.insert(member.key, unseen)));
                Peer { member, heard_at: Vec::new(), answered: None, dial_at: now, pause: TICK }
            });
            self.peers.insert(id, peer);
        }
        for (id, peer) in old {
            self.swarm.behaviour_mut().members.disallow_peer(id);
            self.swarm.behaviour_mut().kademlia.remove_peer(&id);
            self.sightings.send_modify(|all| drop(all.remove(&peer.member.key)));
        }
    }

    /// Evicts the silent, and dials the absent.
    fn probe(&mut self) {
        let is_silent = |peer: &Peer| peer.answered.is_some_and(|at| at.elapsed() > SILENCE);
        for id in self.peers.iter().filter(|(_, peer)| is_silent(peer)).map(|(id, _)| *id).collect::<Vec<_>>() {
            let _ = self.swarm.disconnect_peer_id(id);
            self.lose(id);
        }
        for (id, peer) in
            self.peers.iter_mut().filter(|(_, peer)| peer.answered.is_none() && peer.dial_at <= Instant::now())
        {
            (peer.dial_at, peer.pause) = (Instant::now() + peer.pause, (peer.pause * 2).min(LONGEST_REDIAL_PAUSE));
            // This fails while an earlier dial is under way.
            let _ = self.swarm.dial(DialOpts::peer_id(*id).addresses(peer.addresses()).allocate_new_port().build());
        }
    }

    fn handle(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, .. }
            | SwarmEvent::Behaviour(BehaviourEvent::Ping(ping::Event { peer: peer_id, result: Ok(_), .. })) => {
                self.hear(peer_id)
            }
            SwarmEvent::ConnectionClosed { peer_id, num_established: 0, .. } => self.lose(peer_id),
            SwarmEvent::Behaviour(BehaviourEvent::Identify(identify::Event::Received { peer_id, info, .. })) => {
                self.place(peer_id, info.listen_addrs);
            }
            SwarmEvent::Behaviour(BehaviourEvent::Mdns(mdns::Event::Discovered(found))) => {
                for (id, address) in found {
                    // Anyone can say this, so it is only a place to dial. Identify then confirms it.
                    if let Some(peer) = self.peers.get_mut(&id).filter(|peer| !peer.heard_at.contains(&address)) {
                        peer.heard_at.insert(0, address);
                        peer.heard_at.truncate(MAX_HEARD_ADDRESSES);
                    }
                }
            }
            SwarmEvent::Behaviour(BehaviourEvent::Kademlia(kad::Event::OutboundQueryProgressed {
                id,
                result: kad::QueryResult::GetClosestPeers(result),
                ..
            })) => {
                let (Ok(kad::GetClosestPeersOk { peers, .. }) | Err(kad::GetClosestPeersError::Timeout { peers, .. })) =
                    result;
                if let Some(lookup) = self.queries.remove(&id) {
                    self.answer(lookup, peers.into_iter().map(|peer| peer.peer_id).collect());
                }
            }
            _ => {}
        }
    }

    fn hear(&mut self, id: PeerId) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        if peer.answered.replace(Instant::now()).is_none() {
            peer.pause = TICK;
            peer.addresses()
                .into_iter()
                .for_each(|address| _ = self.swarm.behaviour_mut().kademlia.add_address(&id, address));
            self.sightings.send_modify(|all| all.entry(peer.member.key).or_default().silent_since = None);
        }
    }

    fn lose(&mut self, id: PeerId) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        if peer.answered.take().is_some() {
            self.swarm.behaviour_mut().kademlia.remove_peer(&id);
            self.sightings
                .send_modify(|all| all.entry(peer.member.key).or_default().silent_since = Some(Instant::now()));
        }
    }

    /// Notes where a member says that it listens. Its loopback address means nothing on another machine.
    fn place(&mut self, id: PeerId, mut addresses: Vec<Multiaddr>) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        addresses.retain(|address| server_of(address).is_some_and(|at| !at.ip().is_loopback()));
        addresses.truncate(MAX_HEARD_ADDRESSES);
        let servers = addresses.iter().filter_map(|address| Some(server_of(address)?.to_string())).collect();
        self.sightings.send_if_modified(|all| {
            all.entry(peer.member.key).or_default().addresses = servers;
            false
        });
        addresses.iter().for_each(|address| _ = self.swarm.behaviour_mut().kademlia.add_address(&id, address.clone()));
        peer.heard_at = addresses;
    }

    fn look_up(&mut self, lookup: Lookup) {
        let kademlia = &mut self.swarm.behaviour_mut().kademlia;
        if kademlia.kbuckets().any(|bucket| bucket.num_entries() >= BUCKET_SIZE.get()) {
            self.queries.insert(kademlia.get_closest_peers(lookup.key.to_vec()), lookup);
        } else {
            self.answer(lookup, Vec::new());
        }
    }

    /// Answers from the table, from what a query `found`, and with this server, which Kademlia leaves out.
    fn answer(&mut self, Lookup { key, count, found: reply }: Lookup, mut found: Vec<PeerId>) {
        let (target, me) = (kad::KBucketKey::new(key.to_vec()), *self.swarm.local_peer_id());
        let stores = |id: &PeerId| self.peers.get(id).is_some_and(|peer| peer.member.stores && peer.answered.is_some());
        let table =
            self.swarm.behaviour_mut().kademlia.get_closest_local_peers(&target).map(kad::KBucketKey::into_preimage);
        found.extend(table.filter(stores).take(count));
        found.retain(stores);
        found.extend(self.stores.then_some(me));
        found.sort_by_cached_key(|id| target.distance(&kad::KBucketKey::from(*id)));
        found.dedup();
        let key_of = |id: &PeerId| self.peers.get(id).map_or(self.key, |peer| peer.member.key);
        let _ = reply.send(found.iter().take(count).map(key_of).collect());
    }
}

impl Peer {
    fn addresses(&self) -> Vec<Multiaddr> {
        self.member.addresses.iter().filter_map(|address| overlay_of(address)).chain(self.heard_at.clone()).collect()
    }
}

fn with_id(member: Member) -> Option<(PeerId, Member)> {
    let key = libp2p::identity::PublicKey::from(ed25519::PublicKey::try_from_bytes(&member.key.0).ok()?);
    Some((key.to_peer_id(), member))
}

//! The order in which servers are tried for a user's mail.

use std::collections::HashMap;

use vinelog_core::{Name, PublicKey, sha256};

use crate::{GV, Roster};

/// How many inbox servers a user has at least, if the network has as many.
const USUAL_INBOXES: usize = 2;
const MAX_STAND_INS: usize = 14;

/// Servers that take data. The first are inbox servers, and the rest stand in for those that are down.
#[derive(Debug, Clone, PartialEq)]
pub struct Order {
    /// The servers.
    pub servers: Vec<PublicKey>,
    /// How many of them are inbox servers.
    pub inboxes: usize,
}

/// Puts a roster's servers in order. It goes by their names, so one that is replaced keeps its place.
pub struct Sorter {
    seeds: Vec<(u64, PublicKey)>,
    by_name: HashMap<Name, PublicKey>,
}

impl Sorter {
    /// One for the servers that take data.
    pub fn new(roster: &Roster) -> Self {
        let storing = roster.servers.iter().filter(|server| server.takes_data());
        let named: Vec<_> =
            storing.filter_map(|server| Some((Name::parse(&server.name, GV).ok()?, server.key))).collect();
        let seeds = named.iter().map(|(name, key)| (start_of(&sha256(name.folded().as_bytes())), *key)).collect();
        Self { seeds, by_name: named.into_iter().collect() }
    }

    /// First the servers that were `chosen`, then the others by rendezvous hashing with a user's or a message's id.
    pub fn order(&self, id: &[u8], chosen: &[String]) -> Order {
        let mut servers = Vec::new();
        for key in chosen.iter().filter_map(|name| self.by_name.get(&Name::parse(name, GV).ok()?)) {
            servers.extend((!servers.contains(key)).then_some(*key));
        }
        let mut rest: Vec<_> = self.seeds.iter().filter(|(_, key)| !servers.contains(key)).collect();
        rest.sort_by_key(|(seed, _)| mixed(seed ^ start_of(id)));
        let inboxes = servers.len().max(USUAL_INBOXES).min(self.seeds.len());
        servers.extend(rest.iter().map(|(_, key)| key).take(USUAL_INBOXES + MAX_STAND_INS));
        Order { servers, inboxes }
    }
}

impl Order {
    /// The inbox servers.
    pub fn inbox_servers(&self) -> &[PublicKey] {
        &self.servers[..self.inboxes]
    }
}

fn start_of(id: &[u8]) -> u64 {
    id.first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// The last step of SplitMix64. All releases must agree on it.
fn mixed(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

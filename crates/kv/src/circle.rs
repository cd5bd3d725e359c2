//! Which servers hold a key's values, as one server sees it. No I/O.

use vinelog_core::PublicKey;
use vinelog_core::value::Key;

/// How many servers hold each value.
pub const COPIES: usize = 3;

/// The servers that store.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Circle {
    /// Those that answer, or did just now.
    pub present: Vec<PublicKey>,
    /// Those that do not, and are still expected back.
    pub away: Vec<PublicKey>,
    /// How many more are no longer expected, and have not been removed.
    pub gone: usize,
    /// Those that answer, and are handing over all that they have.
    pub leaving: Vec<PublicKey>,
    /// This server, if it leads `gv`. Of two servers, that one goes on without the other.
    pub leader: Option<PublicKey>,
}

impl Circle {
    /// The servers that are present, the nearest to `key` first.
    pub fn by_distance(&self, key: &Key) -> Vec<PublicKey> {
        nearest(self.present.clone(), key, usize::MAX)
    }

    /// Those of them that hold its values.
    pub fn holders(&self, key: &Key) -> Vec<PublicKey> {
        nearest(self.present.clone(), key, COPIES)
    }

    /// Whether this side of a partition may go on. Puts on a smaller side would not be found on the other.
    pub fn is_quorate(&self) -> bool {
        2 * self.present.len() >= self.size()
    }

    /// Whether these holders of a key are enough to accept a put, or to answer a get.
    pub fn is_majority(&self, holders: &[PublicKey]) -> bool {
        let is_decisive = |leader: &PublicKey| self.size() == 2 && holders.contains(leader);
        holders.len() > self.size().min(COPIES) / 2 || self.leader.iter().any(is_decisive)
    }

    /// Whether all that would hold a key are away, so that finding nothing under it shows nothing.
    pub fn is_blind_to(&self, key: &Key) -> bool {
        nearest([&self.present[..], &self.away].concat(), key, COPIES).iter().all(|server| self.away.contains(server))
    }

    fn size(&self) -> usize {
        self.present.len() + self.away.len() + self.gone
    }
}

fn nearest(mut servers: Vec<PublicKey>, key: &Key, count: usize) -> Vec<PublicKey> {
    if count < servers.len() {
        servers.select_nth_unstable_by_key(count, |server| key.distance(server));
        servers.truncate(count);
    }
    servers.sort_unstable_by_key(|server| key.distance(server));
    servers
}

//! Choosing among the conflicting tails that a copied key can leave on a log's replicas.

use vinelog_core::PublicKey;

use crate::placement::is_most;
use crate::{Placement, Rewind};

/// What the replicas that answered hold. One that has lost its copy is among them, with no records.
#[derive(Debug, Clone, Default)]
pub struct Tails {
    /// The replicas.
    pub servers: Vec<PublicKey>,
    /// For each two of them, how many records they have in common. With itself, a replica has all of its own.
    pub shared: Vec<Vec<u64>>,
}

impl Tails {
    /// Whether any two have different records at one number.
    pub fn conflict(&self) -> bool {
        self.all().any(|a| self.all().any(|b| self.diverge(a, b)))
    }

    /// The generation that ends the freeze of a log. There is none while a replica that has not answered could
    /// complete a majority for either of two branches.
    pub fn judge(&self, frozen: &Placement) -> Option<Placement> {
        let place = |key: &PublicKey| self.servers.iter().position(|server| server == key);
        if !is_most(&frozen.voters, |key| place(key).is_some()) {
            return None;
        }
        // How much of each tail may have been acknowledged, or read.
        let promised = |tail: usize| {
            // Before a joint generation, a majority of the old voters was enough.
            let could_hold =
                |size: &u64| is_most(&frozen.voters, |key| place(key).is_none_or(|at| self.shared[tail][at] >= *size));
            self.shared[tail].iter().copied().filter(could_hold).max().unwrap_or(0)
        };
        let keeps_all = |winner: &usize| self.all().all(|tail| self.shared[*winner][tail] >= promised(tail));
        let winner = self.all().filter(keeps_all).max_by_key(|tail| self.shared[*tail][*tail])?;
        Some(frozen.then(|new| {
            new.is_frozen = false;
            for loser in self.all().filter(|tail| self.diverge(winner, *tail)) {
                let (server, keep) = (self.servers[loser], self.shared[winner][loser]);
                new.rewinds.retain(|done| done.server != server);
                new.rewinds.push(Rewind { server, generation: new.generation, keep });
            }
        }))
    }

    fn all(&self) -> std::ops::Range<usize> {
        0..self.servers.len()
    }

    fn diverge(&self, a: usize, b: usize) -> bool {
        self.shared[a][b] < self.shared[a][a].min(self.shared[b][b])
    }
}

//! Admission and fair shares of one server. No I/O and no clock: callers pass `now`.
//!
//! What expires goes through an [`Allocator`], which hands room that frees up to the lightest clients. What does not
//! expire cannot be taken back, so it may only grow by the [`room`] that its holder has left. Work goes in turns,
//! by a [`Rota`].

mod allocator;
mod ledger;
mod rota;
mod timeline;

use borsh::{BorshDeserialize, BorshSerialize};

pub use allocator::{Account, Allocator, Lease, Refusal, Why};
pub use ledger::Ledger;
pub use rota::{Limits, Rota};

/// A user leaves free one part in this many of what they hold.
const USER_PARTS: f64 = 4.0;
/// A registry's users leave this besides, of what they hold together.
const REGISTRY_PARTS: f64 = 16.0;

/// One who has a share.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Client {
    /// Shares are divided among these first.
    pub registry: [u8; 32],
    /// Then among these.
    pub user: [u8; 32],
}

/// What administrators have set for a user or a registry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Allowance {
    /// For how many it counts. 0 counts as 1.
    pub weight: u32,
    /// The most that it may hold.
    pub cap: Option<u64>,
}

/// Something about a user, and the same about their registry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Both<T> {
    /// Of the user.
    pub user: T,
    /// Of the registry.
    pub registry: T,
}

/// The allowances that apply to a client.
pub type Terms = Both<Allowance>;

impl Default for Allowance {
    fn default() -> Self {
        Self { weight: 1, cap: None }
    }
}

impl Terms {
    /// What is left of the caps beside what is `held` elsewhere.
    #[must_use]
    pub fn less(self, held: Both<u64>) -> Self {
        let less = |all: Allowance, held: u64| Allowance { cap: all.cap.map(|cap| cap.saturating_sub(held)), ..all };
        Self { user: less(self.user, held.user), registry: less(self.registry, held.registry) }
    }

    /// How much the caps allow beyond what is `held`.
    pub fn below_caps(self, held: Both<u64>) -> u64 {
        let left = self.less(held);
        left.user.cap.into_iter().chain(left.registry.cap).min().unwrap_or(u64::MAX)
    }
}

/// How much a client may add to what it has `held`, of something that is never taken back, while `free` is unused.
pub fn room(held: Both<u64>, terms: Terms, free: u64) -> u64 {
    let part = |parts: f64, allowance: Allowance| 1.0 / (parts * f64::from(allowance.weight.max(1)));
    let (user, registry) = (part(USER_PARTS, terms.user), part(REGISTRY_PARTS, terms.registry));
    let spare = free as f64 - user * held.user as f64 - registry * held.registry as f64;
    ((spare / (1.0 + user + registry)) as u64).min(terms.below_caps(held))
}

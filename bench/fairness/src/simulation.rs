//! Bidders put to the real allocator, in simulated time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use vinelog_fair::{Allocator, Client, Lease, Terms};

use crate::scenarios::{Bidder, Scenario};

const CAPACITY_BYTES: f64 = 25e6;
const LONGEST_TTL_MS: f64 = 3.6e6;
/// In longest TTLs. The steady state is the last [`STEADY_FOR`] of them.
pub(crate) const RUNS_FOR: f64 = 12.0;
const STEADY_FOR: f64 = 4.0;
const SAMPLES_PER_TTL: f64 = 20.0;
/// What was accepted this long ago, in longest TTLs, counts for 1/e of a client's recent rate.
const RATE_MEMORY: f64 = 0.1;

/// What clients are judged by.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Policy {
    Rate,
    /// The allocator's own.
    Stored,
    Commitment,
}

pub(crate) struct Outcome {
    /// Of any bidder, how far its mean holding is from its share, as a part of that.
    pub(crate) worst_error: f64,
    pub(crate) utilisation: f64,
    /// The lowest part of their puts that was accepted, among those who want no more than their share.
    pub(crate) modest_accepted: Option<f64>,
    /// For each bidder, what it held at each time.
    pub(crate) holdings: Vec<Vec<(f64, f64)>>,
}

/// What one bidder holds, and has done.
#[derive(Default)]
struct Books {
    leases: BinaryHeap<Reverse<(u64, u32)>>,
    stored_bytes: u64,
    /// The sum of each lease's bytes times its expiry.
    byte_ms: u64,
    recent_bytes: f64,
    now_ms: u64,
    /// In the steady state.
    puts: u32,
    accepted: u32,
}

pub(crate) fn run(scenario: &Scenario, policy: Policy, seed: u64) -> Outcome {
    let (bidders, mut rng) = (&scenario.bidders, fastrand::Rng::with_seed(seed));
    let mut allocator = Allocator::new(CAPACITY_BYTES as u64, LONGEST_TTL_MS as u64);
    let mut books: Vec<Books> = bidders.iter().map(|_| Books::default()).collect();
    let mut next: Vec<f64> = bidders.iter().map(|bidder| bidder.arrives + pause(bidder, &mut rng)).collect();
    let mut holdings = vec![Vec::<(f64, f64)>::new(); bidders.len()];
    while let Some((at, now)) =
        next.iter().copied().enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, now)| *now < RUNS_FOR)
    {
        let (bidder, now_ms) = (&bidders[at], (now * LONGEST_TTL_MS) as u64);
        next[at] += pause(bidder, &mut rng);
        books.iter_mut().for_each(|books| books.advance(now_ms));
        if now * SAMPLES_PER_TTL >= holdings[0].len() as f64 {
            let sample = |books: &Books| (now, books.stored_bytes as f64 / CAPACITY_BYTES);
            holdings.iter_mut().zip(&books).for_each(|(held, books)| held.push(sample(books)));
        }
        for _ in 0..bidder.burst {
            let ttl_ms = (bidder.ttl.0 + rng.f64() * (bidder.ttl.1 - bidder.ttl.0)) * LONGEST_TTL_MS;
            let lease = Lease { bytes: rng.u32(bidder.bytes.clone()), until_ms: now_ms + ttl_ms as u64 };
            let mut client = Client { registry: [bidder.registry; 32], user: [at as u8; 32] };
            if bidder.invents_users {
                rng.fill(&mut client.user);
            }
            let is_accepted = if policy == Policy::Stored {
                allocator.admit(now_ms, &client, Terms::default(), lease)
            } else {
                let heaviest = books.iter().map(|books| books.usage(policy)).fold(1.0, f64::max);
                admit_under(&mut allocator, now_ms, &client, lease, books[at].usage(policy) / heaviest)
            };
            books[at].note(lease, is_accepted, now > RUNS_FOR - STEADY_FOR);
        }
    }
    judge(scenario, &books, holdings)
}

fn admit_under(allocator: &mut Allocator, now_ms: u64, client: &Client, lease: Lease, pressure: f64) -> bool {
    allocator.advance(now_ms);
    let (fits, account) = (allocator.fits(lease, pressure), allocator.account(client));
    if fits {
        allocator.hold(account, lease);
    }
    fits
}

fn pause(bidder: &Bidder, rng: &mut fastrand::Rng) -> f64 {
    let bytes = f64::from(bidder.bytes.start().midpoint(*bidder.bytes.end()) * bidder.burst);
    let mean = bytes * bidder.ttl.0.midpoint(bidder.ttl.1) / (bidder.wants * CAPACITY_BYTES);
    if bidder.burst == 1 { -mean * (1.0 - rng.f64()).ln() } else { mean }
}

fn judge(scenario: &Scenario, books: &[Books], holdings: Vec<Vec<(f64, f64)>>) -> Outcome {
    let mean = |held: &Vec<(f64, f64)>| {
        let steady: Vec<f64> =
            held.iter().filter(|(at, _)| *at > RUNS_FOR - STEADY_FOR).map(|(_, held)| *held).collect();
        steady.iter().sum::<f64>() / steady.len() as f64
    };
    let (means, shares): (Vec<f64>, _) = (holdings.iter().map(mean).collect(), scenario.shares());
    let modest = (0..books.len()).filter(|at| scenario.bidders[*at].wants <= shares[*at]);
    Outcome {
        worst_error: means.iter().zip(&shares).map(|(held, share)| (held / share - 1.0).abs()).fold(0.0, f64::max),
        utilisation: means.iter().sum(),
        modest_accepted: modest.map(|at| f64::from(books[at].accepted) / f64::from(books[at].puts)).reduce(f64::min),
        holdings,
    }
}

impl Books {
    fn advance(&mut self, now_ms: u64) {
        while let Some(&Reverse((until_ms, bytes))) = self.leases.peek().filter(|first| first.0.0 <= now_ms) {
            self.leases.pop();
            self.stored_bytes -= u64::from(bytes);
            self.byte_ms -= u64::from(bytes) * until_ms;
        }
        self.recent_bytes *= (-((now_ms - self.now_ms) as f64) / (RATE_MEMORY * LONGEST_TTL_MS)).exp();
        self.now_ms = now_ms;
    }

    fn note(&mut self, Lease { bytes, until_ms }: Lease, is_accepted: bool, is_steady: bool) {
        self.puts += u32::from(is_steady);
        self.accepted += u32::from(is_steady && is_accepted);
        if is_accepted {
            self.leases.push(Reverse((until_ms, bytes)));
            self.stored_bytes += u64::from(bytes);
            self.byte_ms += u64::from(bytes) * until_ms;
            self.recent_bytes += f64::from(bytes);
        }
    }

    fn usage(&self, policy: Policy) -> f64 {
        match policy {
            Policy::Rate => self.recent_bytes,
            Policy::Stored => self.stored_bytes as f64,
            Policy::Commitment => (self.byte_ms - self.stored_bytes * self.now_ms) as f64,
        }
    }
}

impl Policy {
    pub(crate) const ALL: [Self; 3] = [Self::Rate, Self::Stored, Self::Commitment];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rate => "recent rate",
            Self::Stored => "bytes stored",
            Self::Commitment => "commitment",
        }
    }
}

impl Outcome {
    pub(crate) fn meets_targets(&self) -> bool {
        self.worst_error <= 0.05 && self.utilisation >= 0.97 && self.modest_accepted.is_none_or(|part| part >= 0.99)
    }
}

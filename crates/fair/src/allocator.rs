//! Admitting what expires.
//!
//! With a capacity C and a longest TTL T, new data can always be taken at the rate R = C / 2T. So x bytes for l
//! milliseconds fit only if `stored(now + t) + R·t + x ≤ C` for every t below l. A client must also leave headroom, by
//! its [pressure](Ledger::pressure), so the room that frees up goes to the lightest of those who want it.

use std::collections::HashMap;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::timeline::{Hold, Rate, Timeline};
use crate::{Client, Ledger, Terms};

/// The part of the capacity that the heaviest client leaves.
const HEADROOM: f64 = 0.02;
const RETRY_PRECISION_MS: u64 = 250;

/// The room for values on one server.
pub struct Allocator {
    capacity_bytes: u64,
    now_ms: u64,
    timeline: Timeline,
    ledger: Ledger,
    /// Each client that has held anything, and its latest expiry.
    clients: Vec<(Client, u64)>,
    accounts: HashMap<Client, Account>,
}

/// A short name for a client, in one allocator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Account(u32);

/// Bytes that are stored until some time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Lease {
    /// With their overhead.
    pub bytes: u32,
    /// They have expired once this is `now`.
    pub until_ms: u64,
}

/// Why a lease does not fit, and when it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Refusal {
    /// The cause.
    pub why: Why,
    /// After how long it fits, if nobody else takes the room first. `None` if waiting may not help.
    pub retry_ms: Option<u64>,
}

/// The causes of a [`Refusal`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Why {
    /// The client would pass a cap.
    Cap,
    /// What is left is kept for lighter clients.
    Share,
    /// What is left is kept for later puts.
    Rate,
    /// It would not fit an empty server.
    Size,
}

impl Allocator {
    /// An empty one.
    pub fn new(capacity_bytes: u64, longest_ttl_ms: u64) -> Self {
        Self {
            capacity_bytes,
            now_ms: 0,
            timeline: Timeline::new(Rate { bytes: capacity_bytes, per_ms: longest_ttl_ms.max(1).saturating_mul(2) }),
            ledger: Ledger::default(),
            clients: Vec::new(),
            accounts: HashMap::new(),
        }
    }

    /// Frees what has expired. Time never goes back here.
    pub fn advance(&mut self, now_ms: u64) {
        self.now_ms = self.now_ms.max(now_ms);
        let expired = |hold: Hold| self.ledger.add(&self.clients[hold.account as usize].0, -i64::from(hold.bytes));
        self.timeline.expire(self.now_ms, expired);
    }

    /// The time that it has advanced to.
    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    /// Who holds how much.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// What a client can hold in the long run, if the others want no more than they have.
    pub fn share(&self, client: &Client, terms: Terms) -> u64 {
        self.ledger.share(client, terms, self.capacity_bytes - self.headroom_bytes(1.0))
    }

    /// Gives a client a lease if that is fair, and returns whether it did. [`Self::refusal`] says why not.
    pub fn admit(&mut self, now_ms: u64, client: &Client, terms: Terms, lease: Lease) -> bool {
        self.advance(now_ms);
        let is_fair = u64::from(lease.bytes) <= terms.below_caps(self.ledger.held(client))
            && self.fits(lease, self.ledger.pressure(client, terms, lease.bytes.into()));
        if is_fair {
            let account = self.account(client);
            self.hold(account, lease);
        }
        self.ledger.weigh(client, terms);
        is_fair
    }

    /// Whether a lease leaves the rate, and the headroom of a client under `pressure`.
    pub fn fits(&self, lease: Lease, pressure: f64) -> bool {
        self.fits_after(0, lease, pressure)
    }

    /// Why [`Self::admit`] has just said no.
    pub fn refusal(&self, client: &Client, terms: Terms, lease: Lease) -> Refusal {
        let last_expiry = |(_, last_ms): &(Client, u64)| last_ms.saturating_sub(self.now_ms);
        if u64::from(lease.bytes) > terms.below_caps(self.ledger.held(client)) {
            let own = self.accounts.get(client).map(|account| last_expiry(&self.clients[account.0 as usize]));
            let fits_alone = u64::from(lease.bytes) <= terms.below_caps(Default::default());
            return Refusal { why: Why::Cap, retry_ms: own.filter(|ms| *ms > 0 && fits_alone) };
        }
        let pressure = self.ledger.pressure(client, terms, lease.bytes.into());
        let mut late_ms = RETRY_PRECISION_MS;
        if !self.fits_after(u64::MAX / 2, lease, pressure) {
            return Refusal { why: Why::Size, retry_ms: None };
        }
        while !self.fits_after(late_ms, lease, pressure) {
            late_ms = late_ms.saturating_mul(2);
        }
        let mut early_ms = late_ms / 2;
        while late_ms - early_ms > RETRY_PRECISION_MS {
            let middle_ms = early_ms.midpoint(late_ms);
            *if self.fits_after(middle_ms, lease, pressure) { &mut late_ms } else { &mut early_ms } = middle_ms;
        }
        Refusal { why: if self.fits(lease, 0.0) { Why::Share } else { Why::Rate }, retry_ms: Some(late_ms) }
    }

    /// A client's account, which is made if it has none.
    pub fn account(&mut self, client: &Client) -> Account {
        *self.accounts.entry(*client).or_insert_with(|| {
            self.clients.push((*client, 0));
            Account(self.clients.len() as u32 - 1)
        })
    }

    /// Whose an account is.
    pub fn client(&self, account: Account) -> Client {
        self.clients[account.0 as usize].0
    }

    /// Charges a lease, fair or not: it was accepted before, or elsewhere.
    pub fn hold(&mut self, account: Account, Lease { bytes, until_ms }: Lease) {
        if until_ms > self.now_ms && bytes > 0 {
            let (client, last_ms) = &mut self.clients[account.0 as usize];
            *last_ms = until_ms.max(*last_ms);
            self.ledger.add(client, bytes.into());
            self.timeline.insert(Hold { until_ms, account: account.0, bytes });
        }
    }

    /// Ends a lease, unless it has expired.
    pub fn release(&mut self, account: Account, Lease { bytes, until_ms }: Lease) {
        if bytes > 0 && self.timeline.remove(Hold { until_ms, account: account.0, bytes }) {
            self.ledger.add(&self.client(account), -i64::from(bytes));
        }
    }

    fn fits_after(&self, delay_ms: u64, lease: Lease, pressure: f64) -> bool {
        let during = self.now_ms.saturating_add(delay_ms)..lease.until_ms.max(self.now_ms).saturating_add(delay_ms);
        let needed = u64::from(lease.bytes) + self.headroom_bytes(pressure);
        self.timeline.peak_bytes(during).saturating_add(needed) <= self.capacity_bytes
    }

    fn headroom_bytes(&self, pressure: f64) -> u64 {
        (HEADROOM * self.capacity_bytes as f64 * pressure) as u64
    }
}

//! Sharing out something that clients take and give back, such as connections or memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use vinelog_fair::{Allowance, Client, Ledger, Terms, room};

use super::account::SERVERS;

/// Something of which a client may take more only while it leaves room in proportion to what it has.
pub(super) struct Stock {
    capacity: AtomicU64,
    each: Terms,
    ledger: Mutex<Ledger>,
}

/// What one client has taken of a stock, until it is dropped.
pub(super) struct Part {
    pub(super) stock: Arc<Stock>,
    pub(super) client: Client,
    amount: u64,
}

impl Stock {
    /// No client may have more than `each`.
    pub(super) fn new(capacity: u64, each: u64) -> Arc<Self> {
        let each = Terms { user: Allowance { weight: 1, cap: Some(each) }, ..Terms::default() };
        Arc::new(Self { capacity: capacity.into(), each, ledger: Mutex::default() })
    }

    pub(super) fn set_capacity(&self, capacity: u64) {
        self.capacity.store(capacity, Ordering::Relaxed);
    }

    pub(super) fn take(self: &Arc<Self>, client: Client, amount: u64) -> Option<Part> {
        let mut part = self.nothing_for(client);
        part.resize(amount).then_some(part)
    }

    pub(super) fn nothing_for(self: &Arc<Self>, client: Client) -> Part {
        Part { stock: self.clone(), client, amount: 0 }
    }
}

impl Part {
    /// Returns whether the client may have that much. Other servers are not counted.
    pub(super) fn resize(&mut self, amount: u64) -> bool {
        if amount == self.amount || self.client.registry == SERVERS {
            return true;
        }
        let mut ledger = self.stock.ledger.lock();
        let free = self.stock.capacity.load(Ordering::Relaxed).saturating_sub(ledger.total());
        let fits =
            amount < self.amount || amount - self.amount <= room(ledger.held(&self.client), self.stock.each, free);
        if fits {
            ledger.add(&self.client, amount as i64 - std::mem::replace(&mut self.amount, amount) as i64);
        }
        fits
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.resize(0);
    }
}

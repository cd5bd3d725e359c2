//! Whom a connection and its requests are counted against, and how much of them each client may have.
//!
//! A connection counts against its address until the server knows whose key it shows. A stranger's stays with the address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_fair::{Allowance, Client, Ledger, Terms, room};
use vinelog_proto::STREAM_WINDOW_BYTES;
use vinelog_registry::Ref;

use super::over_share;
use crate::listen::CONNECTION_WINDOW_BYTES;

/// One connection too many stays for this long, so that its client is told why it is closed.
const SURPLUS_LINGER: Duration = Duration::from_millis(500);
const MAX_CONNECTIONS_EACH: u64 = 16_384;
/// A client may have this part of the server's memory, since a message is copied on its way, but always room for the longest.
const MEMORY_PARTS: u64 = 5;
const MIN_MEMORY_EACH_BYTES: u64 = 96 << 20;
const MAX_MEMORY_EACH_BYTES: u64 = 512 << 20;
/// Most of what is counted is only what could come to be held, so all together may have far more than there is.
const MAX_MEMORY_BYTES: u64 = 64 << 30;

/// These stand in for registries.
const UNKNOWN: [u8; 32] = [0; 32];
const STRANGERS: [u8; 32] = [1; 32];
const SERVERS: [u8; 32] = [2; 32];

/// The server itself, for the work that no request waits for.
pub(super) const OWN: Client = Client { registry: SERVERS, user: [0; 32] };

pub(crate) struct Bounds {
    connections: Arc<Stock>,
    memory: Arc<Stock>,
}

/// Something of which a client may take more only while it leaves room in proportion to what it has.
struct Stock {
    capacity: u64,
    each: Terms,
    ledger: Mutex<Ledger>,
}

/// What one client has taken of a stock, until it is dropped.
pub(crate) struct Portion {
    stock: Arc<Stock>,
    client: Client,
    amount: u64,
}

/// One connection.
pub(crate) struct Account {
    memory: Arc<Stock>,
    connection: Mutex<Portion>,
    /// How many streams of appends and puts it has, and what may lie unread in their windows.
    windows: Mutex<(u64, Option<Portion>)>,
    is_surplus: watch::Sender<bool>,
}

/// Counts such a stream until it is dropped.
pub(super) struct Window(Arc<Account>);

impl Bounds {
    pub(crate) fn new(connections: u64, memory_bytes: u64) -> Self {
        let each_bytes = (memory_bytes / MEMORY_PARTS).clamp(MIN_MEMORY_EACH_BYTES, MAX_MEMORY_EACH_BYTES);
        let stock = |capacity, each| {
            let each = Terms { user: Allowance { weight: 1, cap: Some(each) }, ..Terms::default() };
            Arc::new(Stock { capacity, each, ledger: Mutex::default() })
        };
        Self { connections: stock(connections, MAX_CONNECTIONS_EACH), memory: stock(MAX_MEMORY_BYTES, each_bytes) }
    }

    /// The account of a new connection, unless its address has too many that are not yet known.
    pub(crate) fn open(&self, from: IpAddr) -> Option<Arc<Account>> {
        let host = vinelog_http::host_of(from);
        let client = Client { registry: UNKNOWN, user: std::array::from_fn(|at| host.octets()[at % 16]) };
        let (memory, connection) = (self.memory.clone(), self.connections.take(client, 1)?.into());
        Some(Arc::new(Account { memory, connection, windows: Mutex::default(), is_surplus: watch::Sender::new(false) }))
    }
}

impl Stock {
    fn take(self: &Arc<Self>, client: Client, amount: u64) -> Option<Portion> {
        let mut portion = Portion { stock: self.clone(), client, amount: 0 };
        portion.resize(amount).then_some(portion)
    }
}

impl Portion {
    /// Returns whether the client may have that much. Other servers are not counted.
    pub(super) fn resize(&mut self, amount: u64) -> bool {
        if amount == self.amount || self.client.registry == SERVERS {
            return true;
        }
        let mut ledger = self.stock.ledger.lock();
        let free = self.stock.capacity.saturating_sub(ledger.total());
        let fits =
            amount < self.amount || amount - self.amount <= room(ledger.held(&self.client), self.stock.each, free);
        if fits {
            ledger.add(&self.client, amount as i64 - std::mem::replace(&mut self.amount, amount) as i64);
        }
        fits
    }
}

impl Drop for Portion {
    fn drop(&mut self) {
        self.resize(0);
    }
}

impl Account {
    pub(crate) fn client(&self) -> Client {
        self.connection.lock().client
    }

    pub(crate) fn is_known(&self) -> bool {
        self.client().registry != UNKNOWN
    }

    /// Counts the connection against a user, or else as a stranger's.
    pub(crate) fn identify(&self, user: Option<&Ref>) {
        self.move_to(|known| match user {
            Some(user) => user.client(),
            None if known.registry == UNKNOWN => Client { registry: STRANGERS, ..known },
            None => known,
        });
    }

    pub(crate) fn identify_server(&self, server: &PublicKey) {
        self.move_to(|_| Client { registry: SERVERS, user: server.0 });
    }

    /// Completes soon after its client turns out to have too many connections.
    pub(crate) async fn overstayed(&self) {
        let _ = self.is_surplus.subscribe().wait_for(|is_surplus| *is_surplus).await;
        tokio::time::sleep(SURPLUS_LINGER).await;
    }

    /// Counts memory that the server holds for this client.
    pub(crate) fn hold(&self, bytes: usize) -> Result<Portion, Status> {
        if *self.is_surplus.borrow() {
            return Err(over_share("you have too many connections to this server\nhint: close some", None));
        }
        self.memory.take(self.client(), bytes as u64).ok_or_else(too_much_memory)
    }

    /// Whether it may be passed on. That costs a second connection, and nobody here can tell whose it is.
    pub(crate) fn route(&self) -> bool {
        self.identify(None);
        self.connection.lock().resize(2)
    }

    pub(super) fn open_window(self: &Arc<Self>) -> Result<Window, Status> {
        let window = Window(self.clone());
        if self.count_windows(1) { Ok(window) } else { Err(too_much_memory()) }
    }

    fn count_windows(&self, more: i64) -> bool {
        let (count, portion) = &mut *self.windows.lock();
        *count = count.saturating_add_signed(more);
        let portion =
            portion.get_or_insert_with(|| Portion { stock: self.memory.clone(), client: self.client(), amount: 0 });
        portion.resize((*count * u64::from(STREAM_WINDOW_BYTES)).min(CONNECTION_WINDOW_BYTES.into()))
    }

    fn move_to(&self, client: impl FnOnce(Client) -> Client) {
        let mut connection = self.connection.lock();
        let (client, stock) = (client(connection.client), connection.stock.clone());
        if client != connection.client && connection.client.registry != SERVERS {
            *connection = Portion { stock, client, amount: 0 };
            self.is_surplus.send_replace(!connection.resize(1));
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.0.count_windows(-1);
    }
}

pub(super) fn too_much_memory() -> Status {
    over_share(
        "you have too many requests, subscriptions or unread replies open on this server\nhint: close some",
        None,
    )
}

//! Whom a connection and its requests are counted against, and how much of them each client may have.
//!
//! A connection counts against its address until the server knows whose key it shows. A stranger's stays with the address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;
use vinelog_core::PublicKey;
use vinelog_fair::Client;
use vinelog_proto::STREAM_WINDOW_BYTES;
use vinelog_registry::Ref;

use super::over_share;
use super::stock::{Part, Stock};
use crate::listen::CONNECTION_WINDOW_BYTES;
use crate::refusal::later;

/// One connection too many stays for this long, so that its client is told why it is closed.
const SURPLUS_LINGER: Duration = Duration::from_millis(500);
const MAX_CONNECTIONS_EACH: u64 = 16_384;
/// A client may have this part of the server's memory, since a message is copied on its way, but always room for the longest.
const MEMORY_PARTS: u64 = 5;
const MIN_MEMORY_EACH_BYTES: u64 = 96 << 20;
const MAX_MEMORY_EACH_BYTES: u64 = 512 << 20;
/// Most of what is counted is only what could come to be held, so all together may have far more than there is.
const MAX_MEMORY_BYTES: u64 = 64 << 30;
/// Mail or a chunk that is longer than this also counts against a bound for all clients together.
const SHORT_BYTES: usize = 64 << 10;
const ROOM_PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));

/// These stand in for registries.
const UNKNOWN: [u8; 32] = [0; 32];
const STRANGERS: [u8; 32] = [1; 32];
pub(super) const SERVERS: [u8; 32] = [2; 32];

/// The server itself, for the work that no request waits for.
pub(super) const OWN: Client = Client { registry: SERVERS, user: [0; 32] };

pub(crate) struct Bounds {
    connections: Arc<Stock>,
    memory: Arc<Memory>,
}

struct Memory {
    all: Arc<Stock>,
    /// These two are apart, since strangers can ask for chunks.
    mail: Arc<Stock>,
    chunks: Arc<Stock>,
}

/// What memory is held for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Mail,
    Chunk,
    Other,
}

/// Memory that counts against a client until it is dropped.
pub(crate) struct Portion {
    all: Part,
    long: Option<Part>,
}

/// One connection.
pub(crate) struct Account {
    memory: Arc<Memory>,
    connection: Mutex<Part>,
    /// How many streams of appends and puts it has, and what may lie unread in their windows.
    windows: Mutex<(u64, Option<Part>)>,
    is_surplus: watch::Sender<bool>,
}

/// Counts such a stream until it is dropped.
pub(super) struct Window(Arc<Account>);

impl Bounds {
    pub(crate) fn new(memory_bytes: u64) -> Self {
        let each_bytes = (memory_bytes / MEMORY_PARTS).clamp(MIN_MEMORY_EACH_BYTES, MAX_MEMORY_EACH_BYTES);
        // Beside one client who has all that it may, there is still room for the longest message.
        let long = || Stock::new((memory_bytes / MEMORY_PARTS).max(MIN_MEMORY_EACH_BYTES) / 2 * 3, each_bytes);
        let memory = Arc::new(Memory { all: Stock::new(MAX_MEMORY_BYTES, each_bytes), mail: long(), chunks: long() });
        Self { connections: Stock::new(0, MAX_CONNECTIONS_EACH), memory }
    }

    /// The account of a new connection, unless its address has too many that are not yet known. All clients together may
    /// have `limit` now.
    pub(crate) fn open(&self, from: IpAddr, limit: u64) -> Option<Arc<Account>> {
        self.connections.set_capacity(limit);
        let host = vinelog_http::host_of(from);
        let client = Client { registry: UNKNOWN, user: std::array::from_fn(|at| host.octets()[at % 16]) };
        let (memory, connection) = (self.memory.clone(), self.connections.take(client, 1)?.into());
        Some(Arc::new(Account { memory, connection, windows: Mutex::default(), is_surplus: watch::Sender::new(false) }))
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
    pub(crate) fn hold(&self, purpose: Use, bytes: usize) -> Result<Portion, Status> {
        if *self.is_surplus.borrow() {
            return Err(over_share("you have too many connections to this server\nhint: close some", None));
        }
        let mut portion = Portion { all: self.memory.all.nothing_for(self.client()), long: None };
        self.hold_instead(&mut portion, purpose, bytes).map(|()| portion)
    }

    /// Changes what a portion counts for. It moves to the client, who may have become known since it was taken.
    pub(crate) fn hold_instead(&self, portion: &mut Portion, purpose: Use, bytes: usize) -> Result<(), Status> {
        let client = self.client();
        if portion.all.client != client {
            *portion = Portion { all: self.memory.all.nothing_for(client), long: None };
        }
        if !portion.all.resize(bytes as u64) {
            return Err(too_much_memory());
        }
        let stock = if purpose == Use::Mail { &self.memory.mail } else { &self.memory.chunks };
        if purpose == Use::Other || bytes <= SHORT_BYTES {
            portion.long = None;
        } else if !portion.long.get_or_insert_with(|| stock.nothing_for(client)).resize(bytes as u64) {
            return Err(later("the server has no memory to spare now\nhint: try again"));
        }
        Ok(())
    }

    /// Holds memory as soon as there is room. It gives up before the client would, and says to try later.
    pub(crate) async fn hold_patiently(&self, purpose: Use, bytes: usize) -> Result<Portion, Status> {
        let patience = Duration::from_secs(if purpose == Use::Chunk { 20 } else { 2 });
        let (started, mut pause) = (Instant::now(), ROOM_PAUSES.0);
        loop {
            match self.hold(purpose, bytes) {
                Err(refusal) if started.elapsed() > patience => return Err(later(refusal.message())),
                Err(_) => tokio::time::sleep(pause).await,
                held => return held,
            }
            pause = (2 * pause).min(ROOM_PAUSES.1);
        }
    }

    /// Loads a chunk, and counts its `bytes`. If there is no room, it is dropped, and loaded again once there is.
    pub(crate) async fn hold_chunk<T, F: Future<Output = Result<T, Status>>>(
        &self,
        load: impl Fn() -> F,
        bytes: fn(&T) -> usize,
    ) -> Result<(T, Portion), Status> {
        let mut portion = self.hold(Use::Chunk, 0)?;
        loop {
            let loaded = load().await?;
            let bytes = bytes(&loaded);
            if self.hold_instead(&mut portion, Use::Chunk, bytes).is_ok() {
                return Ok((loaded, portion));
            }
            drop((loaded, portion));
            portion = self.hold_patiently(Use::Chunk, bytes).await?;
        }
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
        let portion = portion.get_or_insert_with(|| self.memory.all.nothing_for(self.client()));
        portion.resize((*count * u64::from(STREAM_WINDOW_BYTES)).min(CONNECTION_WINDOW_BYTES.into()))
    }

    fn move_to(&self, client: impl FnOnce(Client) -> Client) {
        let mut connection = self.connection.lock();
        let client = client(connection.client);
        if client != connection.client && connection.client.registry != SERVERS {
            *connection = connection.stock.nothing_for(client);
            self.is_surplus.send_replace(!connection.resize(1));
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.0.count_windows(-1);
    }
}

fn too_much_memory() -> Status {
    over_share(
        "you have too many requests, subscriptions or unread replies open on this server\nhint: close some",
        None,
    )
}

//! Shares of the disk for what does not expire. A log counts against its owner, and mail against its sender.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tonic::Status;
use vinelog_core::{LogId, PublicKey};
use vinelog_fair::{Both, Client, Ledger, Terms, room};
use vinelog_registry::{Change, Op, Placement};
use vinelog_store::{Log, StoreError};

use super::over_share;
use crate::memo::Memo;
use crate::node::Node;
use crate::refusal::refuse;
use crate::replicas::Replica;

/// A registry that is cut off tells of no change, so terms are also looked up again after this long.
const TERMS_STAND_FOR: Duration = Duration::from_secs(60);
const CREDIT_STANDS_FOR: Duration = Duration::from_secs(5);
const ROOM_TIMEOUT: Duration = Duration::from_millis(250);
/// Of the room that another replica has, a writer may use this part before that is asked again. It may be writing
/// through the others too.
const CREDIT_PARTS: u64 = 4;
/// A replica that does not answer in time may only be slow, and will then have to take all that was written meanwhile.
const BLIND_CREDIT_BYTES: u64 = 128 << 10;
const USUAL_BATCH_BYTES: u64 = 256 << 10;
const PLENTY_BYTES: u64 = 2 << 30;
/// All logs are counted again no sooner than this for each of them.
const RECOUNT_PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct Shares {
    books: Mutex<Books>,
    /// With the count of rights that they were read at, and until when they stand.
    terms: Memo<Client, (Terms, u64, Instant)>,
    /// What a client may still add on another server, and until when.
    credits: Memo<(PublicKey, Client), (u64, Instant)>,
}

#[derive(Default)]
struct Books {
    ledger: Ledger,
    logs: HashMap<LogId, Row>,
    mail: HashMap<Client, u64>,
    in_flight: u64,
    /// The ledger's total at which nothing is free.
    limit: u64,
    counted_at: Option<Instant>,
}

struct Row {
    owner: Client,
    stored: u64,
    in_flight: u64,
}

/// Counts a batch from its admission until it is stored or has failed.
pub(crate) struct Charge {
    node: Arc<Node>,
    replica: Arc<Replica>,
    bytes: u64,
}

impl Shares {
    /// Counts a log against its owner from now on.
    pub(crate) fn enter(&self, log: &Log, owner: Client) {
        let mut books = self.books.lock();
        books.logs.entry(log.id()).or_insert(Row { owner, stored: 0, in_flight: 0 });
        books.count(&log.id(), log.stored_bytes());
    }

    pub(crate) fn has(&self, log: &LogId) -> bool {
        self.books.lock().logs.contains_key(log)
    }

    pub(crate) fn recount(&self, log: &Log) {
        self.books.lock().count(&log.id(), log.stored_bytes());
    }

    pub(crate) fn forget(&self, log: &LogId) {
        let mut books = self.books.lock();
        books.count(log, 0);
        books.logs.remove(log);
    }

    /// Notes what some senders' mail takes now.
    pub(crate) fn count_mail(&self, charges: HashMap<Client, u64>) {
        let mut books = self.books.lock();
        for (sender, bytes) in charges {
            let before = if bytes == 0 { books.mail.remove(&sender) } else { books.mail.insert(sender, bytes) };
            books.ledger.add(&sender, bytes as i64 - before.unwrap_or(0) as i64);
        }
    }

    pub(super) fn log_bytes(&self, log: &LogId) -> u64 {
        self.books.lock().logs.get(log).map_or(0, |row| row.stored + row.in_flight)
    }

    pub(super) fn mail_bytes(&self, sender: &Client) -> u64 {
        self.books.lock().mail.get(sender).copied().unwrap_or(0)
    }

    /// Of all clients' logs and mail.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.books.lock().ledger.total()
    }

    pub(super) fn heaviest(&self, count: usize, is_wanted: impl Fn(&[u8; 32]) -> bool) -> Vec<(Client, u64)> {
        self.books.lock().ledger.heaviest(count, is_wanted)
    }

    /// Of logs and mail together.
    pub(crate) fn held(&self, client: &Client) -> Both<u64> {
        self.books.lock().ledger.held(client)
    }
}

impl Books {
    fn count(&mut self, log: &LogId, stored: u64) {
        if let Some(row) = self.logs.get_mut(log) {
            self.ledger.add(&row.owner, stored as i64 - std::mem::replace(&mut row.stored, stored) as i64);
        }
    }

    fn free(&self) -> u64 {
        self.limit.saturating_sub(self.ledger.total())
    }

    fn charge(&mut self, replica: &Replica, bytes: i64) {
        if let Some(row) = self.logs.get_mut(&replica.log.id()) {
            row.in_flight = row.in_flight.saturating_add_signed(bytes);
        }
        self.ledger.add(&replica.owner, bytes);
        self.in_flight = self.in_flight.saturating_add_signed(bytes);
    }
}

impl Node {
    /// Follows what trimming and repair have done to the logs, and what else has happened on the disk.
    pub(crate) fn recount_shares(&self) {
        let mut books = self.shares.books.lock();
        if books.counted_at.is_none_or(|at| at.elapsed() >= RECOUNT_PAUSE * books.logs.len() as u32) {
            books.counted_at = Some(Instant::now());
            drop(books);
            self.store.logs().iter().for_each(|log| self.shares.recount(log));
        } else {
            drop(books);
        }
        self.measure_free();
    }

    /// Fails unless the disk has room for `bytes` beyond its reserve. While it has plenty, that is not asked each time.
    pub(crate) fn check_disk(&self, bytes: u64) -> Result<(), Status> {
        if self.shares.books.lock().free() > PLENTY_BYTES {
            Ok(())
        } else {
            self.store.check_room(bytes).map_err(refuse)
        }
    }

    /// Whether even a newcomer would be refused a batch of the usual size.
    pub(crate) fn is_disk_full(&self) -> bool {
        is_full(USUAL_BATCH_BYTES, self.measure_free())
    }

    /// What logs and mail can still take, all together.
    pub(crate) fn measure_free(&self) -> u64 {
        let (on_disk, limits) = (self.store.room_bytes().unwrap_or(0), self.values.shelf.limits());
        let for_values = limits.disk_bytes().saturating_sub(self.values.shelf.file_bytes()).min(on_disk / 2);
        let allowed = self.settings.capacity_bytes.map_or(u64::MAX, |all| all.saturating_sub(limits.capacity_bytes));
        let mut books = self.shares.books.lock();
        books.limit = allowed.min(books.ledger.total().saturating_sub(books.in_flight) + on_disk - for_values);
        books.free()
    }

    /// What a client may add to its logs and mail here, while `free` is unused.
    pub(super) fn room_for(&self, client: &Client, terms: Terms, free: u64) -> u64 {
        room(self.shares.held(client), self.beside_values(client, terms), free)
    }

    /// The most that a sender's mail may take here.
    pub(crate) async fn mail_share(&self, sender: Client) -> u64 {
        let terms = self.terms(sender).await;
        // A commit in between can only make this less.
        let held = self.shares.mail_bytes(&sender);
        held.saturating_add(self.room_for(&sender, terms, self.measure_free()))
    }

    /// The last that were known will do if the registry cannot be read.
    pub(crate) async fn terms(&self, client: Client) -> Terms {
        let (known, rights) = (self.shares.terms.get(&client), self.news.rights_count());
        if let Some((terms, ..)) = known.filter(|(_, count, until)| *count == rights && Instant::now() < *until) {
            return terms;
        }
        let read = self.registries(move |view| view.terms(&client)).await.value;
        let terms = read.ok().or(known.map(|(terms, ..)| terms)).unwrap_or_default();
        self.shares.terms.insert(client, (terms, rights, Instant::now() + TERMS_STAND_FOR));
        terms
    }

    /// Fails unless the log's owner has room for a batch on all its replicas. Once one has it, the others must take it.
    pub(crate) async fn admit_batch(
        self: &Arc<Self>,
        replica: &Arc<Replica>,
        placement: &Placement,
        bytes: u64,
    ) -> Result<Charge, Status> {
        let (owner, terms) = (replica.owner, self.terms(replica.owner).await);
        for server in placement.counting().filter(|server| **server != self.key && self.is_up(server)) {
            self.spend_credit(*server, replica, terms, bytes).await?;
        }
        let own_terms = self.beside_values(&owner, terms);
        let charge = || {
            let mut books = self.shares.books.lock();
            let fits = bytes <= room(books.ledger.held(&owner), own_terms, books.free());
            fits.then(|| books.charge(replica, bytes as i64))
        };
        if charge().is_none() {
            let free = self.measure_free();
            charge().ok_or_else(|| self.no_room(&owner, own_terms, bytes, free))?;
        }
        Ok(Charge { node: self.clone(), replica: replica.clone(), bytes })
    }

    /// Fails unless a change's author has room for it in the registry's history, and for the log that it makes.
    pub(crate) async fn admit_change(&self, change: &Change, bytes: u64) -> Result<(), Status> {
        let (registry, user, free) = (change.registry(), change.user, self.measure_free());
        if let (Op::CreateLog { .. }, Some(owner)) = (&change.op, user.map(|user| user.client())) {
            let terms = self.terms(owner).await;
            if self.room_for(&owner, terms, free) < bytes {
                return Err(self.no_room(&owner, self.beside_values(&owner, terms), bytes, free));
            }
        }
        let written = self.registries(move |view| view.written(registry, user)).await.value.unwrap_or_default();
        match self.store.room_bytes().map_err(refuse)? {
            on_disk if room(written, Terms::default(), on_disk) >= bytes => Ok(()),
            on_disk if is_full(bytes, on_disk) => Err(refuse(StoreError::Full)),
            _ => Err(over_share(
                "your changes have had their share of the server's disk, and a registry's history stays",
                None,
            )),
        }
    }

    async fn spend_credit(&self, server: PublicKey, replica: &Replica, terms: Terms, bytes: u64) -> Result<(), Status> {
        let (owner, log) = (replica.owner, replica.log.id());
        let spend = |(credit, until): (u64, Instant)| {
            Some((credit.checked_sub(bytes)?, until)).filter(|_| Instant::now() < until)
        };
        if self.shares.credits.update(&(server, owner), spend) {
            return Ok(());
        }
        let credit = match self.ask_usage(server, (owner, terms, Some(log)), ROOM_TIMEOUT).await {
            // One whose disk is full takes no batches anyway, and the others go on without it.
            Ok(usage) if usage.free_bytes == 0 => u64::MAX,
            Ok(usage) => {
                // It is not waited for, so it may have yet to take much that was admitted before.
                let owed = self.shares.log_bytes(&log).saturating_sub(usage.log_bytes);
                usage.logs_room_bytes.checked_sub(owed + bytes).ok_or_else(|| self.over_log_share(&server, false))?
                    / CREDIT_PARTS
            }
            Err(_) => BLIND_CREDIT_BYTES,
        };
        self.shares.credits.insert((server, owner), (credit, Instant::now() + CREDIT_STANDS_FOR));
        Ok(())
    }

    /// A cap is for logs, mail and values together.
    fn beside_values(&self, client: &Client, terms: Terms) -> Terms {
        let has_cap = terms.user.cap.or(terms.registry.cap).is_some();
        if has_cap { terms.less(self.values.shelf.held(self.now(), client)) } else { terms }
    }

    fn no_room(&self, owner: &Client, terms: Terms, bytes: u64, free: u64) -> Status {
        let is_capped = terms.below_caps(self.shares.held(owner)) < bytes;
        if is_full(bytes, free) { refuse(StoreError::Full) } else { self.over_log_share(&self.key, is_capped) }
    }

    fn over_log_share(&self, server: &PublicKey, is_capped: bool) -> Status {
        let (limit, server) = (if is_capped { "cap" } else { "share" }, self.roster().name_of(server));
        let hint = "hint: `vinelog usage` shows it; deleting logs makes room";
        over_share(format!("the log's owner is over their {limit} of the disk of {server}\n{hint}"), None)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let (mut books, log) = (self.node.shares.books.lock(), &self.replica.log);
        books.charge(&self.replica, -(self.bytes as i64));
        books.count(&log.id(), log.stored_bytes());
    }
}

/// Whether even a newcomer would be refused.
fn is_full(bytes: u64, free: u64) -> bool {
    room(Both::default(), Terms::default(), free) < bytes
}

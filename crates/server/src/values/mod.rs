//! This server as a holder of values.
//!
//! A key's values are on the three nearest servers that are present, and any of those takes its puts and gets. A put
//! reserves room on a majority, and is then kept by all. A get first takes from the others what this server lacks.

mod get;
mod handover;
mod peer;
mod put;
mod service;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use borsh::BorshDeserialize;
use parking_lot::Mutex;
use tonic::Status;
use vinelog_core::value::{Author, Key};
use vinelog_core::{FORMAT_VERSION, Invalid, PublicKey, encode};
use vinelog_kv::{Circle, ExpiryClock, Now, Shelf};
use vinelog_proto::v1::Reason;
use vinelog_registry::Health;
use vinelog_store::ClockMark;

pub(crate) use service::ValuesService;

use crate::memo::Memo;
use crate::node::Node;
use crate::refusal::later;
use crate::workers::Signal;

const CLOCK_FILE: &str = "clock";
/// A server that has been silent for this long is no holder. A quick restart so moves no values.
const AWAY_AFTER: Duration = Duration::from_secs(3);
const CIRCLE_STANDS_FOR: Duration = Duration::from_millis(50);

pub(crate) struct Values {
    pub(crate) shelf: Shelf,
    pub(crate) commit_due: Arc<Signal>,
    /// As it is, and as it was last saved.
    clock: Mutex<(ExpiryClock, Option<ExpiryClock>)>,
    clock_path: PathBuf,
    /// With when it was worked out, and from which position of the roster.
    circle: Mutex<Option<(Arc<Circle>, Instant, u64)>>,
    /// The authors whose devices are known to be theirs, each with the change that shows it.
    authors: Memo<(Author, [u8; 32]), ()>,
    rounds: handover::Rounds,
}

impl Values {
    /// `open` opens the shelf in `folder`. What it says besides is passed on.
    pub(crate) fn open<T>(
        folder: &Path,
        mark: ClockMark,
        open: impl FnOnce(Now) -> io::Result<(Shelf, T)>,
    ) -> io::Result<(Self, T)> {
        let (clock_path, wall_ms) = (folder.join(CLOCK_FILE), mark.wall_ms as u64);
        let bytes = std::fs::read(&clock_path).unwrap_or_default();
        if let Some(version) = bytes.first().filter(|version| **version > FORMAT_VERSION) {
            return Err(io::Error::other(Invalid::Newer { what: "the clock file", version: (*version).into() }));
        }
        let saved = <(u8, ExpiryClock)>::try_from_slice(&bytes).ok().map(|(_, clock)| clock);
        let mut clock = saved.unwrap_or(ExpiryClock::new(mark.age_ms, wall_ms));
        let (shelf, rest) = open(clock.now(mark.age_ms, wall_ms))?;
        let values = Self {
            shelf,
            commit_due: Arc::default(),
            clock: (clock, saved).into(),
            clock_path,
            circle: Mutex::default(),
            authors: Memo::default(),
            rounds: handover::Rounds::default(),
        };
        Ok((values, rest))
    }

    pub(crate) fn now(&self, mark: ClockMark) -> Now {
        self.clock.lock().0.now(mark.age_ms, mark.wall_ms as u64)
    }
}

impl Node {
    /// The time for values and for mail.
    pub(crate) fn now(&self) -> Now {
        self.values.now(self.clock_mark())
    }

    /// This blocks.
    pub(crate) fn maintain_values(&self) -> io::Result<()> {
        let now = self.now();
        let (maintained, (clock, saved)) = (self.values.shelf.maintain(now), *self.values.clock.lock());
        if saved.is_none_or(|saved| clock.outdates(&saved)) {
            vinelog_disk::write_replacing(&self.values.clock_path, &encode(&(FORMAT_VERSION, clock)))?;
            self.values.clock.lock().1 = Some(clock);
        }
        maintained
    }

    async fn circle(&self) -> Arc<Circle> {
        let (roster, known) = (self.roster(), self.values.circle.lock().clone());
        if let Some((circle, ..)) =
            known.filter(|(_, at, position)| *position == roster.position && at.elapsed() < CIRCLE_STANDS_FOR)
        {
            return circle;
        }
        let mut circle = Circle {
            leader: Box::pin(self.registrar.leads(&self.network)).await.then_some(self.key),
            ..Circle::default()
        };
        for server in roster.servers.iter().filter(|server| server.stores) {
            let silence = self.peers.overlay.get().and_then(|overlay| overlay.silence(&server.key));
            let is_present = server.key == self.key || silence.is_none_or(|silence| silence < AWAY_AFTER);
            match (server.is_leaving, is_present) {
                (false, true) => circle.present.push(server.key),
                (true, true) => circle.leaving.push(server.key),
                (false, false) if self.registrar.health(&server.key) == Health::Gone => circle.gone += 1,
                (false, false) => circle.away.push(server.key),
                (true, false) => {}
            }
        }
        let circle = Arc::new(circle);
        *self.values.circle.lock() = Some((circle.clone(), Instant::now(), roster.position));
        circle
    }

    /// The circle and the holders of a key, if this server is one that clients may use for it.
    async fn holders_with_me(&self, key: &Key) -> Result<(Arc<Circle>, Vec<PublicKey>), Status> {
        let circle = self.circle().await;
        let holders = circle.holders(key);
        if !holders.contains(&self.key) {
            return Err(Reason::Moved.status("this server is not one of those nearest the key"));
        }
        if circle.is_quorate() { Ok((circle, holders)) } else { Err(no_majority()) }
    }
}

fn no_majority() -> Status {
    later(
        "no majority of the servers that hold the key answers\nhint: `vinelog server list` shows which servers are down",
    )
}

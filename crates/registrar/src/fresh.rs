//! Finding out whether this server's copy of a registry is current, and for how long it may not have been.

use std::time::{Duration, Instant, SystemTime};

use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::linearizable_read::LinearizerOption;
use tokio::time::timeout;
use vinelog_core::PublicKey;
use vinelog_registry::Refusal;

use crate::replica::{Node, Replica, answered};
use crate::snapshot::unreadable;
use crate::types::{blocking, set_mark};
use crate::wire::{self, Request, Standing};

/// The mark that holds when the copy was last known to be current, in milliseconds since 1970.
pub(crate) const CONFIRMED: &str = "confirmed";
const SAVE_EVERY: Duration = Duration::from_secs(60);
/// A leader that has been silent for this long is not waited for.
const SILENCE: Duration = Duration::from_millis(700);
/// A leader trusts its majority's last answer for this long. Followers vote for no other for five times as long.
const LEASE: Duration = Duration::from_millis(400);
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(1);

/// When a copy was last known to be current.
#[derive(Default)]
pub(crate) struct Confirmed {
    /// How long before which moment.
    last: Option<(Duration, Instant)>,
    saved: Option<Instant>,
}

impl Confirmed {
    /// A wall clock that has gone back tells nothing, so the copy then counts as very old.
    pub(crate) fn saved(wall_ms: Option<u64>) -> Self {
        let age = |ms| (SystemTime::UNIX_EPOCH + Duration::from_millis(ms)).elapsed().unwrap_or(Duration::MAX);
        Self { last: wall_ms.map(|ms| (age(ms), Instant::now())), saved: None }
    }

    pub(crate) fn set(&mut self, age: Duration) {
        if self.age().is_none_or(|known| age < known) {
            self.last = Some((age, Instant::now()));
        }
    }

    pub(crate) fn age(&self) -> Option<Duration> {
        self.last.map(|(age, at)| age.saturating_add(at.elapsed()))
    }
}

impl Replica {
    /// Waits until the copy has every change that was answered before this call, and returns whether it has.
    pub(crate) async fn confirm(&self) -> bool {
        let catch_up = async {
            let raft = self.running().await.ok()?;
            let index = match self.leader(&raft)? {
                (node, _) if node == self.node => read_index(&raft).await.ok()?,
                (_, server) => {
                    let to = (server, self.machine.registry);
                    wire::call(&*self.peers.network, to, &Request::ReadIndex, CONFIRM_TIMEOUT).await.ok()?
                }
            };
            answered(&raft, raft.wait(None).applied_index_at_least(Some(index), "read")).await.ok()
        };
        let is_current = self.is_alone() || matches!(timeout(CONFIRM_TIMEOUT, catch_up).await, Ok(Some(_)));
        if is_current {
            self.confirmed.lock().set(Duration::ZERO);
        }
        is_current
    }

    /// For how long a copy that could not be confirmed may have been behind. One that is still being filled has no age.
    pub(crate) fn age(&self) -> Option<Duration> {
        self.confirmed.lock().age().or(self.votes().then_some(Duration::MAX))
    }

    /// The node that leads, and its server, if it was heard from just now.
    pub(crate) fn leader(&self, raft: &Node) -> Option<(u64, PublicKey)> {
        let metrics = raft.metrics();
        let metrics = metrics.borrow_watched();
        let node = metrics.current_leader?;
        let heard = if node == self.node { metrics.last_quorum_acked } else { metrics.last_leader_contact };
        let server = PublicKey(*metrics.membership_config.membership().get_node(&node)?);
        (self.is_alone() || heard?.elapsed() < SILENCE).then_some((node, server))
    }

    pub(crate) async fn standing(&self) -> Result<Standing, Refusal> {
        let age = if self.confirm().await { None } else { Some(self.age().ok_or_else(being_filled)?) };
        let (machine, raft) = (self.machine.clone(), self.running().await.map_err(unreadable)?);
        let position = blocking(move || Ok(machine.read(|view| view.position(machine.registry)))).await;
        let metrics = raft.metrics().borrow_watched().clone();
        Ok(Standing {
            position: position.map_err(unreadable)??,
            stale_ms: age.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX)),
            nodes: metrics.membership_config.nodes().map(|(node, _)| *node).collect(),
        })
    }

    /// Notes now and then that the copy is current, so that a restart does not make an old one young.
    pub(crate) async fn save_confirmation(&self) {
        if self.is_alone() || self.confirmed.lock().saved.is_some_and(|saved| saved.elapsed() < SAVE_EVERY) {
            return;
        }
        let (tables, now_ms) = (self.machine.tables.clone(), crate::wall_ms() as u64);
        let _ = blocking(move || tables.write(|transaction| set_mark(transaction, CONFIRMED, &now_ms))).await;
        self.confirmed.lock().saved = Some(Instant::now());
    }
}

/// On the leader, the index up to which a copy must be applied to be current.
pub(crate) async fn read_index(raft: &Node) -> Result<u64, Refusal> {
    let option = LinearizerOption::new(Some(LEASE), true).with_wait_timeout(SILENCE);
    Ok(answered(raft, raft.get_read_linearizer(option)).await.map_err(unreadable)?.read_log_id().index())
}

fn being_filled() -> Refusal {
    unreadable("this server's copy is still being filled")
}

//! The Vinelog server: the stores of logs, values and mail, the registries and the gRPC services, wired together.
//!
//! It never sees a private log's key, and it knows nothing of a client's home.

mod access;
mod address;
mod data;
mod disputes;
mod fair;
mod join;
mod listen;
mod listing;
mod logs;
mod mail;
mod member;
mod memo;
mod memory;
mod metrics;
mod news;
mod node;
mod passwords;
mod peers;
mod reading;
mod refusal;
mod registry;
mod relay;
mod replicas;
mod route;
mod signposts;
mod status;
mod steward;
mod throttle;
mod values;
mod workers;
mod writes;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::net::TcpListener;
use vinelog_overlay::Overlay;
use vinelog_registry::rows::Reach;
use vinelog_store::{Finding, StoreError};

pub use address::local_address;
pub use data::{Audit, Charter, DataDir, Recovered};
pub use join::Joining;
pub use listen::bind;
pub use mail::Programs;
pub use vinelog_overlay::discover;
pub use vinelog_registry::{Invitation, check_addresses};

use crate::news::News;
use crate::node::{Node, Parts};
use crate::workers::Workers;

/// A server whose store is open.
pub struct Server {
    node: Arc<Node>,
    charter: Charter,
    /// Holds the folder's lock.
    data: Arc<DataDir>,
}

/// What an operator may set.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Where others reach this server, as `HOST:PORT`, unless where it listens.
    pub advertised: Vec<String>,
    /// Whether it answers mDNS when it listens beyond loopback.
    pub answers_mdns: bool,
    /// After how long a silence a server's copies are made again elsewhere.
    pub gone_after: Duration,
    /// How fast it fills new copies, and scrubs.
    pub repair_bytes_per_second: u64,
    /// For how long it honours rights while it is cut off from their registry.
    pub stale_limit: Duration,
    /// The most that logs, values and mail may take together, unless all that the disk has.
    pub capacity_bytes: Option<u64>,
    /// The part of that which is for values, unless a tenth and at most 1 GB.
    pub values_capacity_bytes: Option<u64>,
    /// The longest TTL of a value.
    pub longest_ttl: Duration,
    /// After how long mail that cannot be delivered is returned.
    pub return_after: Duration,
    /// The most that may wait in one inbox.
    pub inbox_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            advertised: Vec::new(),
            answers_mdns: true,
            gone_after: Duration::from_secs(60),
            repair_bytes_per_second: 50_000_000,
            stale_limit: Duration::from_secs(3600),
            capacity_bytes: None,
            values_capacity_bytes: None,
            longest_ttl: Duration::from_secs(7 * 86_400),
            return_after: Duration::from_secs(2 * 86_400),
            inbox_bytes: 1_000_000_000,
        }
    }
}

const REJOIN_HINT: &str = "hint: to bring it back, run `vinelog server invite`, and start it with --join INVITE";

/// Why a server cannot start or stop cleanly.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    /// Another process has the data folder.
    #[error("{} is in use by another server\nhint: stop that one first, or give another --data", .0.display())]
    InUse(PathBuf),
    /// The folder holds no server.
    #[error("{} holds no server's data\nhint: give the folder that `vinelog serve --data` was given", .0.display())]
    Empty(PathBuf),
    /// The network has no server with this one's key.
    #[error("this server was removed from its network\n{REJOIN_HINT}")]
    Removed,
    /// The folder lacks what the server has acknowledged to others.
    #[error("this folder is an old or partial copy, and may lack what its server has acknowledged\n{REJOIN_HINT}")]
    Restored,
    /// An argument does not fit the folder or the network.
    #[error("{0}")]
    BadInput(String),
    /// The network refused the invite.
    #[error("{0}")]
    NotAllowed(String),
    /// The network could not be reached, or takes no changes now.
    #[error("{0}")]
    TryLater(String),
    /// A file of the data folder cannot be used.
    #[error("{}: {error}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        error: io::Error,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Server {
    /// Opens the store and the registries, recovering from a crash if need be. This blocks.
    pub fn open(data: DataDir, settings: Settings) -> Result<Self, ServerError> {
        let charter = data.charter()?.ok_or_else(|| data.empty())?;
        let (store, findings) = data.open_store()?;
        findings.iter().for_each(|finding| tracing::error!("{finding}"));
        let news = Arc::new(News::default());
        let (registrar, peers) = data.open_registrar(&charter, &settings, news.listener())?;
        registrar.faults().iter().for_each(|fault| tracing::error!("{fault}"));
        for group in registrar.revivable() {
            let me = registrar.roster().name_of(&charter.server_key());
            tracing::warn!("{group} has no server left; `vinelog group add {group} {me}` goes on from the copy here");
        }
        // Each start leaves a mark in the store.
        if store.clock_mark().is_none() && !charter.runs.is_empty() && registrar.roster().servers.len() > 1 {
            return Err(ServerError::Restored);
        }
        // Damage beyond the index may have taken the end of any log, and left no other trace.
        let is_in_segment =
            |finding: &Finding| matches!(finding, Finding::Bytes { file, .. } if file.starts_with("segment"));
        if findings.iter().any(is_in_segment) && registrar.roster().servers.len() > 1 {
            store.doubt_all()?;
        }
        let (values, faults) = data.open_values(&store, &settings)?;
        let (mail, mail_faults) = data.open_mail(&settings, values.now(crate::data::clock_mark(&store)))?;
        faults.iter().chain(&mail_faults).for_each(|fault| tracing::error!("{fault}"));
        let (key, network, evidence) = (charter.server_key(), charter.network, data.path().join("evidence"));
        let node = Node::new(Parts { key, network, evidence, store, values, mail, registrar, peers, news }, settings);
        let node = Arc::new(node);
        let weak = Arc::downgrade(&node);
        let believed_ms =
            move || weak.upgrade().map_or_else(vinelog_registrar::wall_ms, |node| node.now().believed_ms() as i64);
        node.registrar.set_believed_clock(believed_ms);
        Ok(Self { node, charter, data: Arc::new(data) })
    }

    /// Serves until `stop` completes, then closes the connections and the store. It calls `ready` once clients may come.
    pub async fn run(
        mut self,
        listener: TcpListener,
        programs: Option<Programs>,
        metrics: Option<TcpListener>,
        ready: impl FnOnce(),
        stop: impl Future<Output = ()>,
    ) -> Result<(), ServerError> {
        let (node, is_new) = (self.node.clone(), self.charter.runs.is_empty() && self.charter.invite.is_some());
        metrics.into_iter().for_each(|listener| node.spawn(node.clone().monitor(listener)));
        let reach = self.begin(&listener).await?;
        node.registrar.start().await;
        let workers = Workers::start(node.clone());
        let live = async {
            node.dismiss_lost(&self.charter.lost).await?;
            if node.roster().servers.len() == 1 {
                node.announce(&reach).await;
            }
            self.start_tasks(reach);
            if is_new {
                node.settle_in().await;
            }
            node.meters.is_started.store(true, Ordering::Relaxed);
            ready();
            std::future::pending().await
        };
        let mut outcome = Ok(());
        let end = async {
            outcome = tokio::select! {
                () = stop => Ok(()),
                error = node.follow_roster(&self.data, &self.charter) => Err(error),
                failed = live => failed,
            };
        };
        listen::serve(listener, programs, &self.charter.identity.signing_key(), node.clone(), end).await;
        node.end_tasks().await;
        node.registrar.stop().await;
        match node::blocking(move || workers.stop()).await {
            // Only the index is behind, and the next start replays what it lacks.
            Err(StoreError::Full) => outcome,
            closed => outcome.and(Ok(closed?)),
        }
    }

    /// Makes sure that this server may take part, notes the start, and joins the overlay.
    async fn begin(&mut self, listener: &TcpListener) -> Result<Reach, ServerError> {
        let (node, settings) = (&self.node, &self.node.settings);
        if self.charter.lost.iter().all(|server| node.roster().server(server).is_none()) {
            node.refresh_roster().await;
        }
        self.charter.check(&node.roster())?;
        let earlier = self.charter.runs.last().copied();
        let mut run = self.charter.begin_run(&node.roster());
        let noted = node
            .store
            .save_clock_mark(node.clock_mark())
            .map_err(ServerError::from)
            .and_then(|()| self.data.save(&self.charter));
        if let Err(error) = noted {
            // On a full disk it must still serve, and free space.
            run = earlier.ok_or(error)?;
        }
        let listening = listener.local_addr().map_err(self.data.failed())?;
        let announces = settings.answers_mdns && !listening.ip().is_loopback();
        let overlay = Overlay::start(
            &self.charter.identity,
            &self.charter.network.to_string(),
            listening,
            announces,
            member::members(&node.roster()),
        );
        let _ = node.peers.overlay.set(overlay.map_err(self.data.failed())?);
        Ok(Reach { addresses: address::announced(listening, &settings.advertised).map_err(self.data.failed())?, run })
    }

    fn start_tasks(&self, reach: Reach) {
        let node = &self.node;
        node.start_repair();
        node.start_handing_over();
        node.start_mail();
        node.spawn(node.clone().keep_announced(reach));
        node.spawn(node.clone().keep_in_touch());
        node.spawn(node.clone().keep_logs_placed());
        node.spawn(node.clone().judge_disputes());
        node.spawn(node.clone().post_new_logs());
        node.spawn(node.clone().post_all_logs());
    }
}

//! The client, and opening and listing logs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use parking_lot::Mutex;
use vinelog_core::{Identity, Pattern, PublicKey, SigningKey};
use vinelog_proto::v1;
use vinelog_registry::{GV, Kind};

use crate::home::Me;
use crate::link::Link;
use crate::options::Notify;
use crate::registry::{Freshness, Proofs};
use crate::route::{Doors, Whom};
use crate::write::Crowd;
use crate::{Backlog, Error, Home, Log, Notice, Options, Result};

/// One home's way to its network. It connects when it first needs to, and again whenever the connection is lost.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) home: Home,
    pub(crate) identity: Identity,
    pub(crate) key: PublicKey,
    pub(crate) signer: SigningKey,
    /// Of the last value that was signed, so that versions rise even if the clock goes back.
    pub(crate) last_version: AtomicU64,
    pub(crate) has_told_of_clock: AtomicBool,
    /// When no server that is in touch with the user's registry last answered for the inbox.
    pub(crate) inbox_cut_off_at: Mutex<Option<Instant>>,
    pub(crate) me: Mutex<Option<Me>>,
    pub(crate) proofs: Proofs,
    pub(crate) link: Link,
    pub(crate) doors: Doors,
    pub(crate) freshness: Freshness,
    pub(crate) journal_limit_bytes: u64,
    pub(crate) crowd: Crowd,
    pub(crate) notify: Notify,
}

impl Client {
    /// A client with [`Options::from_env`].
    pub fn open() -> Result<Self> {
        Self::with(Options::from_env()?)
    }

    /// A client with these settings. The home's identity is made if it has none.
    pub fn with(Options { home, servers, journal_limit_bytes, notify, discover }: Options) -> Result<Self> {
        let has_port = |address: &&String| address.rsplit(':').next().is_some_and(|port| port.parse::<u16>().is_ok());
        if let Some(address) = servers.iter().find(|address| !has_port(address) || address.contains('/')) {
            return Err(Error::BadInput(format!("{address:?} is not a server's address\nhint: give HOST:PORT")));
        }
        let identity = home.identity()?;
        let key = identity.signing_key();
        Ok(Self(Arc::new(Shared {
            home,
            identity,
            key: key.public(),
            me: Mutex::default(),
            proofs: Proofs::default(),
            link: Link::new(&key),
            signer: key,
            last_version: AtomicU64::new(0),
            has_told_of_clock: AtomicBool::new(false),
            inbox_cut_off_at: Mutex::default(),
            doors: Doors::new(servers, discover),
            freshness: Freshness::default(),
            journal_limit_bytes,
            crowd: Crowd::default(),
            notify,
        })))
    }

    /// The client's home.
    pub fn home(&self) -> &Home {
        &self.0.home
    }

    /// Whether this home has written to or read any log.
    pub fn knows_logs(&self) -> Result<bool> {
        self.home().knows_logs()
    }

    /// Opens a log by its name or its 64-digit id. One that this home has used before opens offline too.
    pub async fn log(&self, name_or_id: &str) -> Result<Log> {
        match self.find(name_or_id, &[Kind::Log]).await {
            Err(error @ (Error::Unreachable(_) | Error::TryLater(_))) => self.known_log(name_or_id)?.ok_or(error),
            entry => Log::new(self, entry?),
        }
    }

    /// The logs that match `pattern` and that this home may read, by name. They are this user's own, or those of `owner`.
    pub async fn list(&self, pattern: &str, owner: Option<&str>) -> Result<Vec<Log>> {
        let (pattern, owner) = (self.owners_pattern(pattern, owner)?, self.owner(owner).await?);
        Ok(self.listing(&pattern, owner, false).await?.logs)
    }

    /// The logs that have records in this home's journal, by name. This asks no server, and blocks.
    pub fn backlogs(&self) -> Result<Vec<(Log, Backlog)>> {
        let mut backlogs = Vec::new();
        for id in self.home().journaled_logs()? {
            let backlog = crate::write::backlog(self.home(), &id)?;
            if backlog != Backlog::default() {
                let lost =
                    || Error::Failed(format!("the description of log {id} is damaged\nhint: run `vinelog info {id}`"));
                backlogs.push((Log::new(self, self.home().known_log(&id)?.ok_or_else(lost)?)?, backlog));
            }
        }
        backlogs.sort_by(|(a, _), (b, _)| a.name().folded().cmp(b.name().folded()));
        Ok(backlogs)
    }

    /// The address of a server, once it has answered.
    pub async fn ping(&self) -> Result<String> {
        let hello = |channel: crate::link::Channel| async move { channel.registry().hello(v1::HelloRequest {}).await };
        Ok(self.call(Whom::Entry, hello).await?.0.address().to_owned())
    }

    /// Accepts a log, user or group as the server has it, although that is not what this home has seen. Use it only after
    /// the server was restored from a backup. An own log that the backup lacks is made again, empty, with the same id.
    /// Returns the log, if that is what the name now stands for.
    pub async fn trust(&self, name_or_id: &str) -> Result<Option<Log>> {
        self.forget_removals().await?;
        let found = match self.try_find(name_or_id).await {
            Err(Error::Vanished { name, is_replaced }) => {
                let (known, name) = (self.known_log(name_or_id)?, self.parse_name(&name)?);
                self.home().pinned(&name)?.map_or(Ok(()), |pin| self.home().unpin(&name, &pin.at))?;
                match known {
                    Some(log) if !is_replaced && log.metadata().owner == self.0.key => {
                        self.home().epoch(&log.id()).set(None)?;
                        Some(self.register_log(log.as_entry()).await?.as_entry())
                    }
                    _ if is_replaced => self.try_find(name_or_id).await?,
                    _ => return Ok(None),
                }
            }
            Ok(None) => return Err(Error::NotFound(format!("there is nothing called {name_or_id}"))),
            found => found?,
        };
        let Some(entry) = found else { return Ok(None) };
        if entry.log.is_none() {
            return self.home().distrust_first_device(entry.at.id).map(|()| None);
        }
        let log = Log::new(self, entry)?;
        crate::write::trust(&log).await?;
        Ok(Some(log))
    }

    /// The names that this home has pinned and that match a pattern, registries first. Without an `@`, the pattern matches
    /// in every registry.
    pub fn pinned_names(&self, pattern: &str) -> Result<Vec<String>> {
        self.parse_pattern(pattern)?;
        let pins = self.home().pins()?.into_iter().map(|pin| self.parse_name(&pin.name));
        let mut names = pins.collect::<Result<Vec<_>>>()?;
        names.retain(|name| Pattern::parse(pattern, name.registry()).is_ok_and(|pattern| pattern.matches(name)));
        names.sort_by_cached_key(|name| (!name.is_in(GV), name.folded().to_owned()));
        Ok(names.iter().map(ToString::to_string).collect())
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.0.notify)(notice);
    }
}

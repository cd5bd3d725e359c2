//! The client: creating, opening and listing logs.

use std::sync::Arc;

use vinelog_core::limits::MAX_METADATA_BYTES;
use vinelog_core::{Descriptor, Identity, MAIN_REGISTRY, PublicKey, Retention};
use vinelog_proto::v1::{self, resolve_request};

use crate::link::Link;
use crate::names::{parse_name, parse_pattern};
use crate::options::Notify;
use crate::{Backlog, Error, Home, Log, NewLog, Notice, Options, Result};

/// One home's way to its network. It connects when it first needs to, and again whenever the connection is lost.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) home: Home,
    pub(crate) identity: Identity,
    pub(crate) key: PublicKey,
    pub(crate) link: Link,
    pub(crate) journal_limit_bytes: u64,
    pub(crate) notify: Notify,
}

impl Client {
    /// A client with [`Options::from_env`].
    pub fn open() -> Result<Self> {
        Self::with(Options::from_env()?)
    }

    /// A client with these settings. The home's identity is made if it has none.
    pub fn with(Options { home, servers, journal_limit_bytes, notify }: Options) -> Result<Self> {
        let has_port = |address: &&String| address.rsplit(':').next().is_some_and(|port| port.parse::<u16>().is_ok());
        if let Some(address) = servers.iter().find(|address| !has_port(address) || address.contains('/')) {
            return Err(Error::BadInput(format!("{address:?} is not a server's address\nhint: give HOST:PORT")));
        }
        let identity = home.identity()?;
        let key = identity.signing_key();
        let link = Link::new(home.clone(), servers, &key, notify.clone());
        Ok(Self(Arc::new(Shared { home, identity, key: key.public(), link, journal_limit_bytes, notify })))
    }

    /// The client's home.
    pub fn home(&self) -> &Home {
        &self.0.home
    }

    /// Whether this home has written to or read any log.
    pub fn knows_logs(&self) -> Result<bool> {
        Ok(!self.home().pins()?.is_empty())
    }

    /// Makes a log that this home owns and writes.
    pub async fn create(&self, name: &str, NewLog { public, keep, meta }: NewLog) -> Result<Log> {
        let name = parse_name(name)?;
        if !name.is_in(MAIN_REGISTRY) {
            return Err(Error::NotFound(format!("the registry of {name} does not exist")));
        }
        if matches!(keep, Retention::Seconds(0) | Retention::Bytes(0)) {
            return Err(Error::bad_input("a log must keep its records for at least 1 second, or at least 1 byte"));
        }
        let descriptor = Descriptor::create(&self.0.identity, &name, MAIN_REGISTRY, public, keep, meta);
        if descriptor.metadata.len() > MAX_METADATA_BYTES {
            return Err(Error::bad_input("the log's metadata is longer than 16 KiB"));
        }
        if let Some(existing) = self.resolve_name(&name).await? {
            return Err(Error::NameTaken(existing.name().to_string()));
        }
        let log = descriptor.verify().map_err(Error::bad_input)?;
        self.register(&log).await?;
        self.remember(log).await
    }

    /// Opens a log by its name or its 64-digit id. One that this home has used before opens offline too.
    pub async fn log(&self, name_or_id: &str) -> Result<Log> {
        let resolved = match name_or_id.parse() {
            Ok(id) => self.resolve_id(id).await,
            Err(_) => self.resolve_name(&parse_name(name_or_id)?).await,
        };
        match resolved {
            Ok(Some(log)) => self.remember(log).await,
            Ok(None) => Err(Error::NotFound(format!(
                "there is no log {name_or_id}\nhint: `vinelog list` shows your logs, and `vinelog create` makes one"
            ))),
            Err(error @ Error::Unreachable(_)) => self.known_log(name_or_id)?.ok_or(error),
            Err(error) => Err(error),
        }
    }

    /// The logs that match `pattern`, by name. They are this home's own, or those of `owner`.
    pub async fn list(&self, pattern: &str, owner: Option<&str>) -> Result<Vec<Log>> {
        let (pattern, owner) = (parse_pattern(pattern)?, self.owner_key(owner).await?);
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
                backlogs.push((Log::new(self, self.home().known_log(&id)?.ok_or_else(lost)?), backlog));
            }
        }
        backlogs.sort_by(|(a, _), (b, _)| a.name().folded().cmp(b.name().folded()));
        Ok(backlogs)
    }

    /// The address of the server, once it has answered.
    pub async fn ping(&self) -> Result<String> {
        self.0.link.call(|channel| async move { channel.logs().hello(v1::HelloRequest {}).await }).await?;
        Ok(self.0.link.channel().await?.address().to_owned())
    }

    /// Accepts a log as the server has it, although that is not what this home has seen. Use it only after the
    /// server was restored from a backup. An own log that the backup lacks is made again, empty, with the same id.
    pub async fn trust(&self, name_or_id: &str) -> Result<Log> {
        let log = match (self.log(name_or_id).await, self.known_log(name_or_id)?) {
            (Err(Error::Vanished { .. }), Some(known)) => {
                let is_taken = self.resolve(resolve_request::Log::Name(known.name().to_string()), None).await?.0;
                if known.is_own() && is_taken.is_none() {
                    self.register(known.verified()).await?;
                } else {
                    self.home().unpin(known.name(), &known.id())?;
                }
                self.log(name_or_id).await?
            }
            (log, _) => log?,
        };
        crate::write::trust(&log).await?;
        Ok(log)
    }

    pub(crate) fn notify(&self, notice: Notice) {
        (self.0.notify)(notice);
    }
}

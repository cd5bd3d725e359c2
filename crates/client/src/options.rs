//! The settings of a client, and of a new log.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use vinelog_core::Retention;

use crate::{Error, Home, Notice, Result};

const DEFAULT_JOURNAL_LIMIT_BYTES: u64 = 256_000_000;
const DEFAULT_PORT: u16 = 7470;

pub(crate) type Notify = Arc<dyn Fn(Notice) + Send + Sync>;
pub(crate) type Discover = Arc<dyn Fn() -> BoxFuture<'static, Vec<String>> + Send + Sync>;

/// The settings of a [`Client`](crate::Client).
#[derive(Clone)]
pub struct Options {
    pub(crate) home: Home,
    pub(crate) servers: Vec<String>,
    pub(crate) journal_limit_bytes: u64,
    pub(crate) notify: Notify,
    pub(crate) discover: Option<Discover>,
}

/// What is fixed about a log when it is made. The default is a private log that keeps everything.
#[derive(Debug, Clone, Default)]
pub struct NewLog {
    pub(crate) public: bool,
    pub(crate) keep: Retention,
    pub(crate) meta: BTreeMap<String, String>,
    pub(crate) writer: Option<String>,
    pub(crate) device: Option<String>,
    pub(crate) replicas: Option<u8>,
}

impl Options {
    /// The defaults, for `home`.
    pub fn new(home: Home) -> Self {
        let notify = Arc::new(|notice| tracing::warn!("{notice}"));
        Self { home, servers: Vec::new(), journal_limit_bytes: DEFAULT_JOURNAL_LIMIT_BYTES, notify, discover: None }
    }

    /// The settings that `VINELOG_HOME`, `VINELOG_SERVER` and `VINELOG_JOURNAL_LIMIT` give.
    pub fn from_env() -> Result<Self> {
        Self::from_env_at(Home::from_env()?)
    }

    /// The same, for a home that is given.
    pub fn from_env_at(home: Home) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let mut options = Self::new(home).servers(&variable("VINELOG_SERVER").unwrap_or_default());
        if let Some(limit) = variable("VINELOG_JOURNAL_LIMIT") {
            let bad = |_| Error::BadInput(format!("VINELOG_JOURNAL_LIMIT is {limit:?}\nhint: give a size like 200MB"));
            options.journal_limit_bytes = limit.parse::<bytesize::ByteSize>().map_err(bad)?.as_u64();
        }
        Ok(options)
    }

    /// Uses these servers, `HOST:PORT[,…]`, in place of those that the home remembers. All others are reached through them.
    #[must_use]
    pub fn servers(mut self, addresses: &str) -> Self {
        let with_port = |address: &str| match address.rsplit_once(':') {
            Some((_, port)) if !port.ends_with(']') => address.to_owned(),
            _ => format!("{address}:{DEFAULT_PORT}"),
        };
        self.servers = addresses.split(',').map(str::trim).filter(|text| !text.is_empty()).map(with_port).collect();
        self
    }

    /// Bounds what may wait in the journal of each log. The default is 256 MB.
    #[must_use]
    pub fn journal_limit(mut self, bytes: u64) -> Self {
        self.journal_limit_bytes = bytes;
        self
    }

    /// Calls `discover` for more addresses when none that the home remembers answers, unless servers are given or all of
    /// those are on this machine. A home that has no network takes that of the first to answer.
    #[must_use]
    pub fn on_lost<F: Future<Output = Vec<String>> + Send + 'static>(
        mut self,
        discover: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self {
        self.discover = Some(Arc::new(move || discover().boxed()));
        self
    }

    /// Calls `notify` with each [`Notice`]. By default they are logged as warnings, through `tracing`.
    #[must_use]
    pub fn on_notice(mut self, notify: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        self.notify = Arc::new(notify);
        self
    }
}

impl NewLog {
    /// Stores the records unencrypted, for anyone to read.
    #[must_use]
    pub fn public(self) -> Self {
        Self { public: true, ..self }
    }

    /// Lets servers trim the oldest records.
    #[must_use]
    pub fn keep(self, keep: Retention) -> Self {
        Self { keep, ..self }
    }

    /// Has another user, such as a sensor, write the log. `device` is the label or key of one of their devices, and is
    /// needed if they have several. Revoking that device closes the log.
    #[must_use]
    pub fn writer(self, user: impl Into<String>, device: Option<String>) -> Self {
        Self { writer: Some(user.into()), device, ..self }
    }

    /// Keeps the log on 1, 3 or 5 servers, which the network must have. The default is 3, or 1 until it has three.
    #[must_use]
    pub fn replicas(self, count: u8) -> Self {
        Self { replicas: Some(count), ..self }
    }

    /// Adds a field to the metadata, which servers can read.
    #[must_use]
    pub fn meta(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(key.into(), value.into());
        self
    }
}

//! A client that can be closed, with a writer for each log that it appends to directly.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use vinelog_client::{Client, Error, Home, Info, Log, LogId, NewLog, Options, Retention};

use crate::process::Origin;
use crate::{Fault, MailboxHandle, Outcome, WriterHandle};

/// Each has a few files open.
const MAX_WRITERS: usize = 64;

/// A client.
pub struct Session {
    client: Client,
    writers: Mutex<HashMap<LogId, Arc<OnceCell<WriterHandle>>>>,
    /// Each log that it has appended to. One whose writer is gone may still have records in the journal.
    written: Mutex<HashMap<LogId, Log>>,
    /// Those that it has opened for its caller.
    lent: Mutex<Vec<Weak<WriterHandle>>>,
    is_closed: AtomicBool,
    origin: Origin,
}

/// The parts of a [`NewLog`], as plain values.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the rest are as in a new log")]
pub struct Making {
    pub is_public: bool,
    pub meta: Vec<(String, String)>,
    pub keep_seconds: Option<u64>,
    pub keep_bytes: Option<u64>,
    pub replicas: Option<u8>,
    pub writer: Option<String>,
    pub device: Option<String>,
    /// Whether a log of that name will do, if it is this user's or this home writes it, and is as private or public.
    pub may_exist: bool,
}

impl Session {
    /// What is not given comes from the environment, as for the command. This blocks.
    pub fn open(
        home: Option<PathBuf>,
        servers: Option<&str>,
        on_notice: impl Fn(String) + Send + Sync + 'static,
    ) -> Outcome<Self> {
        if home.as_ref().is_some_and(|home| home.as_os_str().is_empty()) {
            return Err(Fault::bad_input("the home's path is empty"));
        }
        let options = Options::from_env_at(home.map_or_else(Home::from_env, |home| Ok(Home::at(home)))?)?;
        let options = servers.into_iter().fold(options, Options::servers);
        let client = Client::with(options.on_notice(move |notice| on_notice(notice.to_string())))?;
        Ok(Self {
            client,
            writers: Mutex::default(),
            written: Mutex::default(),
            lent: Mutex::default(),
            is_closed: AtomicBool::new(false),
            origin: Origin::here(),
        })
    }

    /// The client, while it may be used.
    pub fn client(&self) -> Outcome<&Client> {
        self.origin.check()?;
        if self.is_closed.load(Ordering::Relaxed) { Err(Fault::Closed("client")) } else { Ok(&self.client) }
    }

    /// Makes a log.
    pub async fn create(&self, name: &str, making: Making) -> Outcome<Log> {
        let Making { is_public, meta, keep_seconds, keep_bytes, replicas, writer, device, may_exist } = making;
        let keep = match (keep_seconds, keep_bytes) {
            (Some(_), Some(_)) => return Err(Fault::bad_input("a log keeps records by age or by size, not both")),
            (seconds, bytes) => seconds.map(Retention::Seconds).or(bytes.map(Retention::Bytes)).unwrap_or_default(),
        };
        let new = meta.into_iter().fold(NewLog::default().keep(keep), |new, (key, value)| new.meta(key, value));
        let new = replicas.into_iter().fold(if is_public { new.public() } else { new }, NewLog::replicas);
        let new = if let Some(writer) = writer { new.writer(writer, device) } else { new };
        let client = self.client()?;
        // Looking first lets a program that has run before start offline.
        let log = match if may_exist { Some(client.log(name).await) } else { None } {
            None | Some(Err(Error::NotFound(_))) => match client.create(name, new).await {
                Err(taken @ Error::NameTaken(_)) if may_exist => client.log(name).await.map_err(|_| taken)?,
                made => return Ok(made?),
            },
            Some(log) => log?,
        };
        let fits = log.metadata().public == is_public && (log.is_own()? || log.is_writable()?);
        if fits { Ok(log) } else { Err(Fault::OtherLog { name: log.name().to_string(), wants_public: is_public }) }
    }

    /// Opens a writer that is closed when this is.
    pub async fn writer(&self, log: Log) -> Outcome<Arc<WriterHandle>> {
        self.client()?;
        let writer = Arc::new(WriterHandle::new(log).await?);
        let mut lent = self.lent.lock();
        self.client()?;
        lent.retain(|writer| writer.strong_count() > 0);
        lent.push(Arc::downgrade(&writer));
        Ok(writer)
    }

    /// Appends one record, and returns its number.
    pub async fn append(&self, log: &Log, data: &[u8], time_ns: Option<i64>) -> Outcome<u64> {
        let place = {
            let mut writers = self.writers.lock();
            self.client()?;
            writers.retain(|id, place| *id != log.id() || !place.get().is_some_and(WriterHandle::has_stopped));
            if writers.len() >= MAX_WRITERS && !writers.contains_key(&log.id()) {
                writers.extract_if(|_, place| Arc::strong_count(place) == 1).next();
            }
            writers.entry(log.id()).or_default().clone()
        };
        let writer = place.get_or_try_init(|| WriterHandle::new(log.clone())).await?;
        self.client()?;
        self.written.lock().entry(log.id()).or_insert_with(|| log.clone());
        writer.append(data, time_ns).await
    }

    /// Asks how far a log has come. That is not known of one whose end is lost to damage.
    pub async fn info(&self, log: &Log) -> Outcome<Info> {
        self.client()?;
        let info = log.info().await?;
        if info.is_severed { Err(Error::severed(log.name(), info.size).into()) } else { Ok(info) }
    }

    /// Sends a message, under a token of the caller's if there is one, and returns its id.
    pub async fn send_mail(&self, to: &[String], body: Vec<u8>, token: Option<&str>) -> Outcome<String> {
        let sent = match token {
            Some(token) => self.client()?.send_mail_once(token, to, body).await,
            None => self.client()?.send_mail(to, body).await,
        };
        Ok(sent?.to_string())
    }

    /// This user's mail.
    pub fn mailbox(&self, follows: bool) -> Outcome<MailboxHandle> {
        let mailbox = self.client()?.mailbox();
        Ok(if follows { mailbox.follow() } else { mailbox }.into())
    }

    /// Sends what waits in the home's journals, and gives new readers their keys.
    pub async fn sync(&self) -> Outcome<()> {
        let (client, mut outcome) = (self.client()?, Ok(()));
        for (log, backlog) in client.backlogs()? {
            outcome = outcome.and(log.sync().await);
            if backlog.set_aside > 0 {
                outcome = outcome.and(Err(Error::SetAside { log: log.name().to_string(), count: backlog.set_aside }));
            }
        }
        outcome?;
        for log in client.keys_due().await? {
            log.hand_out_keys().await?;
        }
        Ok(())
    }

    /// Closes it and its writers, and reports the first that has records left in the journal.
    pub async fn close(&self) -> Outcome<()> {
        self.origin.check()?;
        self.is_closed.store(true, Ordering::Relaxed);
        let places: Vec<_> = self.writers.lock().values().cloned().collect();
        let lent: Vec<_> = self.lent.lock().iter().filter_map(Weak::upgrade).collect();
        let writers = places.iter().filter_map(|place| place.get()).chain(lent.iter().map(Arc::as_ref));
        let closed = join_all(writers.map(WriterHandle::close)).await;
        let mut outcome: Outcome<()> = closed.into_iter().collect();
        let logs: Vec<Log> = self.written.lock().values().cloned().collect();
        for log in logs {
            if outcome.is_ok() && log.backlog()?.waiting > 0 {
                outcome = log.sync().await.map_err(Fault::from);
            }
        }
        (*self.writers.lock(), *self.written.lock()) = Default::default();
        outcome
    }
}

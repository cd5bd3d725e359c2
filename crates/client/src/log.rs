//! A log, as a client holds it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use vinelog_core::{LogId, Metadata, Name, VerifiedLog, checkpoint};
use vinelog_proto::v1::Reason;
use vinelog_registry::rows::{Entry, LogEntry};
use vinelog_registry::{Id, Ref};

use crate::link::{Failure, Link};
use crate::registry::Keys;
use crate::route::Replicas;
use crate::{Client, Error, Home, Result, blocking};

/// A log whose name and metadata are verified.
#[derive(Clone)]
pub struct Log(Arc<Inner>);

struct Inner {
    client: Client,
    verified: VerifiedLog,
    at: Ref,
    entry: LogEntry,
    keys: Mutex<Option<Arc<Keys>>>,
    replicas: Replicas,
}

/// The verified state of a log, as a majority of its replicas holds it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Info {
    /// The number of the newest record.
    pub size: u64,
    /// The number of the oldest record that is kept. It is one more than `size` if none is.
    pub first: u64,
    /// The newest checkpoint, as a signed note.
    pub checkpoint: String,
    /// Whether the server had later records, which damage has cut off. Reading on to them fails verification.
    pub is_severed: bool,
}

impl Log {
    /// `entry` must be proved.
    pub(crate) fn new(client: &Client, Entry { at, name, log }: Entry) -> Result<Self> {
        let altered = |detail: String| Error::Altered { log: name.clone(), record: None, detail };
        let entry = log.ok_or_else(|| altered("it is not a log".to_owned()))?;
        let verified = entry.descriptor.clone().verify().map_err(|invalid| altered(invalid.to_string()))?;
        Ok(Self(Arc::new(Inner {
            client: client.clone(),
            verified,
            at,
            entry,
            keys: Mutex::default(),
            replicas: Replicas::default(),
        })))
    }

    /// The log's id.
    pub fn id(&self) -> LogId {
        self.0.verified.id()
    }

    /// The log's full name.
    pub fn name(&self) -> &Name {
        self.0.verified.name()
    }

    /// What was fixed when the log was made.
    pub fn metadata(&self) -> &Metadata {
        self.0.verified.metadata()
    }

    /// The key that signs the log's checkpoints, in the form that signed-note tools take.
    pub fn verifier_key(&self) -> String {
        checkpoint::verifier_key(&self.id().origin(), &self.metadata().writer)
    }

    /// Asks the server how far the log has come.
    pub async fn info(&self) -> Result<Info> {
        let (head, _) = self.head().await?;
        let checkpoint = head.checkpoint.signed().to_note(&self.id().origin(), &self.metadata().writer);
        Ok(Info { size: head.size(), first: head.first + 1, checkpoint, is_severed: head.severed })
    }

    /// Deletes the log and all its records, for good.
    pub async fn delete(&self) -> Result<()> {
        match self.client().delete_entry(&self.as_entry()).await {
            Err(Error::NotFound(_)) => {}
            deleted => deleted?,
        }
        self.forget().await
    }

    pub(crate) async fn forget(&self) -> Result<()> {
        let log = self.clone();
        blocking(move || log.home().forget(log.name(), &log.at())).await
    }

    pub(crate) fn at(&self) -> Ref {
        self.0.at
    }

    pub(crate) fn entry(&self) -> &LogEntry {
        &self.0.entry
    }

    pub(crate) fn as_entry(&self) -> Entry {
        Entry { at: self.at(), name: self.name().to_string(), log: Some(self.entry().clone()) }
    }

    pub(crate) fn known_keys(&self) -> &Mutex<Option<Arc<Keys>>> {
        &self.0.keys
    }

    pub(crate) fn known_replicas(&self) -> &Replicas {
        &self.0.replicas
    }

    pub(crate) fn client(&self) -> &Client {
        &self.0.client
    }

    pub(crate) fn home(&self) -> &Home {
        self.0.client.home()
    }

    pub(crate) fn link(&self) -> &Link {
        &self.0.client.0.link
    }

    pub(crate) fn verified(&self) -> &VerifiedLog {
        &self.0.verified
    }

    pub(crate) fn wire_id(&self) -> Bytes {
        Bytes::copy_from_slice(&self.id().0)
    }

    /// The id of the user who owns the log.
    pub fn owner(&self) -> Id {
        self.entry().owner.id
    }

    /// Whether that is this home's user. This blocks.
    pub fn is_own(&self) -> Result<bool> {
        Ok(self.metadata().owner == self.client().0.key
            || self.client().known_me()?.is_some_and(|me| me.at.id == self.owner()))
    }

    /// Whether this home may append: it is the log's writer, and has [agreed](Self::accept_owner) to that. This blocks.
    pub fn is_writable(&self) -> Result<bool> {
        Ok(self.is_written_here() && self.is_accepted()?)
    }

    /// Whether this home is the log's writer.
    pub(crate) fn is_written_here(&self) -> bool {
        self.entry().writer.device == self.client().0.key
    }

    /// Agrees to write this log for its owner, who can read and share all of it. That is needed only if the owner is
    /// neither this user nor the one who added them, or if the name was another owner's before. This blocks.
    pub fn accept_owner(&self) -> Result<()> {
        self.home().agree_to_write(self.name(), self.entry().owner.id)
    }

    /// Whether this home has agreed to, or need not. Anyone can make a log and name this device as its writer.
    pub(crate) fn is_accepted(&self) -> Result<bool> {
        let added_by = self.client().known_me()?.map(|me| me.added_by);
        Ok(self.is_own()? || self.home().writes_for(self.name())?.or(added_by) == Some(self.owner()))
    }

    pub(crate) fn altered(&self, detail: impl ToString) -> Error {
        Error::Altered { log: self.name().to_string(), record: None, detail: detail.to_string() }
    }

    /// The error for a record, at leaf index `index`, that cannot be verified.
    pub(crate) fn altered_at(&self, index: u64, detail: impl ToString) -> Error {
        Error::Altered {
            log: self.name().to_string(),
            record: Some(index.saturating_add(1)),
            detail: detail.to_string(),
        }
    }

    /// What the failure of a request about this log means.
    pub(crate) async fn failed(&self, failure: Failure) -> Error {
        let Failure::Refused(refusal, message) = &failure else { return failure.into() };
        match refusal.reason() {
            Reason::NotFound => self.why_missing().await,
            Reason::Damaged => self.altered_at(refusal.index, message),
            _ => failure.into(),
        }
    }

    /// The value of a request about this log, or what its failure means.
    pub(crate) async fn checked<T>(&self, outcome: Result<T, Failure>) -> Result<T> {
        match outcome {
            Ok(value) => Ok(value),
            Err(failure) => Err(self.failed(failure).await),
        }
    }

    /// The error for a log that the server says it lacks.
    pub(crate) async fn why_missing(&self) -> Error {
        match self.client().is_deleted(self.at()).await {
            Ok(true) => Error::NotFound(format!("{} was deleted", self.name())),
            Ok(false) | Err(Error::NotFound(_)) => {
                Error::Vanished { name: self.name().to_string(), is_replaced: false }
            }
            Err(error) => error,
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Log").field(&self.name().as_str()).finish()
    }
}

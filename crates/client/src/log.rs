//! A log, as a client holds it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use vinelog_core::seal::Keyring;
use vinelog_core::{Deletion, LogId, Metadata, Name, VerifiedLog, checkpoint, encode, epoch};
use vinelog_proto::v1::{self, Reason};

use crate::link::{Channel, Failure, Link};
use crate::names::is_deletion;
use crate::{Client, Error, Home, Result, blocking};

/// A log whose name and metadata are verified.
#[derive(Clone)]
pub struct Log(Arc<Inner>);

struct Inner {
    client: Client,
    verified: VerifiedLog,
    keys: OnceLock<Keyring>,
}

/// The verified state of a log on the server.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Info {
    /// The number of the newest record.
    pub size: u64,
    /// The number of the oldest record that is kept. It is one more than `size` if none is.
    pub first: u64,
    /// The newest checkpoint, as a signed note.
    pub checkpoint: String,
}

impl Log {
    pub(crate) fn new(client: &Client, verified: VerifiedLog) -> Self {
        Self(Arc::new(Inner { client: client.clone(), verified, keys: OnceLock::new() }))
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
        Ok(Info { size: head.size(), first: head.first + 1, checkpoint })
    }

    /// Deletes the log and all its records, for good.
    pub async fn delete(&self) -> Result<()> {
        if !self.is_own() {
            return Err(Error::NotAllowed(format!("only the owner of {} may delete it", self.name())));
        }
        self.link().channel().await?;
        let deletion = Bytes::from(encode(&Deletion::sign(self.id(), &self.client().0.identity.signing_key())));
        let delete = |channel: Channel| {
            let deletion = deletion.clone();
            async move { channel.writes().delete(v1::DeleteRequest { deletion }).await }
        };
        match self.link().call(delete).await {
            Err(Failure::Lost(_)) => {
                let message =
                    format!("the server was lost while it deleted {}\nhint: it is safe to try again", self.name());
                return Err(Error::Unknown(message));
            }
            Err(Failure::Refused(refusal, _)) if refusal.reason() == Reason::NotFound => {}
            outcome => drop(outcome?),
        }
        self.forget().await
    }

    pub(crate) async fn forget(&self) -> Result<()> {
        let log = self.clone();
        blocking(move || log.home().forget(log.verified())).await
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

    pub(crate) fn is_own(&self) -> bool {
        self.metadata().owner == self.client().0.key
    }

    /// The keys of a private log, or `None` for a public one.
    pub(crate) fn keys(&self) -> Result<Option<&Keyring>> {
        if self.metadata().public {
            return Ok(None);
        }
        let keys = self.0.keys.get_or_init(|| epoch::unwrap_keys(self.verified(), &self.client().0.identity));
        match keys.newest() {
            Some(_) => Ok(Some(keys)),
            None => Err(Error::NotAllowed(format!("{} is private, and this home has no key for it", self.name()))),
        }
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
    pub(crate) fn failed(&self, failure: Failure) -> Error {
        let Failure::Refused(refusal, message) = &failure else { return failure.into() };
        match refusal.reason() {
            Reason::NotFound if is_deletion(&refusal.deletion, &self.id(), &self.metadata().owner) => {
                Error::NotFound(format!("{} was deleted", self.name()))
            }
            Reason::NotFound => Error::Vanished { log: self.name().to_string() },
            Reason::Damaged => self.altered_at(refusal.index, message),
            _ => failure.into(),
        }
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Log").field(&self.name().as_str()).finish()
    }
}

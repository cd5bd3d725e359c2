//! Writing.

use std::sync::Arc;

use futures::FutureExt;
use parking_lot::{Mutex, RwLock};
use vinelog_client::{Ack, Log, Writer};

use crate::process::Origin;
use crate::{Fault, Outcome};

/// A writer that can be closed while others have it.
pub struct WriterHandle {
    writer: RwLock<Option<Arc<Writer>>>,
    /// What a closing that was cancelled had yet to report.
    unreported: Mutex<Option<Fault>>,
    origin: Origin,
}

impl WriterHandle {
    pub(crate) async fn new(log: Log) -> Outcome<Self> {
        let writer = crate::detached(async move { Ok(log.writer().await?) }).await?;
        Ok(Self { writer: RwLock::new(Some(Arc::new(writer))), unreported: Mutex::default(), origin: Origin::here() })
    }

    /// Queues a record, unless that would have to wait.
    pub fn try_send(&self, data: &[u8], time_ns: Option<i64>) -> Outcome<Option<Ack>> {
        self.origin.check()?;
        let writer = self.writer.read();
        let sent = writer.as_ref().ok_or(Fault::Closed("writer"))?.send_with(data, time_ns, None).now_or_never();
        Ok(sent.transpose()?)
    }

    /// Queues a record. If this is cancelled, it is not queued.
    pub async fn send(&self, data: &[u8], time_ns: Option<i64>) -> Outcome<Ack> {
        Ok(self.open()?.send_with(data, time_ns, None).await?)
    }

    /// Appends a record, and returns its number.
    pub async fn append(&self, data: &[u8], time_ns: Option<i64>) -> Outcome<u64> {
        Ok(self.send(data, time_ns).await?.await?)
    }

    /// As [`Writer::flush`].
    pub async fn flush(&self) -> Outcome<()> {
        Ok(self.open()?.flush().await?)
    }

    /// Flushes it and ends it, unless it is closed. If this is cancelled while it flushes, it stays open.
    pub async fn close(&self) -> Outcome<()> {
        let flushed = match self.flush().await {
            Err(Fault::Closed(_)) => return self.unreported.lock().take().map_or(Ok(()), Err),
            Err(Fault::Forked) => return Err(Fault::Forked),
            flushed => flushed,
        };
        let Some(writer) = self.writer.write().take() else { return flushed };
        *self.unreported.lock() = flushed.err();
        // Another thread may have sent more meanwhile.
        let closed = match Arc::try_unwrap(writer) {
            Ok(writer) => writer.close().await,
            Err(writer) => writer.flush().await,
        };
        self.unreported.lock().take();
        Ok(closed?)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.writer.read().as_ref().is_none_or(|writer| writer.has_stopped())
    }

    fn open(&self) -> Outcome<Arc<Writer>> {
        self.origin.check()?;
        self.writer.read().clone().ok_or(Fault::Closed("writer"))
    }
}

//! Writers, readers, mailboxes and announcements, and what passes through them.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, Shared};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use vinelog_client::{LogId, Message, Proven};
use vinelog_handles::{Announcing, Fault, MailboxHandle, ReaderHandle, Supply, WriterHandle};

use crate::call::{Call, exception, log_notices};
use crate::client::ns;

#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Writer(pub(crate) Arc<WriterHandle>);

/// Few are ever waited for, so it is made shareable only then.
#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Ack(Mutex<Option<Either<vinelog_client::Ack, Shared<vinelog_client::Ack>>>>);

#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Reader(Arc<ReaderHandle>);

#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Mailbox(pub(crate) Arc<MailboxHandle>);

#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Announcement(pub(crate) Arc<Announcing>);

/// A verified record.
#[pyclass(frozen, eq, hash, module = "vinelog")]
#[derive(PartialEq, Hash)]
pub(crate) struct Record {
    source: Source,
    /// Its number, from 1.
    #[pyo3(get)]
    n: u64,
    /// The writer's time, in nanoseconds since 1970.
    #[pyo3(get)]
    time_ns: i64,
    /// A copy, since a slice would keep all the records that came with it.
    payload: Box<[u8]>,
}

/// A record's log. A receipt has no name for it.
struct Source(LogId, Option<vinelog_client::Log>);

#[pymethods]
impl Writer {
    /// Queues a record, unless that would have to wait.
    fn try_send(&self, py: Python<'_>, data: &[u8], time_ns: Option<i64>) -> PyResult<Option<Ack>> {
        log_notices(py)?;
        Ok(self.0.try_send(data, time_ns).map_err(exception)?.map(Ack::from))
    }

    fn send(&self, data: &[u8], time_ns: Option<i64>) -> Call {
        let (writer, data) = (self.0.clone(), data.to_vec());
        Call::new(async move { writer.send(&data, time_ns).await.map(Ack::from) })
    }

    fn flush(&self) -> Call {
        let writer = self.0.clone();
        Call::done(async move { writer.flush().await })
    }

    fn close(&self) -> Call {
        let writer = self.0.clone();
        Call::done(async move { writer.close().await })
    }
}

#[pymethods]
impl Ack {
    fn result(&self, timeout_ms: Option<u64>) -> Call {
        let mut state = self.0.lock();
        let shared = match state.take().expect("it is put back each time") {
            Either::Left(ack) => ack.shared(),
            Either::Right(shared) => shared,
        };
        *state = Some(Either::Right(shared.clone()));
        Call::new(Fault::within(timeout_ms.map(Duration::from_millis), async { Ok(shared.await?) }))
    }
}

#[pymethods]
impl Reader {
    fn next_ready(&self) -> Option<Record> {
        self.0.next_ready().map(Record::from)
    }

    fn ready(&self, timeout_ms: Option<u64>) -> Call {
        ready(self.0.clone(), timeout_ms)
    }

    fn next(&self) -> Call {
        let reader = self.0.clone();
        Call::new(async move { Ok(reader.next().await?.map(Record::from)) })
    }

    fn commit(&self) -> Call {
        let reader = self.0.clone();
        Call::done(async move { reader.commit().await })
    }

    fn close(&self) -> Call {
        let reader = self.0.clone();
        Call::done(async move { reader.close().map(Ok).await })
    }
}

#[pymethods]
impl Mailbox {
    fn ready(&self, timeout_ms: Option<u64>) -> Call {
        ready(self.0.clone(), timeout_ms)
    }

    fn next(&self) -> Call {
        let mailbox = self.0.clone();
        let parts = |Message { id, from, to, time, returns, body, .. }| {
            (id.to_string(), from, to, ns(time), returns.map(|id| id.to_string()), body)
        };
        Call::new(async move { Ok(mailbox.next().await?.map(parts)) })
    }

    fn acknowledge(&self, id: String) -> Call {
        let mailbox = self.0.clone();
        Call::done(async move { mailbox.acknowledge(&id).await })
    }

    fn close(&self) -> Call {
        let mailbox = self.0.clone();
        Call::done(async move { mailbox.close().map(Ok).await })
    }
}

#[pymethods]
impl Announcement {
    fn close(&self) -> Call {
        let announcing = self.0.clone();
        Call::done(async move { announcing.withdraw().await })
    }
}

#[pymethods]
impl Record {
    /// Its log's full name or, from a receipt, its id.
    #[getter]
    fn log(&self) -> String {
        self.source.1.as_ref().map_or_else(|| self.source.0.to_string(), |log| log.name().to_string())
    }

    /// Its payload.
    #[getter]
    fn data(&self) -> &[u8] {
        &self.payload
    }

    /// Its payload, as UTF-8.
    #[getter]
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        PyBytes::new(py, &self.payload).call_method0("decode")
    }

    /// The writer's time, in UTC, to the microsecond.
    #[getter]
    fn time<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("vinelog._convert")?.call_method1("datetime_of", (self.time_ns,))
    }

    /// Its payload, read as JSON.
    fn json<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("json")?.call_method1("loads", (self.data(),))
    }

    fn __repr__(&self) -> String {
        let (start, rest) = self.payload.split_at(self.payload.len().min(60));
        format!(
            "<Record {} of {}: b'{}'{}>",
            self.n,
            self.log(),
            start.escape_ascii(),
            if rest.is_empty() { "" } else { "..." }
        )
    }
}

/// Waiting takes nothing, so a signal that came meanwhile is handled before there is an item to lose.
fn ready<S: Supply>(source: Arc<vinelog_handles::Source<S>>, timeout_ms: Option<u64>) -> Call {
    Call::done(async move { Fault::within(timeout_ms.map(Duration::from_millis), source.ready().map(Ok)).await })
}

impl Record {
    pub(crate) fn proven(id: LogId, Proven { n, time_ns, data, .. }: Proven) -> Self {
        Self { source: Source(id, None), n, time_ns, payload: data.into() }
    }
}

impl From<vinelog_client::Record> for Record {
    fn from(vinelog_client::Record { log, n, time_ns, data, .. }: vinelog_client::Record) -> Self {
        Self { source: Source(log.id(), Some(log)), n, time_ns, payload: data[..].into() }
    }
}

impl From<vinelog_client::Reader> for Reader {
    fn from(reader: vinelog_client::Reader) -> Self {
        Self(Arc::new(reader.into()))
    }
}

impl From<vinelog_client::Ack> for Ack {
    fn from(ack: vinelog_client::Ack) -> Self {
        Self(Mutex::new(Some(Either::Left(ack))))
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl std::hash::Hash for Source {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

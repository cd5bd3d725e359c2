//! A client's logs, values, services and mail.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use vinelog_client::{Timestamp, Value};
use vinelog_handles::{Announcing, Making, Outcome, Session};

use crate::call::{Call, exception, on_notice};
use crate::log::{Log, Query};
use crate::registry::Registry;
use crate::streams::{Announcement, Mailbox, Reader};

#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Client(Arc<Session>);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct NewLog {
    public: bool,
    meta: Vec<(String, String)>,
    keep_seconds: Option<u64>,
    keep_bytes: Option<u64>,
    replicas: Option<u8>,
    writer: Option<String>,
    device: Option<String>,
    exist_ok: bool,
}

/// The call that does `work` with a session's client.
pub(crate) fn with<T, F>(session: &Session, work: impl FnOnce(vinelog_client::Client) -> F) -> Call
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
    F: Future<Output = vinelog_client::Result<T>> + Send + 'static,
{
    let work: Outcome<F> = session.client().cloned().map(work);
    Call::new(async { Ok(work?.await?) })
}

/// What Python gets as `None`.
pub(crate) fn nothing<T>(_: T) -> Option<bool> {
    None
}

pub(crate) fn ns(time: Timestamp) -> i128 {
    time.as_nanosecond()
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, home: Option<PathBuf>, servers: Option<String>) -> PyResult<Self> {
        Ok(Self(Arc::new(py.detach(|| Session::open(home, servers.as_deref(), on_notice)).map_err(exception)?)))
    }

    fn registry(&self) -> Registry {
        Registry(self.0.clone())
    }

    fn close(&self) -> Call {
        let session = self.0.clone();
        Call::done(async move { session.close().await })
    }

    fn sync(&self) -> Call {
        let session = self.0.clone();
        Call::done(async move { session.sync().await })
    }

    fn create(&self, name: String, new: NewLog) -> Call {
        let NewLog { public: is_public, meta, keep_seconds, keep_bytes, replicas, writer, device, exist_ok: may_exist } =
            new;
        let (session, making) =
            (self.0.clone(), Making { is_public, meta, keep_seconds, keep_bytes, replicas, writer, device, may_exist });
        Call::new(async move { Ok(Log { log: session.create(&name, making).await?, session }) })
    }

    fn log(&self, name: String) -> Call {
        let session = self.0.clone();
        with(&self.0, async move |client| Ok(Log { log: client.log(&name).await?, session }))
    }

    fn logs(&self, pattern: String, owner: Option<String>) -> Call {
        let session = self.0.clone();
        with(&self.0, async move |client| {
            let logs = client.list(&pattern, owner.as_deref()).await?;
            Ok(logs.into_iter().map(|log| Log { log, session: session.clone() }).collect::<Vec<_>>())
        })
    }

    fn read(&self, logs: String, query: Query) -> Call {
        with(&self.0, async move |client| Ok(Reader::from(client.read(&logs, query.into()).await?)))
    }

    fn share(&self, logs: String, reader: String) -> Call {
        with(&self.0, async move |client| client.share(&logs, &reader).await.map(nothing))
    }

    fn unshare(&self, logs: String, reader: String) -> Call {
        with(&self.0, async move |client| {
            Ok(client
                .unshare(&logs, &reader)
                .await?
                .into_iter()
                .map(|left| (left.log, left.through))
                .collect::<Vec<_>>())
        })
    }

    fn put(&self, key: Vec<u8>, value: Vec<u8>, ttl_ms: u64) -> Call {
        with(&self.0, async move |client| client.put(key, value, Duration::from_millis(ttl_ms)).await.map(ns))
    }

    fn get(&self, key: Vec<u8>, by: Option<String>) -> Call {
        let parts = |Value { data, author, author_id, expires, .. }| (data, author, author_id.to_string(), ns(expires));
        with(&self.0, async move |client| {
            Ok(client.get(key, by.as_deref()).await?.collect().await?.into_iter().map(parts).collect::<Vec<_>>())
        })
    }

    fn remove(&self, key: Vec<u8>, value: Vec<u8>) -> Call {
        with(&self.0, async move |client| client.remove(key, value).await.map(nothing))
    }

    fn announce(&self, group: String, address: String) -> Call {
        with(&self.0, async move |client| {
            Ok(Announcement(Arc::new(Announcing::start(client.service(&group).await?.announce(&address).await?))))
        })
    }

    fn find(&self, group: String, key: Option<Vec<u8>>) -> Call {
        with(&self.0, async move |client| {
            let found = client.service(&group).await?.find(key.as_deref()).await?;
            Ok((found.address, found.name, found.id.to_string()))
        })
    }

    fn send_mail(&self, to: Vec<String>, body: &[u8], token: Option<String>) -> Call {
        let (session, body) = (self.0.clone(), body.to_vec());
        Call::new(async move { session.send_mail(&to, body, token.as_deref()).await })
    }

    fn poll_mail(&self) -> Call {
        with(&self.0, async |client| client.poll_mail().await)
    }

    fn mailbox(&self, follows: bool) -> PyResult<Mailbox> {
        Ok(Mailbox(Arc::new(self.0.mailbox(follows).map_err(exception)?)))
    }
}

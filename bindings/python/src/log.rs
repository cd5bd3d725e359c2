//! One log.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;
use vinelog_client::LogId;
use vinelog_handles::{Fault, Range, Session};

use crate::call::{Call, exception};
use crate::client::{nothing, with};
use crate::streams::{Reader, Record, Writer};

#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Log {
    pub(crate) log: vinelog_client::Log,
    pub(crate) session: Arc<Session>,
}

/// From, count, since, until, whether it follows, the cursor and the owner.
#[derive(FromPyObject)]
pub(crate) struct Query(Option<i64>, Option<u64>, Option<i64>, Option<i64>, bool, Option<String>, Option<String>);

impl From<Query> for vinelog_client::Query {
    fn from(Query(from, count, since_ns, until_ns, follows, cursor, owner): Query) -> Self {
        Range { from, count, since_ns, until_ns, follows, cursor, owner }.into()
    }
}

impl Log {
    fn call<T, F>(&self, work: impl FnOnce(vinelog_client::Log) -> F) -> Call
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = vinelog_client::Result<T>> + Send + 'static,
    {
        with(&self.session, |_| work(self.log.clone()))
    }
}

#[pymethods]
impl Log {
    /// Its name, its id, whether it is public, and its fields.
    fn describe(&self) -> (&str, String, bool, &BTreeMap<String, String>) {
        (self.log.name().as_str(), self.log.id().to_string(), self.log.metadata().public, &self.log.metadata().meta)
    }

    fn append(&self, data: &[u8], time_ns: Option<i64>) -> Call {
        let (session, log, data) = (self.session.clone(), self.log.clone(), data.to_vec());
        Call::new(async move { session.append(&log, &data, time_ns).await })
    }

    fn writer(&self) -> Call {
        let (session, log) = (self.session.clone(), self.log.clone());
        Call::new(async move { Ok(Writer(session.writer(log).await?)) })
    }

    fn read(&self, query: Query) -> Call {
        self.call(async |log| Ok(Reader::from(log.read(query.into()).await?)))
    }

    fn get(&self, n: i64) -> Call {
        self.call(async move |log| Ok(Record::from(log.get(n).await?)))
    }

    fn info(&self) -> Call {
        let (session, log) = (self.session.clone(), self.log.clone());
        Call::new(async move { session.info(&log).await.map(|info| (info.size, info.first, info.checkpoint)) })
    }

    fn backlog(&self) -> Call {
        self.call(async |log| Ok(log.backlog()?.waiting))
    }

    fn prove(&self, n: i64) -> Call {
        self.call(async move |log| log.prove(n).await)
    }

    fn verify(&self) -> Call {
        self.call(async |log| Ok(log.verify(|_, _| ()).await?.verified))
    }

    fn readers(&self) -> Call {
        self.call(async |log| {
            Ok(log.readers().await?.readers.into_iter().map(|reader| reader.name).collect::<Vec<_>>())
        })
    }

    fn accept_owner(&self) -> Call {
        self.call(async |log| log.accept_owner().map(nothing))
    }

    fn delete(&self) -> Call {
        self.call(async |log| log.delete().await.map(nothing))
    }
}

#[pyfunction]
pub(crate) fn check_receipt(py: Python<'_>, receipt: &[u8], log_id: &str) -> PyResult<Record> {
    let id: LogId = log_id.parse().map_err(|_| exception(Fault::bad_input("a log's id has 64 hex digits")))?;
    let proven = py.detach(|| vinelog_client::check_receipt(receipt, &id)).map_err(|error| exception(error.into()))?;
    Ok(Record::proven(id, proven))
}

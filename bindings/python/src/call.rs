//! Work that Python waits for, without the GIL, or polls from an event loop.
//!
//! Either way it runs in the caller's thread, and ends when the caller is interrupted or cancelled. No
//! thread of ours ever enters Python, which may be shutting down.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use vinelog_handles::{Fault, Outcome, notices, runtime};

/// How often a thread that waits lets Python handle signals.
const TICK: Duration = Duration::from_millis(50);

/// Each is rung for a notice.
static BELLS: Mutex<Vec<Weak<Ringer>>> = Mutex::new(Vec::new());

type Value = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = BoxFuture<'static, Outcome<Value>>;

#[pyclass(frozen, generic, module = "vinelog._native")]
pub(crate) struct Call(Mutex<Option<Work>>);

/// Tells an event loop, through a socket, which calls can go on.
#[pyclass(frozen, module = "vinelog._native")]
pub(crate) struct Bell {
    ringer: Arc<Ringer>,
    heard: UnixStream,
}

struct Ringer {
    keys: Mutex<Vec<u64>>,
    socket: UnixStream,
}

struct Ring(Arc<Ringer>, u64);

impl Call {
    pub(crate) fn new<T>(work: impl Future<Output = Outcome<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let work = work.map(|outcome| outcome.map(|value| Box::new(|py: Python<'_>| value.into_py_any(py)) as Value));
        Self(Mutex::new(Some(work.boxed())))
    }

    /// For work that has no result.
    pub(crate) fn done<T>(work: impl Future<Output = Outcome<T>> + Send + 'static) -> Self {
        Self::new(work.map(|outcome| outcome.map(|_| None::<bool>)))
    }

    fn take(&self) -> PyResult<Work> {
        self.0.lock().take().ok_or_else(|| exception(Fault::Closed("call")))
    }
}

#[pymethods]
impl Call {
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let (mut work, runtime) = (self.take()?, runtime().map_err(exception)?);
        loop {
            let ended = py.detach(|| runtime.block_on(async { tokio::time::timeout(TICK, &mut work).await }));
            if let Ok(outcome) = ended {
                return finish(py, outcome);
            }
            log_notices(py)?;
            py.check_signals()?;
        }
    }

    /// The result, in a tuple. Without one, `bell` will give `key` when it is worth polling again.
    fn poll(&self, py: Python<'_>, bell: &Bell, key: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let (mut work, runtime) = (self.take()?, runtime().map_err(exception)?);
        let waker = Waker::from(Arc::new(Ring(bell.ringer.clone(), key)));
        let polled = py.detach(|| {
            let _inside = runtime.enter();
            work.poll_unpin(&mut Context::from_waker(&waker))
        });
        match polled {
            Poll::Ready(outcome) => Ok(Some((finish(py, outcome)?,))),
            Poll::Pending => {
                *self.0.lock() = Some(work);
                Ok(None)
            }
        }
    }

    fn cancel(&self) {
        drop(self.0.lock().take());
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (socket, heard) = UnixStream::pair()?;
        socket.set_nonblocking(true).and(heard.set_nonblocking(true))?;
        let (ringer, mut bells) = (Arc::new(Ringer { keys: Mutex::default(), socket }), BELLS.lock());
        bells.retain(|bell| bell.strong_count() > 0);
        bells.push(Arc::downgrade(&ringer));
        Ok(Self { ringer, heard })
    }

    fn fileno(&self) -> i32 {
        self.heard.as_raw_fd()
    }

    fn take(&self, py: Python<'_>) -> PyResult<Vec<u64>> {
        log_notices(py)?;
        let _ = (&self.heard).read(&mut [0; 64]);
        Ok(std::mem::take(&mut self.ringer.keys.lock()))
    }
}

impl Ringer {
    fn ring(&self, key: u64) {
        let mut keys = self.keys.lock();
        keys.push(key);
        if keys.len() == 1 {
            let _ = (&self.socket).write(&[0]);
        }
    }
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.ring(self.1);
    }
}

pub(crate) fn on_notice(notice: String) {
    notices::push(notice);
    BELLS.lock().iter().filter_map(Weak::upgrade).for_each(|ringer| ringer.ring(0));
}

pub(crate) fn exception(fault: Fault) -> PyErr {
    Python::attach(|py| {
        let args = (fault.status() as u8, fault.to_string(), fault.numbers());
        py.import("vinelog._errors")
            .and_then(|errors| errors.call_method1("of_fault", args))
            .map_or_else(|error| error, PyErr::from_value)
    })
}

fn finish(py: Python<'_>, outcome: Outcome<Value>) -> PyResult<Py<PyAny>> {
    log_notices(py)?;
    outcome.map_err(exception)?(py)
}

pub(crate) fn log_notices(py: Python<'_>) -> PyResult<()> {
    notices::take().into_iter().try_for_each(|notice| {
        py.import("logging")?.call_method1("getLogger", ("vinelog",))?.call_method1("warning", ("%s", notice)).map(drop)
    })
}

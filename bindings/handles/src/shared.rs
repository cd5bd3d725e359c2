//! A value that one caller may be waiting on for ever while another needs it at once, as to close it.

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, watch};

use crate::process::Origin;
use crate::{Fault, Outcome};

pub(crate) struct Shared<T> {
    what: &'static str,
    value: Mutex<Option<T>>,
    /// How many callers need it at once.
    wanted: watch::Sender<usize>,
    pub(crate) origin: Origin,
}

struct Wanting<'a>(&'a watch::Sender<usize>);

impl<T> Shared<T> {
    pub(crate) fn new(what: &'static str, value: T) -> Self {
        Self { what, value: Mutex::new(Some(value)), wanted: watch::Sender::new(0), origin: Origin::here() }
    }

    pub(crate) fn if_free<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        self.origin.check().ok()?;
        work(self.value.try_lock().ok()?.as_mut()?)
    }

    /// For one who may wait long with it, and so lets go when it is [wanted](Self::wanted).
    pub(crate) async fn in_turn(&self) -> Outcome<MappedMutexGuard<'_, T>> {
        self.origin.check()?;
        MutexGuard::try_map(self.value.lock().await, Option::as_mut).map_err(|_| Fault::Closed(self.what))
    }

    pub(crate) async fn wanted(&self) {
        drop(self.wanted.subscribe().wait_for(|count| *count > 0).await);
    }

    pub(crate) async fn at_once(&self) -> Outcome<MappedMutexGuard<'_, T>> {
        let _wanting = Wanting::new(&self.wanted);
        self.in_turn().await
    }

    pub(crate) async fn take(&self) -> Option<T> {
        self.origin.check().ok()?;
        let _wanting = Wanting::new(&self.wanted);
        self.value.lock().await.take()
    }
}

impl<'a> Wanting<'a> {
    fn new(wanted: &'a watch::Sender<usize>) -> Self {
        wanted.send_modify(|count| *count += 1);
        Self(wanted)
    }
}

impl Drop for Wanting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

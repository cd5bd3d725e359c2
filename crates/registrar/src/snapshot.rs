//! Reading rows: from redb, or from the servers of a registry that this one does not hold.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use redb::ReadableTable;
use tokio::runtime::Handle;
use vinelog_registry::{Holding, Id, Refusal, Result, Rows, View, rows};

use crate::Registrar;
use crate::machine::Frozen;
use crate::remote::{Query, Remote};

/// One registry, which knows nothing of the others.
pub(crate) struct OneRegistry<'a, T> {
    pub(crate) registry: Id,
    pub(crate) table: &'a T,
}

/// All registries. Each is made as current as it can be when it is first read, and a local one is then frozen.
pub(crate) struct Snapshot {
    registrar: Arc<Registrar>,
    runtime: Handle,
    sources: RefCell<HashMap<Id, Result<Rc<Source>>>>,
    /// The age of each copy that could not be confirmed.
    ages: RefCell<HashMap<Id, Duration>>,
    /// The registries that the reading rests on.
    used: RefCell<HashSet<Id>>,
}

enum Source {
    /// The registry never existed.
    Empty,
    Local(Frozen),
    Remote(Arc<Remote>),
}

impl<T: ReadableTable<&'static [u8], &'static [u8]>> Rows for OneRegistry<'_, T> {
    fn get(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.table(registry)?.get(key).map_err(unreadable)?.map(|value| value.value().to_vec()))
    }

    fn scan(&self, registry: &Id, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let mut rows = Vec::new();
        for row in self.table(registry)?.range(prefix.max(from)..).map_err(unreadable)?.take(limit) {
            let (key, value) = row.map_err(unreadable)?;
            if !key.value().starts_with(prefix) {
                break;
            }
            rows.push((key.value().to_vec(), value.value().to_vec()));
        }
        Ok(rows)
    }
}

impl<T> OneRegistry<'_, T> {
    fn table(&self, registry: &Id) -> Result<&T> {
        if *registry == self.registry { Ok(self.table) } else { Err(unreadable("it is another registry")) }
    }
}

impl Rows for Snapshot {
    fn get(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.used.borrow_mut().insert(*registry);
        self.row(registry, key)
    }

    fn glimpse(&self, registry: &Id, key: &[u8]) -> bool {
        matches!(self.row(registry, key), Ok(Some(_)))
    }

    fn scan(&self, registry: &Id, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.used.borrow_mut().insert(*registry);
        match &*self.source(registry)? {
            Source::Empty => Ok(Vec::new()),
            Source::Local(table) => OneRegistry { registry: *registry, table }.scan(registry, prefix, from, limit),
            Source::Remote(remote) => {
                self.fetch(remote, Query { prefix: prefix.to_vec(), from: from.to_vec(), limit: Some(limit as u64) })
            }
        }
    }
}

impl Snapshot {
    pub(crate) fn new(registrar: Arc<Registrar>, runtime: Handle) -> Self {
        Self { registrar, runtime, sources: RefCell::default(), ages: RefCell::default(), used: RefCell::default() }
    }

    /// The age of each registry that was read and was not current.
    pub(crate) fn stale(self) -> HashMap<Id, Duration> {
        self.ages.take().into_iter().filter(|(registry, _)| self.used.borrow().contains(registry)).collect()
    }

    fn row(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match &*self.source(registry)? {
            Source::Empty => Ok(None),
            Source::Local(table) => OneRegistry { registry: *registry, table }.get(registry, key),
            Source::Remote(_) if rows::is_secret(key) => Err(unreadable("only its own servers have its passwords")),
            Source::Remote(remote) => {
                let query = Query { prefix: key.to_vec(), from: Vec::new(), limit: None };
                Ok(self.fetch(remote, query)?.pop().map(|(_, value)| value))
            }
        }
    }

    fn source(&self, registry: &Id) -> Result<Rc<Source>> {
        let known = self.sources.borrow().get(registry).cloned();
        known.unwrap_or_else(|| {
            let source = self.open(*registry).map(Rc::new);
            self.sources.borrow_mut().insert(*registry, source.clone());
            source
        })
    }

    fn open(&self, id: Id) -> Result<Source> {
        let (registrar, gv) = (&self.registrar, self.registrar.place.network);
        let mut is_deleted = false;
        if id != gv && registrar.roster().registry(&id).is_none() {
            let view = View::new(self, gv);
            if view.entry(&view.group_of(id))?.is_none() {
                is_deleted = view.peek(rows::gone(&view.group_of(id)))?.is_some();
                if !is_deleted {
                    return Ok(Source::Empty);
                }
            }
        }
        if let Some(lost) = registrar.roster().registry(&id).and_then(Holding::lost) {
            return Err(Refusal::Unknown(lost));
        }
        let local = registrar.replica(&id);
        if let Ok(Some(replica)) = &local {
            let confirming = replica.clone();
            if is_deleted || replica.is_alone() || self.wait(async move { confirming.confirm().await })? {
                return replica.machine.rows().map(Source::Local);
            }
            if let Some(age) = replica.age().filter(|_| id == gv || registrar.holds(&id)) {
                self.note(id, Some(age));
                return replica.machine.rows().map(Source::Local);
            }
        }
        let remote = registrar.remote(id);
        let (registrar, confirming) = (registrar.clone(), remote.clone());
        match self.wait(async move { confirming.confirm(&registrar).await })? {
            Ok(age) => self.note(id, age.filter(|_| !is_deleted)),
            Err(unknown) => return Err(local.err().unwrap_or(unknown)),
        }
        Ok(Source::Remote(remote))
    }

    fn fetch(&self, remote: &Arc<Remote>, query: Query) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        if let Some(rows) = remote.cached(&query) {
            return Ok(rows);
        }
        let (registrar, registry, remote) = (self.registrar.clone(), remote.registry, remote.clone());
        let (rows, age) = self.wait(async move { remote.fetch(&registrar, query).await })??;
        self.note(registry, age);
        Ok(rows)
    }

    fn note(&self, registry: Id, age: Option<Duration>) {
        self.ages.borrow_mut().extend(age.map(|age| (registry, age)));
    }

    /// Blocks this thread on a task. Blocking on the future itself would panic if the runtime stopped meanwhile.
    fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        let (sender, result) = mpsc::sync_channel(1);
        self.runtime.spawn(async move { drop(sender.send(work.await)) });
        result.recv().map_err(|_| unreadable("the server is stopping"))
    }
}

pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unknown(format!("a registry cannot be read: {cause}"))
}

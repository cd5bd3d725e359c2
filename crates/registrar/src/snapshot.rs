//! Reading rows from redb.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use redb::ReadableTable;
use vinelog_registry::{Id, Refusal, Result, Rows};

use crate::Registrar;
use crate::machine::Frozen;
use crate::types::ROWS;

/// One registry, which knows nothing of the others.
pub(crate) struct OneRegistry<'a, T> {
    pub(crate) registry: Id,
    pub(crate) table: &'a T,
}

/// All of a server's registries, each as it was when it was first read.
pub(crate) struct Snapshot<'a> {
    pub(crate) registrar: &'a Registrar,
    pub(crate) frozen: RefCell<HashMap<Id, Rc<Frozen>>>,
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

impl Rows for Snapshot<'_> {
    fn get(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.with(registry, |rows| rows.get(registry, key))
    }

    fn scan(&self, registry: &Id, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.with(registry, |rows| rows.scan(registry, prefix, from, limit))
    }
}

impl Snapshot<'_> {
    /// A registry that never existed has no rows.
    fn with<T: Default>(&self, registry: &Id, read: impl FnOnce(&dyn Rows) -> Result<T>) -> Result<T> {
        let known = self.frozen.borrow().get(registry).cloned();
        let table = match known {
            Some(table) => table,
            None => {
                let Some(replica) = self.registrar.replica(registry)? else { return Ok(T::default()) };
                let table =
                    Rc::new(replica.tables.read(|transaction| Ok(transaction.open_table(ROWS)?)).map_err(unreadable)?);
                self.frozen.borrow_mut().insert(*registry, table.clone());
                table
            }
        };
        read(&OneRegistry { registry: *registry, table: &*table })
    }
}

pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unknown(format!("a registry cannot be read: {cause}"))
}

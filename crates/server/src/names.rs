//! The table of names. It is made from the logs' descriptors at each start, so it needs no file.

use std::collections::HashMap;

use vinelog_core::{LogId, MAIN_REGISTRY, Name, Pattern};

#[derive(Default)]
pub(crate) struct Names {
    ids: HashMap<Name, LogId>,
    names: HashMap<LogId, Name>,
}

impl Names {
    pub(crate) fn insert(&mut self, name: &str, id: LogId) {
        if let Ok(name) = Name::parse(name, MAIN_REGISTRY) {
            self.ids.insert(name.clone(), id);
            self.names.insert(id, name);
        }
    }

    pub(crate) fn remove(&mut self, id: &LogId) {
        if let Some(name) = self.names.remove(id) {
            self.ids.remove(&name);
        }
    }

    pub(crate) fn id(&self, name: &Name) -> Option<LogId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn matches(&self, id: &LogId, pattern: &Pattern) -> bool {
        self.names.get(id).is_some_and(|name| pattern.matches(name))
    }

    pub(crate) fn matching(&self, pattern: &Pattern) -> Vec<LogId> {
        self.ids.iter().filter(|(name, _)| pattern.matches(name)).map(|(_, id)| *id).collect()
    }
}

//! A bounded memory of what can be found out again.

use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;

const MAX_ENTRIES: usize = 1 << 16;

/// A map that forgets everything when it is full.
pub(crate) struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Copy> Memo<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<V> {
        self.0.lock().get(key).copied()
    }

    pub(crate) fn insert(&self, key: K, value: V) {
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES {
            entries.clear();
        }
        entries.insert(key, value);
    }

    /// Replaces a value that is there, if `change` gives another, and returns whether it did.
    pub(crate) fn update(&self, key: &K, change: impl FnOnce(V) -> Option<V>) -> bool {
        self.0.lock().get_mut(key).and_then(|value| change(*value).map(|new| *value = new)).is_some()
    }
}

//! Reading rows, and noting those that a conclusion rests on.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;

use borsh::{BorshDeserialize, BorshSerialize};
use vinelog_core::{MAIN_REGISTRY, Name, PublicKey};

use crate::rows::{self, Entry, Key, LogEntry};
use crate::{Caller, Founding, GV, Id, Kind, Placement, Ref, Refusal, Result, SignedChange};

/// The rows of all registries, as stored. A registry that cannot be read is [`Refusal::Unknown`], and never empty.
pub trait Rows {
    /// The value at a key.
    fn get(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>>;
    /// In order, up to `limit` of the keys that start with `prefix` and are not below `from`, with their values.
    fn scan(&self, registry: &Id, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>>;
    /// Whether a key seems to be there. Nothing will rest on the answer, so its age does not matter.
    fn glimpse(&self, registry: &Id, key: &[u8]) -> bool {
        matches!(self.get(registry, key), Ok(Some(_)))
    }
}

/// One row, and the change that wrote it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Fact {
    /// The registry that holds both.
    pub registry: Id,
    /// The row's key.
    pub key: Vec<u8>,
    /// The change.
    pub change: Id,
    /// The row's encoding.
    pub value: Vec<u8>,
}

/// Rows in memory.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Memory(pub BTreeMap<(Id, Vec<u8>), Vec<u8>>);

/// A row that was read.
pub(crate) struct Row<T> {
    pub(crate) value: T,
    pub(crate) fact: Fact,
}

/// A reading of one network's rows.
pub struct View<'a> {
    rows: &'a dyn Rows,
    pub(crate) network: Id,
    cited: RefCell<BTreeMap<(Id, Vec<u8>), Fact>>,
}

impl<'a> View<'a> {
    /// Starts reading.
    pub fn new(rows: &'a dyn Rows, network: Id) -> Self {
        Self { rows, network, cited: RefCell::default() }
    }

    /// The rows that were cited since this was last called.
    pub fn take_cited(&self) -> Vec<Fact> {
        self.cited.take().into_values().collect()
    }

    /// Reads a row, and cites it.
    pub fn get<T: BorshDeserialize>(&self, key: Key<T>) -> Result<Option<T>> {
        Ok(self.row(key)?.map(|row| self.cite(row)))
    }

    /// Reads a row without citing it.
    pub fn peek<T: BorshDeserialize>(&self, key: Key<T>) -> Result<Option<T>> {
        Ok(self.row(key)?.map(|row| row.value))
    }

    /// Reads all rows with a prefix, and cites them.
    pub fn all<T: BorshDeserialize>(&self, prefix: Key<T>) -> Result<Vec<T>> {
        Ok(self.scan(&prefix, &[], usize::MAX)?.into_iter().map(|row| self.cite(row)).collect())
    }

    /// An entry, unless it is deleted. It is cited.
    pub fn entry(&self, at: &Ref) -> Result<Option<Entry>> {
        Ok(self.row(rows::entry(at))?.filter(|row| row.value.at == *at).map(|row| self.cite(row)))
    }

    /// A log that must exist. It is cited.
    pub fn log(&self, at: &Ref) -> Result<(Name, LogEntry)> {
        let entry = self.entry(at)?.and_then(|entry| Some((entry.name, entry.log?)));
        let (name, log) = entry.ok_or_else(|| missing(at))?;
        Ok((parse_name(&name)?, log))
    }

    /// The entry that has a name. Its registry is cited, and so is the row of its name.
    pub fn named(&self, name: &Name) -> Result<Option<Ref>> {
        let Some(registry) = self.registry_named(name.registry())? else { return Ok(None) };
        Kind::ALL.into_iter().find_map(|kind| self.get(rows::named(registry, kind, name)).transpose()).transpose()
    }

    /// The entry that has an id, in whichever registry. Nothing is cited.
    pub fn with_id(&self, id: Id) -> Result<Option<Ref>> {
        Ok(self.search(|registry| rows::entry(&id.of(Kind::Log, registry)))?.map(|entry| entry.at))
    }

    /// The same in one registry.
    pub fn within(&self, registry: Id, id: Id) -> Result<Option<Ref>> {
        Ok(self.peek(rows::entry(&id.of(Kind::Log, registry)))?.map(|entry| entry.at))
    }

    /// The user who has a device's key. Nothing is cited.
    pub fn caller(&self, device: PublicKey) -> Result<Option<Caller>> {
        Ok(self.search(|registry| rows::holder(registry, &device))?.map(|user| Caller { user, device }))
    }

    /// The registry that has a name. It is cited.
    pub fn registry_named(&self, name: &str) -> Result<Option<Id>> {
        let group = Name::parse(name, GV).map_err(Refusal::invalid)?;
        Ok(self.get(rows::named(self.network, Kind::Group, &group))?.map(|group| group.id))
    }

    /// All registries. Nothing is cited.
    pub fn registries(&self) -> Result<Vec<Id>> {
        Ok(self
            .scan(&rows::names(self.network, Kind::Group), &[], usize::MAX)?
            .iter()
            .map(|row| row.value.id)
            .collect())
    }

    /// How many changes a registry has had.
    pub fn position(&self, registry: Id) -> Result<u64> {
        Ok(self.peek(rows::history_length(registry))?.unwrap_or(0))
    }

    /// Up to `limit` of a registry's changes, after the first `position`.
    pub fn changes_after(&self, registry: Id, position: u64, limit: usize) -> Result<Vec<SignedChange>> {
        let from = rows::history(registry).and(&position.saturating_add(1).to_be_bytes()).bytes;
        let places = self.scan(&rows::history(registry), &from, limit)?;
        let records = places.iter().filter_map(|row| self.peek(rows::record(registry, &row.fact.change)).transpose());
        records.map(|record| Ok(record?.signed)).collect()
    }

    /// Where up to `limit` of a registry's logs are, in the order of their ids, after the log `after`.
    pub fn placements(&self, registry: Id, after: Option<Id>, limit: usize) -> Result<Vec<(Id, Placement)>> {
        let from = after.map(|id| rows::placements(registry).and(&(id, 0u8)).bytes).unwrap_or_default();
        Ok(self.scan(&rows::placements(registry), &from, limit)?.into_iter().map(|row| row.value).collect())
    }

    /// The group in `gv` that describes a registry.
    pub fn group_of(&self, registry: Id) -> Ref {
        registry.of(Kind::Group, self.network)
    }

    pub(crate) fn row<T: BorshDeserialize>(&self, key: Key<T>) -> Result<Option<Row<T>>> {
        self.rows
            .get(&key.registry, &key.bytes)?
            .map(|stored| Row::decode(key.registry, key.bytes, &stored))
            .transpose()
    }

    pub(crate) fn scan<T: BorshDeserialize>(&self, prefix: &Key<T>, from: &[u8], limit: usize) -> Result<Vec<Row<T>>> {
        let rows = self.rows.scan(&prefix.registry, &prefix.bytes, from, limit)?;
        rows.into_iter().map(|(key, stored)| Row::decode(prefix.registry, key, &stored)).collect()
    }

    /// The keys with a prefix, whatever they hold.
    pub(crate) fn keys<T>(&self, prefix: &Key<T>, limit: usize) -> Result<Vec<Vec<u8>>> {
        Ok(self.rows.scan(&prefix.registry, &prefix.bytes, &[], limit)?.into_iter().map(|(key, _)| key).collect())
    }

    pub(crate) fn has(&self, registry: &Id, key: &[u8]) -> Result<bool> {
        Ok(self.rows.get(registry, key)?.is_some())
    }

    /// Whether a row is as it was.
    pub(crate) fn still_has(&self, registry: &Id, key: &[u8], change: &Id) -> Result<bool> {
        Ok(self.rows.get(registry, key)?.is_some_and(|stored| stored.starts_with(&change.0)))
    }

    pub(crate) fn cite<T>(&self, row: Row<T>) -> T {
        self.cite_fact(row.fact);
        row.value
    }

    pub(crate) fn cite_fact(&self, fact: Fact) {
        self.cited.borrow_mut().insert((fact.registry, fact.key.clone()), fact);
    }

    /// Another reading of the same rows, whose citations are not kept.
    pub fn aside(&self) -> Self {
        Self::new(self.rows, self.network)
    }

    /// An entry's name for a message, or else its id.
    pub fn name_of(&self, at: &Ref) -> String {
        self.peek(rows::entry(at)).ok().flatten().map_or_else(|| at.id.to_string(), |entry| entry.name)
    }

    /// The registry that seems to have a row, of those that can be read.
    pub(crate) fn glimpse<T>(&self, key: impl Fn(Id) -> Key<T>) -> Result<Option<Id>> {
        let (mut registries, main) = (self.registries()?, Founding::of(self.network).main);
        registries.sort_by_key(|registry| *registry != main);
        Ok(registries.into_iter().find(|registry| self.rows.glimpse(registry, &key(*registry).bytes)))
    }

    /// What is found does not depend on the registries that lack it.
    fn search<T: BorshDeserialize>(&self, key: impl Fn(Id) -> Key<T>) -> Result<Option<T>> {
        let mut outcome = Ok(None);
        for registry in self.glimpse(&key)?.map_or_else(|| self.registries(), |holder| Ok(vec![holder]))? {
            match self.peek(key(registry)) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(unknown) => outcome = Err(unknown),
            }
        }
        outcome
    }
}

impl<T: BorshDeserialize> Row<T> {
    fn decode(registry: Id, key: Vec<u8>, stored: &[u8]) -> Result<Self> {
        let row = stored.split_first_chunk().and_then(|(change, value)| {
            let fact = Fact { registry, key, change: Id(*change), value: value.to_vec() };
            Some(Self { value: T::try_from_slice(value).ok()?, fact })
        });
        row.ok_or_else(|| Refusal::Unknown("a row of the registry is damaged".to_owned()))
    }
}

impl Fact {
    pub(crate) fn stored(&self) -> Vec<u8> {
        [&self.change.0[..], &self.value].concat()
    }
}

impl<'a> FromIterator<&'a Fact> for Memory {
    /// Also makes the rows by which groups are searched upwards.
    fn from_iter<I: IntoIterator<Item = &'a Fact>>(facts: I) -> Self {
        let facts = facts.into_iter().flat_map(|fact| crate::effects::mirrors(fact).into_iter().chain([fact.clone()]));
        Self(
            facts.map(|fact| (fact.stored(), fact)).map(|(stored, fact)| ((fact.registry, fact.key), stored)).collect(),
        )
    }
}

impl Rows for Memory {
    fn get(&self, registry: &Id, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(&(*registry, key.to_vec())).cloned())
    }

    fn scan(&self, registry: &Id, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let rows = self.0.range((Bound::Included((*registry, prefix.max(from).to_vec())), Bound::Unbounded));
        let rows = rows.take_while(|((at, key), _)| at == registry && key.starts_with(prefix)).take(limit);
        Ok(rows.map(|((_, key), value)| (key.clone(), value.clone())).collect())
    }
}

pub(crate) fn parse_name(full: &str) -> Result<Name> {
    let name = Name::parse(full, MAIN_REGISTRY).map_err(Refusal::invalid)?;
    if name.as_str() == full { Ok(name) } else { Err(Refusal::invalid("a name must have its registry")) }
}

pub(crate) fn missing(at: &Ref) -> Refusal {
    Refusal::NotFound(format!("there is no {} {}", at.kind, at.id))
}

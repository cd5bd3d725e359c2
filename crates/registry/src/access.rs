//! Who may read and write a log, and who lacks its key or should no longer have it.

use std::collections::{HashMap, HashSet};

use vinelog_core::{MAIN_REGISTRY, Name, Pattern};

use crate::groups::Walk;
use crate::rows::LogEntry;
use crate::{Caller, Fact, Kind, Ref, Refusal, Result, View, require, rows};

/// What a log's owner or writer has to do about its key.
pub(crate) struct KeyWork {
    /// There is no key yet, or a device that may no longer read has it.
    pub(crate) needs_epoch: bool,
    /// The devices that lack the key, or will lack the new one. Those of the writer and the owner come first.
    pub(crate) lacking: Vec<Caller>,
}

impl View<'_> {
    /// Whether a device may read a log. What gives it the right is cited, but for the device itself.
    pub fn may_read(&self, caller: Option<&Caller>, log: &Ref) -> Result<bool> {
        let (_, entry) = self.log(log)?;
        let Some(caller) = caller.filter(|_| !entry.is_public) else { return Ok(entry.is_public) };
        // Whatever group a server is put in, it reads no private log.
        Ok(caller.user.registry != self.network
            && (entry.keeps_keys(caller) || self.access(&caller.user, log)?.is_some()))
    }

    /// The user or group through whose share `reader` can read a log. The share and the way to it are cited.
    pub fn access(&self, reader: &Ref, log: &Ref) -> Result<Option<Ref>> {
        let (name, entry) = self.log(log)?;
        let mut shares = self.shares_of(log, &name, &entry)?;
        let through = self.reach(reader, &shares.keys().copied().collect::<Vec<_>>())?;
        through.and_then(|through| shares.remove(&through)).into_iter().for_each(|share| self.cite_fact(share));
        Ok(through)
    }

    /// Fails unless a device may read a log.
    pub fn check_reads(&self, caller: Option<&Caller>, log: &Ref) -> Result<()> {
        if self.aside().may_read(caller, log)? {
            return Ok(());
        }
        let name = self.name_of(log);
        Err(Refusal::NotAllowed(match caller {
            Some(caller) => {
                format!("{name} is private, and not shared with {}\nhint: ask its owner", self.name_of(&caller.user))
            }
            None => format!("{name} is private, and {}", Refusal::stranger()),
        }))
    }

    /// Fails unless a device may append to a log.
    pub fn check_writes(&self, caller: Option<&Caller>, log: &Ref) -> Result<()> {
        let (name, entry) = self.aside().log(log)?;
        let is_open = self.peek(rows::device(&entry.writer))?.is_some();
        require(is_open, Refusal::NotAllowed, format!("{name} is closed: the device that wrote it was revoked"))?;
        require(
            caller == Some(&entry.writer),
            Refusal::NotAllowed,
            format!("only one device may write to {name}, and it is not this one"),
        )
    }

    /// Those whom a log is shared with, by name or by pattern. Each share is cited.
    pub fn readers(&self, log: &Ref) -> Result<Vec<Ref>> {
        let (name, entry) = self.log(log)?;
        let cite = |(reader, share)| {
            self.cite_fact(share);
            reader
        };
        Ok(self.shares_of(log, &name, &entry)?.into_iter().map(cite).collect())
    }

    /// For up to `limit` devices, all that entitles them to the key is cited.
    pub(crate) fn key_work(&self, log: &Ref, limit: usize) -> Result<KeyWork> {
        let (name, entry) = self.log(log)?;
        let shares = self.shares_of(log, &name, &entry)?;
        let mut walk = Walk::from(shares.keys().copied().chain([entry.owner]));
        self.expand(&mut walk)?;
        let mut entitled: HashSet<Caller> =
            self.peek(rows::device(&entry.writer))?.map(|_| entry.writer).into_iter().collect();
        for user in walk.met().filter(|met| met.kind == Kind::User && met.registry != self.network) {
            let devices = self.scan(&rows::devices(user), &[], usize::MAX)?;
            entitled.extend(devices.iter().map(|row| Caller { user: *user, device: row.value.key }));
        }

        let epoch = self.peek(rows::epoch(log))?.map(|epoch| epoch.number);
        let wraps = epoch.map(|epoch| self.scan(&rows::wraps(log, epoch), &[], usize::MAX)).transpose()?;
        let holders: HashSet<Caller> = wraps.iter().flatten().map(|row| row.value.to).collect();
        let needs_epoch = epoch.is_none() || !holders.is_subset(&entitled);
        let mut lacking: Vec<Caller> = entitled.into_iter().filter(|to| needs_epoch || !holders.contains(to)).collect();
        lacking.sort_by_key(|to| (*to != entry.writer, to.user != entry.owner));
        lacking.truncate(limit);

        let mut cited = HashSet::new();
        for to in &lacking {
            self.get(rows::device(to))?;
            if !entry.keeps_keys(to) && cited.insert(to.user) {
                let path = walk.back_from(to.user);
                self.cite_path(&path)?;
                path.last()
                    .and_then(|reader| shares.get(reader))
                    .into_iter()
                    .for_each(|share| self.cite_fact(share.clone()));
            }
        }
        Ok(KeyWork { needs_epoch, lacking })
    }

    fn shares_of(&self, log: &Ref, name: &Name, entry: &LogEntry) -> Result<HashMap<Ref, Fact>> {
        let patterns = self.scan(&rows::patterns(log.registry, &entry.owner), &[], usize::MAX)?.into_iter();
        let matches = |text: &str| Pattern::parse(text, MAIN_REGISTRY).is_ok_and(|pattern| pattern.matches(name));
        let by_pattern = patterns.filter(|row| matches(&row.value.0)).map(|row| (row.value.1, row.fact));
        let by_name = self.scan(&rows::shares(log), &[], usize::MAX)?.into_iter().map(|row| (row.value, row.fact));
        Ok(by_pattern.chain(by_name).collect())
    }
}

impl LogEntry {
    /// Whether a device hands out the log's keys: it is the owner's, or the writer.
    pub(crate) fn keeps_keys(&self, caller: &Caller) -> bool {
        caller.user == self.owner || *caller == self.writer
    }
}

//! A private log's keys: getting them, handing them out, and moving to a new one.
//!
//! The server says who lacks the key. It is wrapped for a device only if signed changes lead from the log's owner,
//! through the share and each group, to that device.

use std::sync::Arc;
use std::time::Duration;

use vinelog_core::epoch::{Purpose, ReaderKey, Secret};
use vinelog_core::seal::Keyring;
use vinelog_registry::limits::MAX_WRAPS_AT_ONCE;
use vinelog_registry::rows::{self, Epoch};
use vinelog_registry::{Caller, Claim, NewEpoch, Op, Question, Wrap};

use super::{Proven, forged, other_answer};
use crate::error::trust_hint;
use crate::{Error, Log, Result, blocking};

/// Each round serves thousands of devices, so only a server that never stops asking needs more.
const MAX_ROUNDS: u32 = 1000;

/// The keys that this device has of a log.
#[derive(Default)]
pub(crate) struct Keys {
    pub(crate) ring: Keyring,
    /// `None` until the log has its first key, and if these are not the newest keys.
    newest: Option<(Epoch, Secret)>,
}

impl Log {
    /// Gives the key to each reader's device that lacks it, after moving to a new key if anyone who may no longer read
    /// has the old one. Returns how many devices got a key. Only the owner and the writer can.
    pub async fn hand_out_keys(&self) -> Result<u64> {
        if self.metadata().public { Ok(0) } else { Ok(self.reconcile_keys().await?.1) }
    }

    /// The same, but quick if no right has changed since this home last did it. Returns the keys to write with, and for
    /// how long the copy of the registry that gave them may have been behind.
    pub(crate) async fn current_keys(&self) -> Result<(Arc<Keys>, Duration)> {
        if let Some((rights_then, epoch_then)) = self.home().reconciled(&self.id()).get()? {
            let (keys, answer) = self.fetch_keys().await?;
            if answer.rights == rights_then && keys.epoch() == Some(epoch_then) {
                return Ok((keys, answer.stale.unwrap_or_default()));
            }
        }
        let (keys, _, stale) = self.reconcile_keys().await?;
        Ok((keys, stale))
    }

    /// The keys of a private log, or `None` for a public one. They are fetched again if `is_enough` says no.
    pub(crate) async fn keys(&self, is_enough: impl Fn(&Keyring) -> bool) -> Result<Option<Arc<Keys>>> {
        if self.metadata().public {
            return Ok(None);
        }
        if let Some(known) = self.known_keys().lock().clone().filter(|keys| is_enough(&keys.ring)) {
            return Ok(Some(known));
        }
        match self.fetch_keys().await {
            Err(lacking @ (Error::KeyPending { .. } | Error::Altered { .. })) => {
                Ok(Some(self.older_keys().await?.filter(|keys| is_enough(&keys.ring)).ok_or(lacking)?))
            }
            fetched => Ok(Some(fetched?.0)),
        }
    }

    /// The newest keys that open, of the epochs before the last. They only serve for reading, since each record commits
    /// to its key. So a writer that was broken into cannot take the history away by making a bad key.
    async fn older_keys(&self) -> Result<Option<Arc<Keys>>> {
        let mut before = u32::MAX;
        loop {
            let (answer, _) = self.ask_with_epoch(&Question::OlderKey { log: self.at(), before }).await?;
            let Claim::Key { wrapped: Some(wrapped), links } = &answer.claim else { return Ok(None) };
            before = u32::try_from(links.len()).ok().filter(|epoch| *epoch < before).ok_or_else(other_answer)?;
            let secret = wrapped.open(&self.client().0.identity, Purpose::Epoch(self.id(), before));
            if let Some(ring) = secret.and_then(|secret| secret.keyring(links)) {
                return Ok(Some(self.known_keys().lock().insert(Arc::new(Keys { ring, newest: None })).clone()));
            }
        }
    }

    /// The keys that were fetched last, if their newest epoch is this.
    fn known_keys_of(&self, epoch: Option<Epoch>) -> Option<Arc<Keys>> {
        self.known_keys().lock().clone().filter(|keys| keys.epoch() == epoch)
    }

    async fn fetch_keys(&self) -> Result<(Arc<Keys>, Proven)> {
        let (answer, epoch) = self.ask_with_epoch(&Question::Key(self.at())).await?;
        let Claim::Key { wrapped, links } = &answer.claim else { return Err(other_answer()) };
        let keys = match (self.known_keys_of(epoch), epoch, wrapped) {
            (Some(keys), ..) => keys,
            (None, None, _) => Arc::default(),
            (None, Some(_), None) => return Err(Error::KeyPending { log: self.name().to_string() }),
            (None, Some(epoch), Some(wrapped)) => {
                let secret = wrapped.open(&self.client().0.identity, Purpose::Epoch(self.id(), epoch.number));
                let secret = secret
                    .filter(|secret| secret.commitment() == epoch.commitment && links.len() == epoch.number as usize);
                let keys = secret
                    .and_then(|secret| Some(Keys { ring: secret.keyring(links)?, newest: Some((epoch, secret)) }));
                Arc::new(keys.ok_or_else(|| self.altered("the key that the server gave is not the log's"))?)
            }
        };
        *self.known_keys().lock() = Some(keys.clone());
        Ok((keys, answer))
    }

    /// Also returns how many devices got a key, and the age of the registry's copy.
    async fn reconcile_keys(&self) -> Result<(Arc<Keys>, u64, Duration)> {
        self.client().check_removals().await?;
        let mut given = 0;
        for _ in 0..MAX_ROUNDS {
            let (work, epoch) = self.ask_with_epoch(&Question::KeyWork(self.at())).await?;
            let Claim::KeyWork { needs_epoch, lacking } = &work.claim else { return Err(other_answer()) };
            let keys = match self.known_keys_of(epoch) {
                Some(keys) => keys,
                None if epoch.is_none() => Arc::default(),
                None => self.fetch_keys().await?.0,
            };
            if keys.epoch() != epoch {
                continue;
            }
            if !needs_epoch && epoch.is_some() && lacking.is_empty() {
                // Without this note, the next look only takes longer.
                let _ = self.home().reconciled(&self.id()).update(|_| Some((work.rights, epoch?)));
                return Ok((keys, given, work.stale.unwrap_or_default()));
            }
            let devices = lacking.iter().map(|to| self.entitled(&work, *to)).collect::<Result<Vec<_>>>()?;
            match self.wrap_for(&devices, &keys, *needs_epoch).await {
                Ok(()) => given += devices.len() as u64,
                Err(Error::Overtaken(_)) => {}
                // Asking again shows what came of it.
                Err(Error::Unknown(_)) => drop(self.client().entry().await?),
                // A writer goes on without a registry, and must not once it knows that a reader was removed.
                Err(error @ (Error::TryLater(_) | Error::Unreachable(_))) if *needs_epoch => {
                    return Err(Error::Overtaken(format!("{} needs a new key: {}", self.name(), error.first_line())));
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::Overtaken(format!("the readers of {} keep changing", self.name())))
    }

    /// The key to wrap to, if signed changes show that the device may read the log.
    fn entitled(&self, work: &Proven, to: Caller) -> Result<(Caller, ReaderKey)> {
        let (device, may_read) =
            work.read(|view| Ok((view.peek(rows::device(&to))?, view.may_read(Some(&to), &self.at())?)))?;
        let unproved =
            || forged(format!("the server wants the key of {} for a device that nobody shared it with", self.name()));
        Ok((to, device.filter(|_| may_read).ok_or_else(unproved)?.reader))
    }

    async fn wrap_for(&self, devices: &[(Caller, ReaderKey)], keys: &Keys, needs_epoch: bool) -> Result<()> {
        let (epoch, secret, mut new) = match &keys.newest {
            Some((epoch, secret)) if !needs_epoch => (epoch.number, secret.clone(), None),
            old => {
                let secret = Secret::generate();
                let new =
                    NewEpoch { commitment: secret.commitment(), link: old.as_ref().map(|(_, old)| secret.link(old)) };
                (old.as_ref().map_or(0, |(epoch, _)| epoch.number + 1), secret, Some(new))
            }
        };
        for devices in devices.chunks(MAX_WRAPS_AT_ONCE) {
            let (devices, secret, purpose) = (devices.to_vec(), secret.clone(), Purpose::Epoch(self.id(), epoch));
            let wrap = move || {
                devices.iter().map(|(to, reader)| Wrap { to: *to, key: secret.wrap(reader, purpose) }).collect()
            };
            let op = Op::Keys { log: self.at(), epoch, new: new.take(), wraps: blocking(wrap).await };
            self.client().submit(op, "handed out a key").await?;
        }
        Ok(())
    }

    /// Asks about the log's keys. Its epoch must not be older than one that this home has seen, which a removed reader
    /// may know.
    async fn ask_with_epoch(&self, question: &Question) -> Result<(Proven, Option<Epoch>)> {
        let mut cell = self.home().epoch(&self.id());
        let seen = cell.get()?.flatten();
        let answer = match self.client().ask(question).await {
            Err(Error::NotFound(_)) => return Err(self.why_missing().await),
            answer => answer?,
        };
        let epoch = answer.read(|view| view.peek(rows::epoch(&self.at())))?;
        let number = |epoch: Option<Epoch>| epoch.map(|epoch| epoch.number);
        if epoch != seen && number(epoch) <= number(seen) {
            return Err(
                self.altered(format!("it was rolled back to an older key\n{}", trust_hint(self.name().as_str())))
            );
        }
        if epoch != seen {
            cell.update(|stored| (number(stored.flatten()) < number(epoch)).then_some(epoch))?;
        }
        Ok((answer, epoch))
    }
}

impl Keys {
    fn epoch(&self) -> Option<Epoch> {
        self.newest.as_ref().map(|(epoch, _)| *epoch)
    }
}

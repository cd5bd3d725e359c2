//! From names and patterns to logs. The server's answers are checked against the founder's key and the home's pins.

use std::collections::HashSet;

use borsh::BorshDeserialize;
use bytes::Bytes;
use tonic::Streaming;
use vinelog_core::{
    Deletion, Descriptor, Invalid, LogId, MAIN_REGISTRY, Name, Pattern, PublicKey, VerifiedLog, encode,
};
use vinelog_proto::v1::{self, Reason, resolve_request};

use crate::link::{ANSWER_TIMEOUT, Channel, Failure};
use crate::{Client, Error, Log, Result, blocking};

/// A listing that may go on to report changes.
pub(crate) struct Listing {
    pub(crate) logs: Vec<Log>,
    pub(crate) channel: Channel,
    pub(crate) rest: Streaming<v1::Listing>,
}

impl Client {
    pub(crate) async fn owner_key(&self, owner: Option<&str>) -> Result<PublicKey> {
        match owner.map(parse_name).transpose()? {
            None => Ok(self.0.key),
            Some(name) if name == parse_name("admin")? => Ok(self.0.link.channel().await?.founder),
            Some(name) => Err(Error::NotFound(format!("there is no user {name}\nhint: the founder is admin@main"))),
        }
    }

    /// Lists a pattern. A log that this home has pinned cannot be left out unnoticed.
    pub(crate) async fn listing(&self, pattern: &Pattern, owner: PublicKey, watch: bool) -> Result<Listing> {
        let (link, home) = (&self.0.link, self.home().clone());
        let pins = blocking(move || home.pins()).await?;
        let request = v1::ListRequest { pattern: pattern.as_str().to_owned(), watch };
        let list = |channel: Channel| {
            let request = request.clone();
            async move { Ok(channel.logs().list(request).await?.map(|stream| (channel, stream))) }
        };
        let (channel, mut rest) = link.call(list).await?;
        let mut logs = Vec::new();
        loop {
            let page = link.wait(&channel, ANSWER_TIMEOUT, rest.message()).await?;
            let page = page.ok_or_else(|| channel.lost("its listing ended early"))?;
            for descriptor in &page.descriptors {
                logs.extend(self.listed(descriptor, pattern, owner).await?);
            }
            if page.complete {
                break;
            }
        }
        let mut ids = HashSet::new();
        logs.retain(|log| ids.insert(log.id()));
        for (name, _) in pins.iter().filter(|(_, id)| !ids.contains(id)) {
            let name = parse_name(name)?;
            if pattern.matches(&name) {
                let log = self.resolve_name(&name).await?;
                if let Some(log) = log.filter(|log| log.metadata().owner == owner && !ids.contains(&log.id())) {
                    logs.push(self.remember(log).await?);
                }
            }
        }
        logs.sort_by(|a, b| a.name().folded().cmp(b.name().folded()));
        Ok(Listing { logs, channel, rest })
    }

    /// The log that a listing describes, if it is `owner`'s.
    pub(crate) async fn listed(&self, descriptor: &[u8], pattern: &Pattern, owner: PublicKey) -> Result<Option<Log>> {
        let mut log = self.verify(descriptor, pattern.as_str()).await?;
        if !pattern.matches(log.name()) {
            return Err(altered(pattern.as_str(), format!("the server listed {}", log.name())));
        }
        if self.home().pinned(log.name())?.is_some_and(|id| id != log.id()) {
            let Some(current) = self.resolve_name(log.name()).await? else { return Ok(None) };
            log = current;
        }
        if log.metadata().owner == owner { self.remember(log).await.map(Some) } else { Ok(None) }
    }

    /// Opens a log that this home has used before, without asking a server.
    pub fn known_log(&self, name_or_id: &str) -> Result<Option<Log>> {
        let id = match name_or_id.parse() {
            Ok(id) => Some(id),
            Err(_) => self.home().pinned(&parse_name(name_or_id)?)?,
        };
        let log = id.map(|id| self.home().known_log(&id)).transpose()?.flatten();
        Ok(log.map(|log| Log::new(self, log)))
    }

    pub(crate) async fn remember(&self, log: VerifiedLog) -> Result<Log> {
        let client = self.clone();
        blocking(move || client.home().remember(&log).map(|()| Log::new(&client, log))).await
    }

    pub(crate) async fn register(&self, log: &VerifiedLog) -> Result<()> {
        let descriptor = Bytes::from(encode(log.descriptor()));
        let create = |channel: Channel| {
            let descriptor = descriptor.clone();
            async move { channel.writes().create(v1::CreateRequest { descriptor }).await }
        };
        match self.0.link.call(create).await {
            Ok(_) => Ok(()),
            Err(Failure::Refused(refusal, _)) if refusal.reason() == Reason::NameTaken => {
                Err(Error::NameTaken(log.name().to_string()))
            }
            Err(Failure::Lost(_)) => Err(Error::Unknown(format!(
                "the server was lost while it created {}\nhint: `vinelog list` shows whether it did",
                log.name()
            ))),
            Err(refusal) => Err(refusal.into()),
        }
    }

    pub(crate) async fn resolve_name(&self, name: &Name) -> Result<Option<VerifiedLog>> {
        let pinned = self.home().pinned(name)?;
        let (log, was_deleted) = self.resolve(resolve_request::Log::Name(name.to_string()), pinned).await?;
        if let Some(other) = log.as_ref().filter(|log| log.name() != name) {
            return Err(altered(name.as_str(), format!("the server answered with {}", other.name())));
        }
        if let Some(pinned) = pinned.filter(|id| log.as_ref().is_none_or(|log| log.id() != *id)) {
            if !was_deleted {
                return Err(Error::Vanished { log: name.to_string() });
            }
            self.home().unpin(name, &pinned)?;
        }
        Ok(log)
    }

    pub(crate) async fn resolve_id(&self, id: LogId) -> Result<Option<VerifiedLog>> {
        let known = self.home().known_log(&id)?;
        match (self.resolve(resolve_request::Log::Id(id.0.to_vec().into()), Some(id)).await?, known) {
            ((Some(log), _), _) if log.id() != id => {
                Err(altered(&id.to_string(), "the server answered with another log"))
            }
            ((None, false), Some(known)) => Err(Error::Vanished { log: known.name().to_string() }),
            ((log, _), _) => Ok(log),
        }
    }

    /// The log that the server has, and whether the owner of `pinned` is shown to have deleted that.
    pub(crate) async fn resolve(
        &self,
        log: resolve_request::Log,
        pinned: Option<LogId>,
    ) -> Result<(Option<VerifiedLog>, bool)> {
        let asked_for = match &log {
            resolve_request::Log::Name(name) => name.clone(),
            resolve_request::Log::Id(id) => hex::encode(id),
        };
        let request =
            v1::ResolveRequest { log: Some(log), pinned: pinned.map(|id| id.0.to_vec().into()).unwrap_or_default() };
        let resolve = |channel: Channel| {
            let request = request.clone();
            async move { Ok(channel.logs().resolve(request).await?.map(|reply| (channel.founder, reply))) }
        };
        let (founder, reply) = self.0.link.call(resolve).await?;
        let was_deleted = pinned.is_some_and(|id| is_deletion(&reply.deletion, &id, &founder));
        let log =
            if reply.descriptor.is_empty() { None } else { Some(self.verify(&reply.descriptor, &asked_for).await?) };
        Ok((log, was_deleted))
    }

    async fn verify(&self, descriptor: &[u8], asked_for: &str) -> Result<VerifiedLog> {
        let descriptor =
            Descriptor::try_from_slice(descriptor).map_err(|_| Invalid::Content("its description is malformed"));
        let log = descriptor.and_then(Descriptor::verify).map_err(|invalid| match invalid {
            Invalid::Newer { .. } => Error::Failed(invalid.to_string()),
            Invalid::Content(detail) => altered(asked_for, detail),
        })?;
        if log.metadata().owner != self.0.link.channel().await?.founder {
            return Err(altered(asked_for, "the network's founder did not create it"));
        }
        Ok(log)
    }
}

/// Whether `bytes` are `owner`'s order to delete the log `id`.
pub(crate) fn is_deletion(bytes: &[u8], id: &LogId, owner: &PublicKey) -> bool {
    Deletion::try_from_slice(bytes).is_ok_and(|deletion| deletion.log == *id && deletion.is_by(owner))
}

pub(crate) fn parse_pattern(text: &str) -> Result<Pattern> {
    Pattern::parse(text, MAIN_REGISTRY).map_err(Error::bad_input)
}

pub(crate) fn parse_name(text: &str) -> Result<Name> {
    Name::parse(text, MAIN_REGISTRY).map_err(Error::bad_input)
}

fn altered(log: &str, detail: impl ToString) -> Error {
    Error::Altered { log: log.to_owned(), record: None, detail: detail.to_string() }
}

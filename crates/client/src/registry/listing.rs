//! From patterns to logs.

use std::collections::HashMap;

use tonic::Streaming;
use vinelog_core::{Pattern, encode};
use vinelog_proto::v1;
use vinelog_registry::{Claim, Id, Kind, Ref};

use super::{forged, other_answer};
use crate::link::{ANSWER_TIMEOUT, Channel};
use crate::route::Whom;
use crate::{Client, Error, Log, Result, blocking};

/// A listing that may go on to report changes.
pub(crate) struct Listing {
    pub(crate) logs: Vec<Log>,
    pub(crate) channel: Channel,
    pub(crate) rest: Streaming<v1::Listing>,
}

impl Client {
    /// The user of this name, or else this home's. A stranger stands for nobody, who owns nothing.
    pub(crate) async fn owner(&self, name: Option<&str>) -> Result<Ref> {
        match name {
            Some(name) => Ok(self.find(name, &[Kind::User]).await?.at),
            None => Ok(self.me().await?.map_or(Id::default().of(Kind::User, Id::default()), |me| me.at)),
        }
    }

    /// The full form of a pattern for `owner`'s logs. Without a registry, it is in theirs.
    pub fn owners_pattern(&self, pattern: &str, owner: Option<&str>) -> Result<Pattern> {
        match owner.and_then(|owner| owner.split_once('@')) {
            Some((_, registry)) => Pattern::parse(pattern, registry).map_err(Error::bad_input),
            None => self.parse_pattern(pattern),
        }
    }

    /// Lists a pattern. A log that this home has pinned cannot be left out unnoticed.
    pub(crate) async fn listing(&self, pattern: &Pattern, owner: Ref, watch: bool) -> Result<Listing> {
        let (link, home) = (&self.0.link, self.home().clone());
        let pins = blocking(move || home.pins()).await?;
        let request = v1::ListRequest { pattern: pattern.as_str().to_owned(), watch, owner: encode(&owner).into() };
        let list = |channel: Channel| {
            let request = request.clone();
            async move { channel.logs().list(request).await }
        };
        let unproved = |failure| match Error::from(failure) {
            Error::NotFound(_) => other_answer(),
            error => error,
        };
        let whom = Whom::Registry(self.registry_of(pattern.registry()).await?);
        let ((channel, mut rest), mut logs) = (self.call(whom, list).await.map_err(unproved)?, HashMap::new());
        loop {
            let page = link.wait(&channel, ANSWER_TIMEOUT, rest.message()).await.map_err(unproved)?;
            let page = page.ok_or_else(|| channel.lost("its listing ended early"))?;
            for log in self.listed(&channel, &page.answer, pattern, owner).await? {
                logs.insert(log.id(), log);
            }
            if page.complete {
                break;
            }
        }
        for pin in pins.iter().filter(|pin| pin.owner == Some(owner.id)) {
            if !logs.contains_key(&pin.at.id.into()) && pattern.matches(&self.parse_name(&pin.name)?) {
                logs.extend(self.still_owned(&pin.name, owner).await?.map(|log| (log.id(), log)));
            }
        }
        let mut logs: Vec<Log> = logs.into_values().collect();
        logs.sort_by(|a, b| a.name().folded().cmp(b.name().folded()));
        Ok(Listing { logs, channel, rest })
    }

    /// The logs that a page of a listing describes.
    pub(crate) async fn listed(
        &self,
        channel: &Channel,
        answer: &[u8],
        pattern: &Pattern,
        owner: Ref,
    ) -> Result<Vec<Log>> {
        let (page, mut logs) = (self.prove_answer(channel, answer).await?, Vec::new());
        for entry in if page.claim == Claim::None { Vec::new() } else { page.entries()? }.into_iter().flatten() {
            let name = self.parse_name(&entry.name)?;
            if !pattern.matches(&name) || entry.log.as_ref().is_none_or(|log| log.owner != owner) {
                return Err(forged(format!("the server listed {name}")));
            }
            if self.home().pinned(&name)?.is_some_and(|pin| pin.at != entry.at) {
                logs.extend(self.still_owned(&entry.name, owner).await?);
            } else {
                self.pin(&entry).await?;
                logs.push(Log::new(self, entry)?);
            }
        }
        Ok(logs)
    }

    async fn still_owned(&self, name: &str, owner: Ref) -> Result<Option<Log>> {
        let find = async {
            let found =
                self.try_find(name).await?.filter(|entry| entry.log.as_ref().is_some_and(|log| log.owner == owner));
            let Some(entry) = found else { return Ok(None) };
            let log = Log::new(self, entry)?;
            // An administrator can find a log that they may not read.
            log.any_head().await.map(|_| Some(log))
        };
        match find.await {
            Err(Error::NotAllowed(_)) => Ok(None),
            found => found,
        }
    }
}

//! The registry, as a client uses it: it signs each change, and proves each answer back to the network's founding.

mod asking;
mod entries;
mod find;
mod groups;
mod history;
mod invite;
mod keys;
mod listing;
mod me;
mod proofs;
mod registries;
mod removals;
mod servers;
mod sharing;
mod users;

use std::time::Duration;

use borsh::BorshDeserialize;
use vinelog_core::encode;
use vinelog_core::password::Verifier;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{Answer, Claim, Id, Memory, Op, Question, Ref, Refusal, SignedChange, View};

pub(crate) use asking::Freshness;
pub use find::Entry;
pub use groups::Member;
pub use history::{Event, History};
pub use invite::{Joining, is_local_invite};
pub(crate) use keys::Keys;
pub(crate) use listing::Listing;
pub(crate) use proofs::Proofs;
pub use servers::{RegistryCopy, Server, ServerReport};
pub use sharing::{Access, PatternShare, Readers};
pub use users::{Device, Profile, User};

use crate::link::{ANSWER_TIMEOUT, Channel, Failure};
use crate::route::Whom;
use crate::{Client, Error, Result};

/// An answer whose rows were all written by changes that their authors had the right to make.
pub(crate) struct Proven {
    /// The server that gave it.
    channel: Channel,
    rows: Memory,
    /// The server's own word.
    pub(crate) claim: Claim,
    next: Option<Vec<u8>>,
    /// While this stays the same, so do the rights to logs.
    rights: u64,
    /// For how long the copy that it came from may have been behind, unless that was current.
    stale: Option<Duration>,
}

impl Client {
    /// Asks for each page in turn. `question` is given where to start.
    async fn ask_pages(
        &self,
        question: impl Fn(Vec<u8>) -> Question,
        mut take: impl FnMut(&Proven) -> Result<()>,
    ) -> Result<()> {
        let mut from = Some(Vec::new());
        while let Some(start) = from {
            let page = self.ask(&question(start.clone())).await?;
            take(&page)?;
            from = page.next_after(&start)?;
        }
        Ok(())
    }

    pub(crate) async fn prove_answer(&self, channel: &Channel, answer: &[u8]) -> Result<Proven> {
        let Answer { facts, claim, next } =
            Answer::try_from_slice(answer).map_err(|_| forged("its answer is malformed"))?;
        let proved = self.prove(channel, facts.iter().map(|fact| (fact.registry, fact.change)).collect()).await?;
        if !facts.iter().all(|fact| proved[&fact.change].wrote(fact)) {
            return Err(forged("the server gave a row that no signed change wrote"));
        }
        Ok(Proven { channel: channel.clone(), rows: facts.iter().collect(), claim, next, rights: 0, stale: None })
    }

    /// Makes a change as this home's user, and returns its id. `what` completes "the server was lost while it …".
    pub(crate) async fn submit(&self, op: Op, what: &str) -> Result<Id> {
        let me = self.author().await?;
        self.submit_as(Some(me.at), op, None, what).await
    }

    async fn submit_as(&self, user: Option<Ref>, op: Op, password: Option<Verifier>, what: &str) -> Result<Id> {
        let signed = SignedChange::new(self.network().await?, user, &self.0.signer, op);
        let change = signed.decode().map_err(Error::bad_input)?;
        let password = password.map(|password| encode(&password)).unwrap_or_default().into();
        let request = v1::SubmitRequest { change: encode(&signed).into(), password };
        let submit = |channel: Channel| {
            let request = request.clone();
            async move { channel.registry().submit(request).await }
        };
        let (failure, is_in_doubt) =
            match self.call_to_change(Whom::Registry(change.registry()), ANSWER_TIMEOUT, submit).await {
                Ok((_, reply)) => {
                    self.note_position(change.registry(), reply.position, 0);
                    // The change is made, whether or not this home can keep a note of it.
                    let _ = self.note_removal(&change, signed.id()).await;
                    return Ok(signed.id());
                }
                Err(failed) => failed,
            };
        Err(match failure {
            failure if is_in_doubt && failure.is_the_servers() => Error::Unknown(format!(
                "the server was lost while it {what}\nhint: look whether it did; it is safe to try again"
            )),
            Failure::Refused(refusal, message) => match refusal.reason() {
                Reason::NameTaken => Error::NameTaken(message),
                Reason::Invalid => Error::BadInput(message),
                Reason::Conflict => Error::Overtaken(message),
                _ => Failure::Refused(refusal, message).into(),
            },
            Failure::Lost(error) => error,
        })
    }

    pub(crate) async fn network(&self) -> Result<Id> {
        match self.0.link.entry() {
            Some(entry) => Ok(entry.network),
            None => match self.home().network()? {
                Some(network) => Ok(network.id),
                None => Ok(self.entry().await?.network),
            },
        }
    }

    /// The registry that has a name, or else `gv`, which can say that none has.
    async fn registry_of(&self, name: &str) -> Result<Id> {
        if let Some(known) = self.roster().await?.registry_named(name) {
            return Ok(known.id);
        }
        let network = self.network().await?;
        Ok(self.new_roster().await?.registry_named(name).map_or(network, |found| found.id))
    }
}

impl Proven {
    /// Draws a conclusion from the rows.
    pub(crate) fn read<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T, Refusal>) -> Result<T> {
        read(&View::new(&self.rows, self.channel.network))
            .map_err(|refusal| forged(format!("its answer is incomplete: {refusal}")))
    }

    /// The entries that the server points to.
    fn entries(&self) -> Result<Vec<Option<vinelog_registry::rows::Entry>>> {
        let Claim::Entries(places) = &self.claim else { return Err(other_answer()) };
        let entry = |at: &Ref| {
            self.read(|view| view.entry(at))?.ok_or_else(|| forged("the server named an entry that nobody made"))
        };
        places.iter().map(|at| at.as_ref().map(entry).transpose()).collect()
    }

    /// The name of an entry, unless it is deleted.
    fn name_of(&self, at: &Ref) -> Result<Option<String>> {
        Ok(self.read(|view| view.entry(at))?.map(|entry| entry.name))
    }

    fn next_after(self, start: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.next {
            Some(next) if next[..] <= *start => Err(forged("its pages do not move on")),
            next => Ok(next),
        }
    }
}

fn forged(detail: impl ToString) -> Error {
    Error::Altered { log: "the registry".to_owned(), record: None, detail: detail.to_string() }
}

pub(crate) fn other_answer() -> Error {
    forged("the server answered another question")
}

fn stranger() -> Error {
    Error::NotAllowed(Refusal::stranger().to_string())
}

//! The registry, as a client uses it: it signs each change, and proves each answer back to the network's founding.

mod find;
mod groups;
mod history;
mod invite;
mod keys;
mod listing;
mod proofs;
mod registries;
mod removals;
mod sharing;
mod users;

use borsh::BorshDeserialize;
use bytes::Bytes;
use vinelog_core::encode;
use vinelog_core::password::Verifier;
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{Answer, Claim, Id, Memory, Op, Question, Ref, Refusal, SignedChange, View};

pub use find::Entry;
pub use groups::Member;
pub use history::{Event, History};
pub use invite::Joining;
pub(crate) use keys::Keys;
pub(crate) use listing::Listing;
pub(crate) use proofs::Proofs;
pub use sharing::{Access, PatternShare, Readers};
pub use users::{Device, Profile, User};

use crate::home::Me;
use crate::link::{Channel, Failure};
use crate::{Client, Error, Result};

/// An answer whose rows were all written by changes that their authors had the right to make.
pub(crate) struct Proven {
    network: Id,
    rows: Memory,
    /// The server's own word.
    claim: Claim,
    next: Option<Vec<u8>>,
    /// While this stays the same, so do the rights to logs.
    rights: u64,
}

impl Client {
    async fn ask(&self, question: &Question) -> Result<Proven> {
        let question = Bytes::from(encode(question));
        let ask = |channel: Channel| {
            let question = question.clone();
            async move { channel.registry().ask(v1::AskRequest { question }).await }
        };
        let reply = self.0.link.call(ask).await?;
        Ok(Proven { rights: reply.rights, ..self.prove_answer(&reply.answer).await? })
    }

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

    async fn prove_answer(&self, answer: &[u8]) -> Result<Proven> {
        let Answer { facts, claim, next } =
            Answer::try_from_slice(answer).map_err(|_| forged("its answer is malformed"))?;
        let proved = self.prove(facts.iter().map(|fact| (fact.registry, fact.change)).collect()).await?;
        if !facts.iter().all(|fact| proved[&fact.change].wrote(fact)) {
            return Err(forged("the server gave a row that no signed change wrote"));
        }
        Ok(Proven { network: self.network().await?, rows: facts.iter().collect(), claim, next, rights: 0 })
    }

    /// Makes a change as this home's user, and returns its id. `what` completes "the server was lost while it …".
    async fn submit(&self, op: Op, what: &str) -> Result<Id> {
        let me = self.author().await?;
        self.submit_as(Some(me.at), op, None, what).await
    }

    async fn submit_as(&self, user: Option<Ref>, op: Op, password: Option<Verifier>, what: &str) -> Result<Id> {
        let signed = SignedChange::new(self.network().await?, user, &self.0.identity.signing_key(), op);
        let change = signed.decode().map_err(Error::bad_input)?;
        let password = password.map(|password| encode(&password)).unwrap_or_default().into();
        let request = v1::SubmitRequest { change: encode(&signed).into(), password };
        let submit = |channel: Channel| {
            let request = request.clone();
            async move { channel.registry().submit(request).await }
        };
        match self.0.link.call(submit).await {
            Ok(_) => {
                // The change is made, whether or not this home can keep a note of it.
                let _ = self.note_removal(&change, signed.id()).await;
                Ok(signed.id())
            }
            Err(Failure::Lost(_)) => Err(Error::Unknown(format!(
                "the server was lost while it {what}\nhint: look whether it did; it is safe to try again"
            ))),
            Err(Failure::Refused(refusal, message)) => Err(match refusal.reason() {
                Reason::NameTaken => Error::NameTaken(message),
                Reason::Invalid => Error::BadInput(message),
                Reason::Conflict => Error::Overtaken(message),
                _ => Failure::Refused(refusal, message).into(),
            }),
        }
    }

    /// The user as whom this home signs changes. A stranger can sign none.
    async fn author(&self) -> Result<Me> {
        self.me().await?.ok_or_else(stranger)
    }

    async fn network(&self) -> Result<Id> {
        Ok(self.0.link.channel().await?.network)
    }
}

impl Proven {
    /// Draws a conclusion from the rows.
    fn read<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T, Refusal>) -> Result<T> {
        read(&View::new(&self.rows, self.network))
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

fn other_answer() -> Error {
    forged("the server answered another question")
}

fn stranger() -> Error {
    Error::NotAllowed(Refusal::stranger().to_string())
}

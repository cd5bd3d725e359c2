//! A log's replicas: which they are, how far each has come, and which have been caught serving what does not verify.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use vinelog_core::PublicKey;
use vinelog_proto::v1;
use vinelog_registry::{Claim, Question};

use super::Whom;
use crate::link::Channel;
use crate::registry::other_answer;
use crate::{Error, ErrorKind, Log, Notice, Result};

const SUSPECTED_FOR: Duration = Duration::from_secs(60);

/// One server's copy of a log, by that server's own word.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Replica {
    /// The server's name.
    pub server: String,
    /// How many records it has, unless it does not answer.
    pub size: Option<u64>,
    /// Whether it counts towards a majority. A copy that is being filled does not, and nor does that of a second server.
    pub counts: bool,
}

/// What a client knows of a log's replicas.
#[derive(Default)]
pub(crate) struct Replicas(Mutex<Known>);

#[derive(Default)]
struct Known {
    voters: Vec<PublicKey>,
    /// With when each was caught, and its fault until the user is told.
    suspects: Vec<(PublicKey, Instant, Option<Error>)>,
}

impl Log {
    /// Asks each replica how far it has come.
    pub async fn replicas(&self) -> Result<Vec<Replica>> {
        let survey = |channel: Channel| async move {
            channel.logs().survey(v1::HeadRequest { log: self.wire_id(), known_size: 0 }).await
        };
        let (_, reply) = self.checked(self.client().call(Whom::Entry, survey).await).await?;
        let roster = self.client().new_roster().await?;
        let describe = |v1::Replica { server, counts, size }| {
            Some(Replica { server: roster.name_of(&PublicKey(vinelog_proto::array(&server).ok()?)), size, counts })
        };
        let mut replicas: Vec<Replica> = reply.replicas.into_iter().filter_map(describe).collect();
        replicas.sort_by(|a, b| a.server.cmp(&b.server));
        Ok(replicas)
    }

    /// The replicas that count, by the word of the log's registry, but for the suspects.
    pub(super) async fn trusted_replicas(&self, asks_again: bool) -> Result<Vec<PublicKey>> {
        let (client, known) = (self.client(), self.known_replicas().0.lock().voters.clone());
        let roster = client.roster().await?;
        let mut voters = if roster.servers.len() == 1 {
            roster.holders(&self.at().registry).to_vec()
        } else if asks_again || known.is_empty() {
            match client.ask(&Question::Placement(self.at())).await.map(|answer| answer.claim) {
                Ok(Claim::Placement(placement)) => placement.counting().copied().collect(),
                Ok(_) => return Err(other_answer()),
                Err(Error::NotFound(_)) => return Err(self.why_missing().await),
                Err(_) if !known.is_empty() => known,
                Err(error) => return Err(error),
            }
        } else {
            known
        };
        if voters.is_empty() {
            return Err(self.why_missing().await);
        }
        if voters.iter().any(|voter| roster.server(voter).is_none()) && !asks_again {
            client.new_roster().await?;
        }
        if roster.servers.len() > 1 {
            self.known_replicas().0.lock().voters.clone_from(&voters);
        }
        if !voters.iter().all(|voter| self.is_suspect(voter)) {
            voters.retain(|voter| !self.is_suspect(voter));
        }
        Ok(voters)
    }

    /// Notes that what a server sent failed with `error`. Returns whether that is its fault, and another replica is left.
    pub(crate) fn suspect(&self, server: PublicKey, error: &Error) -> bool {
        if error.kind() != ErrorKind::Verification {
            return false;
        }
        let Known { voters, suspects } = &mut *self.known_replicas().0.lock();
        suspects.retain(|(_, at, _)| at.elapsed() < SUSPECTED_FOR);
        if suspects.iter().all(|(suspect, ..)| *suspect != server) {
            suspects.push((server, Instant::now(), Some(error.clone())));
        }
        voters.iter().any(|voter| suspects.iter().all(|(suspect, ..)| suspect != voter))
    }

    pub(crate) fn is_suspect(&self, server: &PublicKey) -> bool {
        self.known_replicas()
            .0
            .lock()
            .suspects
            .iter()
            .any(|(suspect, at, _)| suspect == server && at.elapsed() < SUSPECTED_FOR)
    }

    /// Tells the user of the suspects, once another server has done better.
    pub(crate) fn tell_of_suspects(&self) {
        let untold: Vec<_> = self
            .known_replicas()
            .0
            .lock()
            .suspects
            .iter_mut()
            .filter_map(|(server, _, fault)| Some((*server, fault.take()?)))
            .collect();
        for (server, cause) in untold {
            let server = self.client().0.doors.known_roster().unwrap_or_default().name_of(&server);
            self.client().notify(Notice::BadReplica { server, cause });
        }
    }

    /// Makes a request, and checks its answer. If that fails verification, it goes on to the next replica.
    pub(crate) async fn ask_checked<R, T, F, G>(
        &self,
        request: impl Fn(Channel) -> F,
        check: impl Fn(R) -> G,
    ) -> Result<T>
    where
        F: Future<Output = Result<tonic::Response<R>, tonic::Status>>,
        G: Future<Output = Result<T>>,
    {
        let mut fault = None;
        loop {
            let (channel, reply) = match self.checked(self.client().call(Whom::Log(self), &request).await).await {
                Err(error) if error.kind() == ErrorKind::TryLater => return Err(fault.unwrap_or(error)),
                answered => answered?,
            };
            match check(reply).await {
                Err(error) if self.suspect(channel.key, &error) => fault = Some(error),
                outcome => return outcome.inspect(|_| fault.iter().for_each(|_| self.tell_of_suspects())),
            }
        }
    }
}

//! The network's servers: inviting, listing and removing them.

use std::time::{Duration, Instant};

use vinelog_core::{Name, PublicKey, SigningKey};
use vinelog_proto::v1;
use vinelog_registry::rows::ServerInvite;
use vinelog_registry::{Claim, GV, Id, Op, Question, Roster};

use super::other_answer;
use crate::link::{Channel, printable};
use crate::route::Whom;
use crate::{Client, Error, ErrorKind, Notice, Result};

const DRAIN_POLL: Duration = Duration::from_millis(300);
/// A drain that does not move for this long is not waited for if the server is down.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);

/// One server.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Server {
    /// Its full name.
    pub name: String,
    /// Its id.
    pub id: Id,
    /// Its key.
    pub key: PublicKey,
    /// Where it is.
    pub addresses: Vec<String>,
    /// Whether it stores nothing.
    pub is_router: bool,
    /// Whether it is being removed.
    pub is_leaving: bool,
    /// What it says of itself, unless it does not answer.
    pub report: Option<ServerReport>,
}

/// A server's own word.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ServerReport {
    /// The release that it runs.
    pub version: String,
    /// How many logs it has records of.
    pub logs: u64,
    /// How many of them it knows to be behind or damaged.
    pub logs_behind: u64,
    /// How many records those lack.
    pub records_behind: u64,
    /// The registries that it has.
    pub registries: Vec<RegistryCopy>,
    /// How many followers it serves with logs that are elsewhere.
    pub followers: u64,
    /// How many streams from other servers that takes.
    pub upstreams: u64,
    /// How many values it has, with those that were removed and would not yet have expired.
    pub values: u64,
    /// How many messages wait in its inboxes or its queue.
    pub messages: u64,
}

/// One server's copy of a registry.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RegistryCopy {
    /// The registry's name.
    pub name: String,
    /// Whether the server votes in it.
    pub votes: bool,
    /// How many changes it lacks that another copy has.
    pub behind: u64,
}

impl Client {
    /// An invite with which one server joins the network. A router stores nothing.
    pub async fn invite_server(&self, valid_for: Duration, is_router: bool) -> Result<String> {
        let seed = vinelog_core::random();
        let terms = ServerInvite {
            key: SigningKey::from_seed(&seed).public(),
            seconds: valid_for.as_secs(),
            stores: !is_router,
        };
        let change = self.submit(Op::InviteServer(terms), "made the invite").await?;
        self.new_roster().await?;
        self.invite_text(self.network().await?, change, seed).await
    }

    /// The servers, by name, each as the one that this client is connected to finds it.
    pub async fn servers(&self) -> Result<Vec<Server>> {
        let (roster, reports) = (self.current_roster().await?, self.reports().await?);
        let describe = |server: &vinelog_registry::Server| Server {
            name: server.name.clone(),
            id: server.at.id,
            key: server.key,
            addresses: server.reach.addresses.clone(),
            is_router: !server.stores,
            is_leaving: server.is_leaving,
            report: reports
                .iter()
                .find(|report| report.server[..] == server.key.0)
                .map(|own| read_report(own, &reports, &roster)),
        };
        Ok(roster.servers.iter().map(describe).collect())
    }

    /// Moves all that a server holds to the others, and then removes it, which makes it stop. `progress` is told how many
    /// logs, values, messages and registries are left. The moving goes on if this is cancelled.
    pub async fn remove_server(&self, name: &str, mut progress: impl FnMut(u64)) -> Result<()> {
        let server = self.server_named(name).await?;
        if !server.is_leaving {
            self.submit(Op::Drain(server.at), "began to remove the server").await?;
        }
        let (mut left, mut moved_at) = (u64::MAX, Instant::now());
        loop {
            let cause = match self.duties(&server.key).await {
                Ok(None) => return Ok(()),
                Ok(Some(0)) => match self.submit(Op::Dismiss(vec![server.at]), "removed the server").await {
                    Ok(_) => return Ok(()),
                    Err(error) => Some(error),
                },
                Ok(Some(count)) => {
                    progress(count);
                    moved_at = if std::mem::replace(&mut left, count) == count { moved_at } else { Instant::now() };
                    None
                }
                Err(error) => Some(error),
            };
            let is_stuck = moved_at.elapsed() > DRAIN_PATIENCE;
            if let Some(cause) =
                cause.filter(|cause| is_stuck || !matches!(cause.kind(), ErrorKind::TryLater | ErrorKind::Unknown))
            {
                return Err(cause);
            }
            if is_stuck && self.servers().await?.iter().any(|found| found.key == server.key && found.report.is_none()) {
                return Err(Error::Failed(format!(
                    "{} is down, and {left} of its logs and registries have yet to move; those that can go on moving\n\
                     hint: start it, or run this again later; if it is lost for good, --force gives up what only it has",
                    server.name
                )));
            }
            tokio::time::sleep(DRAIN_POLL).await;
        }
    }

    /// Removes a server that is lost for good. A log that is left without a majority goes on from its longest copy, and
    /// may so lose acknowledged records.
    pub async fn abandon_server(&self, name: &str) -> Result<()> {
        match self.submit(Op::Dismiss(vec![self.server_named(name).await?.at]), "removed the server").await {
            Err(Error::Overtaken(running)) => Err(Error::BadInput(format!("{running}\nhint: leave out --force"))),
            dismissed => dismissed.map(drop),
        }
    }

    /// By the word of `gv`'s servers. It is most needed when none answers, so the entry's will do then, with a notice.
    pub(super) async fn current_roster(&self) -> Result<Roster> {
        let known = self.new_roster().await?;
        match self.ask(&Question::Servers).await {
            Err(error) if error.kind() == ErrorKind::TryLater => {
                self.notify(Notice::Stale { age: None });
                Ok(Roster::clone(&known))
            }
            answer => answer?.read(Roster::read),
        }
    }

    async fn server_named(&self, name_or_id: &str) -> Result<vinelog_registry::Server> {
        server_in(&self.current_roster().await?, name_or_id).cloned()
    }

    /// How many logs, values, messages and registries a server has a part in, unless it is removed.
    async fn duties(&self, server: &PublicKey) -> Result<Option<u64>> {
        let (roster, network, mut count) = (self.new_roster().await?, self.network().await?, 0);
        if roster.server(server).is_none() {
            return Ok(None);
        }
        for registry in
            roster.registries.iter().filter(|registry| registry.id != network && !registry.servers.is_empty())
        {
            let answer = self.ask(&Question::Duties { registry: registry.id, server: *server }).await?;
            let Claim::Count(logs) = answer.claim else { return Err(other_answer()) };
            let is_held = registry.servers.contains(server) || answer.stale.is_some();
            count = logs.saturating_add(count).saturating_add(is_held.into());
        }
        let values = self
            .reports()
            .await?
            .into_iter()
            .find(|report| report.server[..] == server.0)
            .map(|report| report.values.saturating_add(report.messages));
        Ok(Some(count.saturating_add(values.unwrap_or(0))))
    }

    async fn reports(&self) -> Result<Vec<v1::Report>> {
        let status = |channel: Channel| async move { channel.network().status(v1::HelloRequest {}).await };
        Ok(self.call(Whom::Entry, status).await?.1.reports)
    }
}

pub(super) fn server_in<'a>(roster: &'a Roster, name_or_id: &str) -> Result<&'a vinelog_registry::Server> {
    let by_id = roster.servers.iter().find(|server| server.at.id.to_string().eq_ignore_ascii_case(name_or_id));
    let found = by_id.or_else(|| roster.server_named(&Name::parse(name_or_id, GV).ok()?));
    found.ok_or_else(|| {
        Error::NotFound(format!("there is no server {name_or_id}\nhint: `vinelog server list` shows them"))
    })
}

fn read_report(report: &v1::Report, all: &[v1::Report], roster: &Roster) -> ServerReport {
    let copy = |holding: &vinelog_registry::Holding| {
        let is_it = |copy: &&v1::RegistryCopy| copy.registry[..] == holding.id.0;
        let newest = all.iter().flat_map(|report| &report.registries).filter(is_it).map(|copy| copy.position).max()?;
        let (own, name) = (report.registries.iter().find(is_it)?, holding.name.split('@').next()?.to_owned());
        Some(RegistryCopy { name, votes: own.votes, behind: newest - own.position })
    };
    ServerReport {
        version: printable(&report.version).replace('\n', " "),
        logs: report.logs,
        logs_behind: report.logs_behind,
        records_behind: report.records_behind,
        registries: roster.registries.iter().filter_map(copy).collect(),
        followers: report.followers,
        upstreams: report.upstreams,
        values: report.values,
        messages: report.messages,
    }
}

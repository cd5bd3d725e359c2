//! Joining a network by an invite.

use std::net::SocketAddr;
use std::time::Duration;

use borsh::BorshDeserialize;
use tokio::time::{Instant, timeout};
use vinelog_core::{Identity, Name, encode};
use vinelog_proto::dial::{Connection, Dialer, first_of};
use vinelog_proto::v1::{self, Reason};
use vinelog_registry::{
    Answer, Contact, Founding, GV, Id, Invitation, Memory, Op, Question, Roster, SignedChange, View,
};

use crate::data::Charter;
use crate::refusal::reason;
use crate::{DataDir, ServerError, address};

const CONTACT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// A server that was just wiped may have led `gv`, which then needs a moment.
const JOIN_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_AFTER: Duration = Duration::from_millis(200);

/// How a server joins.
pub struct Joining {
    /// Its invite.
    pub invite: Invitation,
    /// Its name in `gv`. It replaces a server of that name that does not answer. The default is the name that the
    /// folder had before, or that of the server that had its addresses, or else a new one.
    pub name: Option<Name>,
    /// Whether it stores nothing.
    pub is_router: bool,
}

impl Joining {
    /// Whether the invite's servers are on other machines.
    pub async fn is_remote(&self) -> Result<bool, ServerError> {
        Ok(!connect(&Dialer::new(&Identity::generate().signing_key()), &self.invite.contacts)
            .await?
            .local
            .ip()
            .is_loopback())
    }
}

impl DataDir {
    /// Makes this folder that of a new member, unless it joined by this invite. One that was a member before gets a new
    /// key, and keeps its records as a head start.
    pub async fn join(
        &self,
        joining: &Joining,
        listening: SocketAddr,
        advertised: &[String],
    ) -> Result<(), ServerError> {
        let (invite, old) = (&joining.invite, self.charter()?);
        if old.as_ref().is_some_and(|old| old.invite == Some(invite.change)) {
            return Ok(());
        }
        if invite.registry != invite.network {
            return Err(ServerError::BadInput(
                "this invite is for a user\nhint: `vinelog server invite` makes one for a server".into(),
            ));
        }
        if old.as_ref().is_some_and(|old| old.network != invite.network) {
            let message = format!(
                "{} holds a server of another network\nhint: give a new folder with --data",
                self.path().display()
            );
            return Err(ServerError::BadInput(message));
        }
        let (identity, addresses) =
            (self.next_identity()?, address::announced(listening, advertised).map_err(self.failed())?);
        let (key, deadline) = (identity.signing_key(), Instant::now() + JOIN_TIMEOUT);
        let (dialer, mut contacts) = (Dialer::new(&key), invite.contacts.clone());
        loop {
            let connection = connect(&dialer, &contacts).await?;
            let is_remote = !connection.local.ip().is_loopback();
            if is_remote && listening.ip().is_loopback() && advertised.is_empty() {
                return Err(ServerError::BadInput(format!(
                    "the network is on other machines, which cannot reach {listening}\nhint: give --listen 0.0.0.0:{}",
                    listening.port()
                )));
            }
            let enlist = async {
                let roster = ask_roster(&connection, invite.network).await?;
                if roster.server(&key.public()).is_some() {
                    return Ok(Ok(Some(roster)));
                }
                let stores = !joining.is_router && invites_store(&connection, invite).await?;
                let (name, replaces) = match choose_name(joining, old.as_ref(), (&addresses, stores), &roster) {
                    Ok(chosen) => chosen,
                    Err(error) => return Ok(Err(error)),
                };
                let (voucher, reader, addresses) =
                    (invite.voucher(&key.public()), identity.reader_key(), addresses.clone());
                let op = Op::Enlist { invite: invite.change, voucher, name, reader, stores, addresses, replaces };
                let change = encode(&SignedChange::new(invite.network, None, &key, op)).into();
                connection.registry().submit(v1::SubmitRequest { change, ..Default::default() }).await.map(|_| Ok(None))
            };
            let refusal = match timeout(ANSWER_TIMEOUT, enlist).await {
                Ok(Ok(outcome)) => match outcome? {
                    Some(roster) => {
                        if old.is_some() {
                            tracing::warn!("the invite is a new one, so this server has a new key and is refilled");
                        }
                        return self
                            .enter(Charter::new(identity, invite.network, Some(invite.change), is_remote), &roster);
                    }
                    None => continue,
                },
                Ok(Err(refusal)) => refusal,
                Err(_) => Reason::Failed.status("it stopped answering"),
            };
            let message = refusal.message().to_owned();
            match reason(&refusal) {
                Reason::NotAllowed => return Err(ServerError::NotAllowed(message)),
                Reason::Invalid => return Err(ServerError::BadInput(message)),
                Reason::NameTaken if joining.name.is_some() || old.is_some() => {
                    return Err(ServerError::BadInput(format!("{message} is running\nhint: give another --name")));
                }
                _ if Instant::now() > deadline => return Err(ServerError::TryLater(format!("cannot join: {message}"))),
                _ => tokio::time::sleep(RETRY_AFTER).await,
            }
            contacts.rotate_left(1);
        }
    }
}

/// The roster, by the word of a server whose key is known.
pub(crate) async fn ask_roster(connection: &Connection, network: Id) -> Result<Roster, tonic::Status> {
    let request = v1::AskRequest { question: encode(&Question::Servers).into(), registry: network.0.to_vec().into() };
    let reply = connection.registry().ask(request).await?.into_inner();
    let rows: Memory = Answer::try_from_slice(&reply.answer).map_err(crate::refusal::invalid)?.facts.iter().collect();
    Ok(Roster {
        position: reply.position,
        ..Roster::read(&View::new(&rows, network)).map_err(crate::refusal::invalid)?
    })
}

async fn invites_store(connection: &Connection, invite: &Invitation) -> Result<bool, tonic::Status> {
    let request =
        v1::ProveRequest { changes: encode(&vec![(invite.registry, invite.change)]).into(), with_cited: false };
    let records: Vec<vinelog_registry::Record> =
        crate::refusal::decode(&connection.registry().prove(request).await?.get_ref().records)?;
    Ok(!records
        .iter()
        .filter_map(|record| record.signed.decode().ok())
        .any(|change| matches!(change.op, Op::InviteServer(terms) if !terms.stores)))
}

/// The full name, and the server that has it now.
fn choose_name(
    joining: &Joining,
    old: Option<&Charter>,
    (addresses, stores): (&[String], bool),
    roster: &Roster,
) -> Result<(String, Option<vinelog_registry::Ref>), ServerError> {
    let before = old.and_then(|old| roster.server(&old.server_key()));
    let in_its_place =
        roster.servers.iter().find(|server| server.reach.addresses == addresses && server.stores == stores);
    let Some(named) = joining.name.as_ref().map_or(before.or(in_its_place), |name| roster.server_named(name)) else {
        let is_free = |name: &String| {
            Name::parse(name, GV)
                .is_ok_and(|name| roster.server_named(&name).is_none() && roster.registry_named(name.local()).is_none())
        };
        let new = || {
            (roster.servers.len() + 1..).map(|number| format!("server-{number}@{GV}")).find(is_free).unwrap_or_default()
        };
        return Ok((joining.name.as_ref().map_or_else(new, Name::to_string), None));
    };
    match before.filter(|before| roster.holders(&Founding::of(joining.invite.network).main) == [before.key]) {
        Some(_) => Err(ServerError::BadInput(
            "this folder has the only copy of main, and so of its administrators\nhint: start it without --join"
                .to_owned(),
        )),
        None => Ok((named.name.clone(), Some(named.at))),
    }
}

async fn connect(dialer: &Dialer, contacts: &[Contact]) -> Result<Connection, ServerError> {
    let attempt = async |Contact { address, key }: &Contact| match dialer.dial(address, None, ANSWER_TIMEOUT).await {
        Ok(connection) if connection.key == *key => Ok(connection),
        Ok(_) => Err(format!("{address}: another server is there")),
        Err(error) => Err(format!("{address}: {error}")),
    };
    let connected = timeout(CONTACT_TIMEOUT, first_of(contacts.iter().map(attempt))).await;
    connected.unwrap_or_else(|_| Err(vec!["none answers".to_owned()])).map_err(|errors| {
        ServerError::TryLater(format!(
            "cannot reach the invite's servers: {}\n\
             hint: they must run, and for another machine listen beyond loopback; if they were replaced, make a new invite",
            errors.join("; ")
        ))
    })
}

//! Serving mail programs, whose users log in with the registry's passwords.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tonic::Status;
use vinelog_core::password::Verifier;
use vinelog_core::{LogId, MAIN_REGISTRY, Name};
use vinelog_mail::internet::{Desk, Door, No, host, serve_pop3, serve_smtp};
use vinelog_proto::v1::Reason;
use vinelog_registry::mail::{Form, Found, Letter, Listed, MessageId};
use vinelog_registry::{Id, Kind, Refusal, rows};

use crate::access::Peer;
use crate::fair::{Account, Portion, Use};
use crate::listen::Gate;
use crate::node::Node;
use crate::refusal::{reason, registry_refusal};
use vinelog_http::Certificate;

const WRONG: &str = "wrong name or password";
const SMTP_IS_FULL: &[u8] = b"421 4.3.2 too many connections; try again later\r\n";
const POP3_IS_FULL: &[u8] = b"-ERR [SYS/TEMP] too many connections; try again later\r\n";

/// Where mail programs come in.
pub struct Programs {
    /// For SMTP.
    pub smtp: Option<TcpListener>,
    /// For POP3.
    pub pop3: Option<TcpListener>,
    /// What both show.
    pub certificate: Certificate,
}

/// One connection.
struct Counter {
    node: Arc<Node>,
    peer: Peer,
    /// Stands for the address that it comes from.
    from: Id,
}

#[derive(Clone)]
struct LoggedIn {
    found: Found,
    password: Verifier,
}

impl Programs {
    /// Dropping the future closes the connections.
    pub(crate) async fn serve(self, gate: &Gate, node: &Arc<Node>) {
        let certificate = Arc::new(self.certificate);
        let listen = async |listener: Option<TcpListener>, is_smtp: bool| {
            let Some(listener) = listener else { return };
            let serve = |socket, address, account| {
                converse(node.clone(), certificate.clone(), is_smtp, socket, address, account)
            };
            gate.admit(listener, if is_smtp { SMTP_IS_FULL } else { POP3_IS_FULL }, std::future::pending(), serve)
                .await;
        };
        tokio::join!(listen(self.smtp, true), listen(self.pop3, false));
    }
}

async fn converse(
    node: Arc<Node>,
    certificate: Arc<Certificate>,
    is_smtp: bool,
    socket: TcpStream,
    address: IpAddr,
    account: Arc<Account>,
) {
    let host = host(node.roster().name_of(&node.key).split('@').next().unwrap_or_default());
    let door = Door { host, tls: certificate.acceptor(), is_local: address.to_canonical().is_loopback() };
    let counter = Counter { node, from: Id(account.client().user), peer: Peer::new(None, account.clone()) };
    account.identify(None);
    let serve = account.clone().serving(async {
        if is_smtp { serve_smtp(socket, door, &counter).await } else { serve_pop3(socket, door, &counter).await }
    });
    tokio::select! {
        served = serve => served.unwrap_or_else(|error| tracing::debug!("a mail program's connection failed: {error}")),
        () = account.overstayed() => {}
    }
}

impl Desk for Counter {
    type User = LoggedIn;
    type Held = Portion;

    async fn log_in(&self, name: &str, password: &str) -> Result<LoggedIn, No> {
        let name = full_name(name).map_err(|_| No::Never(WRONG.to_owned()))?;
        let found = match self.node.postal(move |postal| postal.find(&name)).await {
            Ok(found) if found.at.kind == Kind::User => found,
            Err(Refusal::Unknown(cause)) => return Err(No::Later(cause)),
            _ => return Err(No::Never(WRONG.to_owned())),
        };
        if !self.node.registrar.holds(&found.at.registry) {
            return Err(No::Never(format!("this server does not hold the registry of {}", found.name)));
        }
        let checked = self.node.authenticate(&self.peer, Some(self.from), found.at, password.to_owned()).await;
        let password = checked
            .map_err(no)
            .map_err(|no| if matches!(no, No::Never(_)) { No::Never(WRONG.to_owned()) } else { no })?;
        self.peer.account.identify(Some(&found.at));
        self.hold(0).map(|_| LoggedIn { found, password })
    }

    fn hold(&self, bytes: usize) -> Result<Portion, No> {
        self.peer.account.hold(Use::Mail, bytes).map_err(no)
    }

    async fn check(&self, user: &LoggedIn, name: &str) -> Result<(), No> {
        self.confirm(user, Some(full_name(name)?)).await
    }

    async fn send(&self, user: &LoggedIn, to: Vec<String>, body: Vec<u8>) -> Result<MessageId, No> {
        let (to, token) =
            (to.iter().map(|name| full_name(name)).collect::<Result<_, _>>()?, vinelog_core::random::<16>());
        self.node.accept_mail(user.found.at, token.into(), to, (Form::Internet, body)).await.map_err(no)
    }

    async fn list(&self, user: &LoggedIn, after: Option<Listed>) -> Result<Vec<Listed>, No> {
        self.node.inboxes(user.found.at).await.map_err(no)?.list(after).await.map_err(no)
    }

    async fn load(&self, user: &LoggedIn, id: MessageId) -> Result<Option<Arc<Letter>>, No> {
        self.confirm(user, None).await?;
        let mut loaded = self.node.inboxes(user.found.at).await.map_err(no)?.load(vec![id]).await.map_err(no)?;
        Ok(loaded.pop().map(|(_, letter)| letter))
    }

    async fn receive(&self, user: &LoggedIn, ids: &[MessageId]) -> Result<(), No> {
        self.confirm(user, None).await?;
        let found = self.node.inboxes(user.found.at).await.map_err(no)?.receive(ids.to_vec()).await.map_err(no)?;
        if found.len() < ids.len() {
            Err(No::Later("some messages are out of reach, and were not deleted".to_owned()))
        } else {
            Ok(())
        }
    }
}

impl Counter {
    /// Fails unless the user still has the password that they logged in with, and `recipient` may exist.
    async fn confirm(&self, user: &LoggedIn, recipient: Option<String>) -> Result<(), No> {
        let (user, password) = (user.found.at, user.password);
        let checked = self.node.postal(move |postal| {
            postal.home(&user)?;
            if postal.view.peek(rows::password(&user))? != Some(password) {
                return Err(Refusal::NotAllowed("your password has changed; log in again".to_owned()));
            }
            match recipient.as_ref().map(|name| postal.find(name)) {
                Some(Err(refusal)) if !matches!(refusal, Refusal::Unknown(_)) => Err(refusal),
                _ => Ok(()),
            }
        });
        checked.await.map_err(|refusal| no(registry_refusal(refusal)))
    }
}

impl AsRef<Found> for LoggedIn {
    fn as_ref(&self) -> &Found {
        &self.found
    }
}

/// A bare name is in `main`.
fn full_name(name_or_id: &str) -> Result<String, No> {
    match name_or_id.parse::<LogId>() {
        Ok(_) => Ok(name_or_id.to_owned()),
        Err(_) => Name::parse(name_or_id, MAIN_REGISTRY)
            .map(|name| name.to_string())
            .map_err(|bad| No::Never(bad.to_string())),
    }
}

fn no(status: Status) -> No {
    let cause = status.message().lines().next().unwrap_or_default().to_owned();
    if matches!(reason(&status), Reason::Invalid | Reason::NotAllowed | Reason::NotFound) {
        No::Never(cause)
    } else {
        No::Later(cause)
    }
}

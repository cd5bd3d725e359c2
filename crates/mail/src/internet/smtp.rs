//! SMTP submission (RFC 5321 and 6409), with AUTH, STARTTLS, SIZE, 8BITMIME, SMTPUTF8 and PIPELINING.

use std::io;

use smtp_proto::{AUTH_LOGIN, AUTH_PLAIN, Request};
use tokio::io::{AsyncRead, AsyncWrite};
use vinelog_core::{LogId, Name};
use vinelog_registry::mail::{Found, MAX_BODY_BYTES, MAX_NAMES};

use super::data::Data;
use super::line::{Line, MAX_FAILURES, plain};
use super::{Desk, Door, No};

/// Memory for a body is asked for in such steps.
const HELD_STEP_BYTES: usize = 256 << 10;
const TOO_LONG: &str = "552 5.3.4 A message has up to 25 MiB";
const LOG_IN_FIRST: &str = "530 5.7.0 Authentication required";

struct Session<'a, D: Desk> {
    line: Line,
    desk: &'a D,
    user: Option<D::User>,
    failures: u32,
    /// Those of the message that has been begun.
    recipients: Option<Vec<String>>,
    declared_bytes: usize,
}

/// Serves one connection until it ends.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    door: Door,
    desk: &impl Desk,
) -> io::Result<()> {
    let mut session =
        Session { line: Line::new(stream, door), desk, user: None, failures: 0, recipients: None, declared_bytes: 0 };
    session.line.say(&format!("220 {} ESMTP Vinelog", session.line.door.host));
    while session.failures < MAX_FAILURES {
        let Some(command) = session.line.command().await? else {
            session.line.say("500 5.5.2 The line is too long");
            continue;
        };
        let reply = match Request::parse(&mut command.iter()).map(Request::into_owned) {
            Ok(Request::Quit) => {
                session.line.say("221 2.0.0 Bye");
                break;
            }
            Ok(Request::StartTls) if !session.line.has_tls => {
                session.line.say("220 2.0.0 Go ahead");
                session = Session { line: session.line.start_tls().await?, user: None, recipients: None, ..session };
                continue;
            }
            Ok(request) => session.answer(request).await?,
            Err(smtp_proto::Error::UnknownCommand) => "500 5.5.1 Unknown command".to_owned(),
            Err(smtp_proto::Error::UnsupportedParameter { .. }) => "555 5.5.4 Unknown parameter".to_owned(),
            Err(error) => format!("501 5.5.2 {error}; an address is like <name@registry>"),
        };
        session.line.say(&reply);
    }
    session.line.close().await
}

impl<D: Desk> Session<'_, D> {
    /// Returns the last line of the reply.
    async fn answer(&mut self, request: Request<String>) -> io::Result<String> {
        let (ok, host) = ("250 2.0.0 OK", self.line.door.host.clone());
        Ok(match (request, &self.user, &mut self.recipients) {
            (Request::Helo { .. }, _, recipients) => {
                *recipients = None;
                format!("250 {host}")
            }
            (Request::Ehlo { .. }, _, recipients) => {
                *recipients = None;
                let always = [&host, "PIPELINING", "8BITMIME", "SMTPUTF8", "ENHANCEDSTATUSCODES"];
                let (tls, auth) = (
                    (!self.line.has_tls).then_some("STARTTLS"),
                    self.line.takes_passwords().then_some("AUTH PLAIN LOGIN"),
                );
                always.into_iter().chain(tls).chain(auth).for_each(|line| self.line.say(&format!("250-{line}")));
                format!("250 SIZE {MAX_BODY_BYTES}")
            }
            (Request::Rset, _, recipients) => {
                *recipients = None;
                ok.into()
            }
            (Request::Noop { .. }, ..) => ok.into(),
            (Request::Vrfy { .. }, ..) => "252 2.0.0 Send, and see".into(),
            (Request::Auth { .. }, Some(_), _) => "503 5.5.1 Already authenticated".into(),
            (Request::Auth { .. }, ..) if !self.line.takes_passwords() => "538 5.7.11 Use STARTTLS first".into(),
            (Request::Auth { mechanism, initial_response }, ..) => self.log_in(mechanism, &initial_response).await?,
            (Request::Mail { .. } | Request::Rcpt { .. } | Request::Data, None, _) => LOG_IN_FIRST.into(),
            (Request::Mail { from }, Some(user), None) if !is_own(&from.address, user.as_ref()) => {
                format!("553 5.7.1 You send as <{}> only", user.as_ref().name)
            }
            (Request::Mail { from }, _, None) if from.size > MAX_BODY_BYTES => TOO_LONG.into(),
            (Request::Mail { from }, _, recipients @ None) => {
                (*recipients, self.declared_bytes) = (Some(Vec::new()), from.size);
                ok.into()
            }
            (Request::Rcpt { .. }, _, Some(recipients)) if recipients.len() >= MAX_NAMES => {
                "452 4.5.3 Too many recipients".into()
            }
            (Request::Rcpt { to }, _, Some(_)) if to.address.is_empty() => {
                "550 5.1.1 An address is like <name@registry>".into()
            }
            (Request::Rcpt { to }, Some(user), Some(recipients)) => {
                match self.desk.check(user, name_in(&to.address)).await {
                    Ok(()) => {
                        recipients.push(name_in(&to.address).to_owned());
                        ok.into()
                    }
                    Err(no) => refusal(no, "550 5.1.1"),
                }
            }
            (Request::Data, _, Some(recipients)) if recipients.is_empty() => "554 5.5.1 No valid recipients".into(),
            (Request::Data, _, Some(_)) => self.take_message().await?,
            (Request::Mail { .. } | Request::Rcpt { .. } | Request::Data | Request::StartTls, ..) => {
                "503 5.5.1 Not now".into()
            }
            _ => "502 5.5.1 Not implemented".into(),
        })
    }

    async fn log_in(&mut self, mechanism: u64, gave: &str) -> io::Result<String> {
        let answer = match mechanism {
            AUTH_PLAIN => self.line.answer("334 ", gave).await?,
            // The challenges are "Username:" and "Password:".
            AUTH_LOGIN => match self.line.answer("334 VXNlcm5hbWU6", gave).await? {
                Some(name) => {
                    self.line.answer("334 UGFzc3dvcmQ6", "").await?.map(|password| format!("\0{name}\0{password}"))
                }
                None => None,
            },
            _ => return Ok("504 5.5.4 Use PLAIN or LOGIN".into()),
        };
        let Some(answer) = answer else { return Ok("501 5.5.2 Cancelled, or not base64".into()) };
        let checked = async { plain(&answer).map(|(name, password)| self.desk.log_in(name, password))?.await };
        Ok(match checked.await {
            Ok(user) => {
                self.user = Some(user);
                self.line.be_patient();
                "235 2.7.0 Authenticated".into()
            }
            Err(No::Later(cause)) => format!("454 4.7.0 {cause}"),
            Err(No::Never(cause)) => {
                self.failures += 1;
                format!("535 5.7.8 {cause}")
            }
        })
    }

    async fn take_message(&mut self) -> io::Result<String> {
        self.line.say("354 End with a dot on a line of its own");
        let (mut data, mut piece, mut held) = (Data::default(), Vec::new(), Ok(Vec::new()));
        while self.line.piece(&mut piece).await.map(|()| data.take(&piece))? {
            piece.clear();
            if let Ok(portions) = &mut held
                && data.held_bytes() > portions.len() * HELD_STEP_BYTES
                && let Err(no) = self.desk.hold(HELD_STEP_BYTES).map(|portion| portions.push(portion))
            {
                held = Err(no);
            }
            if held.is_err() {
                data.give_up();
            }
        }
        let (Some(user), Some(to)) = (&self.user, self.recipients.take()) else { return Ok(LOG_IN_FIRST.into()) };
        Ok(match (held, data.finish(self.declared_bytes)) {
            (Err(no), _) => refusal(no, "554 5.3.0"),
            (_, None) => TOO_LONG.into(),
            (Ok(_held), Some(body)) => match self.desk.send(user, to, body).await {
                Ok(id) => format!("250 2.0.0 Accepted as {id}"),
                Err(no) => refusal(no, "554 5.7.1"),
            },
        })
    }
}

/// An id stands before any domain.
fn name_in(address: &str) -> &str {
    address.split_once('@').map(|(id, _)| id).filter(|id| id.parse::<LogId>().is_ok()).unwrap_or(address)
}

/// The empty address is what programs give for automatic replies. The envelope names the user all the same.
fn is_own(address: &str, user: &Found) -> bool {
    let is_name = Name::parse(address, "").is_ok_and(|name| Name::parse(&user.name, "") == Ok(name));
    address.is_empty() || is_name || name_in(address).eq_ignore_ascii_case(&user.at.id.to_string())
}

fn refusal(no: No, for_good: &str) -> String {
    match no {
        No::Never(cause) => format!("{for_good} {cause}"),
        No::Later(cause) => format!("451 4.3.0 {cause}"),
    }
}

//! POP3 (RFC 1939), with CAPA, STLS, UIDL, TOP and SASL PLAIN.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use vinelog_registry::mail::{Listed, MAX_PAGE, MessageId};

use super::line::{Line, MAX_FAILURES, plain};
use super::present::without_end;
use super::{Desk, Door, No, present};

/// A session shows the oldest messages, up to this many.
const MAX_SHOWN: usize = 100_000;
const NO_SUCH_MESSAGE: &str = "-ERR No such message";

/// The user's mail as it was when they logged in, and which of it they have marked to be deleted.
struct Maildrop<D: Desk> {
    user: D::User,
    messages: Vec<(Listed, bool)>,
    _held: D::Held,
}

/// Serves one connection until it ends. Only QUIT deletes.
pub async fn serve<D: Desk>(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    door: Door,
    desk: &D,
) -> io::Result<()> {
    let (mut line, mut maildrop, mut name, mut failures) = (Line::new(stream, door), None::<Maildrop<D>>, None, 0);
    line.say("+OK Vinelog");
    while failures < MAX_FAILURES {
        let Some(command) = line.command().await? else {
            line.say("-ERR The line is too long");
            continue;
        };
        let command = str::from_utf8(without_end(&command)).unwrap_or_default();
        let (verb, argument) = command.split_once(' ').unwrap_or((command, ""));
        let answer = match (&*verb.to_ascii_uppercase(), &mut maildrop) {
            ("CAPA", maildrop) => {
                let always = ["+OK", "TOP", "UIDL", "PIPELINING", "RESP-CODES", "AUTH-RESP-CODE"].into_iter();
                let tls = (!line.has_tls && maildrop.is_none()).then_some("STLS");
                let auth = if line.takes_passwords() { &["USER", "SASL PLAIN", "."][..] } else { &["."] };
                always.chain(tls).chain(auth.iter().copied()).for_each(|capability| line.say(capability));
                continue;
            }
            ("QUIT", maildrop) => {
                let deleted = match maildrop {
                    Some(maildrop) => maildrop.delete(desk).await,
                    None => Ok(()),
                };
                line.say(&deleted.map_or_else(refusal, |()| "+OK Bye".to_owned()));
                break;
            }
            (verb, Some(maildrop)) => {
                let reply = maildrop.answer(&mut line, desk, verb, argument).await?;
                line.say(&reply);
                continue;
            }
            ("STLS", _) if !line.has_tls => {
                line.say("+OK Go ahead");
                (line, name) = (line.start_tls().await?, None);
                continue;
            }
            ("USER" | "PASS" | "AUTH", _) if !line.takes_passwords() => Err("-ERR Use STLS first"),
            ("USER", _) => {
                name = Some(argument.to_owned());
                Err("+OK")
            }
            ("PASS", _) => name.take().map(|name| format!("\0{name}\0{argument}")).ok_or("-ERR Give USER first"),
            ("AUTH", _) => match argument.split_once(' ').unwrap_or((argument, "")) {
                (way, gave) if way.eq_ignore_ascii_case("PLAIN") => {
                    line.answer("+ ", gave).await?.ok_or("-ERR Cancelled, or not base64")
                }
                _ => Err("-ERR Use PLAIN"),
            },
            _ => Err("-ERR Unknown command, or log in first"),
        };
        let reply = match answer {
            Err(reply) => reply.to_owned(),
            Ok(answer) => match Maildrop::open(desk, &answer).await {
                Ok(opened) => {
                    line.be_patient();
                    format!("+OK {} messages", maildrop.insert(opened).messages.len())
                }
                Err(No::Never(cause)) => {
                    failures += 1;
                    format!("-ERR [AUTH] {cause}")
                }
                Err(later) => refusal(later),
            },
        };
        line.say(&reply);
    }
    line.close().await
}

impl<D: Desk> Maildrop<D> {
    async fn open(desk: &D, answer: &str) -> Result<Self, No> {
        let (name, password) = plain(answer)?;
        let (user, mut messages) = (desk.log_in(name, password).await?, Vec::<(Listed, bool)>::new());
        while messages.len() < MAX_SHOWN {
            let page = desk.list(&user, messages.last().map(|(last, _)| *last)).await?;
            if page.is_empty() {
                break;
            }
            messages.extend(page.into_iter().map(|listed| (listed, false)));
        }
        // Two servers that each accepted a message may give it two times.
        let mut met = std::collections::HashSet::new();
        messages.retain(|(listed, _)| met.insert(listed.id));
        Ok(Self { user, _held: desk.hold(size_of_val(&messages[..]))?, messages })
    }

    /// Returns the last line of the reply.
    async fn answer(&mut self, line: &mut Line, desk: &D, verb: &str, arguments: &str) -> io::Result<String> {
        let mut numbers = arguments.split_whitespace().map(|number| number.parse::<usize>().ok());
        let is_there =
            |number: &usize| self.messages.get(number.wrapping_sub(1)).is_some_and(|(_, is_marked)| !is_marked);
        let (number, count) = (numbers.next().map(|number| number.filter(is_there)), numbers.next());
        let entry = |number: usize, listed: &Listed| match verb {
            "LIST" => format!("{number} {}", listed.presented_bytes),
            _ => format!("{number} {}", listed.id),
        };
        let kept = (1..)
            .zip(&self.messages)
            .filter(|(_, (_, is_marked))| !is_marked)
            .map(|(number, (listed, _))| (number, listed));
        Ok(match (verb, number, count) {
            ("NOOP", ..) => "+OK".into(),
            ("RSET", ..) => {
                self.messages.iter_mut().for_each(|(_, is_marked)| *is_marked = false);
                "+OK".into()
            }
            ("STAT", ..) => {
                format!(
                    "+OK {} {}",
                    kept.clone().count(),
                    kept.map(|(_, listed)| u64::from(listed.presented_bytes)).sum::<u64>()
                )
            }
            ("LIST" | "UIDL", None, _) => {
                line.say("+OK");
                kept.for_each(|(number, listed)| line.say(&entry(number, listed)));
                ".".into()
            }
            ("LIST" | "UIDL", Some(Some(number)), None) => {
                format!("+OK {}", entry(number, &self.messages[number - 1].0))
            }
            ("DELE", Some(Some(number)), None) => {
                self.messages[number - 1].1 = true;
                "+OK".into()
            }
            ("RETR", Some(Some(number)), None) => self.send(line, desk, number, usize::MAX).await?,
            ("TOP", Some(Some(number)), Some(Some(lines))) => self.send(line, desk, number, lines).await?,
            ("LIST" | "UIDL" | "DELE" | "RETR" | "TOP", Some(None), _) => NO_SUCH_MESSAGE.into(),
            _ => "-ERR Unknown command, or wrong arguments".into(),
        })
    }

    /// Sends a message's header, and so many lines of its body.
    async fn send(&self, line: &mut Line, desk: &D, number: usize, body_lines: usize) -> io::Result<String> {
        let Listed { id, presented_bytes, .. } = self.messages[number - 1].0;
        let loaded = async { Ok((desk.hold(2 * presented_bytes as usize)?, desk.load(&self.user, id).await?)) };
        let (_held, letter) = match loaded.await {
            Ok((held, Some(letter))) => (held, letter),
            Ok((_, None)) => return Ok(NO_SUCH_MESSAGE.into()),
            Err(no) => return Ok(refusal(no)),
        };
        let message = tokio::task::spawn_blocking(move || present(id, &letter.envelope, &letter.body)).await?;
        let lines = || message.split_inclusive(|byte| *byte == b'\n');
        let header_lines = lines().position(|text| text == b"\r\n").map_or(usize::MAX, |blank| blank + 1);
        line.say("+OK");
        for text in lines().take(header_lines.saturating_add(body_lines)) {
            line.write(if text.starts_with(b".") { b"." } else { b"" }).await?;
            line.write(text).await?;
        }
        Ok(".".into())
    }

    async fn delete(&self, desk: &D) -> Result<(), No> {
        let marked: Vec<MessageId> =
            self.messages.iter().filter(|(_, is_marked)| *is_marked).map(|(listed, _)| listed.id).collect();
        for ids in marked.chunks(MAX_PAGE) {
            desk.receive(&self.user, ids).await?;
        }
        Ok(())
    }
}

fn refusal(no: No) -> String {
    match no {
        No::Never(cause) => format!("-ERR [SYS/PERM] {cause}"),
        No::Later(cause) => format!("-ERR [SYS/TEMP] {cause}"),
    }
}

//! A connection that speaks in lines, and may turn to TLS.

use std::io;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::No;

/// RFC 4954 allows this much for a line that authenticates.
const MAX_LINE_BYTES: usize = 12_288;
/// RFC 1939 and RFC 5321 ask for this much patience.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// For all that comes before logging in, while a person may be typing the password.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(120);
const PIECE_BYTES: usize = 64 << 10;
const MAX_REPLY_CHARS: usize = 400;
/// A connection ends at this many wrong passwords.
pub(super) const MAX_FAILURES: u32 = 3;

/// How a client came in.
pub struct Door {
    /// The server's name, as a host name.
    pub host: String,
    /// Has the operator's certificate.
    pub tls: TlsAcceptor,
    /// Whether the client is on this machine.
    pub is_local: bool,
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Line {
    pub(super) door: Door,
    pub(super) has_tls: bool,
    stream: BufReader<Box<dyn Stream>>,
    /// Replies wait here while more commands do.
    unsent: Vec<u8>,
    /// Until a user has logged in.
    deadline: Option<Instant>,
}

impl Line {
    pub(super) fn new(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, door: Door) -> Self {
        Self {
            door,
            has_tls: false,
            stream: BufReader::new(Box::new(stream)),
            unsent: Vec::new(),
            deadline: Some(Instant::now() + STRANGER_TIMEOUT),
        }
    }

    pub(super) fn takes_passwords(&self) -> bool {
        self.has_tls || self.door.is_local
    }

    pub(super) fn be_patient(&mut self) {
        self.deadline = None;
    }

    /// One line of a reply. Whatever its text holds, it stays one line of ASCII.
    pub(super) fn say(&mut self, reply: &str) {
        let plain = |c: char| {
            if c.is_control() {
                ' '
            } else if c.is_ascii() {
                c
            } else {
                '?'
            }
        };
        self.unsent.extend(reply.chars().take(MAX_REPLY_CHARS).map(|c| plain(c) as u8).chain(*b"\r\n"));
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for piece in bytes.chunks(PIECE_BYTES) {
            self.unsent.extend_from_slice(piece);
            if self.unsent.len() >= PIECE_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    /// The next command, with its line end, or `None` if it is too long.
    pub(super) async fn command(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        self.piece(&mut line).await?;
        let fits = line.ends_with(b"\n");
        while !line.ends_with(b"\n") {
            line.clear();
            self.piece(&mut line).await?;
        }
        Ok(fits.then_some(line))
    }

    /// Adds the next line to `into`, or the next part of a long one.
    pub(super) async fn piece(&mut self, into: &mut Vec<u8>) -> io::Result<()> {
        if !self.stream.buffer().contains(&b'\n') || self.unsent.len() >= PIECE_BYTES {
            self.flush().await?;
        }
        let count =
            timeout(self.patience(), (&mut self.stream).take(MAX_LINE_BYTES as u64).read_until(b'\n', into)).await??;
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// The decoded answer to a SASL challenge, unless the client `gave` it with its command.
    pub(super) async fn answer(&mut self, challenge: &str, gave: &str) -> io::Result<Option<String>> {
        let line = match gave {
            "" => {
                self.say(challenge);
                self.command().await?
            }
            gave => Some(gave.into()),
        };
        Ok(line.and_then(|line| String::from_utf8(BASE64_STANDARD.decode(line.trim_ascii()).ok()?).ok()))
    }

    /// What came in the clear after the command is dropped, so that nobody can slip commands in before the handshake.
    pub(super) async fn start_tls(mut self) -> io::Result<Self> {
        self.flush().await?;
        let stream = timeout(self.patience(), self.door.tls.accept(self.stream.into_inner())).await??;
        Ok(Self { has_tls: true, deadline: self.deadline, ..Self::new(stream, self.door) })
    }

    pub(super) async fn close(mut self) -> io::Result<()> {
        self.flush().await?;
        timeout(self.patience(), self.stream.shutdown()).await?
    }

    fn patience(&self) -> Duration {
        self.deadline.map_or(IDLE_TIMEOUT, |deadline| deadline.saturating_duration_since(Instant::now()))
    }

    async fn flush(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            return Ok(());
        }
        let unsent = std::mem::take(&mut self.unsent);
        timeout(self.patience(), async { self.stream.write_all(&unsent).await.and(self.stream.flush().await) }).await?
    }
}

/// The name and password in an answer of SASL PLAIN (RFC 4616). Nobody may act for another.
pub(super) fn plain(answer: &str) -> Result<(&str, &str), No> {
    match answer.split('\0').collect::<Vec<_>>()[..] {
        [acts_as, name, password] if acts_as.is_empty() || acts_as == name => Ok((name, password)),
        _ => Err(No::Never("give one name and one password".to_owned())),
    }
}

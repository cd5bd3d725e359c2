//! SMTP and POP3. The input is all that a client sends.

use std::io::Cursor;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use tokio_rustls::TlsAcceptor;
use vinelog_core::SigningKey;
use vinelog_mail::internet::{Desk, Door, No, present, serve_pop3, serve_smtp};
use vinelog_registry::mail::{Envelope, Form, Found, Letter, Listed, MessageId};
use vinelog_registry::{Id, Kind};

use crate::{Target, block_on};

const ID: MessageId = MessageId([1; 16]);

/// It has the user `ann`, and one message for her, whose body is the input.
struct FakeDesk {
    body: Vec<u8>,
    /// What it was told to send.
    sent: Mutex<Vec<Vec<u8>>>,
    has_deleted: AtomicBool,
}

struct User(Found);

pub(crate) const SMTP: Target = Target {
    name: "smtp",
    run: |input| {
        let desk = FakeDesk::with(input);
        let _ = block_on(serve_smtp(connection(input), door(), &desk));
        let sent = desk.sent.into_inner().unwrap();
        assert!(sent.iter().map(Vec::len).sum::<usize>() <= input.len());
        sent.iter().inspect(|body| drop(present(ID, &envelope(Form::Internet), body))).count() > 0
    },
    seeds: || {
        let mail = "MAIL FROM:<ann@main> SIZE=9 BODY=8BITMIME\r\nRCPT TO:<\"b b\"@main>\r\nDATA\r\nA: b\r\n\r\n..x\r\n.\r\nRSET\r\nQUIT\r\n";
        let log_ins = ["AUTH PLAIN AGFubgBzZWNyZXQ=", "AUTH LOGIN\r\nYW5u\r\nc2VjcmV0"];
        log_ins.map(|log_in| format!("EHLO me\r\nNOOP\r\n{log_in}\r\n{mail}").into()).into()
    },
};

pub(crate) const POP3: Target = Target {
    name: "pop3",
    run: |input| {
        let desk = FakeDesk::with(input);
        let _ = block_on(serve_pop3(connection(input), door(), &desk));
        desk.has_deleted.into_inner()
    },
    seeds: || {
        let fetch = "STAT\r\nLIST\r\nUIDL 1\r\nTOP 1 2\r\nRETR 1\r\nRSET\r\nDELE 1\r\nQUIT\r\n";
        let log_ins = ["USER ann\r\nPASS secret", "AUTH PLAIN AGFubgBzZWNyZXQ="];
        log_ins.map(|log_in| format!("CAPA\r\n{log_in}\r\n{fetch}").into()).into()
    },
};

impl FakeDesk {
    fn with(input: &[u8]) -> Self {
        Self { body: input.to_vec(), sent: Mutex::default(), has_deleted: AtomicBool::new(false) }
    }
}

impl Desk for FakeDesk {
    type User = User;
    type Held = ();

    async fn log_in(&self, name: &str, password: &str) -> Result<User, No> {
        let ann = User(Found { at: Id([2; 32]).of(Kind::User, Id([3; 32])), name: "ann@main".to_owned() });
        if (name, password) == ("ann", "secret") { Ok(ann) } else { Err(No::Never(name.to_owned())) }
    }

    fn hold(&self, _: usize) -> Result<(), No> {
        Ok(())
    }

    async fn check(&self, _: &User, name: &str) -> Result<(), No> {
        if name.ends_with("@main") { Ok(()) } else { Err(No::Later(name.to_owned())) }
    }

    async fn send(&self, _: &User, _: Vec<String>, body: Vec<u8>) -> Result<MessageId, No> {
        self.sent.lock().unwrap().push(body);
        Ok(ID)
    }

    async fn list(&self, _: &User, after: Option<Listed>) -> Result<Vec<Listed>, No> {
        Ok(after.is_none().then_some(Listed { time_us: 0, id: ID, presented_bytes: 1 }).into_iter().collect())
    }

    async fn load(&self, _: &User, _: MessageId) -> Result<Option<Arc<Letter>>, No> {
        let form = if self.body.len().is_multiple_of(2) { Form::Internet } else { Form::Opaque };
        Ok(Some(Arc::new(Letter { envelope: envelope(form), body: self.body.clone() })))
    }

    async fn receive(&self, _: &User, ids: &[MessageId]) -> Result<(), No> {
        self.has_deleted.fetch_or(ids == [ID], Ordering::Relaxed);
        Ok(())
    }
}

impl AsRef<Found> for User {
    fn as_ref(&self) -> &Found {
        &self.0
    }
}

fn envelope(form: Form) -> Envelope {
    let (from, server) = ("bob@main".to_owned(), "a@gv".to_owned());
    Envelope { from, to: vec!["ann@main".to_owned()], return_to: None, server, time_us: 0, form, presented_bytes: 1 }
}

fn connection(input: &[u8]) -> tokio::io::Join<Cursor<Vec<u8>>, tokio::io::Sink> {
    tokio::io::join(Cursor::new(input.to_vec()), tokio::io::sink())
}

fn door() -> Door {
    static TLS: LazyLock<TlsAcceptor> =
        LazyLock::new(|| vinelog_proto::tls::server_config(&SigningKey::from_seed(&[1; 32])).into());
    Door { host: "a".to_owned(), tls: TLS.clone(), is_local: true }
}

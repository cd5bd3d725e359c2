//! The clients that run all through a check, and write down what they are told.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use vinelog_client::{Client, Error, ErrorKind, Joining, Log, Mailbox, Message, Notice, Query, Role};

use super::history::History;
use crate::harness::User;

pub const PAUSE: Duration = Duration::from_millis(40);
/// Each name that mail is sent to, and who gets that.
const ADDRESSES: [(&str, &[&str]); 3] =
    [("reader", &["reader"]), ("auditor", &["auditor"]), ("staff", &["reader", "auditor"])];

#[derive(Clone, Default)]
pub struct Clients {
    history: Arc<Mutex<History>>,
    /// Whether a second home writes with the key of `twins`.
    pub has_twin: Arc<AtomicBool>,
    /// Whether the auditor leaves their mail on the servers.
    pub is_away: Arc<AtomicBool>,
    pub is_over: Arc<AtomicBool>,
}

impl Clients {
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// Appends numbered values, a few at a time. While it has no majority they wait in its journal.
    pub async fn write(self, user: User, log: &'static str, name: &'static str, mut rng: fastrand::Rng) {
        let (opened, mut count) = (self.open(&user, log).await, 0);
        while !self.is_over.load(Ordering::SeqCst) {
            tokio::time::sleep(PAUSE).await;
            let is_due =
                || !self.is_over.load(Ordering::SeqCst) && (name != "twin" || self.has_twin.load(Ordering::SeqCst));
            if !is_due() {
                continue;
            }
            let Some(writer) = self.allow(name, opened.writer().await) else { continue };
            'writing: while is_due() {
                let mut acks = Vec::new();
                for _ in 0..rng.usize(1..20) {
                    let value = format!("{name} {}", count + 1);
                    let Some(ack) = self.allow(name, writer.send(&value).await) else { break 'writing };
                    count += 1;
                    acks.push((ack, value));
                }
                for (ack, value) in acks {
                    self.allow(name, ack.await).into_iter().for_each(|n| self.history().acknowledge(log, n, &value));
                }
                tokio::time::sleep(PAUSE.mul_f64(rng.f64())).await;
            }
            self.allow(name, writer.close().await);
            opened.discard_set_aside().await.unwrap();
        }
        while log != "twins" && self.allow(name, opened.sync().await).is_none() {
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Reads the newest records, each time as a client that has just connected.
    pub async fn read(self, users: Vec<User>, logs: &'static [&'static str], mut rng: fastrand::Rng) {
        while !self.is_over.load(Ordering::SeqCst) {
            let (user, log) = (rng.choice(&users).unwrap(), *rng.choice(logs).unwrap());
            let newest = self.history().newest(log);
            let tail = self.allow("a reader", tail(&quiet(user), log, rng.i64(1..300)).await).unwrap_or_default();
            tail.iter().for_each(|(n, value)| self.history().see(log, *n, value));
            tail.last().into_iter().for_each(|(size, _)| self.history().check_size(log, newest, *size));
            tokio::time::sleep(PAUSE * 3).await;
        }
    }

    pub async fn follow(self, user: User, log: &'static str, name: &'static str) {
        let opened = self.open(&user, log).await;
        let mut reader = opened.read(Query::new().from(1).follow()).await.unwrap();
        let ended = loop {
            match reader.next().await {
                Ok(Some(record)) => self.history().follow(log, name, record.n, str::from_utf8(&record.data).unwrap()),
                ended => break ended,
            }
        };
        self.history().violations.push(format!("a follower ended: {name} of {log}: {ended:?}"));
    }

    /// Sends numbered messages through any server, each until it is accepted, and some once more.
    pub async fn send_mail(self, users: Vec<User>, mut rng: fastrand::Rng) {
        let clients: Vec<Client> = users.iter().map(quiet).collect();
        for body in (0..).map(|number| format!("mail {number}")).take_while(|_| !self.is_over.load(Ordering::SeqCst)) {
            let (name, recipients) = rng.choice(ADDRESSES).unwrap();
            loop {
                let sent = rng.choice(&clients).unwrap().send_mail_once("token", &[name], body.as_str()).await;
                tokio::time::sleep(PAUSE * 2).await;
                if self.allow("the sender of mail", sent).is_some() && rng.u8(..5) > 0 {
                    break;
                }
            }
            recipients.iter().for_each(|to| self.history().accept_mail(to, &body));
            self.history().sent_mail.push((name, body));
        }
    }

    pub async fn follow_mail(self, user: User) {
        let mut mailbox = quiet(&user).mailbox().follow();
        while let Some(Some(page)) = self.allow("the follower of mail", mailbox.next_page().await) {
            self.take_mail("reader", &mut mailbox, &page).await;
        }
        self.history().violations.push("a follower ended: that of mail".to_owned());
    }

    /// Fetches through any server, each time as a client that has just connected.
    pub async fn fetch_mail(self, users: Vec<User>, mut rng: fastrand::Rng) {
        loop {
            tokio::time::sleep(PAUSE * 10).await;
            let mut mailbox = quiet(rng.choice(&users).unwrap()).mailbox();
            while !self.is_away.load(Ordering::SeqCst)
                && let Some(Some(page)) = self.allow("the fetcher of mail", mailbox.next_page().await)
            {
                self.take_mail("auditor", &mut mailbox, &page).await;
            }
        }
    }

    async fn take_mail(&self, to: &'static str, mailbox: &mut Mailbox, page: &[Message]) {
        page.iter().for_each(|message| self.history().show_mail(to, &String::from_utf8_lossy(&message.body)));
        self.allow(to, mailbox.acknowledge(page).await);
    }

    /// Adds users to the group that reads the private log, removes them, and has another home look for them.
    pub async fn remove_users(self, admin: User, auditors: Vec<User>, mut rng: fastrand::Rng) {
        let client = quiet(&admin);
        for name in (0..).map(|number| format!("user {number}")).take_while(|_| !self.is_over.load(Ordering::SeqCst)) {
            let come_and_go = async {
                let invite = client.add_user(&name, Duration::from_secs(600)).await?;
                tokio::time::sleep(PAUSE * 10).await;
                quiet(&User::at(admin.home.with_file_name(&name))).join(&invite, Joining::default()).await?;
                client.add_to_group("readers", Role::Member, &[&name]).await?;
                tokio::time::sleep(PAUSE * 20).await;
                client.remove_user(&name).await
            };
            if self.allow("the administrator", come_and_go.await).is_some() {
                self.history().removed_users.push(name);
            }
            let removed = self.history().removed_users.clone();
            for name in removed.last().into_iter().chain(rng.choice(&removed)) {
                self.look_for(rng.choice(&auditors).unwrap(), name).await;
            }
            tokio::time::sleep(PAUSE * 10).await;
        }
    }

    /// An answer that is marked as stale may have a removed user.
    pub async fn look_for(&self, auditor: &User, name: &str) {
        let is_stale = Arc::new(AtomicBool::new(false));
        let marked = is_stale.clone();
        let options = auditor
            .options()
            .on_notice(move |notice| _ = marked.fetch_or(matches!(notice, Notice::Stale { .. }), Ordering::SeqCst));
        if Client::with(options).unwrap().lookup(name).await.is_ok() && !is_stale.load(Ordering::SeqCst) {
            self.history().violations.push(format!("a removed user returns: {name}"));
        }
    }

    async fn open(&self, user: &User, log: &str) -> Log {
        loop {
            if let Some(log) = self.allow("a client", quiet(user).log(log).await) {
                return log;
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// A fault may keep a client waiting or in doubt, and must do nothing worse.
    pub fn allow<T>(&self, who: &str, outcome: Result<T, Error>) -> Option<T> {
        match &outcome {
            Err(error) if matches!(error.kind(), ErrorKind::TryLater | ErrorKind::Journaled | ErrorKind::Unknown) => {
                self.history().last_errors.insert(who.to_owned(), (Instant::now(), error.to_string()));
            }
            Err(error @ Error::RolledBack { .. }) => {
                self.history().violations.push(format!("a record that was read is taken back: {who}: {error}"))
            }
            Err(error @ Error::Forked { .. }) => {
                self.history().violations.push(format!("two values at one number: {who}: {error}"))
            }
            Err(error) => self.history().violations.push(format!("a client failed: {who}: {error}")),
            Ok(_) => {}
        }
        outcome.ok()
    }
}

pub fn quiet(user: &User) -> Client {
    Client::with(user.options().on_notice(drop)).unwrap()
}

/// The last `count` records of a log.
pub async fn tail(client: &Client, log: &str, count: i64) -> Result<Vec<(u64, String)>, Error> {
    let (mut reader, mut records) = (client.log(log).await?.read(Query::new().from(-count)).await?, Vec::new());
    while let Some(record) = reader.next().await? {
        records.push((record.n, String::from_utf8(record.data.to_vec()).unwrap()));
    }
    Ok(records)
}

//! Waiting for progress, and checking all that the servers show against the history.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::clients::{quiet, tail};
use super::{Check, FOLLOWERS, LOGS, Verdict};
use crate::harness::User;

const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);
const NOTEWORTHY_WAIT: Duration = Duration::from_secs(1);
const RECENT_KEYS: u64 = 10;

impl Check {
    /// Returns whether all logs could be read.
    pub fn read_whole(&self, user: &User) -> bool {
        LOGS.iter().all(|log| {
            let newest = self.clients.history().newest(log);
            let Some(records) =
                self.clients.allow("a reader of all", self.runtime.block_on(tail(&quiet(user), log, i64::MAX)))
            else {
                return false;
            };
            let values: Vec<String> = records.into_iter().map(|(_, value)| value).collect();
            self.clients.history().check_whole(log, newest, &values, *log != "twins");
            true
        })
    }

    /// Checks the values under the last `count` keys.
    fn get_last_keys(&self, count: u64) -> Verdict {
        let (client, end) = (quiet(&self.reader), self.clients.history().slots.key_count());
        (end.saturating_sub(count)..end).try_for_each(|key| {
            self.until("a get is answered", |check| check.runtime.block_on(check.clients.get(&client, key)))
        })
    }

    /// After a fault that may have stopped the registry, checks the newest values, and waits until the registry takes changes.
    pub fn recovery(&self) -> Verdict {
        let removed = self.clients.history().removed_users.len();
        self.get_last_keys(RECENT_KEYS)?;
        self.until("a user is removed", |check| check.clients.history().removed_users.len() > removed)
    }

    /// Repeats messages with their token, which must deliver none of them again.
    pub fn send_again(&self, mail: &[(&str, String)]) {
        let client = quiet(&self.net);
        for (name, body) in mail {
            let sent = self.runtime.block_on(client.send_mail_once("token", &[*name], body.as_str()));
            self.clients.allow("the sender of old mail", sent);
        }
    }

    /// The others can make up for a server that has ended by itself, so no client need notice.
    pub fn note_ended_servers(&mut self) {
        for server in &mut self.net.servers {
            let ended = server.process.as_mut().and_then(|process| process.child.try_wait().unwrap());
            let violation = ended.map(|status| format!("a server has ended: {} with {status}", server.name));
            self.clients.history().violations.extend(violation);
        }
    }

    /// Waits until each service has done something new.
    pub fn progress(&self) -> Verdict {
        let puts = self.clients.history().slots.counts.puts;
        self.progress_without_puts()?;
        self.until("a put is accepted", |check| check.clients.history().slots.counts.puts > puts)
    }

    /// Waits until each log has acknowledged new records and its followers have them, new mail has been followed, and a get
    /// has been answered. Servers whose clocks are off refuse puts.
    pub fn progress_without_puts(&self) -> Verdict {
        let gets = self.clients.history().slots.counts.gets;
        let goals: Vec<u64> = LOGS.iter().map(|log| self.clients.history().newest(log) + 50).collect();
        let (accepted, shown) = self.clients.history().mail_counts("reader");
        self.until("mail is accepted and followed", |check| {
            let now = check.clients.history().mail_counts("reader");
            now.0 > accepted && now.1 > shown
        })?;
        self.until("appends are acknowledged and followed", |check| {
            let history = check.clients.history();
            let is_there = |(log, goal): (&&str, &u64)| {
                FOLLOWERS.iter().all(|name| history.followed(log, name).min(history.acknowledged(log)) >= *goal)
            };
            LOGS.iter().zip(&goals).all(is_there)
        })?;
        self.until("a get is answered", |check| check.clients.history().slots.counts.gets > gets)
    }

    /// Whether each log has three replicas that answer, and each registry three voters or more.
    pub fn is_whole(&self) -> bool {
        let has_three = |log: &&str| {
            let replicas =
                self.runtime.block_on(async { quiet(&self.net).log(log).await?.replicas().await }).unwrap_or_default();
            replicas.len() == 3 && replicas.iter().all(|replica| replica.counts && replica.size.is_some())
        };
        let has_voters =
            |registry: &&str| [3, 5].contains(&self.net.holding(registry).matches(char::is_uppercase).count());
        LOGS.iter().all(has_three) && ["gv", "main"].iter().all(has_voters)
    }

    pub fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) -> Verdict {
        let started = Instant::now();
        loop {
            let is_done = holds(self);
            let mut history = self.clients.history();
            if !is_done && started.elapsed() > PROGRESS_TIMEOUT {
                let state = |log: &&str| {
                    let followed = FOLLOWERS.map(|name| history.followed(log, name));
                    format!("{log} {} {followed:?}", history.acknowledged(log))
                };
                for (who, (at, error)) in &history.last_errors {
                    eprintln!("    {who}, {:.1?} ago: {error}", at.elapsed());
                }
                let state: Vec<String> = LOGS.iter().map(state).collect();
                let mail = history.mail_counts("reader");
                history.violations.push(format!(
                    "progress does not resume: still waiting until {what}; acknowledged and followed: {state:?}; mail: {mail:?}"
                ));
            }
            if !history.violations.is_empty() {
                return Err(history.violations.iter().take(10).cloned().collect());
            }
            if is_done {
                if started.elapsed() > NOTEWORTHY_WAIT {
                    eprintln!("    {:.1?} until {what}", started.elapsed());
                }
                return Ok(());
            }
            drop(history);
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Stops the clients, and checks what every server then shows.
    pub fn finish(&mut self) -> Verdict {
        self.clients.is_over.store(true, Ordering::SeqCst);
        self.until("the writers have sent all", |check| check.writers.iter().all(JoinHandle::is_finished))?;
        self.writers.drain(..).for_each(|writer| self.runtime.block_on(writer).unwrap());
        self.until("all replicas are full", |check| {
            LOGS.iter().all(|log| check.net.whole_on(log).is_some_and(|servers| servers.len() == 3))
        })?;
        let removed = self.clients.history().removed_users.clone();
        for user in self.net.servers.iter().map(|server| self.reader.through(&server.address)) {
            self.until("every server shows all", |check| check.read_whole(&user))?;
            removed.iter().for_each(|name| self.runtime.block_on(self.clients.look_for(&user, name)));
        }
        self.until("the followers have all", |check| {
            let history = check.clients.history();
            LOGS.iter().all(|log| FOLLOWERS.iter().all(|name| history.followed(log, name) == history.newest(log)))
        })?;
        self.send_again(&self.mail_to_repeat);
        self.clients.is_away.store(false, Ordering::SeqCst);
        self.until("no mail is left in a queue or an inbox", |check| {
            check.net.mail_on().is_some_and(|servers| servers.is_empty())
        })?;
        self.clients.history().check_all_mail();
        self.get_last_keys(u64::MAX)?;
        self.until("all is checked", |_| true)
    }

    pub fn print_counts(&self) {
        let history = self.clients.history();
        eprintln!("faults: {:?}", self.inflicted);
        eprintln!("values: {:?}", history.slots.counts);
        eprintln!(
            "checked {:?} records, {:?} messages and {} removals of users",
            LOGS.iter().map(|log| history.newest(log)).collect::<Vec<_>>(),
            ["reader", "auditor"].map(|to| history.mail_counts(to).1),
            history.removed_users.len()
        );
    }
}

//! The fault checker: writers, readers, followers and mail run while servers fail in every way, in an order drawn from a seed.
//!
//! The seed fixes the faults and the clients' choices. Timing is real, so a failure may take a few runs to come again.

mod clients;
mod history;

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::fleet::Fleet;
use super::lan::Lan;
use crate::harness::{User, copy};
use crate::liar::{Liar, Passing};
use clients::{Clients, quiet, tail};

const LOGS: &[&str] = &["private", "public", "twins"];
const FOLLOWERS: [&str; 2] = ["the direct follower", "the routed follower"];
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    KillAll,
    Pause,
    CutOne,
    CutAll,
    /// It is cut off first, so that all that it alone has is lost.
    Wipe,
    FlipBits,
    Lie,
    Twins,
    Replace,
    MoveMain,
}

const FAULTS: [Fault; 11] = {
    use Fault::*;
    [Kill, KillAll, Pause, CutOne, CutAll, Wipe, FlipBits, Lie, Twins, Replace, MoveMain]
};

/// The last server is a router.
struct Check {
    runtime: Runtime,
    net: Fleet,
    storing: usize,
    clients: Clients,
    writers: Vec<JoinHandle<()>>,
    reader: User,
    rng: fastrand::Rng,
}

/// The run stops at the first violation.
type Verdict = Result<(), Vec<String>>;

impl Check {
    fn start(seed: u64, storing: usize, env: &[(&'static str, &'static str)]) -> Option<Self> {
        let mut net = Fleet::new(Some(Lan::new(storing + 1)?), &["--gone-after", "12s"]);
        net.env = env.to_vec();
        let mut net = net.grown_to(storing);
        net.add(&["--router"]);
        let (reader, auditor) = (net.member("reader"), net.member("auditor"));
        for args in [
            "create private",
            "create public --public",
            "create twins --public",
            "group create readers",
            "group add readers reader",
            "share private readers",
            "group create staff",
            "group add staff reader auditor",
        ] {
            net.ok(&args.split(' ').collect::<Vec<_>>());
        }
        copy(&net.home, net.path("twin"));
        let each = |user: &User| net.servers.iter().map(|server| user.through(&server.address)).collect::<Vec<_>>();
        let doors = net.servers.iter().rev().map(|server| server.address.as_str()).collect::<Vec<_>>();
        let (runtime, clients, mut rng) = (Runtime::new().unwrap(), Clients::default(), fastrand::Rng::with_seed(seed));
        let writers = [
            (net.admin.clone(), "private", "direct"),
            (net.admin.through(&doors.join(",")), "public", "routed"),
            (net.admin.clone(), "twins", "original"),
            (User::at(net.path("twin")).through(&doors[1..].join(",")), "twins", "twin"),
        ];
        let writers =
            writers.map(|(user, log, name)| runtime.spawn(clients.clone().write(user, log, name, rng.fork())));
        for log in LOGS {
            runtime.spawn(clients.clone().follow(reader.clone(), log, FOLLOWERS[0]));
            runtime.spawn(clients.clone().follow(reader.through(doors[0]), log, FOLLOWERS[1]));
        }
        (0..2).for_each(|_| drop(runtime.spawn(clients.clone().read(each(&reader), LOGS, rng.fork()))));
        runtime.spawn(clients.clone().remove_users(net.admin.clone(), each(&auditor), rng.fork()));
        runtime.spawn(clients.clone().follow_mail(reader.clone()));
        runtime.spawn(clients.clone().fetch_mail(each(&auditor), rng.fork()));
        let writers = writers
            .into_iter()
            .chain([runtime.spawn(clients.clone().send_mail(each(&net.admin), rng.fork()))])
            .collect();
        Some(Self { runtime, net, storing, clients, writers, reader, rng })
    }

    fn inflict(&mut self, fault: Fault, victim: usize) -> Verdict {
        eprintln!("{} {fault:?} of server {victim}", jiff::Timestamp::now());
        let name = self.net.servers[victim].name.clone();
        self.clients.is_away.store(self.rng.u8(..3) > 0, Ordering::SeqCst);
        match fault {
            Fault::Kill => {
                self.net.kill(victim);
                self.progress()?;
                self.net.restart(victim);
            }
            Fault::KillAll => {
                (0..=self.storing).for_each(|at| self.net.kill(at));
                (0..=self.storing).for_each(|at| self.net.restart((at + victim) % (self.storing + 1)));
            }
            Fault::Pause => {
                self.net.signal(victim, Signal::STOP);
                self.progress()?;
                self.net.signal(victim, Signal::CONT);
            }
            Fault::CutOne => {
                self.lan().part(|host| usize::from(host == victim));
                self.progress()?;
                self.lan().heal();
            }
            Fault::CutAll => {
                self.lan().part(|host| host);
                self.linger();
                self.lan().heal();
            }
            Fault::Wipe => {
                self.until("all is whole before a wipe", Self::is_whole)?;
                self.lan().part(|host| usize::from(host == victim));
                self.linger();
                self.net.wipe(victim);
                self.lan().heal();
                self.progress()?;
                self.net.rejoin(victim, &[]);
                self.until("the wiped server is made up for", Self::is_whole)?;
            }
            Fault::FlipBits => self.flip_bits(victim),
            Fault::Lie => self.lie(victim),
            Fault::Twins => {
                self.clients.has_twin.store(true, Ordering::SeqCst);
                self.linger();
                self.lan().part(|host| usize::from(host == victim));
                self.linger();
                self.lan().heal();
                self.linger();
                self.clients.has_twin.store(false, Ordering::SeqCst);
            }
            Fault::Replace => {
                self.net.patiently(&["server", "remove", &name]);
                self.progress()?;
                self.net.wipe(victim);
                self.net.rejoin(victim, &[]);
            }
            Fault::MoveMain => {
                let holds = self.net.patiently(&["group", "members", "main@gv"]).contains(&format!("{name}@gv"));
                self.net.run(&[
                    "group",
                    "add",
                    "main@gv",
                    &format!("{}@gv", self.net.servers[(victim + 1) % self.storing].name),
                ]);
                self.net.run(&["group", if holds { "remove" } else { "add" }, "main@gv", &format!("{name}@gv")]);
                self.progress()?;
                self.net.patiently(&["group", "add", "main@gv", &format!("{name}@gv")]);
                self.until("main has three voters again", Self::is_whole)?;
            }
        }
        self.progress()
    }

    /// The start of a segment is synced, so this is damage and no torn tail.
    fn flip_bits(&mut self, victim: usize) {
        for segment in self.net.segments(victim) {
            let Ok(file) = std::fs::File::options().read(true).write(true).open(segment) else { continue };
            for _ in 0..5 {
                let (offset, mut byte) = (self.rng.u64(..=file.metadata().unwrap().len() / 3), [0]);
                file.read_at(&mut byte, offset).unwrap();
                file.write_all_at(&[byte[0] ^ 1 << self.rng.u8(..8)], offset).unwrap();
            }
        }
        self.read_whole(&self.reader.through(&self.net.servers[victim].address));
    }

    fn lie(&mut self, victim: usize) {
        let (server, mut rng) = (&self.net.servers[victim], self.rng.fork());
        let liar = Liar::posing_as(&self.reader, &server.address, &server.data);
        let user = liar.lie(move |passing| match passing {
            Passing::Head(head) if rng.u8(..4) == 0 => head.checkpoint.as_mut().unwrap().size /= 2,
            Passing::Chunk(_, chunk) if rng.bool() => {
                let mut records = chunk.records.to_vec();
                *records.last_mut().unwrap() ^= 1;
                chunk.records = records.into();
            }
            _ => {}
        });
        (0..3).for_each(|_| _ = self.read_whole(user));
    }

    /// Returns whether all logs could be read.
    fn read_whole(&self, user: &User) -> bool {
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

    /// Waits until each log has acknowledged new records and its followers have them, and new mail has been followed.
    fn progress(&self) -> Verdict {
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
        })
    }

    /// Whether each log has three replicas that answer, and each registry three voters or more.
    fn is_whole(&self) -> bool {
        let has_three = |log: &&str| {
            let replicas =
                self.runtime.block_on(async { quiet(&self.net).log(log).await?.replicas().await }).unwrap_or_default();
            replicas.len() == 3 && replicas.iter().all(|replica| replica.counts && replica.size.is_some())
        };
        let has_voters =
            |registry: &&str| [3, 5].contains(&self.net.holding(registry).matches(char::is_uppercase).count());
        LOGS.iter().all(has_three) && ["gv", "main"].iter().all(has_voters)
    }

    fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) -> Verdict {
        let started = Instant::now();
        loop {
            let is_done = holds(self);
            let mut history = self.clients.history();
            if !is_done && started.elapsed() > PROGRESS_TIMEOUT {
                let state = |log: &&str| {
                    (*log).to_owned()
                        + &format!(
                            " {} {:?}",
                            history.acknowledged(log),
                            FOLLOWERS.map(|name| history.followed(log, name))
                        )
                };
                let state: Vec<String> = LOGS.iter().map(state).collect();
                history.violations.push(format!(
                    "progress does not resume: still waiting until {what}; acknowledged and followed: {state:?}"
                ));
            }
            if !history.violations.is_empty() {
                return Err(history.violations.iter().take(10).cloned().collect());
            }
            if is_done {
                return Ok(());
            }
            drop(history);
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn linger(&mut self) {
        std::thread::sleep(Duration::from_millis(self.rng.u64(1500..4000)));
    }

    fn lan(&self) -> &Lan {
        self.net.lan.as_ref().unwrap()
    }

    /// Stops the clients, and checks what every server then shows.
    fn finish(&mut self) -> Verdict {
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
        self.clients.is_away.store(false, Ordering::SeqCst);
        self.until("no mail is left in a queue or an inbox", |check| {
            check.net.mail_on().is_some_and(|servers| servers.is_empty())
        })?;
        self.clients.history().check_all_mail();
        self.until("all is checked", |_| true)?;
        let history = self.clients.history();
        eprintln!(
            "checked {:?} records, {:?} messages and {} removals",
            LOGS.iter().map(|log| history.newest(log)).collect::<Vec<_>>(),
            ["reader", "auditor"].map(|to| history.mail_counts(to).1),
            removed.len()
        );
        Ok(())
    }
}

/// Each fault comes once. `VINELOG_CHECK_MINUTES` makes it go on, and `VINELOG_CHECK_SEED` picks another order.
#[test]
fn nothing_is_lost_repeated_or_taken_back_whatever_fails() {
    let number = |name| std::env::var(name).map_or(0, |text| text.parse::<u64>().expect("a whole number"));
    let (seed, until) =
        (number("VINELOG_CHECK_SEED"), Instant::now() + Duration::from_secs(60 * number("VINELOG_CHECK_MINUTES")));
    let Some(mut check) = Check::start(seed, 4, &[]) else { return };
    let mut run = || loop {
        let mut faults = FAULTS;
        check.rng.shuffle(&mut faults);
        for fault in faults {
            let victim = check.rng.usize(..check.storing);
            check.inflict(fault, victim)?;
        }
        if Instant::now() >= until {
            return check.finish();
        }
    };
    assert_eq!(run(), Ok(()), "seed {seed}");
}

/// Only a debug build has the switch that makes one replica a majority.
#[cfg(debug_assertions)]
#[test]
fn the_checker_fails_when_one_replica_counts_as_a_majority() {
    let Some(mut check) = Check::start(0, 3, &[("VINELOG_TEST_BREAK_QUORUM", "1")]) else { return };
    assert!(check.progress().and_then(|()| check.inflict(Fault::Wipe, 0)).and_then(|()| check.finish()).is_err());
    let history = check.clients.history();
    let losses = ["an acknowledged record is lost", "a record that was read is taken back", "two values at one number"];
    assert!(losses.iter().any(|loss| history.kinds().contains(loss)), "{:?}", history.violations);
}

//! The fault checker: clients use logs, the registry, mail and values while servers fail in every way, in an order drawn from a seed.
//!
//! The seed fixes the faults and the clients' choices. Timing is real, so a failure may take a few runs to come again.

mod clients;
mod faults;
mod history;
mod judge;
mod slots;
mod values;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::clock::Clock;
use super::disk::Disk;
use super::fleet::Fleet;
use super::lan::Lan;
use crate::harness::{User, copy};
use clients::Clients;
use faults::{FAULTS, Fault};

const LOGS: &[&str] = &["private", "public", "twins"];
const FOLLOWERS: [&str; 2] = ["the direct follower", "the routed follower"];

/// The last server is a router.
struct Check {
    runtime: Runtime,
    net: Fleet,
    storing: usize,
    clients: Clients,
    writers: Vec<JoinHandle<()>>,
    reader: User,
    rng: fastrand::Rng,
    /// What was sent while the clocks were off. It is sent again after the next fault, when a wrongly dated receipt has lapsed.
    mail_to_repeat: Vec<(&'static str, String)>,
    /// How often each fault has come.
    inflicted: BTreeMap<Fault, u32>,
}

/// The run stops at the first violation.
type Verdict = Result<(), Vec<String>>;

impl Check {
    fn start(seed: u64, storing: usize, env: &[(&'static str, &'static str)]) -> Option<Self> {
        let mut net = Fleet::new(Some(Lan::new(storing + 1)?), &["--gone-after", "12s"]);
        net.env = env.to_vec();
        net.disks = (0..=storing).map(|_| Disk::new()).collect::<Option<_>>()?;
        net.clocks = (0..=storing).map(|_| Clock::new()).collect::<Option<_>>()?;
        let mut net = net.grown_to(storing);
        net.add(&["--router"]);
        let (reader, auditor) = (net.member("reader"), net.member("auditor"));
        for args in [
            "create private",
            "create public --public --keep 30d",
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
        runtime.spawn(clients.clone().get_values(each(&reader), rng.fork()));
        let mut writers = Vec::from(writers);
        writers.push(runtime.spawn(clients.clone().send_mail(each(&net.admin), rng.fork())));
        for putter in 0..values::PUTTERS {
            writers.push(runtime.spawn(clients.clone().change_values(each(&net.admin), putter, rng.fork())));
        }
        Some(Self {
            runtime,
            net,
            storing,
            clients,
            writers,
            reader,
            rng,
            mail_to_repeat: Vec::new(),
            inflicted: BTreeMap::new(),
        })
    }
}

/// Each fault comes once. `VINELOG_CHECK_MINUTES` makes it go on, `VINELOG_CHECK_SEED` picks another order, and
/// `VINELOG_CHECK_FAULTS` names the only ones to come.
#[test]
fn nothing_is_lost_repeated_or_taken_back_whatever_fails() {
    let number = |name| std::env::var(name).map_or(0, |text| text.parse::<u64>().expect("a whole number"));
    let (seed, until) =
        (number("VINELOG_CHECK_SEED"), Instant::now() + Duration::from_secs(60 * number("VINELOG_CHECK_MINUTES")));
    let Some(mut check) = Check::start(seed, 4, &[]) else { return };
    let is_wanted = |fault: &Fault| {
        std::env::var("VINELOG_CHECK_FAULTS")
            .map_or(true, |names| names.split(',').any(|name| name == format!("{fault:?}")))
    };
    let mut faults: Vec<Fault> = FAULTS.iter().copied().filter(is_wanted).collect();
    assert!(!faults.is_empty(), "the faults are {FAULTS:?}");
    let mut run = || loop {
        check.rng.shuffle(&mut faults);
        for &fault in &faults {
            let victim = check.rng.usize(..check.storing);
            check.inflict(fault, victim)?;
        }
        if Instant::now() >= until {
            return check.finish();
        }
    };
    let verdict = run();
    check.print_counts();
    assert_eq!(verdict, Ok(()), "seed {seed}");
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

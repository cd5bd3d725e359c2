//! Many processes, and many threads, on one home.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use tokio::task::JoinSet;
use vinelog_client::{NewLog, Options, Query};

use crate::harness::{Net, numbers};
use crate::liar::{Liar, Passing};

#[test]
fn processes_take_turns_at_one_log() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let writers: Vec<_> = (0..4).map(|_| net.spawn(&["append", "a"])).collect();
    for round in 0..10 {
        for (side, writer) in (1..).zip(&writers) {
            let start = side * 10_000 + round * 100;
            writer.write(&numbers(start..=start + 99));
        }
        net.ok(&["append", "a", "0"]);
        net.ok(&["verify", "a"]);
    }
    writers.into_iter().for_each(|writer| assert_eq!(writer.wait().expect(0).err, ""));
    let log: Vec<u64> = net.ok(&["read", "a"]).lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(log.len(), 4010);
    for side in 1..=4 {
        assert!(log.iter().copied().filter(|n| n / 10_000 == side).eq(side * 10_000..side * 10_000 + 1000));
    }
}

#[test]
fn two_imports_of_one_file_at_once_add_it_once() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let file = net.file("rows.csv", format!("v\n{}", numbers(1..=5000)));
    let imports = [(); 2].map(|()| net.spawn(&["import", "a", &file]));
    imports.into_iter().for_each(|import| drop(import.wait().expect(0)));
    assert_eq!(net.size("a"), 5000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn threads_that_share_a_client_raise_no_false_alarm() {
    let net = Net::start();
    let options = Options::new(vinelog_client::Home::at(&net.home)).on_notice(|notice| panic!("{notice}"));
    let log = vinelog_client::Client::with(options).unwrap().create("a", NewLog::default()).await.unwrap();
    let shared = Arc::new(log.writer().await.unwrap());
    let mut tasks = JoinSet::new();
    for task in 0..12 {
        let (log, writer) =
            (log.clone(), if task < 2 { Arc::new(log.writer().await.unwrap()) } else { shared.clone() });
        tasks.spawn(async move {
            let mut follower = log.read(Query::new().from(1).follow()).await.unwrap();
            let mut numbers = Vec::new();
            for round in 1..=25 {
                let data = format!("{task}-{round}");
                let n = writer.append(&data).await.unwrap();
                assert_eq!(log.get(n as i64).await.unwrap().data, data);
                assert!(log.get(-1).await.unwrap().n >= n && log.info().await.unwrap().size >= n);
                assert_eq!(follower.next().await.unwrap().unwrap().n, round);
                numbers.push(n);
            }
            numbers
        });
    }
    assert_eq!(tasks.join_all().await.concat().into_iter().collect::<HashSet<_>>(), (1..=300).collect());
}

/// It asked for a proof of each head that was on its way, so over a slow link it fell further and further behind.
#[test]
fn a_follower_that_is_behind_its_home_catches_up_in_one_step() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    net.fill("a", 1..=1);
    let (liar, proofs) = (Liar::before(&net), Arc::new(AtomicU32::new(0)));
    let counted = proofs.clone();
    let slow = liar.lie(move |passing| {
        if matches!(passing, Passing::ConsistencyRequest) {
            counted.fetch_add(1, Ordering::SeqCst);
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    let follower = slow.spawn(&["read", "a", "--follow", "--from", "1"]);
    follower.expect_numbers(1..=1);
    follower.signal(Signal::STOP);
    (2..=40).for_each(|n| net.fill("a", n..=n));
    follower.signal(Signal::CONT);
    follower.expect_numbers(2..=40);
    assert!((1..20).contains(&proofs.load(Ordering::SeqCst)), "{proofs:?}");
}

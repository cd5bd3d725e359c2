//! Writing while there is no server.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use vinelog_client::{Error, NewLog};

use crate::harness::{Net, PATIENCE, eventually, numbers, wide_numbers};

#[test]
fn records_wait_in_the_journal_and_are_sent_in_order_once() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    net.ok(&["create", "b"]);
    net.fill("a", 1..=2);
    net.stop();
    net.pipe(&["append", "a"], numbers(3..=9000)).expect(7).saying("8998 records of a@main saved in the journal");
    net.fails(&["append", "a", "9001"], 7, "do not append again");
    net.fails(&["append", "b", "1"], 7, "1 record of b@main");
    net.fails(&["sync"], 7, "cannot reach");
    for args in [&["append", "unknown", "x"][..], &["create", "c"], &["read", "a"], &["delete", "a", "--yes"]] {
        net.fails(args, 6, "cannot reach");
    }
    assert!(net.ok(&["status"]).contains("a@main: 8999 records waiting"));

    net.restart();
    assert_eq!(net.ok(&["append", "a", "9002"]), "9002\n");
    assert_eq!(net.ok(&["sync"]), "b@main: 1 record sent\n");
    assert_eq!(net.json(&["status"])[0]["backlog"], json!([]));
    assert_eq!(net.ok(&["read", "a"]), numbers(1..=9002));
}

#[test]
fn a_running_writer_drains_by_itself_when_the_server_returns() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    let writer = net.spawn(&["append", "a"]);
    writer.write("1\n");
    eventually("the first record is stored", || net.size("a") == 1);
    net.kill();
    writer.write("2\n3\n");
    writer.wait_for_message("trying again");
    assert_eq!(net.json(&["status"])[0]["backlog"][0]["waiting"], 2);
    net.restart();
    writer.wait_for_message("connected to a server again");
    writer.wait().expect(0);
    assert_eq!(net.ok(&["read", "a"]), numbers(1..=3));
}

#[test]
fn a_server_that_hangs_counts_as_gone() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let writer = net.spawn(&["append", "a", "--json"]);
    writer.write("1\n");
    writer.line();
    net.server().signal(Signal::STOP);
    writer.write("2\n");
    writer.wait().expect(7);
    net.server().signal(Signal::CONT);
    net.ok(&["append", "a", "3"]);
    assert_eq!(net.ok(&["read", "a"]), numbers(1..=3));
}

#[test]
fn a_full_journal_refuses_and_still_drains() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    net.stop();
    let user = net.with("VINELOG_JOURNAL_LIMIT", "100kB");
    let ended = user.pipe(&["append", "a"], wide_numbers(1..=500, 1000)).expect(1).saying("is full");
    let kept = user.json(&["status"])[0]["backlog"][0]["waiting"].as_u64().unwrap();
    assert!((90..100).contains(&kept));
    ended.saying(&format!("the first {kept} records are on the server or in the journal"));
    user.fails(&["append", "a", &"x".repeat(1000)], 6, "VINELOG_JOURNAL_LIMIT");

    net.restart();
    user.pipe(&["append", "a"], wide_numbers(kept + 1..=500, 1000)).expect(0);
    assert_eq!(net.ok(&["read", "a"]), wide_numbers(1..=500, 1000));
}

#[test]
fn the_backlog_of_a_deleted_log_is_dropped_only_when_asked() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    let other = net.copy_of_home("other");
    net.stop();
    net.run(&["append", "a", "1"]).expect(7);
    net.restart();
    other.ok(&["delete", "a", "--yes"]);
    net.fails(&["sync"], 4, "sync --discard");
    assert_eq!(net.ok(&["sync", "--discard"]), "a@main: 0 records sent, 1 discarded\n");
    assert_eq!(net.json(&["status"])[0]["backlog"], json!([]));
}

/// The dialling of a writer on the test's own thread goes on only when the test awaits, so others can come between.
#[tokio::test]
async fn a_writer_learns_what_another_process_did_with_its_records() {
    let mut net = Net::start();
    let log = net.client().create("a", NewLog::default()).await.unwrap();
    let copy = net.copy_of_home("copy");
    let writer = log.writer().await.unwrap();
    let lock = std::fs::File::open(net.home.join(format!("logs/{}/journal/lock", log.id()))).unwrap();
    let settle = async || {
        while lock.try_lock().is_err() || lock.unlock().is_err() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };

    net.stop();
    assert!(matches!(writer.append("1").await, Err(Error::Journaled { .. })));
    settle().await;
    let mut flush = Box::pin(writer.flush());
    assert!(futures::FutureExt::now_or_never(&mut flush).is_none());
    net.restart();
    net.ok(&["sync"]);
    tokio::time::timeout(PATIENCE, flush).await.unwrap().unwrap();

    copy.ok(&["append", "a", "2"]);
    net.stop();
    assert!(matches!(writer.append("3").await, Err(Error::Journaled { .. })));
    settle().await;
    net.restart();
    net.run(&["sync"]).expect(8);
    assert!(matches!(writer.append("4").await, Err(Error::SetAside { count: 2, .. })));
    net.ok(&["sync", "--resend"]);
    assert_eq!(net.ok(&["read", "a"]), numbers(1..=4));
}

#[tokio::test]
async fn a_record_that_meets_a_rollback_is_said_to_be_in_the_journal() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    net.back_up_data("backup");
    let writer = net.client().log("a").await.unwrap().writer().await.unwrap();
    writer.append("lost").await.unwrap();
    net.restore_data("backup");
    let ack = writer.send("kept").await.unwrap();
    let is_kept = matches!(ack.await, Err(Error::Journaled { .. }));
    assert!(matches!(writer.close().await, Err(Error::RolledBack { .. })));
    net.ok(&["trust", "a"]);
    net.ok(&["sync"]);
    assert_eq!(net.ok(&["read", "a"]), if is_kept { "kept\n" } else { "" });
}

#[tokio::test]
async fn an_audit_that_reconnects_to_a_longer_log_finds_no_fault() {
    let mut net = Net::start();
    net.ok(&["create", "a", "--public"]);
    net.pipe(&["append", "a"], wide_numbers(1..=300, 50_000)).expect(0);
    let (log, mut once) = (net.client().log("a").await.unwrap(), Some(()));
    let interrupt = |_, _| {
        if once.take().is_some() {
            net.restart();
            net.ok(&["append", "a", "later"]);
        }
    };
    assert_eq!(log.verify(interrupt).await.unwrap().verified, 300);
}

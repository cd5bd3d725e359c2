//! `kill -9`, of the server and of the writer. Power cuts are tested on a simulated disk, in the store and the journal.

use std::time::Duration;

use crate::harness::{Net, eventually, numbers};

#[test]
fn writer_and_followers_ride_out_a_server_that_keeps_dying() {
    let (mut net, mut rng) = (Net::start(), fastrand::Rng::with_seed(1));
    net.ok(&["create", "a"]);
    let followers = ["a", "a*"].map(|source| net.spawn(&["read", source, "--follow", "--from", "1"]));
    let writer = net.spawn(&["append", "a"]);
    for round in 0..8 {
        writer.write(&numbers(round * 2000 + 1..=round * 2000 + 1));
        followers.iter().for_each(|follower| {
            follower.expect_numbers((round * 2000).saturating_sub(1998).max(1)..=round * 2000 + 1)
        });
        writer.write(&numbers(round * 2000 + 2..=round * 2000 + 2000));
        std::thread::sleep(Duration::from_millis(rng.u64(..60)));
        net.restart();
    }
    writer.wait().expect(0);
    for follower in followers {
        follower.expect_numbers(14_002..=16_000);
        assert_eq!(follower.terminate().expect(0).out, "");
    }
    assert_eq!(net.ok(&["verify", "a"]), "a@main: 16000 records verified\n");
    net.stop();
    net.ok(&["fsck", "--data", net.data.to_str().unwrap()]);
}

#[test]
fn a_killed_writer_keeps_what_was_acknowledged_and_never_forks() {
    let (net, mut rng) = (Net::start(), fastrand::Rng::with_seed(2));
    net.ok(&["create", "a"]);
    let mut size = 0;
    for _ in 0..8 {
        let writer = net.spawn(&["append", "a", "--json"]);
        writer.write(&numbers(size + 1..=size + 9000));
        let acknowledged = rng.u64(1..3000);
        (0..acknowledged).for_each(|_| drop(writer.line()));
        drop(writer);
        assert_eq!(net.run(&["sync"]).expect(0).err, "");
        assert!(net.size("a") >= size + acknowledged);
        size = net.size("a");
    }
    assert_eq!(net.ok(&["read", "a"]), numbers(1..=size));
}

#[test]
fn a_killed_import_goes_on_where_it_stopped() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let rows: String = (1..=6000).map(|n| format!("2024-01-01T00:00:00Z,{},{}\n", n / 3, "x".repeat(500))).collect();
    let file = net.file("rows.csv", format!("time,v,pad\n{rows}"));
    // A small journal makes the import wait for the server, so that it is caught midway.
    let import = net.with("VINELOG_JOURNAL_LIMIT", "4kB").spawn(&["import", "a", &file]);
    eventually("the import has begun", || net.size("a") > 0);
    drop(import);
    let report = &net.json(&["import", "a", &file])[0];
    assert!(report["skipped"] != 0 && report["imported"] != 0, "{report}");
    let log = net.ok(&["read", "a"]);
    assert_eq!(log.lines().count(), 6000);
    assert!((1..).zip(log.lines()).all(|(n, row)| row.contains(&format!(r#""v":{},"#, n / 3))));
}

//! Reading and following.

use std::io::Read;

use jiff::Timestamp;
use serde_json::json;
use vinelog_client::{NewLog, Query};

use crate::harness::{Net, Running, User, eventually, files, numbers};

/// Starts a follower, and returns once its start is fixed, which is when its new cursor is saved.
fn follow(user: &User, args: &[&str]) -> Running {
    let saved =
        || files(&user.home.join("cursors")).iter().filter(|file| file.file_name().unwrap().len() == 64).count();
    let (before, cursor) = (saved(), fastrand::u64(..).to_string());
    let follower = user.spawn(&[&["read", "--follow", "--cursor", &cursor], args].concat());
    eventually("the follower has started", || saved() > before);
    follower
}

#[test]
fn the_read_table_holds() {
    let table = [
        ("--from 1 --count 10", Some(1..=10), 1..=10, true),
        ("--from -10 --count 10", Some(11..=20), 11..=20, true),
        ("--from -10 --count 20", Some(11..=20), 11..=30, true),
        ("--from -30 --count 30", Some(1..=20), 1..=30, true),
        ("--from 1", Some(1..=20), 1..=45, false),
        ("", Some(1..=20), 21..=45, false),
        ("--from 30 --count 10", None, 30..=39, true),
        ("--from -1", Some(20..=20), 20..=45, false),
    ];
    let net = Net::start();
    net.ok(&["create", "a"]);
    net.fill("a", 1..=20);
    let mut followers = Vec::new();
    for (options, read, followed, ends) in table {
        let args: Vec<&str> = std::iter::once("a").chain(options.split_whitespace()).collect();
        let ended = net.run(&[&["read"], &args[..]].concat());
        assert_eq!(
            ended.expect(if read.is_some() { 0 } else { 4 }).out,
            read.map(numbers).unwrap_or_default(),
            "{options}"
        );
        followers.push((follow(&net, &args), followed, ends));
    }
    net.fill("a", 21..=45);
    for (mut follower, followed, ends) in followers {
        follower.expect_numbers(followed);
        assert!(ends || follower.child.try_wait().unwrap().is_none());
        assert_eq!(if ends { follower.wait() } else { follower.terminate() }.expect(0).out, "");
    }
}

#[test]
fn records_are_opaque_bytes() {
    let net = Net::start();
    let id = net.ok(&["create", "Raum 1/Température"]);
    let binary = net.file("binary", b"\xff\x00\n");
    assert_eq!(net.ok(&["append", "raum 1/TEMPÉRATURE@MAIN", "-5.5", "", "--file", &binary]), "3\n");
    net.pipe(&["append", id.trim()], "crlf\r\n\nlast").expect(0);
    assert_eq!(net.run(&["read", id.trim()]).expect(0).bytes, b"-5.5\n\n\xff\x00\n\ncrlf\n\nlast\n");

    let records = net.json(&["read", id.trim()]);
    let time = records[2]["time"].as_str().unwrap();
    assert!(Timestamp::now().duration_since(time.parse().unwrap()).abs().as_mins() < 10);
    assert_eq!(records[2], json!({"log": "Raum 1/Température@main", "n": 3, "time": time, "data_base64": "/wAK"}));
    assert_eq!(records[0]["data"], "-5.5");
    assert!(
        net.ok(&["read", id.trim(), "--csv"]).starts_with("log,n,time,data,data_base64\nRaum 1/Température@main,1,")
    );
}

#[test]
fn an_empty_log_reads_as_nothing_and_a_missing_one_fails() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    assert_eq!(net.ok(&["read", "a"]) + &net.ok(&["read", "a", "--from", "-1"]), "");
    assert_eq!(net.ok(&["read", "a", "--csv"]), "log,n,time,data,data_base64\n");
    net.fails(&["read", "a", "--from", "1"], 4, "has no record 1");
    net.fails(&["read", "a", "--from", "0"], 2, "there is no record 0");
    net.fails(&["read", "b"], 4, "there is no log b");
    net.fails(&["read", "b*"], 4, "no log matches");
    net.fails(&["append", &"0".repeat(64), "x"], 4, "there is no log");
}

#[tokio::test]
async fn a_time_range_is_what_a_full_scan_gives_however_the_clock_went() {
    let net = Net::start();
    let (client, at) = (net.client(), |second: i64| Timestamp::from_second(second).unwrap());
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let log = client.create(&seed.to_string(), NewLog::default()).await.unwrap();
        let (writer, mut times, mut clock) = (log.writer().await.unwrap(), Vec::new(), 0);
        for _ in 0..2500 {
            clock += if rng.u64(..2000) < seed * seed { rng.i64(-900..300) } else { rng.i64(0..3) };
            times.push(clock);
            let ack = writer.send_at(at(clock), "").await.unwrap();
            if rng.u8(..) < 3 {
                ack.await.unwrap();
            }
        }
        writer.close().await.unwrap();
        for _ in 0..25 {
            let since = rng.choice(&times).unwrap() + rng.i64(-3..3);
            let (until, from) = (since + rng.i64(0..200), if rng.bool() { 1 } else { rng.i64(1..2500) });
            let mut reader = log.read(Query::new().from(from).since(at(since)).until(at(until))).await.unwrap();
            for (n, _) in (1..).zip(&times).filter(|(n, time)| *n >= from && (since..until).contains(time)) {
                assert_eq!(reader.next().await.unwrap().unwrap().n, n as u64, "seed {seed}");
            }
            assert!(reader.next().await.unwrap().is_none(), "seed {seed}");
        }
        assert_eq!(log.verify(|_, _| {}).await.unwrap().verified, 2500);
    }
}

#[test]
fn a_pattern_picks_up_later_logs_and_survives_restarts() {
    let mut net = Net::start();
    for log in ["room/1", "hall"] {
        net.ok(&["create", log]);
        net.ok(&["append", log, "old"]);
    }
    let follower = follow(&net, &["ROOM/*"]);
    net.ok(&["append", "hall", "unwanted"]);
    net.fill("room/1", 1..=3);
    follower.expect_numbers(1..=3);
    for (log, range) in [("room/2", 4..=6), ("room/3/x", 7..=9)] {
        net.ok(&["create", log]);
        net.fill(log, range.clone());
        follower.expect_numbers(range);
        net.restart();
    }
    net.ok(&["delete", "room/2", "--yes"]);
    follower.wait_for_message("room/2@main was deleted");
    net.ok(&["create", "room/2"]);
    net.fill("room/2", 10..=11);
    follower.expect_numbers(10..=11);
    assert_eq!(follower.terminate().expect(0).out, "");
    assert_eq!(net.ok(&["list", "room/*"]), "room/1@main\nroom/2@main\nroom/3/x@main\n");
    assert_eq!(net.ok(&["read", "room/*", "--from", "-1"]), "3\n11\n9\n");
}

#[test]
fn a_cursor_resumes_where_it_stopped() {
    let net = Net::start();
    net.ok(&["create", "a1"]);
    net.fill("a1", 1..=10);
    assert_eq!(net.ok(&["read", "a1", "--cursor", "../c", "--count", "4"]), numbers(1..=4));
    assert_eq!(net.ok(&["read", "a1", "--cursor", "../c", "--from", "1"]), numbers(5..=10));
    assert_eq!(net.ok(&["read", "a1", "--cursor", "../c"]), "");

    let follower = net.spawn(&["read", "a1", "--cursor", "../c", "--follow"]);
    net.fill("a1", 11..=12);
    follower.expect_numbers(11..=12);
    net.fails(&["read", "a1", "--cursor", "../c"], 1, "another reader is using the cursor");
    follower.terminate().expect(0);
    net.fill("a1", 13..=14);
    assert_eq!(net.ok(&["read", "a1", "--cursor", "../c"]), numbers(13..=14));

    assert_eq!(net.ok(&["read", "a1", "--cursor", "../c", "--reset", "--from", "12", "--count", "1"]), "12\n");
    assert_eq!(net.ok(&["read", "a1", "--cursor", "../c"]), numbers(13..=14));
    net.fails(&["read", "a1", "--cursor", "../c", "--until", "1s"], 2, "end time");

    assert_eq!(net.ok(&["read", "a*", "--cursor", "all", "--from", "-1"]), "14\n");
    net.ok(&["create", "a2"]);
    net.fill("a2", 16..=17);
    net.fill("a1", 15..=15);
    assert_eq!(net.ok(&["read", "a*", "--cursor", "all", "--from", "-1"]), numbers(15..=17));
}

#[test]
fn a_closed_pipe_ends_a_read_quietly_and_its_cursor_skips_nothing() {
    let net = Net::start();
    net.ok(&["create", "a", "--public"]);
    net.fill("a", 1..=60_000);
    let mut reader = net.command(&["read", "a", "--json", "--cursor", "c"]).spawn().unwrap();
    reader.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let ended = reader.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]));
    assert_eq!(net.ok(&["read", "a", "--cursor", "c", "--count", "1"]), "1\n");
}

#[test]
fn a_line_is_sent_as_it_comes() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let (follower, writer) = (net.spawn(&["read", "a", "-f", "--from", "1"]), net.spawn(&["append", "a", "--json"]));
    for n in 1..=3 {
        writer.write(&format!("{n}\n"));
        assert_eq!(writer.line(), format!(r#"{{"log":"a@main","n":{n}}}"#));
        follower.expect_numbers(n..=n);
    }
    writer.terminate().expect(0);
    net.ok(&["delete", "a", "--yes"]);
    follower.wait().expect(4).saying("was deleted");
}

//! Receipts, backups of the key, and copies of it.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::{Net, numbers};

#[test]
fn a_stranger_checks_a_receipt_offline_with_only_the_id() {
    let mut net = Net::start();
    let receipts = [&["create", "private"][..], &["create", "public", "--public"]].map(|args| {
        let id = net.ok(args).trim().to_owned();
        net.fill(args[1], 101..=400);
        net.fails(&["prove", args[1], "301"], 4, "has no record 301");
        (id, net.ok(&["prove", args[1], "77"]))
    });
    net.stop();
    let stranger = net.stranger("s");
    for (id, receipt) in &receipts {
        let file = net.file("receipt", receipt);
        assert_eq!(stranger.ok(&["check", &file, "--log", id]), "177\n");
        assert_eq!(stranger.json(&["check", &file, "--log", id])[0]["n"], 77);
        stranger.fails(&["check", &file, "--log", &"ab".repeat(32)], 3, "failed verification");
        stranger.pipe(&["check", "-", "--log", id], receipt.replace("index 76", "index 77")).expect(3);

        let encoded = receipt.lines().find_map(|line| line.strip_prefix("extra ")).unwrap();
        let extra = BASE64_STANDARD.decode(encoded).unwrap();
        for at in (1..extra.len()).rev().step_by(7) {
            let mut forged = extra.clone();
            forged[at] ^= 1;
            let ended =
                stranger.pipe(&["check", "-", "--log", id], receipt.replace(encoded, &BASE64_STANDARD.encode(forged)));
            assert_eq!(ended.expect(3).out, "", "byte {at}");
        }
    }
    stranger.fails(&["check", &net.file("other", "hello"), "--log", &receipts[0].0], 2, "receipt");
    assert!(!stranger.home.exists());
}

#[test]
fn a_restored_key_reads_and_writes_logs_made_after_the_backup() {
    let (net, other) = (Net::start(), Net::start());
    let file = net.path("backup");
    net.fails(&["key", "backup", &file], 2, "passphrase");
    net.pipe(&["key", "backup", &file], "correct horse\n").expect(0);
    net.fails(&["key", "backup", &file], 2, "exists already");
    net.ok(&["create", "later"]);
    net.fill("later", 1..=3);

    let restored = net.stranger("restored").with("VINELOG_SERVER", "");
    restored.pipe(&["key", "restore", &file], "wrong\n").expect(5);
    restored.with("VINELOG_PASSPHRASE", "correct horse").ok(&["key", "restore", &file]);
    restored.fill("later", 4..=5);
    assert_eq!(restored.ok(&["read", "later"]), numbers(1..=5));
    other.pipe(&["key", "restore", &file], "correct horse").expect(2).saying("keeps its key");
}

#[test]
fn a_writer_restored_from_an_old_copy_catches_up() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    net.fill("a", 1..=3);
    let old = net.copy_of_home("old");
    net.fill("a", 4..=600);
    old.run(&["append", "a", "601"]).expect(0).saying("going on after record 600");
    net.ok(&["append", "a", "602"]);
    assert_eq!(old.ok(&["read", "a"]), numbers(1..=602));
    net.ok(&["verify", "a"]);
}

#[test]
fn a_restored_backlog_is_set_aside_until_its_owner_decides() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    net.stop();
    net.run(&["append", "a", "1", "2"]).expect(7);
    let (discarding, resending) = (net.copy_of_home("discarding"), net.copy_of_home("resending"));
    net.restart();
    net.ok(&["sync"]);

    discarding.fails(&["sync"], 8, "2 records of a@main set aside");
    assert_eq!(discarding.json(&["status"])[0]["backlog"][0]["set_aside"], 2);
    discarding.fails(&["import", "a", &net.file("rows.csv", "v,w\n1,2\n")], 8, "set aside");
    discarding.ok(&["append", "a", "3"]);
    assert_eq!(discarding.ok(&["sync", "--discard"]), "a@main: 0 records sent, 2 discarded\n");
    assert_eq!(discarding.ok(&["sync"]), "");
    assert_eq!(resending.ok(&["sync", "a", "--resend"]), "a@main: 2 records sent\n");
    assert_eq!(net.ok(&["read", "a"]), "1\n2\n3\n1\n2\n");
}

#[test]
fn of_two_writers_with_one_key_only_one_gets_a_number_and_the_other_keeps_its_records() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let copy = net.copy_of_home("copy");
    let loser = net.spawn(&["append", "a", "--json"]);
    loser.write("first\n");
    assert!(loser.line().ends_with(r#""n":1}"#));
    assert_eq!(copy.ok(&["append", "a", "winner"]), "2\n");
    loser.write("loser\n");
    assert_eq!(loser.wait().expect(8).saying("another writer has this log's key").out, "");
    assert_eq!(net.ok(&["read", "a"]), "first\nwinner\n");
    net.ok(&["sync", "--resend"]);
    assert_eq!(copy.ok(&["read", "a"]), "first\nwinner\nloser\n");
}

#[test]
fn racing_copies_never_share_a_number_or_lose_a_record() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let users = [net.admin.clone(), net.copy_of_home("copy")];
    let race = |side: usize| {
        let append = |n| {
            let record = format!("{side}-{n}");
            let ended = users[side].run(&["append", "a", &record]);
            assert!(matches!(ended.code, Some(0 | 8)), "{ended:?}");
            (record, ended.out.trim().parse::<usize>().ok())
        };
        (0..25).map(append).collect::<Vec<_>>()
    };
    let outcomes =
        std::thread::scope(|scope| [0, 1].map(|side| scope.spawn(move || race(side))).map(|t| t.join().unwrap()));
    users.iter().for_each(|user| drop(user.ok(&["sync", "--resend"])));
    let log = net.ok(&["read", "a"]);
    let log: Vec<&str> = log.lines().collect();
    assert_eq!(log.len(), 50);
    for (record, n) in outcomes.concat() {
        assert!(n.map_or(log.contains(&&*record), |n| log[n - 1] == record), "{record} {n:?}");
    }
}

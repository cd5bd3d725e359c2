//! Replicas that are behind, damaged, lying, or at odds.

use super::disk::Disk;
use super::fleet::Fleet;
use crate::harness::{User, copy, eventually, files, find_text, numbers, wide_numbers};
use crate::liar::{Liar, Passing};

#[test]
fn damage_is_mended_from_the_others_whether_a_reader_or_the_scrub_meets_it() {
    let mut net = Fleet::start(3);
    net.ok(&["create", "a", "--public"]);
    let text = wide_numbers(1..=600, 20);
    text.lines()
        .collect::<Vec<_>>()
        .chunks(100)
        .for_each(|part| drop(net.pipe(&["append", "a"], part.join("\n")).expect(0)));
    net.wait_whole("a", "abc");
    let rot = |net: &Fleet, at: usize, n: u64| {
        let (file, offset) = find_text(&net.servers[at].data, &format!("{n:020}")).unwrap();
        std::os::unix::fs::FileExt::write_all_at(
            &std::fs::File::options().write(true).open(file).unwrap(),
            b"x",
            offset as u64,
        )
        .unwrap();
    };
    rot(&net, 0, 150);
    rot(&net, 0, 450);
    assert_eq!(net.at(0).run(&["read", "a"]).expect(0).out, text);

    net.kill(1);
    rot(&net, 1, 250);
    net.restart(1);
    net.servers[1].process.as_ref().unwrap().wait_for_message("are mended from");

    net.kill(2);
    net.segments(2).iter().for_each(|segment| std::fs::remove_file(segment).unwrap());
    net.restart(2);
    eventually("c has the records again", || find_text(&net.servers[2].data, &format!("{:020}", 600)).is_some());
    net.wait_whole("a", "abc");
    for at in 0..3 {
        net.take(at).unwrap().terminate().expect(0);
        assert_eq!(
            net.ok(&["fsck", "--data", net.servers[at].data.to_str().unwrap()]),
            "1 log, 600 records: no faults\n"
        );
    }
}

#[test]
fn a_replica_that_was_away_catches_up_and_brings_back_nothing_that_was_trimmed_or_deleted() {
    let mut net = Fleet::start(3);
    for (log, keep) in [("all", "100d"), ("short", "10kB"), ("doomed", "100d")] {
        net.ok(&["create", log, "--public", "--keep", keep]);
        net.ok(&["append", log, &format!("first of {log}")]);
        net.wait_whole(log, "abc");
    }
    net.kill(2);
    net.pipe(&["append", "all"], wide_numbers(2..=5000, 1000)).expect(0);
    (0..5).for_each(|part| {
        drop(net.pipe(&["append", "short"], wide_numbers(part * 100 + 2..=part * 100 + 101, 100)).expect(0))
    });
    net.patiently(&["delete", "doomed", "--yes"]);
    let first = |user: &User| user.json(&["info", "short"])[0]["first"].as_u64().unwrap();
    eventually("both have trimmed", || first(&net.at(0)) > 400 && first(&net.at(1)) > 400);
    assert!(net.ok(&["info", "all"]).contains("c@gv: does not answer"));

    net.restart(2);
    eventually("c has caught up unasked", || find_text(&net.servers[2].data, &format!("{:01000}", 5000)).is_some());
    net.wait_whole("short", "abc");
    eventually("c has dropped the deleted log", || net.json(&["server", "list"])[2]["logs"] == 2);
    eventually("c has trimmed", || first(&net.at(2)) == first(&net.at(0)));
    assert_eq!(net.at(2).ok(&["read", "short"]), net.at(0).ok(&["read", "short"]));
}

#[test]
fn a_reader_goes_past_a_replica_that_lies_and_says_so() {
    let net = Fleet::start(3);
    net.ok(&["create", "a"]);
    net.fill("a", 1..=10);
    let liar = Liar::posing_as(&net, &net.servers[1].address, &net.servers[1].data);
    let (old, kept) = std::sync::mpsc::channel();
    liar.lie(move |passing| drop(if let Passing::Head(head) = passing { old.send(head.clone()) } else { Ok(()) }))
        .size("a");
    let old = kept.recv().unwrap();
    net.fill("a", 11..=3000);
    type Lie = Box<dyn FnMut(Passing<'_>) + Send>;
    let lies: [Lie; 3] = [
        Box::new(move |passing| {
            if let Passing::Head(head) = passing {
                *head = old.clone()
            }
        }),
        Box::new(|passing| {
            if let Passing::Head(head) = passing {
                head.checkpoint.as_mut().unwrap().size += 1
            }
        }),
        Box::new(|passing| {
            if let Passing::Chunk(_, chunk) = passing {
                chunk.proof = [7; 32].to_vec().into()
            }
        }),
    ];
    for lie in lies {
        let user = liar.lie(lie);
        assert_eq!(user.run(&["read", "a"]).expect(0).saying("not using b@gv").out, numbers(1..=3000));
        assert_eq!(user.ok(&["read", "a", "--from", "-1"]), "3000\n");
        user.run(&["verify", "a"]).expect(0).saying("not using b@gv");
        user.ok(&["prove", "a", "7"]);
    }
}

/// Each writer has its head from a majority, which is then frozen, so that its batch reaches one replica alone.
#[test]
fn of_the_tails_that_a_copied_key_leaves_one_wins_and_the_other_is_kept_as_evidence() {
    let mut net = Fleet::start(3);
    net.ok(&["create", "a", "--public"]);
    net.ok(&["append", "a", "common"]);
    net.wait_whole("a", "abc");
    copy(&net.home, net.path("twin"));
    let writer = net.at(0).spawn(&["append", "a"]);
    writer.write("shared\n");
    eventually("the writer is connected", || net.size("a") == 2);
    net.wait_whole("a", "abc");
    net.kill(1);
    net.kill(2);
    writer.write("the losing record\n");
    eventually("a has the tail", || find_text(&net.servers[0].data, "the losing record").is_some());
    drop(writer);
    net.kill(0);

    net.restart(1);
    net.restart(2);
    let twin = User::at(net.path("twin"));
    eventually("the twin has a majority", || twin.run(&["read", "a"]).code == Some(0));
    assert_eq!(twin.ok(&["append", "a", "winning"]), "3\n");
    net.restart(0);
    let evidence = net.servers[0].data.join("evidence");
    eventually("a has given its tail up", || find_text(&evidence, "the losing record").is_some());
    net.wait_whole("a", "abc");
    assert_eq!((net.at(0).ok(&["read", "a"]).as_str(), files(&evidence).len()), ("common\nshared\nwinning\n", 2));
    net.run(&["sync"]).expect(8).saying("set aside");
    net.ok(&["sync", "--resend"]);
    net.kill(1);
    assert_eq!(net.patiently(&["read", "a", "--from", "3"]), "winning\nthe losing record\n");
}

/// The first reader to meet the loss asks for the last record, so the batch before that is gone too.
#[test]
fn a_log_goes_on_from_its_one_sound_copy_when_one_server_is_lost_and_another_has_lost_its_segments() {
    let mut net = Fleet::start(3);
    net.ok(&["create", "a", "--public"]);
    (0..6).for_each(|part| net.fill("a", part * 10 + 1..=part * 10 + 10));
    net.wait_whole("a", "abc");
    net.take(0).unwrap().terminate().expect(0);
    net.segments(0).iter().for_each(|segment| std::fs::remove_file(segment).unwrap());
    net.restart(0);
    assert_eq!(net.at(0).ok(&["read", "a", "--from", "-1"]), "60\n");
    eventually("a is refilled", || !net.segments(0).is_empty() && !net.ok(&["server", "list"]).contains("behind"));
    net.wait_whole("a", "abc");

    // A server that was killed replays its segments, and finds their end damaged.
    net.kill(0);
    net.kill(1);
    std::fs::remove_file(net.servers[0].data.join("logs/index.v1")).unwrap();
    let segment = net.segments(0).pop().unwrap();
    let mut bytes = std::fs::read(&segment).unwrap();
    let end = bytes.iter().rposition(|byte| *byte != 0).unwrap() - 40;
    bytes[end - 900..end].fill(1);
    std::fs::write(segment, bytes).unwrap();
    net.restart(0);
    net.run(&["read", "a"]).expect(6);
    net.patiently(&["server", "remove", "b", "--force"]);
    assert_eq!(net.patiently(&["read", "a"]), numbers(1..=60));
    eventually("it takes records again", || {
        net.run(&["append", "a", "61"]).code == Some(0) || net.run(&["sync"]).code == Some(0)
    });
}

/// A replica that could store nothing more kept its followers, and those of a router, waiting.
#[test]
fn followers_leave_a_replica_whose_disk_is_full() {
    let mut net = Fleet::new(None, &[]);
    let Some(disk) = Disk::new() else { return };
    net.disks.push(disk);
    let net = net.grown_to(3);
    net.ok(&["create", "a"]);
    net.wait_whole("a", "abc");
    net.fill("a", 1..=1);
    let follower = net.spawn(&["read", "a", "--follow", "--from", "1"]);
    follower.expect_numbers(1..=1);
    net.disks[0].fill();
    net.at(1).pipe(&["append", "a"], wide_numbers(2..=40, 50_000)).expect(0);
    (2..=40).for_each(|n| assert_eq!(follower.line().parse(), Ok(n)));
    net.disks[0].make_room();
    net.wait_whole("a", "abc");
}

/// Only a debug build has the switch that keeps no idle log.
#[cfg(debug_assertions)]
#[test]
fn a_log_that_was_let_go_of_is_written_read_and_repaired_as_before() {
    let mut net = Fleet::new(None, &[]);
    net.env = vec![("VINELOG_TEST_KEEP_NO_IDLE_LOG", "1"), ("VINELOG_LOG", "debug")];
    let mut net = net.grown_to(3);
    let let_go = |net: &Fleet, at: usize| net.servers[at].process.as_ref().unwrap().wait_for_message("idle logs");
    net.ok(&["create", "a"]);
    net.fill("a", 1..=5);
    net.wait_whole("a", "abc");
    (0..3).for_each(|at| let_go(&net, at));
    net.kill(2);
    net.fill("a", 6..=10);
    net.restart(2);
    net.wait_whole("a", "abc");
    let_go(&net, 2);
    net.kill(0);
    let follower = net.at(2).spawn(&["read", "a", "--from", "1", "--follow"]);
    follower.expect_numbers(1..=10);
    net.at(1).fill("a", 11..=12);
    follower.expect_numbers(11..=12);
}

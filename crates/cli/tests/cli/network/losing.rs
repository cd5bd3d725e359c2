//! Servers that are killed, frozen, wiped, or lost for good.

use rustix::process::Signal;

use super::fleet::Fleet;
use crate::harness::{eventually, numbers};

#[test]
fn a_sensor_file_streams_through_the_loss_of_each_server_and_the_wiping_of_the_founder() {
    let Some(file) = vinelog_testkit::data_file("sensors/machine_temperature_system_failure.csv") else { return };
    let (mut net, text) = (Fleet::start(3), std::fs::read_to_string(file).unwrap());
    let lines: Vec<&str> = text.lines().collect();
    net.ok(&["create", "machine"]);
    let (writer, follower) =
        (net.at(0).spawn(&["append", "machine"]), net.at(1).spawn(&["read", "machine", "--follow", "--from", "1"]));
    let mut parts = lines.chunks(lines.len().div_ceil(8));
    let mut stream = |fault: &mut dyn FnMut()| {
        let both = [parts.next().unwrap(), parts.next().unwrap()];
        writer.write(&(both[0].join("\n") + "\n"));
        fault();
        writer.write(&(both[1].join("\n") + "\n"));
        both.concat().into_iter().for_each(|line| assert_eq!(follower.line(), line));
    };
    (0..3).for_each(|at| stream(&mut || net.restart(at)));
    stream(&mut || {
        net.wipe(0);
        net.rejoin(0, &[]);
    });
    writer.wait().expect(0);
    net.wait_whole("machine", "abc");
    net.wait_holding("main", "ABC");
    assert_eq!(follower.terminate().out, "");
    assert_eq!(net.size("machine"), lines.len() as u64);
}

#[test]
fn clients_move_on_by_themselves_and_the_newest_record_is_never_missed() {
    let mut net = Fleet::start(3);
    net.ok(&["create", "a"]);
    let (writer, follower) = (net.spawn(&["append", "a"]), net.spawn(&["read", "a", "--follow", "--from", "1"]));
    let (pattern, mut next) = (net.spawn(&["read", "a*", "--follow", "--from", "1"]), 1..);
    let mut step = || {
        let n = next.next().unwrap();
        writer.write(&format!("{n}\n"));
        [&follower, &pattern].iter().for_each(|reader| reader.expect_numbers(n..=n));
        n
    };
    step();
    for at in 0..3 {
        net.signal(at, Signal::STOP);
        step();
        let n = step();
        net.signal(at, Signal::CONT);
        assert_eq!(net.at(at).ok(&["read", "a", "--from", "-1"]), format!("{n}\n"));
        net.kill(at);
        let n = step();
        net.restart(at);
        assert_eq!(net.at(at).ok(&["read", "a", "--from", "-1"]), format!("{n}\n"));
    }
    writer.wait().expect(0);

    net.kill(0);
    net.kill(1);
    net.fails(&["append", "a", "alone"], 7, "no majority");
    net.run(&["read", "a"]).expect(6).saying("no majority of the replicas of a@main");
    net.restart(1);
    eventually("the backlog is sent", || net.run(&["sync"]).code == Some(0));
    assert_eq!(follower.line(), "alone");
}

#[test]
fn the_copies_of_a_server_that_is_gone_are_made_again_and_it_frees_them_when_it_returns() {
    let mut net = Fleet::new(None, &["--gone-after", "2s"]).grown_to(3);
    net.ok(&["create", "a"]);
    net.fill("a", 1..=2000);
    net.wait_whole("a", "abc");
    net.add(&[]);
    net.kill(0);
    net.wait_whole("a", "bcd");
    net.wait_holding("main", "BCD");
    net.wait_holding("gv", "BCD");
    net.kill(1);
    assert_eq!(net.ok(&["append", "a", "2001"]), "2001\n");

    net.restart(1);
    eventually("b has caught up", || net.whole_on("a").is_some());
    net.restart(0);
    eventually("a has freed its copy", || net.json(&["server", "list"])[0]["logs"] == 0);
    assert_eq!(net.at(0).ok(&["read", "a"]), numbers(1..=2001));
}

#[test]
fn a_lone_survivor_recovers_and_grows_again_and_the_lost_stay_out() {
    for (count, survivor) in [(3, 2), (2, 1)] {
        let mut net = Fleet::start(count);
        net.ok(&["create", "a"]);
        net.fill("a", 1..=300);
        eventually("all have it", || {
            net.json(&["server", "list"]).iter().all(|server| server["logs"] == 1 && server["logs_behind"] == 0)
        });
        eventually("all have all of it", || {
            !net.ok(&["info", "a"]).contains("behind") && !net.ok(&["server", "list"]).contains("behind")
        });
        let data = net.servers[survivor].data.to_str().unwrap().to_owned();
        net.fails(&["server", "recover", "--data", &data], 1, "in use");
        net.kill(survivor);
        net.fails(&["server", "recover", "--data", &data], 2, "nothing to recover");

        (0..count).for_each(|at| net.kill(at));
        assert!(net.ok(&["server", "recover", "--data", &data]).contains("main@gv goes on from this server's copy"));
        net.restart(survivor);
        assert_eq!(net.patiently(&["read", "a"]), numbers(1..=300));
        net.fill("a", 301..=310);
        assert_eq!(net.json(&["server", "list"]).len(), 1);
        net.serve(0, &[]).wait().expect(5).saying("removed from its network");

        (0..survivor).for_each(|at| net.rejoin(at, &[]));
        let net = net.grown_to(3);
        net.wait_whole("a", "abc");
        assert_eq!(net.at(0).ok(&["read", "a"]), numbers(1..=310));
    }
}

#[test]
fn a_log_that_lost_its_majority_waits_until_an_administrator_gives_the_servers_up() {
    let net = Fleet::start(3);
    net.ok(&["create", "a", "--public"]);
    net.fill("a", 1..=50);
    net.wait_whole("a", "abc");
    let mut net = net.grown_to(5);
    net.ok(&["group", "add", "main@gv", "d@gv", "e@gv"]);
    ["gv", "main"].iter().for_each(|registry| net.wait_holding(registry, "ABCDE"));
    net.kill(0);
    net.kill(1);
    net.run(&["read", "a"]).expect(6).saying("no majority");
    ["a", "b"].iter().for_each(|name| drop(net.patiently(&["server", "remove", name, "--force"])));
    net.wait_whole("a", "cde");
    assert_eq!(net.ok(&["read", "a"]), numbers(1..=50));
}

#[test]
fn a_writer_and_a_follower_that_began_with_one_server_outlive_it() {
    let net = Fleet::start(1);
    let sensor = net.member("sensor");
    sensor.ok(&["create", "a", "--public"]);
    let (writer, follower) = (sensor.spawn(&["append", "a"]), sensor.spawn(&["read", "a", "--follow", "--from", "1"]));
    writer.write("1\n");
    follower.expect_numbers(1..=1);
    let mut net = net.grown_to(3);
    net.wait_whole("a", "abc");
    net.kill(0);
    writer.write("2\n");
    follower.expect_numbers(2..=2);
    writer.wait().expect(0);
}

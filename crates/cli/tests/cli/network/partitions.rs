//! Servers on machines of their own, which lose touch or are found by mDNS.

use std::time::Duration;

use super::fleet::Fleet;
use super::lan::Lan;
use crate::harness::{User, eventually, numbers};

#[test]
fn a_minority_refuses_changes_and_marks_its_answers_while_the_majority_goes_on() {
    let Some(lan) = Lan::new(3) else { return };
    let net = Fleet::new(Some(lan), &[]).grown_to(3);
    let (bob, lan) = (net.member("bob").through(&net.servers[0].address), net.lan.as_ref().unwrap());
    for args in [
        &["group", "create", "g"][..],
        &["group", "add", "g", "bob"],
        &["create", "a", "--public"],
        &["append", "a", "1"],
    ] {
        net.ok(args);
    }
    assert_eq!(bob.run(&["group", "has", "g", "bob"]).expect(0).err, "");
    let follower = net.spawn(&["read", "a", "--follow", "--from", "1"]);
    follower.expect_numbers(1..=1);

    lan.part(|host| usize::from(host == 0));
    net.patiently(&["group", "create", "h"]);
    net.ok(&["group", "remove", "g", "bob"]);
    net.fill("a", 2..=10);
    follower.expect_numbers(2..=10);
    bob.run(&["group", "has", "g", "bob"]).expect(0).saying("possibly stale");
    bob.run(&["group", "create", "refused"]).expect(6).saying("cannot reach a majority");
    bob.run(&["read", "a"]).expect(6).saying("no majority");
    net.at(0).run(&["group", "has", "g", "bob"]).expect(6).saying("behind what this home has seen");

    lan.heal();
    eventually("a has the removal", || bob.run(&["group", "has", "g", "bob"]).code == Some(4));
    assert_eq!(net.at(0).ok(&["group", "list"]), "g@main\nh@main\n");
    assert_eq!(bob.ok(&["read", "a"]), numbers(1..=10));
}

#[test]
fn cut_off_from_the_registry_a_log_goes_on_for_as_long_as_rights_are_honoured() {
    let Some(lan) = Lan::new(4) else { return };
    let net = Fleet::new(Some(lan), &["--stale-rights", "25s"]).grown_to(4);
    net.ok(&["registry", "create", "lab", "--on", "d"]);
    let logs = (0..).map(|number| format!("log {number}@lab")).inspect(|log| drop(net.ok(&["create", log])));
    let log = logs.take(100).find(|log| net.whole_on(log).as_deref() == Some("abc")).unwrap();
    let (writer, follower) =
        (net.at(0).spawn(&["append", &log]), net.at(1).spawn(&["read", &log, "--follow", "--from", "1"]));
    writer.write("1\n");
    follower.expect_numbers(1..=1);

    net.lan.as_ref().unwrap().part(|host| usize::from(host == 3));
    for n in 2..=8 {
        std::thread::sleep(Duration::from_secs(1));
        writer.write(&format!("{n}\n"));
        follower.expect_numbers(n..=n);
    }
    std::thread::sleep(Duration::from_secs(25));
    writer.write("9\n");
    writer.wait_for_message("too old to trust");
    net.lan.as_ref().unwrap().heal();
    follower.expect_numbers(9..=9);
    writer.wait().expect(0);
}

#[test]
fn on_a_lan_an_invite_is_all_that_a_server_needs_and_clients_find_servers_that_have_moved() {
    let Some(lan) = Lan::new(4) else { return };
    let folder = tempfile::tempdir().unwrap();
    let user =
        |host: usize| User::at(folder.path().join(host.to_string())).on(lan.host(host)).with("VINELOG_MDNS", "on");
    let [admin, second, visitor, loner] = [0, 1, 2, 3].map(user);
    let quiet = loner.spawn(&["serve"]);
    assert_eq!(quiet.line(), "ready 127.0.0.1:7470");
    visitor.fails(&["read", "open"], 6, "knows no server");

    let founder = admin.spawn(&["serve", "--listen", "0.0.0.0:7470"]);
    founder.line();
    let invite = admin.ok(&["server", "invite"]);
    second.run(&["serve", "--join", &invite, "--listen", "127.0.0.1:7470"]).expect(2).saying("on other machines");
    let joined = second.spawn(&["serve", "--join", &invite]);
    assert_eq!(joined.line(), "ready 0.0.0.0:7470");
    admin.ok(&["create", "open", "--public"]);
    admin.ok(&["append", "open", "found"]);
    visitor.fails(&["create", "x"], 6, "knows no server");
    assert_eq!(visitor.run(&["read", "open"]).expect(0).saying("first contact").out, "found\n");

    drop((founder, joined));
    lan.renumber(0, "10.77.0.50");
    lan.renumber(1, "10.77.0.51");
    let servers = [admin.spawn(&["serve", "--listen", "0.0.0.0:7470"]), second.spawn(&["serve"])];
    servers.iter().for_each(|server| drop(server.line()));
    assert_eq!(visitor.ok(&["read", "open"]), "found\n");
    eventually("the servers have found each other", || admin.ok(&["server", "list"]).contains("up  10.77.0.51:7470"));
}

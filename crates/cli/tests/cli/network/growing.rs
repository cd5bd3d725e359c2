//! Servers joining and leaving.

use serde_json::json;

use super::fleet::Fleet;
use crate::harness::{User, copy, eventually, numbers, own_loopback};

#[test]
fn a_log_and_main_spread_as_servers_join_and_two_servers_are_no_less_available_than_one() {
    let mut net = Fleet::start(1);
    net.ok(&["create", "grows"]);
    net.ok(&["create", "stays", "--replicas", "1"]);
    net.fill("grows", 1..=500);
    net.fails(&["create", "x", "--replicas", "3"], 6, "the network has 1");
    net.fails(&["create", "x", "--replicas", "2"], 2, "1, 3 or 5");

    net.add(&[]);
    eventually("b has a copy", || {
        net.json(&["info", "grows"])[0]["copies"] == json!([{ "server": "b@gv", "size": 500 }])
    });
    assert_eq!(net.json(&["info", "grows"])[0]["replicas"], json!([{ "server": "a@gv", "size": 500 }]));
    assert_eq!([net.holding("gv"), net.holding("main")], ["Ab", "Ab"]);
    (0..5).for_each(|number| drop(net.ok(&["create", &format!("new/{number}")])));
    net.kill(1);
    (0..5).for_each(|number| net.fill(&format!("new/{number}"), 1..=2));
    net.fill("grows", 501..=600);
    net.ok(&["group", "create", "made alone"]);
    net.restart(1);

    net.add(&[]);
    net.wait_whole("grows", "abc");
    net.wait_whole("stays", "a");
    net.wait_holding("main", "ABC");
    net.add(&[]);
    assert_eq!([net.holding("gv"), net.holding("main")], ["ABCd", "ABC"]);
    net.kill(0);
    assert_eq!(net.at(3).ok(&["read", "grows"]), numbers(1..=600));
    net.fails(&["read", "stays"], 6, "cannot reach a@gv");
}

#[test]
fn an_invite_admits_one_server_and_nothing_else() {
    let net = Fleet::start(2);
    let (invite, for_user) = (net.ok(&["server", "invite"]), net.ok(&["user", "add", "u"]));
    let serve = |home: &str, flags: &[&str]| {
        User::at(net.path(home)).spawn(&[&["serve", "--listen", &own_loopback()], flags].concat())
    };
    serve("1", &["--join", &for_user]).wait().expect(2).saying("this invite is for a user");
    serve("2", &["--join", &invite, "--name", "B"]).wait().expect(2).saying("b@gv is running");
    serve("3", &["--join", &invite[..60]]).wait().expect(2).saying("not a whole invite");
    User::at(net.path("4")).fails(&["join", &invite], 2, "this invite is for a server");
    net.member("alice").fails(&["server", "invite"], 5, "administrators");

    let joined = serve("5", &["--join", &invite]);
    assert!(joined.line().starts_with("ready"));
    serve("6", &["--join", &invite]).wait().expect(5).saying("used or withdrawn");
    joined.terminate().expect(0);
    let for_router = net.ok(&["server", "invite", "--router"]);
    serve("7", &["--join", &for_router, "--name", "server-3"])
        .wait()
        .expect(5)
        .saying("a router cannot take the place");
    let again = serve("5", &["--join", &invite]);
    assert!(again.line().starts_with("ready"));
    assert_eq!(net.ok(&["group", "members", "gv@gv"]), "a@gv\nb@gv\nserver-3@gv\n");
    net.fails(&["group", "remove", "gv@gv", "b@gv"], 5, "vinelog server remove");
}

#[test]
fn a_server_that_is_removed_is_drained_first_and_then_stops() {
    let mut net = Fleet::start(3);
    net.ok(&["create", "three"]);
    net.fill("three", 1..=300);
    for number in 0..6 {
        net.ok(&["create", &format!("one/{number}"), "--replicas", "1"]);
        net.fill(&format!("one/{number}"), 1..=10);
    }
    net.ok(&["registry", "create", "lab", "--on", "a"]);
    net.add(&[]);
    net.fails(&["server", "remove", "a"], 5, "last server of the registry lab@gv");
    net.fails(&["server", "remove", "a", "--force"], 2, "is running");
    net.ok(&["group", "add", "lab@gv", "d@gv"]);

    let writer = net.spawn(&["append", "three"]);
    writer.write(&numbers(301..=400));
    for (at, name, left) in [(0, "a", "bcd"), (1, "b", "c")] {
        net.ok(&["server", "remove", name]);
        net.servers[at].process.take().unwrap().wait().expect(5).saying("removed from its network");
        let replicas = || net.json(&["info", "three"])[0]["replicas"].as_array().unwrap().clone();
        assert!(replicas().iter().all(|replica| replica["server"] != format!("{name}@gv")));
        // While the log moves between two that are left, both count.
        eventually("as many count as should", || replicas().len() == left.len());
        assert_eq!(net.ok(&["read", "one/*"]), numbers(1..=10).repeat(6));
    }
    writer.write(&numbers(401..=500));
    writer.wait().expect(0);
    assert_eq!(net.ok(&["read", "three"]), numbers(1..=500));
    assert_eq!([net.holding("gv").to_lowercase(), net.holding("lab")], ["cd", "D"]);
    net.serve(0, &[]).wait().expect(5).saying("removed from its network");
    net.ok(&["create", "after@lab"]);

    // Of two servers, one counts for everything.
    let voters = net.holding("gv");
    net.wait_holding("main", &voters);
    let voter = json!(format!("{}@gv", voters.replace(char::is_lowercase, "").to_lowercase()));
    eventually("it has the log too", || {
        net.json(&["info", "three"])[0]["replicas"] == json!([{ "server": voter, "size": 500 }])
    });
}

#[test]
fn a_restored_folder_takes_no_part_until_it_has_a_new_invite() {
    let mut net = Fleet::start(3);
    net.ok(&["create", "a"]);
    net.fill("a", 1..=100);
    net.wait_whole("a", "abc");
    net.take(2).unwrap().terminate().expect(0);
    copy(&net.servers[2].data, net.path("backup"));
    let starts = |net: &Fleet| net.ok(&["registry", "history", "gv"]).matches("c@gv\tstarted").count();
    let before = starts(&net);
    net.restart(2);
    eventually("the start is announced", || starts(&net) > before);
    net.fill("a", 101..=200);

    net.wipe(2);
    copy(net.path("backup"), &net.servers[2].data);
    net.serve(2, &[]).wait().expect(1).saying("old or partial copy");
    net.rejoin(2, &[]);
    net.wait_whole("a", "abc");
    net.wait_holding("main", "ABC");

    net.kill(1);
    std::fs::remove_dir_all(net.servers[1].data.join("logs")).unwrap();
    for _ in 0..2 {
        net.serve(1, &[]).wait().expect(1).saying("old or partial copy");
    }
    assert_eq!(net.patiently(&["read", "a"]), numbers(1..=200));
}

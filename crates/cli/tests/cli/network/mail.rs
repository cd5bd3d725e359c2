//! Mail on several servers.

use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use serde_json::json;

use super::fleet::Fleet;
use super::lan::Lan;
use crate::harness::{User, eventually, find_text};

fn with_inboxes(net: &Fleet, name: &str, servers: &str) -> User {
    let user = net.member(name);
    net.ok(&["user", "set", name, "--inboxes", servers]);
    user
}

#[test]
fn either_server_delivers_and_one_that_returns_shows_nothing_again() {
    let mut net = Fleet::start(3);
    net.add(&["--router"]);
    assert_eq!(net.json(&["user", "show", "admin"])[0]["inboxes"].as_array().unwrap().len(), 2);
    let bob = with_inboxes(&net, "bob", "b,c");
    net.fails(&["user", "set", "bob", "--inboxes", "d"], 2, "d@gv is a router");
    let follower = net.at(3).spawn(&["mail", "fetch", "--follow"]);
    for victim in [1, 2] {
        (0..4).for_each(|at| _ = net.at(at).send(&["bob", "--token", &victim.to_string()], "before"));
        net.wait_mail_on("bc");
        net.kill(victim);
        net.send(&["bob"], "during");
        assert_eq!(bob.mail(), ["before", "during"]);
        bob.send(&["admin"], victim.to_string());
        assert_eq!(follower.line(), victim.to_string());
        net.restart(victim);
        assert_eq!(bob.through(&net.servers[victim].address).mail(), [""; 0]);
        net.wait_mail_on("");
    }
}

/// A server that was cut off answered from its own copy, so it kept a follower waiting and showed fetched mail again.
#[test]
fn a_server_that_is_cut_off_answers_for_an_inbox_only_if_no_other_does() {
    let Some(lan) = Lan::new(3) else { return };
    let mut net = Fleet::new(Some(lan), &[]).grown_to(3);
    net.wait_holding("main", "ABC");
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|name| with_inboxes(&net, name, "a,b"));
    let follower = ann.spawn(&["mail", "fetch", "--follow"]);
    net.send(&["ann", "bob", "cy"], "before");
    assert_eq!(follower.line(), "before");

    net.lan.as_ref().unwrap().part(|host| usize::from(host == 0));
    net.at(1).send(&["ann"], "during");
    assert_eq!(follower.line(), "during");
    assert_eq!(bob.through(&net.servers[1].address).mail(), ["before"]);
    assert_eq!(bob.mail(), [""; 0]);
    [1, 2].into_iter().for_each(|at| net.kill(at));
    assert_eq!(bob.mail(), [""; 0], "the home remembers what it has shown");
    assert_eq!(cy.mail(), ["before"]);
}

#[test]
fn one_disk_after_another_is_lost_and_the_mail_is_not() {
    let mut net = Fleet::start(3);
    let bob = with_inboxes(&net, "bob", "a,b");
    net.send(&["bob"], "kept");
    for victim in [0, 1] {
        net.wipe(victim);
        net.rejoin(victim, &[]);
        net.wait_mail_on("ab");
        net.wait_holding("main", "ABC");
    }
    assert_eq!(net.json(&["user", "show", "bob"])[0]["inboxes"], json!(["a@gv", "b@gv"]));
    assert_eq!(bob.mail(), ["kept"]);
}

#[test]
fn mail_moves_off_a_server_that_is_taken_off_the_list_or_removed() {
    let net = Fleet::start(4);
    let bob = with_inboxes(&net, "bob", "a,b");
    net.send(&["bob"], "moved");
    net.ok(&["user", "set", "bob", "--inboxes", "c,d"]);
    net.wait_mail_on("cd");
    net.ok(&["user", "set", "bob", "--inboxes", "d,c,b"]);
    net.ok(&["server", "remove", "d"]);
    assert_eq!(net.mail_on().unwrap(), "bc");
    assert_eq!(bob.mail(), ["moved"]);
}

#[test]
fn receipts_move_too_so_that_a_retry_adds_nothing() {
    let net = Fleet::start(4);
    let bob = with_inboxes(&net, "bob", "a,b");
    net.send(&["bob", "--token", "t"], "once");
    assert_eq!(bob.mail(), ["once"]);
    net.ok(&["user", "set", "bob", "--inboxes", "c,d"]);
    eventually("all have the receipt", || net.json(&["usage"]).iter().all(|usage| usage["mail_bytes"] == 512));
    net.send(&["bob", "--token", "t"], "once");
    assert_eq!(net.mail_on().unwrap(), "");
}

#[test]
fn mail_queues_on_two_servers_while_all_inboxes_are_down() {
    let mut net = Fleet::start(5);
    net.wait_holding("main", "ABC");
    let (bob, cy) = (with_inboxes(&net, "bob", "d,e"), with_inboxes(&net, "cy", "a,b"));
    net.kill(3);
    net.signal(4, Signal::STOP);
    net.send(&["bob", "cy"], "queued");
    assert_eq!(cy.mail(), ["queued"]);
    bob.fails(&["mail", "poll"], 6, "no server that has your inbox answers");
    eventually("the queue says why", || net.ok(&["mail", "queue"]).contains("bob@main: the inbox servers are down"));
    let holders = net.mail_on().unwrap();
    assert_eq!(holders.len(), 2);
    net.wipe(usize::from(holders.as_bytes()[0] - b'a'));
    net.restart(3);
    assert_eq!(bob.awaited_mail(), ["queued"]);
    net.signal(4, Signal::CONT);
    net.wait_mail_on("");
    assert_eq!([bob.mail().len(), cy.mail().len()], [0, 0]);
}

#[test]
fn a_name_whose_registry_is_out_of_reach_is_taken_and_later_delivered_or_returned() {
    let mut net = Fleet::start(4);
    net.ok(&["registry", "create", "lab", "--on", "d"]);
    let bob = net.member("bob@lab");
    net.kill(3);
    net.at(0).send(&["bob@lab", "nobody@lab"], "later");
    net.at(0).fails(&["mail", "send", "bob@lab", "nobody"], 4, "nobody@main");
    eventually("the queue says why", || net.ok(&["mail", "queue"]).contains("@lab: "));
    net.restart(3);
    assert_eq!(bob.awaited_mail(), ["later"]);
    let back = net.awaited_mail();
    assert!(back.len() == 1 && back[0].contains("- there is no user or group nobody@lab\n"), "{back:?}");
    net.wait_mail_on("");
}

#[test]
fn one_of_three_accepts_nothing_and_one_of_two_does() {
    let mut net = Fleet::start(2);
    net.kill(1);
    net.send(&["admin"], "alone");
    net.restart(1);
    net.wait_mail_on("ab");
    net.add(&[]);
    [1, 2].into_iter().for_each(|at| net.kill(at));
    eventually("it is refused", || net.at(0).run(&["mail", "send", "admin", "--token", "t"]).code == Some(6));
    net.at(0).fails(&["mail", "send", "admin"], 6, "mail needs two servers");
}

#[test]
fn mail_that_is_damaged_or_missing_is_served_and_mended_from_the_other_server() {
    let mut net = Fleet::start(3);
    let bob = with_inboxes(&net, "bob", "a,b");
    net.send(&["bob"], "precious");
    let folder = net.servers[0].data.join("mail");
    let (file, at) = find_text(&folder, "precious").unwrap();
    std::fs::File::options().write(true).open(file).unwrap().write_all_at(b"X", at as u64).unwrap();
    assert_eq!(bob.through(&net.servers[0].address).ok(&["mail", "fetch", "--keep"]), "precious\n");
    eventually("it is mended", || find_text(&folder, "precious").is_some());
    net.kill(0);
    std::fs::remove_dir_all(&folder).unwrap();
    net.restart(0);
    net.wait_mail_on("ab");
    net.wipe(1);
    assert_eq!(bob.mail(), ["precious"]);
}

//! Mail on one server.

use std::io::Read;

use serde_json::json;

use crate::harness::{Net, User, eventually, files};

fn queue(user: &User) -> String {
    user.ok(&["mail", "queue"])
}

#[test]
fn a_message_waits_through_a_crash_and_is_shown_once() {
    let mut net = Net::start();
    let bob = net.member("Bob");
    assert_eq!(bob.run(&["mail", "poll"]).expect(4).out, "0\n");
    let id = net.send(&["bob", "BOB@main"], "héllo");
    net.send(&[bob.json(&["whoami"])[0]["id"].as_str().unwrap()], [0xff, 0]);
    net.send(&["bob"], "");
    net.restart();
    assert_eq!(bob.ok(&["mail", "poll"]), "3\n");
    let kept = bob.json(&["mail", "fetch", "--keep"]);
    assert_eq!(
        kept[0],
        json!({ "id": id, "from": "admin@main", "to": ["Bob@main", "Bob@main"], "time": kept[0]["time"], "body": "héllo" })
    );
    assert!(jiff::Timestamp::now().duration_since(kept[0]["time"].as_str().unwrap().parse().unwrap()).as_secs() < 90);
    assert_eq!((&kept[1]["body_base64"], &kept[2]["body"]), (&json!("/wA="), &json!("")));
    assert_eq!(net.mail(), [""; 0]);
    assert_eq!(bob.run(&["mail", "fetch"]).expect(0).bytes, b"h\xc3\xa9llo\n\xff\0\n\n");
    net.restart();
    bob.run(&["mail", "poll"]).expect(4);
    net.stop();
    net.ok(&["fsck", "--data", net.data.to_str().unwrap()]);
}

#[test]
fn what_cannot_be_sent_is_refused_whole_and_by_name() {
    let net = Net::start();
    let bob = net.member("bob");
    net.ok(&["create", "log"]);
    for (name, code, message) in [
        ("nobody", 4, "there is no user or group nobody@main"),
        ("bob@example.com", 4, "bob@example.com"),
        ("log", 4, "get no mail"),
        ("server-1@gv", 4, "get no mail"),
        ("a@b@c", 2, "more than one @"),
    ] {
        net.fails(&["mail", "send", "bob", name], code, message);
    }
    net.stranger("stranger").run(&["mail", "send", "bob"]).expect(5);
    net.stranger("stranger").run(&["mail", "fetch"]).expect(5);
    net.fails(
        &["mail", "send", "bob", "--file", &net.file("long", vec![7; (25 << 20) + 1])],
        2,
        "the limit for a message",
    );
    bob.run(&["mail", "poll"]).expect(4);
    net.send(&["bob"], vec![7; 25 << 20]);
    net.send(&["bob"], "after");
    assert!(bob.run(&["mail", "fetch"]).expect(0).bytes == [&vec![7; 25 << 20][..], b"\nafter\n"].concat());
}

#[test]
fn a_token_makes_a_retry_harmless_even_after_the_receipt() {
    let net = Net::start();
    let bob = net.member("bob");
    let first = net.send(&["bob", "--token", "t"], "one");
    assert_eq!(net.send(&["BOB@main", "bob", "--token", "t"], "one"), first);
    assert_eq!(bob.mail(), ["one"]);
    net.send(&["bob", "--token", "t"], "one");
    net.send(&["bob", "--token", "t"], "two");
    bob.send(&["bob", "--token", "t"], "one");
    assert_eq!(bob.mail(), ["two", "one"]);
}

#[test]
fn lists_are_followed_across_registries_and_circles_and_the_body_is_stored_once() {
    let net = Net::start();
    net.ok(&["registry", "create", "lab"]);
    let [ann, bob, cy, di] = ["ann", "bob@lab", "cy", "di"].map(|name| net.member(name));
    for args in [
        "group create all",
        "group create inner@lab",
        "group add all ann inner@lab cy",
        "group add inner@lab all bob@lab ann",
        "user set cy --forward di,bob@lab",
        "user set ann --forward ann,di",
    ] {
        net.ok(&args.split(' ').collect::<Vec<_>>());
    }
    net.send(&["all", "ann"], "one body");
    assert_eq!([&ann, &bob, &cy, &di].map(|user| user.mail().len()), [1, 1, 0, 1]);
    let stored: Vec<u8> = files(&net.data.join("mail")).iter().flat_map(|file| std::fs::read(file).unwrap()).collect();
    assert_eq!(stored.windows(8).filter(|window| window == b"one body").count(), 1);

    net.ok(&["user", "set", "di", "--forward", "cy"]);
    net.ok(&["user", "set", "cy", "--forward", "di"]);
    net.send(&["cy"], "round");
    assert_eq!([cy.mail().len(), di.mail().len()], [1, 1]);
}

#[test]
fn a_large_group_goes_through_the_queue() {
    let net = Net::start();
    let (bob, names) = (net.member("bob"), Vec::from_iter((0..400).map(|n| format!("u{n}"))));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = net.client();
        let add = |name| client.add_user(name, std::time::Duration::from_secs(60));
        for names in names.chunks(100) {
            futures::future::try_join_all(names.iter().map(|name| add(name))).await.unwrap();
        }
    });
    net.ok(&["group", "create", "all"]);
    net.ok(&[vec!["group", "add", "all", "bob"], names.iter().map(String::as_str).collect()].concat());
    net.send(&["all"], "to all");
    assert_eq!(bob.awaited_mail(), ["to all"]);
    eventually("the queue is empty", || queue(&net).is_empty());
    assert_eq!(net.json(&["usage"])[0]["mail_bytes"].as_u64().unwrap() / 256, 404);
}

#[test]
fn followers_in_one_home_share_the_mail_and_outlast_a_restart_but_not_their_user() {
    let mut net = Net::start();
    let bob = net.member("bob");
    net.send(&["bob"], "0");
    let keeper = bob.spawn(&["mail", "fetch", "--follow", "--keep"]);
    net.send(&["bob"], "1");
    keeper.expect_numbers(0..=1);
    net.restart();
    net.send(&["bob"], "2");
    keeper.expect_numbers(2..=2);
    assert_eq!(keeper.terminate().expect(0).out, "");

    let followers = [0, 1].map(|_| bob.spawn(&["mail", "fetch", "--follow"]));
    (3..20).for_each(|n| _ = net.send(&["bob"], n.to_string()));
    eventually("all is fetched", || bob.run(&["mail", "poll"]).code == Some(4));
    net.ok(&["user", "remove", "bob"]);
    let mut shown: Vec<u32> =
        followers.map(|follower| follower.wait().expect(5).out).concat().lines().map(|n| n.parse().unwrap()).collect();
    shown.sort();
    assert_eq!(shown, Vec::from_iter(0..20));
}

#[test]
fn mail_is_deleted_only_once_it_is_written_and_then_even_if_the_server_is_away() {
    let mut net = Net::start();
    let bob = net.member("bob");
    net.send(&["bob"], vec![b'x'; 1 << 20]);
    let mut closed = bob.command(&["mail", "fetch"]).spawn().unwrap();
    closed.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    closed.wait().unwrap();
    assert_eq!(bob.ok(&["mail", "poll"]), "1\n");

    let mut stalled = bob.command(&["mail", "fetch"]).spawn().unwrap();
    stalled.stdout.as_mut().unwrap().read_exact(&mut [0; 10]).unwrap();
    net.kill();
    assert_eq!(stalled.wait_with_output().unwrap().stdout.len(), (1 << 20) - 9);
    net.restart();
    assert_eq!(net.json(&["server", "list"])[0]["messages"], 1);
    bob.run(&["mail", "poll"]).expect(4);
    assert_eq!(bob.mail(), [""; 0]);
    assert_eq!(net.json(&["server", "list"])[0]["messages"], 0);
}

#[test]
fn a_reader_that_wants_one_message_leaves_the_others() {
    let net = Net::start();
    (1..=5).for_each(|n| _ = net.send(&["admin"], n.to_string()));
    assert_eq!(net.ok(&["mail", "fetch", "--count", "2", "--follow"]), "1\n2\n");
    let mut fetch = net.command(&["mail", "fetch"]).spawn().unwrap();
    let head = std::process::Command::new("head").arg("-1").stdin(fetch.stdout.take().unwrap()).output().unwrap();
    assert!(fetch.wait().unwrap().success() && head.stdout == b"3\n");
    assert_eq!(net.mail(), ["4", "5"]);
}

#[test]
fn a_full_inbox_holds_up_nobody_else_and_takes_the_mail_once_it_has_room() {
    let net = Net::serving(&["--inbox-limit", "100kB"]);
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|name| net.member(name));
    let long = "x".repeat(50_000);
    ann.send(&["bob"], long.clone());
    let id = ann.send(&["bob", "cy"], long.clone());
    assert_eq!(cy.mail().len(), 1);
    eventually("the queue says why", || queue(&ann).contains("ann@main  bob@main: the inbox is full"));
    assert!(queue(&net).starts_with(&id) && queue(&cy).is_empty());
    cy.send(&["bob"], "from another");
    assert_eq!(bob.mail(), [&long, "from another"]);
    assert_eq!(bob.awaited_mail(), [long]);
    eventually("the queue is empty", || queue(&ann).is_empty());
    assert_eq!([ann.mail().len(), cy.mail().len()], [0, 0]);
}

#[test]
fn what_cannot_be_delivered_comes_back_or_goes_to_the_administrators_and_no_further() {
    let net = Net::serving(&["--inbox-limit", "100kB", "--mail-return-after", "2s"]);
    let [ann, _bob, _cy] = ["ann", "bob", "cy"].map(|name| net.member(name));
    let long = "x".repeat(50_000);
    net.send(&["bob"], "y".repeat(70_000));
    let id = ann.send(&["bob"], long.clone());
    eventually("it is back", || ann.run(&["mail", "poll"]).code == Some(0));
    let back = &ann.json(&["mail", "fetch"])[0];
    assert_eq!((&back["from"], &back["returns"]), (&json!("server-1@gv"), &json!(id)));
    assert!(
        back["body"]
            .as_str()
            .unwrap()
            .ends_with(&format!("- bob@main: the inbox is full\n\nThe message follows.\n\n{long}"))
    );

    ann.pipe(&["mail", "send", "bob"], [7; 90_000]).expect(2).saying("too long for the servers' inboxes");
    ann.send(&["bob"], "z".repeat(75_000));
    assert!(ann.awaited_mail()[0].ends_with("did not reach the following:\n- bob@main: the inbox is full\n"));
    net.ok(&["group", "create", "empty"]);
    ann.send(&["empty"], "anyone?");
    assert!(ann.awaited_mail()[0].contains("empty@main has nobody who gets mail"));
    ann.send(&["cy"], "unread");
    net.ok(&["user", "remove", "cy"]);
    assert!(
        ann.awaited_mail()[0].ends_with("cy@main was removed before fetching it\n\nThe message follows.\n\nunread")
    );

    ann.send(&["bob"], "orphan");
    net.ok(&["user", "remove", "ann"]);
    net.ok(&["user", "remove", "bob"]);
    eventually("both returns are there", || net.run(&["mail", "poll"]).out == "2\n");
    let dead: Vec<String> = net.mail().into_iter().filter(|body| body.starts_with("This return")).collect();
    assert!(dead.len() == 1 && dead[0].contains("ann@main was removed") && dead[0].ends_with("orphan"), "{dead:?}");
    eventually("no mail is left", || net.json(&["server", "list"])[0]["messages"] == 0);
}

#[test]
fn a_bad_name_on_a_list_is_told_to_its_owners_once_and_can_be_taken_off() {
    let net = Net::start();
    net.ok(&["registry", "create", "lab"]);
    let [ann, bob, gone] = ["ann", "bob", "gone@lab"].map(|name| net.member(name));
    let id = gone.json(&["whoami"])[0]["id"].as_str().unwrap().to_owned();
    for args in
        ["group create team", "group add team bob gone@lab", "group add team ann --as owner", "user remove gone@lab"]
    {
        net.ok(&args.split(' ').collect::<Vec<_>>());
    }
    for body in ["1", "2"] {
        bob.send(&["team"], body);
        eventually("the queue is empty", || queue(&net).is_empty());
    }
    assert_eq!(bob.mail(), ["1", "2"]);
    let told = ann.mail();
    assert!(
        told.len() == 1 && told[0].contains("team@main") && told[0].contains(&format!("gone@lab ({id})")),
        "{told:?}"
    );
    ann.ok(&["group", "remove", "team", &id]);
    ann.ok(&["group", "remove", "team", "bob"]);
    ann.send(&["team"], "3");
    assert!(ann.awaited_mail()[0].contains("has nobody"));
}

#[test]
fn waiting_mail_counts_against_its_sender_alone() {
    let net = Net::serving(&["--capacity", "2MB", "--kv-capacity", "100kB"]);
    let [hog, bob, cy] = ["hog", "bob", "cy"].map(|name| net.member(name));
    let send = || hog.pipe(&["mail", "send", "bob"], "x".repeat(100_000));
    let taken = (0..20).take_while(|_| send().code == Some(0)).count();
    assert_eq!(taken, 14);
    send().expect(6).saying("over your share");
    assert!(hog.json(&["usage"])[0]["mail_bytes"].as_u64().unwrap() > 1_400_000);
    assert_eq!(bob.json(&["usage"])[0]["mail_bytes"], 0);
    bob.ok(&["create", "own"]);
    bob.fill("own", 1..=1000);
    bob.send(&["cy"], "out");
    cy.send(&["bob"], "in");
    assert_eq!((cy.mail().len(), bob.mail().len()), (1, taken + 1));
    send().expect(0);
}

//! Sharing private logs, and ending that.

use std::time::Duration;

use serde_json::json;
use vinelog_core::Leaves;
use vinelog_core::epoch::{Purpose, Secret};
use vinelog_proto::v1;
use vinelog_registry::{Answer, Caller, Claim, Id, Kind, NewEpoch, Op, Question, SignedChange, Wrap};

use crate::harness::{Net, User, numbers};
use crate::wire::{Wire, identity};

/// The newest epoch and its key, as a reader who means to keep them gets them.
async fn take_key(net: &Net, reader: &User, log: &str) -> (Secret, Vec<vinelog_core::epoch::Link>) {
    let identity = identity(&reader.home.join("identity.json"), "secret");
    let main =
        net.json(&["registry", "list"]).pop().unwrap()["id"].as_str().unwrap().parse::<vinelog_core::LogId>().unwrap();
    let id = net.client().log(log).await.unwrap().id();
    let question = vinelog_core::encode(&Question::Key(Id::from(id).of(Kind::Log, main.into()))).into();
    let reply = Wire::connect(&net.address, &identity)
        .await
        .registry()
        .ask(v1::AskRequest { question, ..Default::default() })
        .await
        .unwrap();
    let Claim::Key { wrapped, links } = borsh::from_slice::<Answer>(&reply.get_ref().answer).unwrap().claim else {
        panic!()
    };
    (wrapped.unwrap().open(&identity, Purpose::Epoch(id, links.len() as u32)).unwrap(), links)
}

/// Whether a key opens record `n`, as the server stores it.
async fn opens(net: &Net, (secret, links): &(Secret, Vec<vinelog_core::epoch::Link>), log: &str, n: u64) -> bool {
    let log = net.client().log(log).await.unwrap().id().0.to_vec().into();
    let mut logs = Wire::connect(&net.address, &identity(&net.home.join("identity.json"), "secret")).await.logs();
    let mut replies =
        logs.read(v1::ReadRequest { log, from: n - 1, to: n, ..Default::default() }).await.unwrap().into_inner();
    let stored = Leaves::parse(replies.message().await.unwrap().unwrap().chunk.unwrap().records).unwrap();
    let is_on_disk =
        |file| std::fs::read(file).unwrap().windows(stored.bytes().len()).any(|bytes| bytes == &stored.bytes()[..]);
    assert!(crate::harness::files(&net.data.join("logs")).iter().any(is_on_disk));
    // The reader may also ignore which epoch the record says that it is of.
    (0..=links.len() as u8).any(|epoch| {
        let mut bytes = stored.iter().next().unwrap().bytes().to_vec();
        bytes[8] = epoch;
        let (leaf, keys) = (vinelog_core::Leaf::parse(&bytes).unwrap(), secret.keyring(links).unwrap());
        keys.record_key(n - 1, leaf).unwrap().open(leaf, &mut Vec::new()).is_ok()
    })
}

#[tokio::test]
async fn a_removed_reader_gets_no_later_record_and_can_decrypt_none() {
    let Some(file) = vinelog_testkit::data_file("sensors/speed_7578.csv") else { return };
    let net = Net::start();
    let (alice, bob) = (net.member("alice"), net.member("bob"));
    for args in
        ["group create staff", "group create ops", "group add staff ops", "group add ops alice bob", "create road"]
    {
        net.ok(&args.split(' ').collect::<Vec<_>>());
    }
    net.ok(&["import", "road", file.to_str().unwrap(), "--tz", "UTC"]);
    alice.fails(&["read", "road"], 5, "not shared with alice@main");
    net.ok(&["share", "road", "staff"]);
    let history = net.ok(&["read", "road"]);
    let [stays, goes] = [&alice, &bob].map(|user| user.spawn(&["read", "road", "--follow", "--from", "1"]));
    let writer = net.spawn(&["append", "road", "--json"]);
    writer.write("before\n");
    for follower in [&stays, &goes] {
        history.lines().chain(["before"]).for_each(|line| assert_eq!(follower.line(), line));
    }
    let kept_key = take_key(&net, &bob, "road").await;

    net.ok(&["group", "remove", "ops", "bob"]);
    writer.write("at once\n");
    assert_eq!(goes.wait().expect(5).saying("not shared with bob@main").out, "");
    std::thread::sleep(Duration::from_secs(3));
    writer.write("later\n");
    assert_eq!([stays.line(), stays.line()], ["at once", "later"]);
    bob.fails(&["read", "road"], 5, "not shared");
    assert!(opens(&net, &kept_key, "road", 1128).await && !opens(&net, &kept_key, "road", 1130).await);
    assert!(opens(&net, &take_key(&net, &alice, "road").await, "road", 1130).await);
    assert_eq!(alice.ok(&["read", "road"]), history + "before\nat once\nlater\n");
}

#[test]
fn someone_who_is_added_later_is_told_to_wait_and_then_gets_the_whole_history() {
    let net = Net::start();
    let (_, carol) = (net.member("bob"), net.member("carol"));
    net.ok(&["group", "create", "g"]);
    net.ok(&["create", "a"]);
    net.ok(&["share", "a", "g"]);
    for round in 0..3 {
        net.ok(&["share", "a", "bob"]);
        net.fill("a", round * 2 + 1..=round * 2 + 2);
        net.ok(&["unshare", "a", "bob"]);
    }
    net.ok(&["group", "add", "g", "carol"]);
    carol.fails(&["read", "a"], 6, "owner or writer next runs");
    let followers = [&["a"][..], &["*", "--owner", "admin"]]
        .map(|source| carol.spawn(&[&["read", "-f", "--from", "1"], source].concat()));
    followers.iter().for_each(|follower| follower.wait_for_message("has no key to a@main yet"));
    assert_eq!(net.ok(&["sync"]), "a@main: key given to 1 device\n");
    assert_eq!(net.ok(&["sync"]), "");
    followers.iter().for_each(|follower| follower.expect_numbers(1..=6));
    let id = net.json(&["info", "a"])[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(carol.pipe(&["check", "-", "--log", &id], carol.ok(&["prove", "a", "3"])).expect(0).out, "3\n");
}

#[test]
fn a_pattern_shares_the_owners_later_logs_and_nobody_elses() {
    let net = Net::start();
    let (alice, bob, mallory) = (net.member("alice"), net.member("bob"), net.member("mallory"));
    alice.ok(&["share", "room/*", "bob"]);
    let follower = bob.spawn(&["read", "room/*", "--owner", "alice", "--follow", "--from", "1"]);
    for (user, log, records) in [(&mallory, "room/0", 90..=91), (&alice, "hall", 92..=93), (&alice, "room/1", 1..=2)] {
        user.ok(&["create", log]);
        user.fill(log, records);
    }
    mallory.ok(&["share", "room/*", "alice"]);
    follower.expect_numbers(1..=2);
    assert_eq!(alice.ok(&["read", "room/*"]), numbers(1..=2));
    bob.fails(&["read", "room/0"], 5, "not shared");
    bob.fails(&["read", "hall"], 5, "not shared");
    alice.fails(&["unshare", "room/1", "bob"], 4, "through another share");

    alice.ok(&["share", "room/1", "bob"]);
    alice.run(&["unshare", "room/1", "bob"]).expect(0).saying("can still be read");
    alice.ok(&["share", "room/1", "bob"]);
    alice.ok(&["share", "room/*1", "bob"]);
    assert_eq!(alice.ok(&["shares"]), "room/*1@main\tbob@main\nroom/*@main\tbob@main\n");
    assert_eq!(alice.run(&["unshare", "r*", "bob"]).expect(0).err + &alice.ok(&["shares"]), "");
    follower.wait_for_message("not shared with bob@main");
    alice.fill("room/1", 3..=4);
    assert_eq!(bob.ok(&["list", "--owner", "alice"]), "");
    alice.ok(&["share", "room/1", "bob"]);
    follower.expect_numbers(3..=4);
    net.ok(&["user", "remove", "bob"]);
    assert_eq!(follower.wait().expect(5).out, "");
}

#[test]
fn a_sensor_writes_its_owners_log_until_its_device_is_revoked() {
    let net = Net::start();
    let invite = net.ok(&["user", "add", "sensor"]);
    net.fails(&["create", "a", "--writer", "sensor"], 4, "must join first");
    let (sensor, reader) = (net.newcomer("sensor"), net.member("reader"));
    sensor.ok(&["join", &invite, "--label", "roof"]);
    net.ok(&["create", "a", "--writer", "sensor"]);
    net.fails(&["append", "a", "x"], 5, "only one device");
    sensor.fails(&["share", "a", "reader"], 5, "only the owner");
    net.ok(&["group", "create", "g"]);
    net.ok(&["share", "a", "g"]);
    net.ok(&["group", "add", "g", "reader"]);

    let writer = sensor.spawn(&["append", "a", "--json"]);
    writer.write("1\n");
    writer.line();
    assert_eq!(reader.ok(&["read", "a"]), "1\n");
    net.ok(&["device", "revoke", "roof", "--user", "sensor"]);
    writer.write("2\n");
    writer.wait().expect(5);
    sensor.fails(&["whoami"], 5, "revoked");
    sensor.ok(&["sync", "--discard"]);
    assert_eq!(sensor.json(&["status"])[0]["backlog"], json!([]));
    let info = &net.json(&["info", "a"])[0];
    assert_eq!(
        json!([info["size"], info["writer"], info["closed"], info["readers"]]),
        json!([1, "sensor@main", true, ["g@main"]])
    );
    assert_eq!(net.ok(&["read", "a"]), "1\n");
}

#[test]
fn one_person_has_several_devices_and_revokes_a_lost_one() {
    let net = Net::start();
    let (laptop, phone) = (net.member("alice"), net.newcomer("phone"));
    laptop.ok(&["create", "diary"]);
    laptop.fill("diary", 1..=2);
    assert_eq!(phone.ok(&["join", &laptop.ok(&["device", "add"]), "--label", "phone"]), "alice@main\n");
    phone.fails(&["read", "diary"], 6, "no key");
    let first = laptop.json(&["device", "list"]).into_iter().find(|device| device["this_home"] == true).unwrap();
    phone.fails(&["device", "revoke", first["key"].as_str().unwrap()], 2, "may lose that log");
    laptop.ok(&["sync"]);
    assert_eq!(phone.ok(&["read", "*"]), numbers(1..=2));
    phone.fails(&["append", "diary", "x"], 5, "only one device");
    net.fails(&["create", "b", "--writer", "alice"], 2, "several devices");
    net.fails(&["read", "diary"], 5, "not shared");

    let (follower, planted) = (phone.spawn(&["read", "diary", "-f", "--from", "2"]), phone.ok(&["device", "add"]));
    follower.expect_numbers(2..=2);
    laptop.ok(&["device", "revoke", "phone"]);
    follower.wait().expect(5);
    net.newcomer("thief").fails(&["join", &planted], 5, "withdrawn");
    phone.fails(&["join", &laptop.ok(&["device", "add"])], 5, "was revoked");
    assert_eq!(laptop.ok(&["sync"]), "diary@main: key given to 1 device\n");
    laptop.fails(&["device", "revoke", first["key"].as_str().unwrap()], 2, "only device");
}

#[test]
fn whoever_takes_over_a_deleted_name_inherits_nothing() {
    let net = Net::start();
    let (old, owner) = (net.member("bob"), net.member("owner"));
    old.ok(&["create", "bobs"]);
    owner.ok(&["group", "create", "g"]);
    owner.ok(&["group", "add", "g", "bob", "--as", "owner"]);
    owner.ok(&["group", "add", "g", "bob"]);
    for (log, reader) in [("direct", "bob"), ("grouped", "g")] {
        owner.ok(&["create", log]);
        owner.ok(&["share", log, reader]);
    }
    net.ok(&["user", "remove", "bob"]);
    let new = net.newcomer("new");
    new.ok(&["join", &net.ok(&["user", "add", "bob"])]);
    owner.ok(&["sync"]);
    for log in ["bobs", "direct", "grouped"] {
        new.fails(&["read", log], 5, "not shared");
        old.fails(&["read", log], 5, "removed or revoked");
    }
    new.fails(&["group", "add", "g", "bob"], 5, "owners");
    owner.run(&["group", "has", "g", "bob"]).expect(4).saying("was deleted; the name is now another user's");

    owner.ok(&["group", "delete", "g"]);
    new.ok(&["group", "create", "g"]);
    new.ok(&["group", "add", "g", "bob"]);
    new.fails(&["read", "grouped"], 5, "not shared");
    owner.ok(&["delete", "direct", "--yes"]);
    new.ok(&["create", "direct"]);
    owner.fails(&["read", "direct"], 5, "not shared");
    net.ok(&["delete", "bobs", "--yes"]);
}

#[test]
fn a_name_that_changes_without_cause_is_said_to_have() {
    let mut net = Net::start();
    net.ok(&["create", "a"]);
    net.back_up_data("backup");
    let other = net.copy_of_home("other");
    net.ok(&["user", "add", "bob"]);
    net.ok(&["share", "a", "bob"]);
    net.restore_data("backup");
    net.fails(&["share", "a", "bob"], 3, "no longer has it, and nobody deleted it");
    other.ok(&["user", "add", "bob"]);
    net.fails(&["share", "a", "bob"], 3, "another id under that name");
    net.ok(&["trust", "*"]);
    net.ok(&["share", "a", "bob"]);
}

#[test]
fn a_key_that_a_removed_reader_has_is_not_used_again_after_a_rollback() {
    let mut net = Net::start();
    net.member("bob");
    net.ok(&["create", "a"]);
    net.ok(&["share", "a", "bob"]);
    net.back_up_data("backup");
    net.ok(&["unshare", "a", "bob"]);
    net.restore_data("backup");
    net.fails(&["append", "a", "x"], 3, "rolled back to an older key");
    net.ok(&["trust", "a"]);
    net.ok(&["append", "a", "x"]);
}

#[test]
fn a_restore_that_undoes_a_removal_stops_the_removers_writing() {
    let mut net = Net::start();
    let bob = net.member("bob");
    for args in ["group create g", "group add g bob", "create a", "share * g"] {
        net.ok(&args.split(' ').collect::<Vec<_>>());
    }
    net.back_up_data("backup");
    net.ok(&["group", "remove", "g", "bob"]);
    net.restore_data("backup");
    net.ok(&["create", "later"]);
    ["a", "later"].iter().for_each(|log| net.fails(&["append", log, "x"], 3, "remove them again"));
    net.ok(&["group", "remove", "g", "bob"]);
    net.run(&["trust", "*"]).expect(0).saying("undid removals");
    net.ok(&["append", "a", "x"]);
    bob.fails(&["read", "a"], 5, "not shared");
}

/// Anyone may name a device as a log's writer. Taking over a name that way once gave them all that it wrote next.
#[test]
fn a_device_writes_for_another_owner_only_if_it_has_agreed() {
    let net = Net::start();
    let (carol, eve) = (net.member("carol"), net.member("eve"));
    carol.ok(&["create", "diary"]);
    net.ok(&["delete", "diary", "--yes"]);
    net.ok(&["create", "diary", "--writer", "carol"]);
    eve.ok(&["create", "bait", "--writer", "carol"]);
    eve.ok(&["share", "bait", "admin"]);
    ["diary", "bait"].iter().for_each(|log| carol.fails(&["append", log, "secret"], 5, "vinelog accept"));
    assert_eq!(carol.ok(&["sync"]), "");
    carol.ok(&["accept", "bait"]);
    carol.ok(&["append", "bait", "for eve"]);
    assert_eq!(eve.ok(&["read", "bait"]), "for eve\n");
    assert_eq!(net.ok(&["registry", "logs", "main"]), "bait@main\ndiary@main\n");
}

#[tokio::test]
async fn a_writer_that_was_broken_into_cannot_take_the_history_from_its_owner() {
    let net = Net::start();
    let sensor = net.member("sensor");
    net.ok(&["create", "a", "--writer", "sensor"]);
    sensor.fill("a", 1..=3);
    let (key, client) = (identity(&sensor.home.join("identity.json"), "secret"), net.client());
    let (network, main) = (client.lookup("gv@gv").await.unwrap().id, client.lookup("main@gv").await.unwrap().id);
    let (log, mut wraps) = (client.lookup("a").await.unwrap().id.of(Kind::Log, main), Vec::new());
    for name in ["admin", "sensor"] {
        let user = client.user(name).await.unwrap();
        let to = Caller { user: user.id.of(Kind::User, main), device: user.devices[0].key };
        wraps.push(Wrap { to, key: Secret::generate().wrap(&key.reader_key(), Purpose::Writer(log.id.into())) });
    }
    for (epoch, new) in [(0, None), (1, Some(NewEpoch { commitment: [0; 32], link: Some([0; 48]) }))] {
        let op = Op::Keys { log, epoch, new, wraps: wraps.clone() };
        let change =
            vinelog_core::encode(&SignedChange::new(network, Some(wraps[1].to.user), &key.signing_key(), op)).into();
        Wire::connect(&net.address, &key)
            .await
            .registry()
            .submit(v1::SubmitRequest { change, ..Default::default() })
            .await
            .unwrap();
        assert_eq!(net.ok(&["read", "a"]), numbers(1..=3));
    }
}

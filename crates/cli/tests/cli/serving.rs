//! Starting a server, and the life of a log.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use signed_note::{Note, StandardVerifier, VerifierList};

use crate::harness::{Net, files, find_text, numbers};

#[test]
fn a_first_start_needs_no_set_up_and_keeps_its_secrets() {
    let net = Net::unstarted();
    net.fails(&["list"], 6, "vinelog serve");
    let server = net.spawn(&["serve", "--listen", &net.address]);
    assert!(server.line().starts_with("ready 127."));
    net.run(&["create", "a"]).expect(0).saying("vinelog key backup");
    assert_eq!(net.run(&["create", "b", "--public"]).expect(0).err, "");
    net.ok(&["append", "a", "a private reading"]);
    net.ok(&["append", "b", "a public reading"]);
    net.fails(&["fsck"], 1, "in use");
    net.fails(&["serve", "--listen", &net.address], 1, "in use");
    assert_eq!(server.terminate().expect(0).out, "");

    assert!(find_text(&net.home.join("server"), "a public reading").is_some());
    assert_eq!(find_text(&net.home.join("server"), "a private reading"), None);
    for file in files(&net.home) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    assert_eq!(net.ok(&["fsck"]), "2 logs, 2 records: no faults\n");
}

#[test]
fn a_home_belongs_to_one_network() {
    let (net, other) = (Net::start(), Net::start());
    net.fails(&["serve", "--data", &net.path("second"), "--listen", "127.0.0.1:0"], 2, "another network");
    assert!(!std::path::Path::new(&net.path("second")).exists());
    net.fails(&["list", "--server", &other.address], 3, "is not one of the network that this home has pinned");
    net.ok(&["list", "--server", &format!("{},{}", other.address, net.address)]);
    net.stranger("s").fails(&["serve", "--listen", &net.address], 1, "cannot listen");
    net.fails(&["fsck", "--data", &net.path("nothing")], 2, "holds no server's data");
}

#[test]
fn info_gives_a_checkpoint_that_a_stock_verifier_accepts() {
    let net = Net::start();
    let id = net.ok(&["create", "a", "--meta", "unit=°C", "--meta", "rule=a=b", "--keep", "30d"]);
    net.fill("a", 1..=5);
    let info = &net.json(&["info", "A"])[0];
    let facts = json!([info["id"], info["name"], info["size"], info["public"], info["meta"]]);
    assert_eq!(facts, json!([id.trim(), "a@main", 5, false, {"rule": "a=b", "unit": "°C"}]));
    let verifier = StandardVerifier::new(info["verifier_key"].as_str().unwrap()).unwrap();
    let note = Note::from_bytes(info["checkpoint"].as_str().unwrap().as_bytes()).unwrap();
    note.verify(&VerifierList::new(vec![Box::new(verifier)])).unwrap();
    assert!(note.text().starts_with(format!("vinelog/{id}5\n").as_bytes()));
    assert!(net.ok(&["info", "a"]).contains("30days"));
}

#[test]
fn a_stranger_reads_public_logs_and_can_do_nothing_else() {
    let net = Net::start();
    for args in [&["create", "open", "--public"][..], &["create", "closed"]] {
        net.ok(args);
        net.fill(args[1], 1..=3);
    }
    let stranger = net.stranger("s");
    assert_eq!(stranger.run(&["read", "open"]).expect(0).saying("is now pinned").out, numbers(1..=3));
    assert_eq!(stranger.ok(&["list"]), "");
    assert_eq!(stranger.ok(&["read", "*", "--owner", "admin"]), numbers(1..=3));
    stranger.fails(&["read", "closed"], 5, "private");
    stranger.fails(&["create", "own"], 5, "vinelog join");
    stranger.fails(&["append", "open", "x"], 5, "may write");
    stranger.fails(&["delete", "open", "--yes"], 5, "vinelog join");
}

#[test]
fn a_deleted_name_can_be_used_again() {
    let mut net = Net::start();
    let id = net.ok(&["create", "a", "--public"]);
    net.fails(&["create", "A"], 1, "a@main exists already");
    net.fill("a", 1..=3);
    let reader = net.stranger("s");
    assert_eq!(reader.size("a"), 3);
    net.fails(&["delete", "a"], 2, "--yes");
    net.ok(&["delete", "a", "--yes"]);
    net.restart();
    net.fails(&["read", "a"], 4, "there is no log a");
    assert_ne!(net.ok(&["create", "a", "--public"]), id);
    net.ok(&["append", "a", "new"]);
    assert_eq!(reader.ok(&["read", "a"]), "new\n");
    reader.fails(&["read", id.trim()], 4, "there is no log");
}

#[test]
fn damage_on_the_servers_disk_is_named_and_confined() {
    let mut net = Net::start();
    net.ok(&["create", "a", "--public"]);
    for record in ["first", "second record", "third"] {
        net.ok(&["append", "a", record]);
    }
    net.stop();
    let (file, at) = find_text(&net.data, "second record").unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[at] ^= 1;
    std::fs::write(file, bytes).unwrap();
    assert!(net.run(&["fsck", "--data", net.data.to_str().unwrap()]).expect(3).out.contains("a@main"));

    net.restart();
    net.fails(&["verify", "a"], 3, "at record 2");
    assert_eq!(net.run(&["read", "a"]).expect(3).out, "first\n");
    net.ok(&["append", "a", "fourth"]);
    assert_eq!(net.ok(&["read", "a", "--from", "3"]), "third\nfourth\n");
}

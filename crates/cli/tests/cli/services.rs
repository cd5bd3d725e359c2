//! Announcing and finding services.

use vinelog_core::encode;
use vinelog_core::value::Key;

use crate::harness::{Net, Running, User};
use crate::values::{Signer, now_ms};
use crate::wire::{Wire, identity};

fn announce(user: &User, address: &str) -> Running {
    let running = user.spawn(&["service", "announce", "printers", address]);
    assert_eq!(running.line(), format!("ready {address}"));
    running
}

#[test]
fn find_gives_the_member_that_succeeds_the_key_for_as_long_as_it_announces_and_is_a_member() {
    let mut net = Net::start();
    net.ok(&["group", "create", "printers"]);
    net.fails(&["service", "find", "printers"], 4, "no member of printers@main has announced");
    net.fails(&["service", "announce", "printers", "x:1"], 5, "is not a member");
    let mut ring: Vec<(String, &str, Running)> = Vec::new();
    for name in ["a", "b", "c", "d"] {
        let user = net.member(name);
        net.ok(&["group", "add", "printers", name]);
        user.fails(&["service", "announce", "printers", "two\nlines"], 2, "no control character");
        ring.push((user.json(&["whoami"])[0]["id"].as_str().unwrap().to_owned(), name, announce(&user, name)));
    }
    ring.sort_by(|a, b| a.0.cmp(&b.0));
    let find = |net: &Net, key: &str| net.ok(&["service", "find", "printers", "--key", key]).trim().to_owned();
    for (at, (id, name, _)) in ring.iter().enumerate() {
        let after = format!("{:016x}{}", u64::from_str_radix(&id[..16], 16).unwrap() + 1, &id[16..]);
        assert_eq!((find(&net, id), find(&net, &after)), (name.to_string(), ring[(at + 1) % 4].1.to_owned()));
    }
    assert_eq!(find(&net, "any text"), find(&net, &vinelog_client::Id(vinelog_core::sha256(b"any text")).to_string()));

    let (first, _, stopped) = ring.remove(0);
    assert_eq!(stopped.terminate().expect(0).err, "");
    assert_eq!(find(&net, &first), ring[0].1);
    let (_, name, removed) = ring.remove(0);
    net.ok(&["group", "remove", "printers", name]);
    net.restart();
    assert_eq!(find(&net, &first), ring[0].1);
    removed.wait().expect(5).saying("is not a member");
    // By now the first announcements have lapsed.
    std::thread::sleep(std::time::Duration::from_secs(22));
    assert_eq!(net.json(&["service", "find", "printers", "--key", &first])[0]["name"], format!("{}@main", ring[0].1));
}

#[tokio::test]
async fn an_outsider_who_writes_into_the_tree_is_never_found() {
    let net = Net::start();
    let (group, mallory) = (net.client().create_group("printers").await.unwrap().id, net.member("mallory"));
    net.ok(&["group", "add", "printers", "admin"]);
    let wire = Wire::connect(&net.address, &identity(&mallory.home.join("identity.json"), "secret")).await;
    let (signer, id) = (Signer::of(&mallory), mallory.client().whoami().await.unwrap().id);
    let position = u128::from(u64::from_be_bytes(*id.0.first_chunk().unwrap()));
    for (level, count) in [(0, 600), (1, 1), (2, 1)] {
        let key = Key::of_service(&group.0, level, ((position * 10u128.pow(level)) >> 64) as u64);
        for n in 0..count {
            let value = encode(&signer.sign_at(key, &format!("evil:{n}"), 1, now_ms() + 600_000));
            wire.put(value, 600_000).await.unwrap();
        }
    }
    net.run(&["service", "find", "printers", "--key", &id.to_string()]).expect(4);
    let _running = announce(&net, "good:1");
    let found = net.client().service("printers").await.unwrap().find(Some(id.to_string().as_bytes())).await.unwrap();
    assert!(found.address == "good:1" && found.gets <= 4, "{found:?}");
}

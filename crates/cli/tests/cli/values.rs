//! Putting, getting and removing values on one server.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt};
use tonic::Code;
use vinelog_client::Timestamp;
use vinelog_core::value::{Author, Content, Kept, Key, Signed, Stamp};
use vinelog_core::{SigningKey, encode};

use crate::harness::{Net, User, eventually, find_text};
use crate::liar::{Liar, Passing};
use crate::wire::{Wire, identity};

pub const HOUR: Duration = Duration::from_secs(3600);

/// Signs as a user, with no checks.
pub struct Signer {
    pub author: Author,
    pub device: SigningKey,
    pub network: [u8; 32],
}

impl Signer {
    pub fn of(user: &User) -> Self {
        let id = |json: &serde_json::Value| crate::forging::id(&json["id"]).0;
        let (device, registries) =
            (identity(&user.home.join("identity.json"), "secret").signing_key(), user.json(&["registry", "list"]));
        let author =
            Author { registry: id(&registries[1]), user: id(&user.json(&["whoami"])[0]), device: device.public() };
        Self { author, device, network: id(&registries[0]) }
    }

    pub fn sign(&self, key: &str, value: &str, version: u64, expires_ms: u64) -> Signed {
        self.sign_at(Key::named(key.as_bytes()), value, version, expires_ms)
    }

    /// With no expiry, it is a removal.
    pub fn sign_at(&self, key: Key, value: &str, version: u64, expires_ms: u64) -> Signed {
        let data = Content::Data(value.into());
        let content = if expires_ms == 0 { Content::Digest(data.digest()) } else { data };
        Signed::new(&self.network, &self.device, key, self.author, Stamp { version, expires_ms }, content)
    }
}

pub fn now_ms() -> u64 {
    Timestamp::now().as_millisecond() as u64
}

pub fn sorted(lines: String) -> String {
    let mut lines: Vec<&str> = lines.lines().collect();
    lines.sort_unstable();
    lines.join(" ")
}

#[test]
fn a_key_holds_many_values_which_all_users_read_and_only_their_authors_remove() {
    let mut net = Net::start();
    net.ok(&["registry", "create", "lab"]);
    let bob = net.member("Bob@lab");
    for (user, value) in [(&*net, "a"), (&net, "both"), (&bob, "both"), (&bob, "-1"), (&bob, "-1")] {
        assert_eq!(user.ok(&["kv", "put", "k", value, "--ttl", "1h"]), "");
    }
    assert_eq!(sorted(bob.ok(&["kv", "get", "k"])), "-1 a both both");
    assert_eq!(sorted(net.ok(&["kv", "get", "k", "--by", "bob@lab"])), "-1 both");
    net.fails(&["kv", "get", "K"], 4, "there is no value");
    net.stranger("s").run(&["kv", "get", "k"]).expect(5);
    bob.fails(&["kv", "rm", "k", "a"], 5, "admin@main put that value");
    net.fails(&["kv", "rm", "k", "-1"], 5, "Bob@lab put that value");
    bob.ok(&["kv", "rm", "k", "-1"]);
    bob.fails(&["kv", "rm", "k", "-1"], 4, "no such value");

    let phone = net.newcomer("phone");
    phone.ok(&["join", &bob.ok(&["device", "add"])]);
    phone.ok(&["kv", "rm", "k", "both"]);
    net.restart();
    assert_eq!(sorted(phone.ok(&["kv", "get", "k"])), "a both");
    phone.ok(&["kv", "put", "k", "-1", "--ttl", "1h"]);
    net.ok(&["user", "remove", "bob@lab"]);
    phone.run(&["kv", "put", "k", "more", "--ttl", "1h"]).expect(5);
    let values = net.json(&["kv", "get", "k"]);
    assert_eq!(values.iter().find(|value| value["value"] == "-1").unwrap()["by"], "Bob@lab");
}

#[test]
fn a_value_is_there_for_its_ttl_and_not_after_and_a_renewal_replaces_that() {
    let mut net = Net::start();
    for (value, ttl) in [("renewed", "3s"), ("shortened", "1h"), ("renewed", "1h"), ("shortened", "2s")] {
        net.ok(&["kv", "put", "k", value, "--ttl", ttl]);
    }
    let started = Instant::now();
    net.ok(&["kv", "put", "k", "brief", "--ttl", "4s"]);
    let put_by = Instant::now();
    net.restart();
    while started.elapsed() < Duration::from_secs(6) {
        let (is_over, values) = (put_by.elapsed() > Duration::from_secs(4), net.ok(&["kv", "get", "k"]));
        assert!(values.contains("brief") || started.elapsed() >= Duration::from_secs(4));
        assert!(!is_over || values == "renewed\n", "{values}");
    }
    net.restart();
    assert_eq!(net.ok(&["kv", "get", "k"]), "renewed\n");
}

#[test]
fn what_is_past_a_limit_is_refused_and_never_clamped() {
    let (net, most) = (Net::start(), vec![0xff; 64 << 10]);
    let cases: [(&[&str], &str); 8] = [
        (&["k", "v", "--ttl", "7d 1s"], "the longest TTL on server-1@gv is 7days"),
        (&["k", "v", "--ttl", "999ms"], "from 1s"),
        (&["k", "v", "--ttl", "5M"], "minutes or months"),
        (&["k", "v"], "--ttl"),
        (&["", "v", "--ttl", "1h"], "a key has"),
        (&[&"k".repeat(1025), "v", "--ttl", "1h"], "a key has"),
        (&["k", &"v".repeat(most.len() + 1), "--ttl", "1h"], "64 KiB"),
        (&["k", "--file", "/dev/zero", "--ttl", "1h"], "the limit for a value"),
    ];
    cases.into_iter().for_each(|(args, message)| net.fails(&[&["kv", "put"], args].concat(), 2, message));
    net.run(&["kv", "get", "k"]).expect(4);
    net.pipe(&["kv", "put", "k", "--file", "-", "--ttl", "7d"], most.clone()).expect(0);
    assert_eq!(net.run(&["kv", "get", "k"]).bytes, [&most[..], b"\n"].concat());
    assert!(net.json(&["kv", "get", "k"])[0]["value_base64"].as_str().unwrap().starts_with("////"));
    net.ok(&["kv", "put", "empty", "", "--ttl", "1h"]);
    assert_eq!(net.ok(&["kv", "get", "empty"]), "\n");
}

#[tokio::test]
async fn many_values_and_large_ones_come_in_pages() {
    let net = Net::start();
    let client = net.client();
    let values: Vec<Vec<u8>> = (0..700u32).map(|n| n.to_be_bytes().repeat(if n < 40 { 16_000 } else { 1 })).collect();
    let puts = futures::stream::iter(&values).map(|value| client.put("k", value.clone(), HOUR));
    puts.buffer_unordered(32).try_collect::<Vec<_>>().await.unwrap();
    let (mut reader, mut pages) = (client.get("k", None).await.unwrap(), Vec::new());
    while let Some(page) = reader.next_page().await.unwrap() {
        pages.push(page);
    }
    let mut found: Vec<Vec<u8>> = pages.concat().into_iter().map(|value| value.data).collect();
    found.sort();
    assert!(pages.len() >= 3 && found == values);
}

#[tokio::test]
async fn the_server_takes_only_what_its_caller_signed_just_now_and_no_old_version() {
    let net = Net::start();
    let (admin, bob, now) = (Signer::of(&net), Signer::of(&net.member("bob")), now_ms());
    let wire = Wire::connect(&net.address, &identity(&net.home.join("identity.json"), "secret")).await;
    let (hour, first) = (3_600_000, admin.sign("k", "v", 5, now + 3_600_000));
    let mut altered = first.clone();
    altered.content = Content::Data("w".into());
    let cases = [
        (bob.sign("k", "v", 5, now + hour), Err(Code::PermissionDenied)),
        (altered, Err(Code::InvalidArgument)),
        (admin.sign("k", "v", 5, now + 2 * hour), Err(Code::Unavailable)),
        (admin.sign("k", "v", 5, now + hour / 2), Err(Code::Unavailable)),
        (admin.sign("k", "v", u64::MAX, now + hour), Err(Code::Unavailable)),
        (first.clone(), Ok(None)),
        (first.clone(), Ok(None)),
        (admin.sign("k", "v", 4, 0), Ok(Some(5))),
        (admin.sign("k", "v", 6, 0), Ok(None)),
        (admin.sign("k", "v", 6, 0), Ok(None)),
        (first, Ok(Some(6))),
        // A device whose clock is ahead does not keep the user's others from removing its value.
        (admin.sign("k", "ahead", (now + hour) * 1000, now + hour), Ok(None)),
    ];
    for (at, (signed, expected)) in cases.into_iter().enumerate() {
        let reply = wire.put(encode(&signed), hour).await;
        assert_eq!(reply.map_err(|status| status.code()), expected, "case {at}");
    }
    net.ok(&["kv", "rm", "k", "ahead"]);
    net.run(&["kv", "get", "k"]).expect(4);
}

#[test]
fn a_server_can_neither_alter_a_value_nor_say_that_another_put_it() {
    let net = Net::start();
    let (admin, mallory) = (Signer::of(&net), Signer::of(&net.member("mallory")));
    net.ok(&["kv", "put", "k", "v", "--ttl", "1h"]);
    let (liar, later) = (Liar::before(&net), now_ms() + 3_600_000);
    let (moved, expired) = (admin.sign("other", "v", 1, later), admin.sign("k", "v", 1, now_ms()));
    let posed =
        Signer { author: Author { device: mallory.author.device, ..admin.author }, ..mallory }.sign("k", "v", 1, later);
    type Lie = Box<dyn Fn(&mut Vec<Kept>) + Send>;
    let lies: [(Lie, i32); 7] = [
        (Box::new(|_| {}), 0),
        (Box::new(|page| page[0].signed.content = Content::Data("w".into())), 3),
        (Box::new(|page| page[0].signed.stamp.expires_ms += 1), 3),
        (Box::new(|page| page.push(page[0].clone())), 3),
        (Box::new(move |page| page[0].signed = moved.clone()), 3),
        (Box::new(move |page| page[0].signed = posed.clone()), 3),
        (Box::new(move |page| page[0].signed = expired.clone()), 4),
    ];
    for (lie, code) in lies {
        let user = liar.lie(move |passing| {
            if let Passing::Values(page) = passing {
                lie(page)
            }
        });
        assert_eq!(user.run(&["kv", "get", "k"]).expect(code).out, if code == 0 { "v\n" } else { "" });
    }
}

#[test]
fn damage_costs_one_value_and_fsck_names_it_and_what_expires_leaves_the_disk() {
    let mut net = Net::start();
    ["one", "damaged", "three"].iter().for_each(|value| drop(net.ok(&["kv", "put", "k", value, "--ttl", "1h"])));
    (0..3).for_each(|n| drop(net.ok(&["kv", "put", "large", &format!("lapsing{n:60000}"), "--ttl", "3s"])));
    // They must lapse together, since one alone is too little to be worth rewriting the file for.
    net.stop();
    std::thread::sleep(std::time::Duration::from_secs(3));
    net.restart();
    eventually("the space is freed", || find_text(&net.data, "lapsing").is_none());
    net.stop();
    let (file, at) = find_text(&net.data.join("values"), "damaged").unwrap();
    std::os::unix::fs::FileExt::write_at(&std::fs::File::options().write(true).open(file).unwrap(), b"D", at as u64)
        .unwrap();
    assert!(net.run(&["fsck", "--data", net.data.to_str().unwrap()]).expect(3).out.starts_with("values-"));
    net.restart();
    assert_eq!(sorted(net.ok(&["kv", "get", "k"])), "one three");
}

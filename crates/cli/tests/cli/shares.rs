//! No client takes what others need: of the room for values and logs, or of the server's connections and memory.

use std::time::Duration;

use tonic::Code;
use vinelog_client::{Client, Error};
use vinelog_proto::v1;

use crate::harness::{Net, User, eventually, wide_numbers};
use crate::values::HOUR;
use crate::wire::{Wire, identity};

/// Puts until it is refused, and returns how many were accepted, and the refusal.
pub async fn put_all(client: &Client, key: &str, ttl: Duration) -> (u64, Error) {
    for count in 0.. {
        if let Err(refusal) = client.put(key, format!("{count:9707}"), ttl).await {
            return (count, refusal);
        }
    }
    unreachable!()
}

fn usage(user: &User, field: &str) -> u64 {
    user.json(&["usage"])[0][field].as_u64().unwrap()
}

#[tokio::test]
async fn a_greedy_user_is_refused_with_a_time_and_gains_nothing_by_devices_or_restarts() {
    let mut net = Net::serving(&["--kv-capacity", "2MB", "--kv-max-ttl", "1h"]);
    let (hog, modest, phone) = (net.member("hog"), net.member("modest"), net.newcomer("phone"));
    phone.ok(&["join", &hog.ok(&["device", "add"])]);
    // Half is kept for the rate, and 2% as headroom.
    let (count, refusal) = put_all(&hog.client(), "k", HOUR).await;
    assert!(
        (95..=97).contains(&count) && matches!(refusal, Error::OverShare { retry_after: Some(_), .. }),
        "{count} {refusal}"
    );
    net.restart();
    let large = "v".repeat(20_000);
    phone
        .run(&["kv", "put", "refused", &large, "--ttl", "1h"])
        .expect(6)
        .saying("over your share")
        .saying("try again in");
    modest.run(&["kv", "get", "refused"]).expect(4);
    modest.ok(&["kv", "put", "k", &large, "--ttl", "1h"]);
    assert_eq!((usage(&phone, "values_bytes"), usage(&modest, "values_bytes")), (count * 10_000, 20_293));
    assert_eq!(
        (usage(&hog, "values_share_bytes"), usage(&modest, "values_share_bytes")),
        (1_960_000 - 20_293, 1_960_000 - count * 10_000)
    );
    (0..5).for_each(|n| drop(hog.ok(&["kv", "rm", "k", &format!("{n:9707}")])));
    phone.ok(&["kv", "put", "refused", &large, "--ttl", "1h"]);
}

#[test]
fn a_greedy_writer_is_refused_well_before_the_disk_is_full_and_a_newcomer_still_writes() {
    let mut net = Net::serving(&["--capacity", "11MB", "--kv-capacity", "1MB"]);
    let hog = net.member("hog");
    hog.ok(&["create", "large"]);
    hog.pipe(&["append", "large"], wide_numbers(1..=300, 50_000)).expect(7).saying("over their share");
    let held = usage(&hog, "logs_bytes");
    assert!((7_300_000..7_650_000).contains(&held), "{held}");
    net.restart();
    eventually("the logs are counted again", || usage(&hog, "logs_bytes") == held);
    hog.run(&["sync"]).expect(7).saying("over their share");

    let newcomer = net.member("newcomer");
    newcomer.ok(&["create", "new"]);
    newcomer.pipe(&["append", "new"], wide_numbers(1..=20, 50_000)).expect(0);
    hog.fails(&["create", "another"], 6, "over their share");
    hog.ok(&["delete", "large", "--yes"]);
    eventually("the room is free again", || usage(&hog, "logs_bytes") == 0);
    hog.ok(&["create", "trimmed", "--keep", "1MB"]);
    for _ in 0..3 {
        hog.pipe(&["append", "trimmed"], wide_numbers(1..=80, 50_000)).expect(0);
        eventually("trimming has freed it", || usage(&hog, "logs_bytes") < 1_500_000);
    }
}

#[test]
fn inventing_users_gains_nothing_against_another_registry() {
    let net = Net::serving(&["--capacity", "4MB", "--kv-capacity", "0"]);
    let invite = net.ok(&["registry", "create", "open", "--open"]);
    for name in ["a", "b", "c", "d", "e", "f"] {
        let user = net.newcomer(name);
        user.ok(&["join", &invite, "--name", name]);
        user.run(&["create", &format!("log {name}")]);
        (0..3).for_each(|_| drop(user.pipe(&["append", &format!("log {name}")], wide_numbers(1..=4, 20_000))));
        assert_ne!(user.pipe(&["append", &format!("log {name}")], wide_numbers(1..=200, 20_000)).code, Some(0));
    }
    net.ok(&["create", "mine"]);
    net.pipe(&["append", "mine"], wide_numbers(1..=8, 20_000)).expect(0);
}

#[test]
fn an_administrator_sets_weights_and_caps() {
    let net = Net::serving(&["--capacity", "11MB", "--kv-capacity", "1MB"]);
    let (bob, value) = (net.member("bob"), "v".repeat(60_000));
    bob.fails(&["user", "set", "bob", "--weight", "9"], 5, "only the registry's administrators");
    bob.fails(&["registry", "set", "main", "--cap", "none"], 5, "only the registry's administrators");
    net.fails(&["user", "set", "bob", "--weight", "0"], 2, "1..=1000");
    let before = usage(&bob, "logs_share_bytes");
    net.ok(&["user", "set", "bob", "--weight", "4"]);
    assert!(usage(&bob, "logs_share_bytes") > before + 1_000_000);

    net.ok(&["user", "set", "bob", "--cap", "100kB"]);
    assert!(bob.ok(&["usage"]).ends_with("you have weight 4, and a cap of 100.0 kB on each server\n"));
    bob.ok(&["kv", "put", "a", &value, "--ttl", "1h"]);
    bob.fails(&["kv", "put", "b", &value, "--ttl", "1h"], 6, "over your cap");
    bob.ok(&["create", "log"]);
    bob.run(&["append", "log", &value]).expect(7).saying("over their cap");
    net.ok(&["user", "set", "bob", "--cap", "none"]);
    bob.ok(&["sync"]);
    net.ok(&["registry", "set", "main", "--cap", "150kB"]);
    net.fails(&["kv", "put", "b", &value, "--ttl", "1h"], 6, "over your cap");
    assert!(net.ok(&["registry", "history", "gv"]).contains("set for main@gv: a cap of 150000 bytes"));
}

#[tokio::test]
async fn a_user_with_too_many_connections_or_subscriptions_is_refused_and_others_are_served() {
    let net = Net::start();
    let (hog, log) =
        (net.member("hog"), net.client().create("a", vinelog_client::NewLog::default().public()).await.unwrap());
    let (key, mut appends) = (identity(&hog.home.join("identity.json"), "secret"), Vec::new());
    // Each append stream may leave a window unread.
    let refusal = loop {
        let wire = Wire::connect(&net.address, &key).await;
        wire.logs().get_head(v1::HeadRequest { log: log.id().0.to_vec().into(), known_size: 0 }).await.unwrap();
        let open = async |_| wire.writes().append(futures::stream::pending()).await;
        match futures::future::try_join_all((0..10).map(open)).await {
            Ok(streams) => appends.push(streams),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!((appends.len(), refusal.code()), (50, Code::ResourceExhausted));
    net.fill("a", 1..=3);

    let mut small = Net::unstarted();
    small.admin = small.with_open_files(156);
    small.restart();
    let (hog, mut wires) = (small.member("hog"), Vec::new());
    let key = identity(&hog.home.join("identity.json"), "secret");
    let refusal = loop {
        let wire = Wire::connect(&small.address, &key).await;
        let get = v1::GetRequest { key: vec![0; 20].into(), from: vec![0; 24].into(), to: vec![0; 24].into() };
        match wire.values().get(get).await {
            Ok(_) => wires.push(wire),
            Err(refusal) => break refusal,
        }
    };
    assert!(wires.len() == 30 && refusal.message().contains("too many connections"), "{} {refusal}", wires.len());
    small.ok(&["create", "a"]);
    small.fill("a", 1..=3);
}

#[test]
fn an_administrator_sees_who_holds_most_and_others_only_themselves() {
    let net = Net::start();
    let [light, heavy, _idle] = ["light", "heavy", "idle"].map(|name| net.member(name));
    light.ok(&["kv", "put", "k", "v", "--ttl", "1h"]);
    heavy.ok(&["create", "big"]);
    heavy.fill("big", 1..=1000);
    let users = |rows: Vec<serde_json::Value>| rows.iter().map(|row| row["user"].to_string()).collect::<String>();
    let all = net.json(&["usage", "--all"]);
    assert_eq!(all[1]["logs_bytes"], heavy.json(&["usage"])[0]["logs_bytes"]);
    assert_eq!(users(all), r#""admin@main""heavy@main""light@main""#);
    assert_eq!(users(light.json(&["usage", "--all"])), r#""light@main""#);
}

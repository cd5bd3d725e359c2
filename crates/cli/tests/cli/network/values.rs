//! Values as servers come and go.

use futures::{StreamExt, TryStreamExt};
use rustix::process::Signal;
use vinelog_client::{Client, Error};
use vinelog_core::encode;
use vinelog_core::value::{Author, Kept, Key};
use vinelog_proto::dial::Dialer;
use vinelog_proto::v1;

use super::fleet::Fleet;
use super::lan::Lan;
use crate::harness::{PATIENCE, eventually, wide_numbers};
use crate::shares::put_all;
use crate::values::{HOUR, Signer, now_ms};
use crate::wire::identity;

const KEYS: u64 = 60;

async fn put_each(client: &Client) {
    let puts = futures::stream::iter(0..KEYS).map(|n| client.put(n.to_string(), n.to_string(), HOUR));
    puts.buffer_unordered(8).try_collect::<Vec<_>>().await.unwrap();
}

/// A get may ask for patience, and must never be wrong.
async fn check_each(client: &Client, is_removed: impl Fn(u64) -> bool) {
    let started = std::time::Instant::now();
    for n in 0..KEYS {
        let values = loop {
            match async { client.get(n.to_string(), None).await?.collect().await }.await {
                Err(Error::TryLater(_) | Error::Unreachable(_)) if started.elapsed() < PATIENCE => {}
                values => break values.unwrap(),
            }
        };
        let expected = (!is_removed(n)).then(|| n.to_string().into_bytes());
        assert_eq!(values.into_iter().map(|value| value.data).collect::<Vec<_>>(), Vec::from_iter(expected), "key {n}");
    }
}

/// Waits until each server that is up has the values of just the keys that it is among the three nearest to.
fn wait_placed(net: &Fleet) {
    eventually("the values are in their places", || {
        let servers: Vec<serde_json::Value> = net
            .run(&["server", "list", "--json"])
            .out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let up = servers.iter().filter(|server| server["up"] == true && server["router"] == false);
        let mut counts: Vec<(vinelog_core::PublicKey, i64)> = up
            .map(|server| {
                (serde_json::from_str(&server["key"].to_string()).unwrap(), server["values"].as_i64().unwrap())
            })
            .collect();
        for key in (0..KEYS).map(|n| Key::named(n.to_string().as_bytes())) {
            counts.sort_by_key(|(server, _)| key.distance(server));
            counts.iter_mut().take(3).for_each(|(_, count)| *count -= 1);
        }
        counts.len() == net.servers.iter().filter(|server| server.process.is_some()).count()
            && counts.iter().all(|(_, count)| *count == 0)
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn values_follow_the_nearest_three_through_joins_losses_and_a_drain() {
    let mut net = Fleet::new(None, &["--gone-after", "8s"]).grown_to(1);
    let client = net.client();
    put_each(&client).await;
    for _ in 1..7 {
        net.add(&[]);
        check_each(&client, |_| false).await;
    }
    wait_placed(&net);
    net.wipe(5);
    net.wipe(6);
    check_each(&client, |_| false).await;
    wait_placed(&net);
    net.ok(&["server", "remove", "d"]);
    net.kill(3);
    check_each(&client, |_| false).await;
    wait_placed(&net);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_value_does_not_come_back_with_a_server_that_was_away() {
    let mut net = Fleet::start(3);
    let client = net.client();
    put_each(&client).await;
    wait_placed(&net);
    net.kill(2);
    for n in (0..KEYS).step_by(2) {
        client.remove(n.to_string(), n.to_string()).await.unwrap();
    }
    net.kill(0);
    net.restart(2);
    check_each(&net.at(2).client(), |n| n % 2 == 0).await;
    net.kill(1);
    net.at(2).run(&["kv", "get", "1"]).expect(6).saying("majority");
    net.at(2).run(&["kv", "put", "refused", "v", "--ttl", "1h"]).expect(6);
    net.restart(0);
    check_each(&client, |n| n % 2 == 0).await;
    net.run(&["kv", "get", "refused"]).expect(4);
}

#[tokio::test(flavor = "multi_thread")]
async fn puts_and_gets_go_on_through_a_router_while_a_holder_is_frozen() {
    let mut net = Fleet::start(4);
    net.add(&["--router"]);
    let client = net.at(4).client();
    client.ping().await.unwrap();
    net.signal(3, Signal::STOP);
    put_each(&client).await;
    check_each(&client, |_| false).await;
    net.signal(3, Signal::CONT);
    assert_eq!(net.json(&["server", "list"])[4]["values"], 0);
    net.kill(4);
    wait_placed(&net);
}

#[test]
fn two_servers_are_no_less_available_than_one() {
    let mut net = Fleet::start(2);
    net.ok(&["kv", "put", "k", "1", "--ttl", "1h"]);
    net.kill(1);
    net.ok(&["kv", "put", "k", "2", "--ttl", "1h"]);
    net.ok(&["kv", "rm", "k", "1"]);
    net.restart(1);
    assert_eq!(net.at(1).ok(&["kv", "get", "k"]), "2\n");
}

#[test]
fn the_smaller_side_of_a_partition_refuses_and_does_not_say_that_there_is_nothing() {
    let Some(lan) = Lan::new(5) else { return };
    let net = Fleet::new(Some(lan), &[]).grown_to(5);
    let (lan, keys) = (net.lan.as_ref().unwrap(), ["a", "b", "c", "d", "e", "f"]);
    lan.part(|host| usize::from(host >= 3));
    keys.iter().for_each(|key| drop(net.patiently(&["kv", "put", key, "v", "--ttl", "1h"])));
    std::thread::sleep(std::time::Duration::from_secs(5));
    net.at(4).run(&["kv", "get", "a"]).expect(6);
    lan.heal();
    for key in keys {
        eventually("the get is answered", || match net.at(4).run(&["kv", "get", key]) {
            refused if refused.code == Some(6) => false,
            ended => ended.expect(0).out == "v\n",
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_majority_decides_on_a_put_and_each_replica_on_an_append_and_a_hand_over_is_never_refused() {
    let mut net = Fleet::new(None, &["--kv-capacity", "1MB", "--kv-max-ttl", "1h"]).grown_to(2);
    net.flags = vec!["--capacity", "3MB", "--kv-capacity", "100kB", "--kv-max-ttl", "1h"];
    net.add(&[]);
    let (count, _) = put_all(&net.client(), "k", HOUR).await;
    assert!((47..=49).contains(&count), "{count}");
    net.run(&["kv", "put", "refused", &"v".repeat(20_000), "--ttl", "1h"]).expect(6).saying("over your share");
    eventually("all have all", || net.json(&["usage"]).iter().all(|usage| usage["values_bytes"] == count * 10_000));

    net.ok(&["create", "a"]);
    net.wait_whole("a", "abc");
    net.at(0).pipe(&["append", "a"], wide_numbers(1..=100, 50_000)).expect(7).saying("share of the disk of c@gv");
    net.wait_whole("a", "abc");
    assert!(net.json(&["usage"])[2]["logs_bytes"].as_u64().unwrap() < 2_600_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_cannot_make_another_drop_a_value() {
    let net = Fleet::start(3);
    net.ok(&["kv", "put", "k", "v", "--ttl", "1h"]);
    let (admin, key) = (Signer::of(&net), identity(&net.servers[2].data.join("server.json"), "identity").signing_key());
    let (dialer, until_ms) = (Dialer::new(&key), now_ms() + 3_600_000);
    let mut unsigned = admin.sign("k", "v", 1, 0);
    unsigned.stamp.version = u64::MAX;
    let posing = Signer { author: Author { device: key.public(), ..admin.author }, device: key, ..admin };
    for signed in [unsigned, posing.sign("k", "v", u64::MAX, 0)] {
        let keep = encode(&(2u8, vec![Kept { signed, joined: posing.network, until_ms }]));
        for server in &net.servers[..2] {
            let peer = dialer.dial(&server.address, None, PATIENCE).await.unwrap();
            let left_out = peer.peers().values(v1::Packet { content: keep.clone().into() }).await.unwrap();
            assert_eq!(left_out.get_ref().content[..], [1]);
        }
    }
    assert_eq!(net.ok(&["kv", "get", "k"]), "v\n");
}

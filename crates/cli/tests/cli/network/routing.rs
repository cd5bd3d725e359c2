//! Reaching logs and registries through servers that do not hold them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use vinelog_client::Query;
use vinelog_core::Identity;
use vinelog_proto::dial::{Dialer, ROUTE};
use vinelog_proto::v1;

use super::fleet::Fleet;
use crate::harness::{PATIENCE, User, eventually, numbers};
use crate::liar::{Liar, Passing};
use crate::wire::identity;

fn with_router(storing: usize) -> Fleet {
    let mut net = Fleet::start(storing);
    net.add(&["--router"]);
    net
}

#[test]
fn everything_works_through_a_router_which_stores_nothing() {
    let net = with_router(2);
    let (admin, alice) = (net.at(2), User::at(net.path("alice")).through(&net.servers[2].address));
    admin.ok(&["registry", "create", "lab", "--on", "b"]);
    alice.ok(&["join", &admin.ok(&["user", "add", "alice@lab"])]);
    let (id, public) = (alice.ok(&["create", "a"]), alice.ok(&["create", "open", "--public"]));
    let follower = alice.spawn(&["read", "*", "--follow", "--from", "1"]);
    alice.fill("a", 1..=3000);
    follower.expect_numbers(1..=3000);
    alice.ok(&["append", "open", "x"]);
    admin.fails(&["read", id.trim()], 5, "not shared");
    alice.ok(&["share", "a", "admin@main"]);
    assert_eq!(admin.ok(&["read", id.trim()]), numbers(1..=3000));
    let stranger = User::at(net.path("stranger")).through(&net.servers[2].address);
    assert_eq!(stranger.ok(&["read", public.trim()]), "x\n");
    stranger.fails(&["read", &"0".repeat(64)], 4, "there is no log");
    stranger.fails(&["server", "list"], 5, "has not joined");
    alice.pipe(&["user", "passwd"], "secret\n").expect(0);
    admin.pipe(&["user", "auth", "alice@lab"], "secret\n").expect(0);

    admin.fails(&["group", "add", "main@gv", "c@gv"], 2, "is a router");
    assert_eq!((net.segments(2), net.holding("main"), net.holding("gv")), (vec![], "Ab".into(), "Abc".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_followers_behind_a_router_cost_one_stream_and_outlive_its_source() {
    let mut net = with_router(3);
    net.ok(&["create", "a"]);
    net.fill("a", 1..=5);
    let mut readers = Vec::new();
    for client in (0..10).map(|_| net.at(3).client()) {
        let log = client.log("a").await.unwrap();
        for from in 1..=100 {
            readers.push((log.read(Query::new().from(from % 8 + 1).follow()).await.unwrap(), from as u64 % 8 + 1));
        }
    }
    let router = |net: &Fleet| {
        net.json(&["server", "list"]).pop().map(|router| (router["followers"].as_u64(), router["upstreams"].as_u64()))
    };
    for (round, last) in [10, 20, 30].into_iter().enumerate() {
        eventually("all follow the router", || router(&net) == Some((Some(1000), Some(1))));
        net.kill(round);
        net.fill("a", net.size("a") + 1..=last);
        for (reader, next) in &mut readers {
            for n in std::mem::replace(next, last + 1)..=last {
                let record = tokio::time::timeout(PATIENCE, reader.next()).await.unwrap().unwrap().unwrap();
                assert_eq!((record.n, &record.data[..]), (n, n.to_string().as_bytes()));
            }
        }
        net.restart(round);
    }
    drop(readers);
    eventually("the stream ends with its followers", || router(&net) == Some((Some(0), Some(0))));
}

#[test]
fn a_router_ends_the_stream_of_a_reader_who_is_removed() {
    let net = with_router(1);
    let bob = net.member("bob").through(&net.servers[1].address);
    net.ok(&["create", "a"]);
    net.ok(&["share", "a", "bob"]);
    let follower = bob.spawn(&["read", "a", "--follow", "--from", "1"]);
    net.fill("a", 1..=3);
    follower.expect_numbers(1..=3);
    net.ok(&["unshare", "a", "bob"]);
    follower.wait().expect(5).saying("not shared with bob@main");
    bob.fails(&["read", "a", "--follow"], 5, "not shared");
}

/// The liar has the router's key, and would answer in its place whatever it was asked.
#[test]
fn a_router_is_never_asked_for_an_ack_or_an_answer_and_what_it_relays_is_verified() {
    let net = with_router(3);
    let (liar, asked) =
        (Liar::posing_as(&net, &net.servers[3].address, &net.servers[3].data), Arc::new(AtomicUsize::new(0)));
    let counted = asked.clone();
    let user = liar.lie(move |passing| match passing {
        Passing::Question(_) | Passing::Submitted(_) | Passing::Appending => _ = counted.fetch_add(1, Ordering::SeqCst),
        Passing::Chunk(_, chunk) => chunk.records = [&chunk.records[..chunk.records.len() - 1], b"?"].concat().into(),
        _ => {}
    });
    user.ok(&["create", "a", "--public"]);
    user.fill("a", 1..=10);
    user.ok(&["registry", "list"]);
    let follower = user.spawn(&["read", "a", "--follow", "--from", "1"]);
    follower.expect_numbers(1..=10);
    follower.wait_for_message("not using d@gv");
    assert_eq!(asked.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn only_members_take_part_and_a_router_leads_only_to_them() {
    let net = with_router(1);
    let (router, home) = (&net.servers[1].address, identity(&net.home.join("identity.json"), "secret"));
    let founder = identity(&net.servers[0].data.join("server.json"), "identity").signing_key().public();
    for caller in [home, Identity::generate()] {
        let dialer = Dialer::new(&caller.signing_key());
        let routed = dialer.dial(router, Some(founder), PATIENCE).await.unwrap();
        assert_eq!(routed.key, founder);
        let refusal = routed.peers().describe(v1::HelloRequest {}).await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::PermissionDenied);
        assert!(dialer.dial(router, Some(caller.signing_key().public()), PATIENCE).await.is_err());
    }
    let mut twice = tokio::net::TcpStream::connect(router).await.unwrap();
    twice.write_all(&[&ROUTE[..], &founder.0].concat().repeat(2)).await.unwrap();
    assert_eq!(twice.read(&mut [0]).await.unwrap_or(0), 0);
}

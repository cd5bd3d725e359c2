//! Input past a limit, malformed traffic, and readers that stall.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;
use vinelog_client::{Error, NewLog};
use vinelog_core::leaves::LeavesBuilder;
use vinelog_core::tree::{Summary, Tree};
use vinelog_core::{Identity, SigningKey};
use vinelog_proto::v1;

use crate::harness::{Net, PATIENCE, numbers, wide_numbers};
use crate::wire::{Wire, identity, tls_stream};

const MIB: usize = 1 << 20;

#[test]
fn a_record_may_have_one_mebibyte_and_no_more() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let (most, more) = ("x".repeat(MIB), "x".repeat(MIB + 1));
    net.fails(&["append", "a", "first", "--file", &net.file("more", &more)], 2, "the limit for a record");
    net.fails(&["append", "a", "--file", "/dev/zero"], 2, "the limit for a record");
    net.ok(&["append", "a", "--file", &net.file("most", &most)]);
    let ended = net.pipe(&["append", "a"], format!("{most}\r\nshort\n{more}\nafter\n")).expect(2);
    ended.saying("line 3 is longer than 1 MiB").saying("the first 2 records are");
    assert_eq!(net.ok(&["read", "a"]), format!("{most}\n{most}\nshort\n"));
    let id = net.json(&["info", "a"])[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(net.pipe(&["check", "-", "--log", &id], net.ok(&["prove", "a", "1"])).expect(0).out.len(), MIB + 1);
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    let net = Net::start();
    let (long, huge, id) = ("n".repeat(256), format!("k={}", "v".repeat(20_000)), "ab".repeat(32));
    let cases: [(&[&str], &str); 11] = [
        (&["create", ""], "not a valid name"),
        (&["create", &long], "not a valid name"),
        (&["create", "a*"], "not a valid name"),
        (&["create", "a\x1b[2J"], "not a valid name"),
        (&["create", &id], "not a valid name"),
        (&["create", "a", "--meta", &huge], "16 KiB"),
        (&["create", "a", "--meta", "k=1", "--meta", "k=2"], "twice"),
        (&["create", "a", "--keep", "0s"], "at least 1 second"),
        (&["read", "a", "--since", "2024-01-01"], "zone"),
        (&["read", "a", "--csv", "--json"], "not both"),
        (&["list", "--server", "http://host:1"], "HOST:PORT"),
    ];
    cases.into_iter().for_each(|(args, message)| net.fails(args, 2, message));
    net.ok(&["create", "../../x"]);
    assert_eq!(net.ok(&["list"]), "../../x@main\n");
}

#[tokio::test]
async fn the_server_takes_only_what_the_logs_key_signed() {
    let net = Net::start();
    let log = net.client().create("a", NewLog::default().public()).await.unwrap();
    let owner = identity(&net.home.join("identity.json"), "secret");
    let batch = |data: &[u8], key: &SigningKey| {
        let (mut records, mut tree) = (LeavesBuilder::with_capacity(0), Tree::default());
        records.push(0, data);
        let records = records.finish();
        tree.extend(&Summary::of(0, &records));
        let checkpoint = Some(tree.checkpoint().sign(&log.id(), key).into());
        v1::Batch { log: log.id().0.to_vec().into(), records: records.bytes().clone(), checkpoint }
    };
    let send = async |wire: &Wire, batch| {
        let acks = wire.writes().append(futures::stream::iter([batch])).await;
        let ack = async { acks?.into_inner().message().await };
        ack.await.map(|ack| ack.unwrap().size).map_err(|status| status.code())
    };
    let (wire, key) = (Wire::connect(&net.address, &owner).await, owner.writer_key(&log.metadata().nonce));
    let (good, mut oversized) = (batch(b"good", &key), LeavesBuilder::default());
    oversized.push(0, &vec![0; MIB + 2000]);
    let cases = [
        (batch(b"good", &owner.signing_key()), Err(Code::InvalidArgument)),
        (v1::Batch { records: batch(b"evil", &key).records, ..good.clone() }, Err(Code::Aborted)),
        (v1::Batch { records: vec![0xff; 9].into(), ..good.clone() }, Err(Code::InvalidArgument)),
        (v1::Batch { checkpoint: None, ..good.clone() }, Err(Code::InvalidArgument)),
        (v1::Batch { records: oversized.finish().bytes().clone(), ..good.clone() }, Err(Code::InvalidArgument)),
        (good.clone(), Ok(1)),
        (good.clone(), Ok(1)),
        (batch(b"fork", &key), Err(Code::Aborted)),
    ];
    for (at, (batch, expected)) in cases.into_iter().enumerate() {
        assert_eq!(send(&wire, batch).await, expected, "case {at}");
    }
    let stranger = Wire::connect(&net.address, &Identity::generate()).await;
    assert_eq!(send(&stranger, good).await, Err(Code::PermissionDenied));
    assert_eq!(net.ok(&["read", "a"]), "good\n");
    assert!(matches!(log.writer().await.unwrap().append(vec![0; MIB + 1]).await, Err(Error::BadInput(_))));
}

#[tokio::test]
async fn malformed_traffic_costs_only_its_own_connection() {
    let net = Net::start();
    let id = net.ok(&["create", "a", "--public"]).trim().parse::<vinelog_core::LogId>().unwrap().0.to_vec();
    net.fill("a", 1..=600);
    let follower = net.spawn(&["read", "a", "--follow", "--from", "600"]);
    follower.expect_numbers(600..=600);
    let (stranger, mut rng) = (Identity::generate(), fastrand::Rng::with_seed(3));
    for round in 0..30 {
        let noise: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(3000).collect();
        let closed = async {
            if round % 3 == 0 {
                let mut socket = TcpStream::connect(&net.address).await?;
                socket.write_all(&noise).await?;
                return socket.read_to_end(&mut Vec::new()).await;
            }
            let mut stream = tls_stream(&net.address, &stranger).await;
            let preface: &[u8] = if round % 3 == 1 { b"" } else { b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" };
            stream.write_all(&[preface, &noise].concat()).await?;
            stream.shutdown().await?;
            stream.read_to_end(&mut Vec::new()).await
        };
        let _reset_or_closed = tokio::time::timeout(PATIENCE, closed).await.unwrap();
    }

    let mut logs = Wire::connect(&net.address, &stranger).await.logs();
    let oversized = v1::ListRequest { pattern: "*".repeat(MIB), ..Default::default() };
    assert_eq!(logs.list(oversized).await.unwrap_err().code(), Code::OutOfRange);
    for _ in 0..300 {
        let [a, b, c, d] =
            [(); 4].map(|()| rng.choice([0, 1, 255, 599, 600, 601, 1 << 60, 1 << 63, u64::MAX]).unwrap());
        let log = || id.clone().into();
        let read = logs.read(v1::ReadRequest { log: log(), known_size: a, from: b, to: c, follow: false }).await;
        let locate =
            v1::LocateRequest { log: log(), known_size: a, from: b, min_time_ns: c as i64, max_time_ns: d as i64 };
        let failures = [
            async { read?.into_inner().message().await }.await.err(),
            logs.locate(locate).await.err(),
            logs.get_consistency(v1::ConsistencyRequest { log: log(), old_size: a, new_size: b }).await.err(),
        ];
        for status in failures.into_iter().flatten() {
            assert!(matches!(status.code(), Code::InvalidArgument | Code::Aborted), "{a} {b} {c} {d}: {status}");
        }
    }
    net.fill("a", 601..=601);
    follower.expect_numbers(601..=601);
    assert_eq!(follower.terminate().expect(0).err, "");
}

#[tokio::test]
async fn readers_that_stall_cost_bounded_memory_and_delay_nobody() {
    let net = Net::start();
    let client = net.client();
    let log = client.create("large", NewLog::default().public()).await.unwrap();
    net.pipe(&["append", "large"], wide_numbers(1..=500, 60_000)).expect(0);
    net.ok(&["read", "large", "--from", "-100"]);
    let before = net.server().resident_bytes();
    let mut stalled = Vec::new();
    for _ in 0..16 {
        stalled.push(log.read(vinelog_client::Query::new().from(1).follow()).await.unwrap());
    }
    tokio::time::sleep(Duration::from_secs(1)).await;

    // These share the connection of the stalled readers.
    let writer = log.writer().await.unwrap();
    for n in 501..=600 {
        assert_eq!(writer.append(vec![0; 60_000]).await.unwrap(), n);
    }
    assert_eq!(log.get(-1).await.unwrap().n, 600);
    net.ok(&["create", "small"]);
    net.fill("small", 1..=3);
    assert_eq!(net.ok(&["read", "small"]), numbers(1..=3));
    let grown = net.server().resident_bytes().saturating_sub(before);
    assert!(grown < 50_000_000, "the readers are owed 576 MB, and the server grew by {grown} bytes");
    for n in 1..=600 {
        assert_eq!(stalled[0].next().await.unwrap().unwrap().n, n);
    }
}

#[test]
fn each_size_is_taken_at_its_limit_and_refused_just_past_it() {
    let net = Net::start();
    net.ok(&["create", "log"]);
    net.ok(&["append", "log", "1"]);
    let text: fn(usize) -> String = |bytes| "n".repeat(bytes);
    let number: fn(usize) -> String = |count| count.to_string();
    let seconds: fn(usize) -> String = |count| format!("{count}s");
    let cases: [(&[&str], _, _); 7] = [
        (&["create"], text, 255),
        (&["read", "log", "--cursor"], text, 255),
        (&["kv", "put", "--ttl", "1m", "--file", "/dev/null"], text, 1024),
        (&["mail", "send", "admin", "--file", "/dev/null", "--token"], text, 255),
        (&["user", "set", "admin", "--contact"], text, 1024),
        (&["user", "set", "admin", "--weight"], number, 1000),
        (&["user", "add", "ann", "--expires"], seconds, 365 * 86_400),
    ];
    for (args, spell, limit) in cases {
        net.run(&[args, &[&spell(limit + 1)]].concat()).expect(2);
        net.ok(&[args, &[&spell(limit)]].concat());
    }
    net.pipe(&["user", "passwd"], text(1024)).expect(0);
    net.pipe(&["user", "passwd"], text(1025)).expect(2).saying("1024");
    net.pipe(&["user", "passwd"], "\u{e9}".repeat(3000)).expect(2).saying("too long");
}

#[test]
fn endless_files_and_too_many_addresses_are_refused_at_once() {
    let net = Net::start();
    net.ok(&["create", "log"]);
    net.fails(&["import", "log", "/dev/zero"], 2, "longer than 4 MiB");
    net.fails(&["gateway", "--listen", "127.0.0.1:0", "--cert", "/dev/zero"], 2, "longer than 4 MiB");
    net.fails(&["bridge", "mqtt", "mqtts://127.0.0.1:1", "--in", "a", "--ca", "/dev/zero"], 2, "longer than 4 MiB");
    let addresses = |count| (1..=count).map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",");
    net.newcomer("nine").fails(&["serve", "--listen", "127.0.0.1:0", "--advertise", &addresses(9)], 2, "1 to 8");
    let eight = net.newcomer("eight").spawn(&["serve", "--listen", "127.0.0.1:0", "--advertise", &addresses(8)]);
    assert!(eight.line().starts_with("ready"));
}

#[test]
fn a_server_with_little_memory_refuses_long_messages_that_it_has_no_room_for() {
    let net = Net::unstarted();
    let server = net.with_memory(512 * MIB).spawn(&["serve", "--listen", &net.address]);
    server.line();
    let body = net.file("body", vec![0xff; 25 * MIB]);
    let members: Vec<_> = (0..32).map(|number| net.member(&format!("user{number}"))).collect();
    for senders in [&members[..1], &members] {
        let send = |user: &crate::harness::User| user.spawn(&["mail", "send", "admin", "--file", &body]);
        let sends: Vec<_> = senders.iter().cycle().take(senders.len().max(12)).map(send).collect();
        let codes: Vec<_> = sends.into_iter().map(|send| send.wait().code.unwrap()).collect();
        assert!(codes.iter().all(|code| [0, 6].contains(code)), "{codes:?}");
    }
    net.ok(&["mail", "send", "admin", "--file", &body]);
    server.terminate().expect(0);
}

/// Each stream once kept a buffer of twice its longest reply, which counted against nobody.
#[tokio::test]
async fn a_server_with_little_memory_keeps_followers_of_long_records_waiting_until_it_has_room() {
    let net = Net::unstarted();
    let server = net.with_memory(512 * MIB).spawn(&["serve", "--listen", &net.address]);
    let address = server.line().replace("ready ", "");
    let id = net.ok(&["create", "z", "--public"]).trim().parse::<vinelog_core::LogId>().unwrap().0.to_vec();
    let (stranger, mut followers) = (Identity::generate(), Vec::new());
    for _ in 0..250 {
        let request = v1::ReadRequest { log: id.clone().into(), to: 3, follow: true, ..Default::default() };
        let mut logs = Wire::connect(&address, &stranger).await.logs().max_decoding_message_size(2 * MIB);
        followers.push(logs.read(request).await.unwrap().into_inner());
    }
    net.pipe(&["append", "z"], wide_numbers(1..=3, 60_000).replace('\n', &("x".repeat(950_000) + "\n"))).expect(0);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(server.resident_bytes() < 300_000_000, "{}", server.resident_bytes());
    let owners = net.run(&["read", "z"]).expect(0).out;
    assert_eq!(owners.lines().count(), 3);
    let count_chunks = async |mut replies: tonic::Streaming<v1::ReadReply>| {
        let mut count = 0;
        while let Some(reply) = replies.message().await? {
            count += usize::from(reply.chunk.is_some());
        }
        Ok::<_, tonic::Status>(count)
    };
    // On a slow machine, the last ones are told to try later.
    let ends = futures::future::join_all(followers.into_iter().map(count_chunks)).await;
    let (whole, refused): (Vec<_>, Vec<_>) = ends.into_iter().partition(|end| matches!(end, Ok(3)));
    assert!(whole.len() > 100, "{refused:?}");
    assert!(refused.into_iter().all(|end| end.unwrap_err().code() == Code::Unavailable));
    server.terminate().expect(0);
}

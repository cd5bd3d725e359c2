//! `Idempotency-Key`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::{RECORDS, start};
use crate::harness::{Net, eventually, numbers};
use crate::http::Gateway;

#[test]
fn a_key_appends_once_on_any_gateway_of_the_home() {
    let (mut net, gateway, http) = start();
    let keyed = |key: &str| http.with("idempotency-key", key);
    let second = Gateway::of(&net);
    let both =
        [keyed("a"), second.anonymous().with("authorization", http.authorization()).with("idempotency-key", "a")];
    std::thread::scope(|scope| {
        for http in both.iter().cycle().take(8) {
            scope.spawn(|| assert_eq!(http.post(RECORDS, "1").expect(201).json()["n"], 1));
        }
    });
    keyed("a").post(RECORDS, "other").refused(422, "another body");
    keyed(&"k".repeat(256)).post(RECORDS, "1").refused(400, "255 bytes");
    let other = gateway.client("other", &["--append", "*"]).with("idempotency-key", "a");
    assert_eq!(other.post(RECORDS, "2").expect(201).json()["n"], 2);

    net.kill();
    (0..2).for_each(|_| drop(keyed("b").post(RECORDS, "3").expect(202)));
    net.restart();
    eventually("the retry gets its number", || keyed("b").post(RECORDS, "3").json()["n"] == 3);
    assert_eq!(net.ok(&["read", "room/temp"]), numbers(1..=3));
}

#[test]
fn retries_across_crashes_of_the_gateway_append_each_record_once() {
    let (net, mut gateway, http) = start();
    let (next, limit) = (AtomicU64::new(1), AtomicU64::new(u64::MAX));
    let device = || {
        let mut acknowledged = Vec::new();
        loop {
            let value = next.fetch_add(1, Ordering::Relaxed);
            if value > limit.load(Ordering::Relaxed) {
                return acknowledged;
            }
            let keyed = http.with("idempotency-key", &value.to_string());
            let path = if value % 2 == 0 { RECORDS.to_owned() } else { format!("{RECORDS}?time=2020-01-01T00:00:00Z") };
            eventually("the record is taken", || {
                let answer = keyed.try_send("POST", &path, value.to_string().as_bytes());
                let text = answer.and_then(|mut answer| answer.body_mut().read_to_string()).unwrap_or_default();
                let n = serde_json::from_str::<serde_json::Value>(&text).ok().and_then(|json| json["n"].as_u64());
                n.inspect(|n| acknowledged.push((*n, value))).is_some()
            });
        }
    };
    let mut acknowledged: Vec<(u64, u64)> = std::thread::scope(|scope| {
        let devices = [(); 8].map(|()| scope.spawn(device));
        for round in 0..8 {
            let before = next.load(Ordering::Relaxed);
            eventually("records are taken", || next.load(Ordering::Relaxed) > before + 20);
            std::thread::sleep(Duration::from_millis(round));
            gateway = gateway.restart();
        }
        limit.store(0, Ordering::Relaxed);
        let all = devices.into_iter().flat_map(|device| device.join().unwrap()).collect();
        drop(gateway);
        all
    });
    acknowledged.sort_unstable();
    net.ok(&["sync"]);
    assert_eq!(
        net.ok(&["read", "room/temp"]),
        acknowledged.iter().map(|(_, value)| format!("{value}\n")).collect::<String>()
    );
    assert!((1..).zip(&acknowledged).all(|(expected, (n, _))| *n == expected));
}

#[test]
fn keys_that_were_refused_each_get_a_record_although_those_are_alike() {
    let mut net = Net::start();
    net.ok(&["create", "room/temp"]);
    let gateway = Gateway::of(&net.with("VINELOG_JOURNAL_LIMIT", "1kB"));
    let http = gateway.client("test", &["--append", "*"]);
    let post =
        |key: &str| http.with("idempotency-key", key).post(&format!("{RECORDS}?time=2020-01-01T00:00:00Z"), [0; 600]);
    post("a").expect(201);
    net.kill();
    post("b").expect(202);
    ["c", "d"].iter().for_each(|key| post(key).refused(503, "is full"));
    net.restart();
    eventually("it is sent", || post("b").status == 201);
    assert_eq!(["a", "b", "c", "d", "c"].map(|key| post(key).expect(201).json()["n"].clone()), [1, 2, 3, 4, 3]);
}

//! `Idempotency-Key`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::{RECORDS, start};
use crate::harness::{eventually, numbers};
use crate::http::Gateway;

#[test]
fn a_key_appends_once_on_any_gateway_of_the_home() {
    let (mut net, gateway, http) = start();
    let keyed = |key: &str| http.with("idempotency-key", key);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(keyed("a").post(RECORDS, "1").expect(201).json()["n"], 1));
        }
    });
    keyed("a").post(RECORDS, "other").refused(422, "another body");
    keyed(&"k".repeat(256)).post(RECORDS, "1").refused(400, "255 bytes");
    let second = Gateway::of(&net);
    let through_second = second.anonymous().with("authorization", http.authorization()).with("idempotency-key", "a");
    assert_eq!(through_second.post(RECORDS, "1").expect(201).json()["n"], 1);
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

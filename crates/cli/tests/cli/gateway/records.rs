//! Appending, reading and following.

use serde_json::json;

use super::{RECORDS, start};
use crate::harness::{Net, eventually, find_text, numbers, wide_numbers};
use crate::http::{Answer, Events, Gateway};
use crate::liar::{Liar, Passing};
use crate::lying::editing;

fn numbers_in(answer: Answer) -> Vec<u64> {
    answer.expect(200).lines().iter().map(|record| record["n"].as_u64().unwrap()).collect()
}

#[track_caller]
fn expect_events(events: &mut Events, range: std::ops::RangeInclusive<u64>) {
    for n in range {
        let (kind, id, record) = events.next().unwrap();
        assert_eq!((&*kind, id, record["data"].as_str().unwrap().parse().unwrap()), ("message", Some(n), n));
    }
}

#[test]
fn records_come_back_as_they_were_sent_and_the_server_sees_none() {
    let (net, _gateway, http) = start();
    let bodies: [&[u8]; 4] = [b"<script>secret</script>", b"", b"\xff\x00\r\n", &[7; 1 << 20]];
    for (n, body) in (1..).zip(bodies) {
        assert_eq!(http.post(RECORDS, body).expect(201).json(), json!({ "n": n }));
        let got = http.get(&format!("{RECORDS}/-1")).expect(200);
        assert!(got.bytes == body && got.headers["vinelog-n"] == n.to_string());
        assert!(
            got.headers["content-type"] == "application/octet-stream"
                && got.headers["x-content-type-options"] == "nosniff"
        );
    }
    assert_eq!(http.get(RECORDS).expect(200).lines(), net.json(&["read", "room/temp"]));
    assert_eq!(find_text(&net.data, "secret</script>"), None);

    let info = http.get("/v1/logs/ROOM%2Ftemp@main").expect(200).json();
    assert_eq!(info, net.json(&["info", "room/temp"])[0]);
    let id = info["id"].as_str().unwrap();
    http.post(&format!("/v1/logs/{id}/records?time=2020-01-01T01:00:00%2B01:00"), "=1+1").expect(201);
    assert_eq!(numbers_in(http.get(&format!("{RECORDS}?since=2020-01-01T00:00:00Z&until=2020-01-02T00:00:00Z"))), [5]);
    assert!(http.get(&format!("{RECORDS}?from=5&format=csv")).text().ends_with("2020-01-01T00:00:00Z,'=1+1,\n"));

    let receipt = http.get(&format!("{RECORDS}/1/receipt")).expect(200).bytes;
    assert_eq!(net.pipe(&["check", "-", "--log", id], receipt.clone()).expect(0).out, "<script>secret</script>\n");
    assert_eq!(http.post(&format!("/v1/receipts/check?log={id}"), &receipt).expect(200).json()["n"], 1);
    http.post(&format!("/v1/receipts/check?log={}", "0".repeat(64)), &receipt).refused(422, "bad-receipt");
    assert_eq!(http.get("/v1/logs/room%2Ftemp/audit").json()["verified"], 5);
}

#[test]
fn ranges_are_those_of_the_command() {
    let (net, _gateway, http) = start();
    assert!(numbers_in(http.get(RECORDS)).is_empty());
    net.fill("room/temp", 1..=20);
    for (query, range) in
        [("from=1&count=10", 1..=10), ("from=-10&count=20", 11..=20), ("from=-30&count=30", 1..=20), ("", 1..=20)]
    {
        assert_eq!(numbers_in(http.get(&format!("{RECORDS}?{query}"))), Vec::from_iter(range), "{query}");
    }
    assert_eq!(numbers_in(http.get(&format!("{RECORDS}?from=&count=&since=&until="))).len(), 20);
    http.get(&format!("{RECORDS}?from=30&count=10")).refused(404, "has no record 30: it has 20");
    http.get(&format!("{RECORDS}/-21")).refused(404, "it has 20");
    let bad = [
        ("from=0", "no record 0"),
        ("count=-1", "count"),
        ("form=1", "unknown field"),
        ("since=yesterday", "2024-01-31"),
    ];
    bad.iter().for_each(|(query, words)| http.get(&format!("{RECORDS}?{query}")).refused(400, words));
    http.get("/v1/logs/room/temp/records").refused(404, "%2F");
    http.post("/v1/logs/other/records", "1").refused(404, "there is no log other");
    http.send("DELETE", RECORDS, "").refused(405, "other methods");

    net.pipe(&["append", "room/temp"], wide_numbers(21..=9000, 300)).expect(0);
    assert_eq!(numbers_in(http.get(RECORDS)), Vec::from_iter(1..=9000));
    assert_eq!(
        numbers_in(http.get(&format!("{RECORDS}?since=2020-01-01T00:00:00Z&from=7&count=5000"))),
        Vec::from_iter(7..=5006)
    );
}

#[test]
fn a_follower_resumes_across_restarts_with_no_gap_and_no_repeat() {
    let (mut net, gateway, http) = start();
    net.fill("room/temp", 1..=20);
    let follow = |query: &str| format!("{RECORDS}?follow=true{query}");
    let (mut new, mut some) = (http.events(&follow("")), http.events(&follow("&from=-10&count=20")));
    net.fill("room/temp", 21..=25);
    expect_events(&mut new, 21..=25);
    net.restart();
    net.pipe(&["append", "room/temp"], wide_numbers(26..=5000, 400)).expect(0);
    expect_events(&mut new, 26..=5000);
    expect_events(&mut some, 11..=30);
    assert_eq!(some.next(), None);

    let gateway = gateway.restart();
    let mut resumed = http.with("last-event-id", "4998").events(&follow("&from=1"));
    http.post(RECORDS, "5001").expect(201);
    expect_events(&mut resumed, 4999..=5001);
    http.with("last-event-id", "10").get(&follow("&from=1&count=10")).expect(204);
    http.with("last-event-id", "5002").get(&follow("")).refused(404, "a new log under the old name");
    gateway.process.terminate().expect(0);
    assert_eq!(resumed.map(|(_, _, problem)| problem["status"].clone()).collect::<Vec<_>>(), [503]);
}

#[test]
fn without_a_server_records_wait_in_the_journal_and_are_sent_unasked() {
    let (mut net, gateway, http) = start();
    http.post(RECORDS, "1").expect(201);
    net.kill();
    assert_eq!(http.post(RECORDS, "2").expect(202).json(), json!({ "n": null }));
    let refusal = http.get(RECORDS).expect(503);
    assert!(refusal.headers.contains_key("retry-after"));
    let gateway = gateway.restart();
    eventually("it is not ready", || gateway.metrics.get("/readyz").status == 503);
    net.restart();
    eventually("the record is sent", || net.ok(&["read", "room/temp"]) == numbers(1..=2));
    eventually("it is ready", || gateway.metrics.get("/readyz").status == 200);
}

#[test]
fn a_name_that_is_taken_again_gets_the_next_record() {
    let (net, _gateway, http) = start();
    http.post(RECORDS, "old").expect(201);
    net.ok(&["delete", "room/temp", "--yes"]);
    net.ok(&["create", "room/temp"]);
    assert_eq!(http.post(RECORDS, "new").expect(201).json()["n"], 1);
    assert_eq!(net.ok(&["read", "room/temp"]), "new\n");
}

#[test]
fn trimmed_records_are_named() {
    let (net, _gateway, http) = start();
    net.ok(&["create", "short", "--keep", "100kB"]);
    net.pipe(&["append", "short"], wide_numbers(1..=100, 10_000)).expect(0);
    eventually("the log is trimmed", || http.get("/v1/logs/short").json()["first"] == 91);
    assert_eq!(numbers_in(http.get("/v1/logs/short/records")), Vec::from_iter(91..=100));
    http.get("/v1/logs/short/records?from=5").refused(410, "trimmed");
    let mut events = http.events("/v1/logs/short/records?follow=true&from=5");
    assert_eq!(events.next().unwrap(), ("missed".to_owned(), Some(90), json!({ "first": 5, "last": 90 })));
    expect_events(&mut events, 91..=100);
}

#[test]
fn many_followers_share_a_log_and_each_gets_its_own_range() {
    let (net, _gateway, http) = start();
    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(4);
    let mut all: Vec<Events> = (0..50).map(|_| http.events(&format!("{RECORDS}?follow=true"))).collect();
    let mut waiting = http.events(&format!("{RECORDS}?follow=true&from=3&count=1"));
    let timed = http.events(&format!("{RECORDS}?follow=true&since=2019-01-01T00:00:00Z&until={until}"));
    for (n, year) in (1..).zip([2020, 2018, 2200, 2021]) {
        http.post(&format!("{RECORDS}?time={year}-01-01T00:00:00Z"), n.to_string()).expect(201);
    }
    all.iter_mut().for_each(|events| expect_events(events, 1..=4));
    expect_events(&mut waiting, 3..=3);
    assert_eq!((waiting.next(), timed.map(|(_, id, _)| id.unwrap()).collect()), (None, vec![1, 4]));
    net.ok(&["delete", "room/temp", "--yes"]);
    all.into_iter().for_each(|events| assert_eq!(events.last().unwrap().2["status"], 404));
}

#[test]
fn a_rollback_that_only_an_append_meets_is_an_alarm() {
    let (mut net, gateway, http) = start();
    net.back_up_data("backup");
    http.post(RECORDS, "1").expect(201);
    net.kill();
    http.post(RECORDS, "2").expect(202);
    net.restart();
    eventually("it is sent", || net.size("room/temp") == 2);
    net.stop();
    http.post(RECORDS, "3").expect(202);
    std::fs::remove_dir_all(&net.data).unwrap();
    crate::harness::copy(net.path("backup"), &net.data);
    net.restart();
    eventually("there is an alarm", || gateway.metrics.metric("gateway_alarms_total") > 0.0);
    gateway.metrics.get("/readyz").expect(503);
    http.post(RECORDS, "4").refused(502, "rolled back");
}

#[test]
fn a_lie_is_a_problem_and_never_the_end_of_an_answer() {
    let net = Net::start();
    net.ok(&["create", "room/temp"]);
    net.pipe(&["append", "room/temp"], wide_numbers(1..=3000, 400)).expect(0);
    let liar = Liar::before(&net);
    let gateway = Gateway::of(liar.lie(editing(2500, |records, at| records[at].0 += 1)));
    let http = gateway.client("test", &["--console"]);
    assert_eq!(http.get("/v1/alarms").json(), json!([]));
    for path in ["records/2501", "records/2501/receipt", "records?from=2501", "audit", "series?field=value"] {
        http.get(&format!("/v1/logs/room%2Ftemp/{path}")).refused(502, "urn:vinelog:problem:verification");
    }
    let cut = http.get(RECORDS);
    let mut lines = cut.lines();
    assert!(cut.status == 200 && !cut.is_whole && lines.pop().unwrap()["problem"]["status"] == 502);
    assert!(lines.len() <= 2500 && (1..).zip(&lines).all(|(n, record)| record["n"] == n));
    let csv = http.get(&format!("{RECORDS}?format=csv"));
    assert!(!csv.is_whole && csv.text().ends_with("cut short here. Verification failed\n"));
    assert_eq!(http.events(&format!("{RECORDS}?follow=true&from=1")).last().unwrap().0, "problem");
    liar.lie(|passing| {
        if let Passing::Head(head) = passing {
            head.severed = true;
        }
    });
    assert!(!http.get(&format!("{RECORDS}?from=-64")).is_whole);
    assert!(
        http.get("/v1/alarms").text().contains("failed verification")
            && gateway.metrics.metric("gateway_alarms_total") >= 8.0
    );
}

#[test]
fn a_series_keeps_the_extremes_and_counts_what_it_leaves_out() {
    let (net, _gateway, http) = start();
    let rows: String =
        (0..5000).map(|at| format!("{},{}\n", 1_600_000_000 + at, if at == 1234 { -7 } else { at % 10 })).collect();
    net.ok(&["import", "room/temp", &net.file("a.csv", format!("time,v\n{rows}"))]);
    net.ok(&["append", "room/temp", "off"]);
    assert_eq!(http.get("/v1/logs/room%2Ftemp/fields").json(), json!(["time", "v"]));
    let series = http.get("/v1/logs/room%2Ftemp/series?field=v&points=100").expect(200).json();
    assert_eq!([&series["count"], &series["non_numeric"], &series["last"]], [5000, 1, 5001]);
    let (times, values) = (series["times"].as_array().unwrap(), series["values"].as_array().unwrap());
    assert!(times.len() <= 100 && times[values.iter().position(|value| *value == -7.0).unwrap()] == 1_600_001_234.0);
    let zoomed =
        http.get("/v1/logs/room%2Ftemp/series?field=v&since=2020-09-13T12:26:41Z&until=2020-09-13T12:26:44Z").json();
    assert_eq!(zoomed["values"], json!([1.0, 2.0, 3.0]));
}

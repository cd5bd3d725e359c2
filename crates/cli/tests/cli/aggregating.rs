//! `aggregate`.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{Net, Running, User, eventually};
use crate::http::Http;
use crate::liar::Liar;
use crate::lying::editing;

const ONCE: [&str; 9] = ["aggregate", "out", "--from", "*", "--field", "value", "--every", "10m", "--once"];

pub fn results(user: &User, log: &str) -> Vec<Value> {
    let parse = |record: &Value| {
        let result: Value = serde_json::from_str(record["data"].as_str().unwrap()).unwrap();
        assert_eq!(record["time"], result["start"]);
        result
    };
    user.json(&["read", log]).iter().map(parse).collect()
}

pub fn total(results: &[Value], field: &str) -> f64 {
    results.iter().map(|result| result[field].as_f64().unwrap()).sum()
}

/// The numbers of the records of one source that the results name, in order.
fn covered(results: &[Value], log: &str) -> Vec<u64> {
    let sources = results.iter().flat_map(|result| result["sources"].as_array().unwrap());
    let runs = sources
        .filter(|source| source["log"] == format!("{log}@main"))
        .flat_map(|source| source["records"].as_array().unwrap());
    let mut numbers: Vec<u64> = runs.flat_map(|run| run[0].as_u64().unwrap()..=run[1].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// Appends records with these times, in seconds after `base`.
fn append_at(user: &User, log: &str, base: Timestamp, records: impl IntoIterator<Item = (i64, impl ToString)>) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let writer = user.client().log(log).await.unwrap().writer().await.unwrap();
        for (second, data) in records {
            drop(writer.send_at(base + SignedDuration::from_secs(second), data.to_string()).await.unwrap());
        }
        writer.close().await.unwrap();
    });
}

fn follower(user: &User, flags: &[&str]) -> (Running, Http) {
    let running = user
        .spawn(&[&["aggregate", "out", "--from", "*", "--field", "value", "--metrics", "127.0.0.1:0"], flags].concat());
    let metrics = Http::monitoring(&running.line());
    (running, metrics)
}

/// Imports public files, and checks the results against sums that are made from the files' text alone.
fn check_files(names: &[&str]) -> Option<Vec<Value>> {
    let (net, mut expected) = (Net::start(), BTreeMap::<String, Vec<f64>>::new());
    for name in names {
        let file = vinelog_testkit::data_file(&format!("sensors/{name}.csv"))?;
        net.ok(&["create", name]);
        net.ok(&["import", name, file.to_str().unwrap(), "--tz", "UTC"]);
        for (time, value) in
            std::fs::read_to_string(file).unwrap().lines().skip(1).filter_map(|row| row.split_once(','))
        {
            expected.entry(format!("{}T{}0:00Z", &time[..10], &time[11..15])).or_default().push(value.parse().unwrap());
        }
    }
    assert_eq!(net.json(&ONCE)[0]["windows"], expected.len());
    let found = results(&net, "out");
    assert_eq!(found.len(), expected.len());
    for (result, (start, values)) in found.iter().zip(expected) {
        let (sum, extreme) = (values.iter().sum::<f64>(), |pick| values.iter().copied().reduce(pick).unwrap());
        assert_eq!((&result["start"], &result["count"]), (&json!(start), &json!(values.len())));
        for (field, value) in [
            ("min", extreme(f64::min as fn(_, _) -> _)),
            ("max", extreme(f64::max)),
            ("sum", sum),
            ("mean", sum / values.len() as f64),
        ] {
            assert!((result[field].as_f64().unwrap() - value).abs() < 1e-9, "{field} of {result}");
        }
    }
    names.iter().for_each(|name| assert_eq!(covered(&found, name), Vec::from_iter(1..=net.size(name))));
    assert_eq!(net.ok(&ONCE), "0 windows from 0 records\n");
    Some(found)
}

#[test]
fn three_road_sensors_make_1745_windows() {
    let Some(found) = check_files(&["speed_6005", "speed_7578", "speed_t4013"]) else { return };
    assert_eq!((found.len(), total(&found, "count"), &found[0]["silent"]), (1745, 6122.0, &json!(2)));
}

#[test]
fn a_clock_that_steps_back_in_a_backlog_costs_nothing() {
    let Some(found) = check_files(&["machine_temperature_system_failure"]) else { return };
    assert_eq!((total(&found, "count"), total(&found, "late")), (22_695.0, 0.0));
}

#[test]
fn what_is_left_out_is_counted_once() {
    let (net, base) = (Net::start(), "2020-01-01T00:00:00Z".parse().unwrap());
    ["a", "b", "quiet"].iter().for_each(|name| drop(net.ok(&["create", name])));
    let far_ahead = 100 * 366 * 86_400;
    append_at(&net, "a", base, [(0, "1"), (far_ahead, "1000"), (1, "off"), (2, r#"{"value":"3"}"#), (600, "off")]);
    assert_eq!(net.ok(&ONCE), "2 windows from 2 records, and 2 non-numeric, and 1 ahead\n");
    append_at(&net, "b", base, [(5, 1000)]);
    assert_eq!(
        net.run(&ONCE).expect(0).saying("1 record late for windows that are closed").out,
        "0 windows from 0 records\n"
    );
    append_at(&net, "a", base, [(1200, 7)]);
    // This window has not ended.
    append_at(&net, "a", Timestamp::now(), [(200, 9)]);
    assert_eq!(net.json(&ONCE)[0]["pending"], 1);
    let found = results(&net, "out");
    let pick =
        |result: &Value| ["count", "mean", "non_numeric", "late", "ahead", "silent"].map(|field| result[field].clone());
    assert_eq!(
        json!(found.iter().map(pick).collect::<Vec<_>>()),
        json!([[2, 2.0, 1, 0, 1, 2], [0, null, 1, 0, 0, 2], [1, 7.0, 0, 1, 0, 2]])
    );
    assert_eq!((covered(&found, "a"), covered(&found, "b")), (Vec::from_iter(1..=6), vec![1]));
}

#[test]
fn a_wrong_field_or_output_is_refused_before_anything_is_written() {
    let net = Net::start();
    net.fails(&ONCE, 4, "no other log matches *");
    net.ok(&["create", "a"]);
    append_at(&net, "a", Timestamp::UNIX_EPOCH, [(0, r#"{"Value":1}"#)]);
    net.fails(&ONCE, 2, r#"they have numbers in ["Value"]"#);
    assert_eq!(net.ok(&["list"]), "a@main\n");
    let with = |out, every| ["aggregate", out, "--from", "*", "--field", "Value", "--every", every, "--once"];
    net.ok(&with("out", "1h"));
    net.fails(&with("out", "1m"), 2, r#"holds results for --field "Value" --every 1h"#);
    net.fails(&with("a", "1h"), 2, "is no aggregate's result");
    net.fails(&with("out", "10M"), 2, "minutes or months");
    net.fails(&with("out", "0s"), 2, "from 1ms");
}

#[test]
fn no_silent_or_wrong_source_holds_up_the_others() {
    let net = Net::start();
    ["good", "silent", "slow", "fast"].iter().for_each(|name| drop(net.ok(&["create", name])));
    let (_running, metrics) = follower(&net, &["--every", "1s", "--late", "1s"]);
    net.fails(&["aggregate", "out", "--from", "*", "--field", "value", "--every", "1s"], 1, "another aggregate");
    net.ok(&["create", "later"]);
    let mut second = 0;
    eventually("all have been counted", || {
        second += 1;
        append_at(&net, "slow", Timestamp::UNIX_EPOCH, [(second, 1000)]);
        append_at(&net, "fast", Timestamp::now(), [(86_400, 1000)]);
        ["good", "later"].iter().for_each(|log| net.fill(log, 1..=1));
        let found: Vec<Value> =
            results(&net, "out").into_iter().filter(|result| result["start"].as_str() > Some("2000")).collect();
        assert!(found.iter().all(|result| result["max"] == 1.0 && result["silent"].as_u64() >= Some(3)));
        total(&found, "late") > 0.0 && total(&found, "ahead") > 0.0 && !covered(&found, "later").is_empty()
    });
    assert!(metrics.metric(r#"aggregate_records_total{fate="late"}"#) > 0.0 && metrics.metric("ready") == 1.0);
}

#[test]
fn crashes_of_the_aggregate_and_the_server_repeat_and_skip_nothing() {
    let (mut net, base) = (Net::start(), "2020-01-01T00:00:00Z".parse().unwrap());
    ["a", "b"].iter().for_each(|name| drop(net.ok(&["create", name])));
    let flags = ["--every", "10s", "--late", "1min"];
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..8 {
        for log in ["a", "b"] {
            append_at(
                &net,
                log,
                base,
                (round * 3000..(round + 1) * 3000).map(|second| (second - random.i64(0..30), second)),
            );
        }
        let before = if round == 0 { 0 } else { net.size("out") };
        let (running, metrics) = follower(&net, &flags);
        match round % 4 {
            0 => std::thread::sleep(std::time::Duration::from_millis(random.u64(..300))),
            1 => eventually("it writes", || metrics.metric("aggregate_results_total") > 0.0),
            2 => {
                net.restart();
                eventually("it goes on", || net.size("out") > before + 250);
            }
            _ => {
                eventually("it writes", || net.size("out") > before);
                drop(running);
                std::fs::remove_dir_all(net.home.join("aggregates")).unwrap();
            }
        }
    }
    net.ok(&["aggregate", "out", "--from", "*", "--field", "value", "--every", "10s", "--once"]);
    let found = results(&net, "out");
    assert!(found.is_sorted_by(|a, b| a["end"].as_str() <= b["start"].as_str()));
    assert_eq!([total(&found, "count"), total(&found, "sum")], [48_000.0, 24_000.0 * 23_999.0]);
    ["a", "b"].iter().for_each(|log| assert_eq!(covered(&found, log), Vec::from_iter(1..=24_000)));
}

#[test]
fn what_was_read_outlasts_the_server_and_its_source() {
    let mut net = Net::start();
    net.ok(&["create", "gone"]);
    net.ok(&["create", "stays"]);
    let base = "2020-01-01T00:00:00Z".parse().unwrap();
    append_at(&net, "gone", base, [(0, 5)]);
    let args = [
        "aggregate",
        "out",
        "--from=gone",
        "--from=stays",
        "--field=value",
        "--every=1h",
        "--late=1s",
        "--metrics=127.0.0.1:0",
    ];
    let running = net.spawn(&args);
    let metrics = Http::monitoring(&running.line());
    eventually("it is read", || metrics.metric(r#"aggregate_records_total{fate="counted"}"#) == 1.0);
    net.ok(&["delete", "gone", "--yes"]);
    net.kill();
    eventually("it is not ready", || metrics.metric("ready") == 0.0);
    net.restart();
    append_at(&net, "stays", base, [(1, 7), (7200, 0)]);
    eventually("the window closes", || net.size("out") == 1);
    assert_eq!(results(&net, "out")[0]["sum"], 12.0);
}

#[test]
fn a_source_that_fails_verification_gives_no_result() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    append_at(&net, "a", Timestamp::UNIX_EPOCH, (0..500).map(|second| (second * 60, second)));
    let liar = Liar::before(&net);
    liar.lie(editing(250, |records, at| records[at].0 += 1)).fails(&ONCE, 3, "failed verification");
    assert_eq!(net.size("out"), 0);
}

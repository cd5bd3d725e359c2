//! Probes, metrics, logs, completions and the systemd units.

use std::process::Command;

use serde_json::Value;

use crate::full_disk::SmallDisk;
use crate::harness::{Net, Running, eventually, has_programs};
use crate::http::{Gateway, Http};
use crate::network::Fleet;

const METRICS: &[&str] = &["--metrics", "127.0.0.1:0"];

fn wait_until_not_ready(http: &Http, cause: &str) {
    eventually(cause, || http.get("/readyz").text().contains(cause));
    http.get("/readyz").expect(503);
    http.get("/healthz").expect(200);
    assert_eq!(http.metric("ready"), 0.0);
}

#[test]
fn metrics_count_what_happens_and_name_nobody() {
    let net = Net::serving(METRICS);
    let http = Http::monitoring(&net.doors[0]);
    net.member("alice").ok(&["kv", "put", "k", "v", "--ttl", "1h"]);
    net.ok(&["create", "kitchen"]);
    net.fill("kitchen", 1..=30);
    net.send(&["alice"], "hello");
    assert_eq!(
        ["ready", "logs", "records", "values", "messages", "servers_up"].map(|name| http.metric(name)),
        [1.0, 1.0, 30.0, 1.0, 1.0, 1.0]
    );
    for name in [
        "append_seconds_count",
        "appended_bytes_total",
        "held_bytes",
        "free_bytes",
        r#"requests_total{service="Mail"}"#,
    ] {
        assert!(http.metric(name) > 0.0, "{name}");
    }
    eventually("the connections are closed", || http.metric("connections") == 0.0);

    let gateway = Gateway::of(&net);
    gateway.client("t", &["--read", "*"]).get("/v1/logs/kitchen/records/1").expect(200);
    assert_eq!(
        gateway.metrics.metric(r#"gateway_requests_total{route="/v1/logs/{log}/records/{n}",status="200"}"#),
        1.0
    );
    let manual = include_str!("../../../../docs/operations.md");
    for text in [http, gateway.metrics].map(|http| http.get("/metrics").text()) {
        assert!(!text.contains("alice") && !text.contains("kitchen") && text.ends_with("# EOF\n"));
        for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE vinelog_")?.split(' ').next()) {
            assert!(manual.contains(&format!("`{name}")), "the manual lacks {name}");
        }
    }
}

#[test]
fn a_server_that_is_cut_off_is_not_ready() {
    let mut fleet = Fleet::start(3);
    fleet.wait_holding("gv", "ABC");
    fleet.kill(2);
    let third = fleet.serve(2, METRICS);
    let http = Http::monitoring(&third.line());
    fleet.kill(0);
    eventually("two of three are enough", || http.get("/readyz").status == 200);
    fleet.kill(1);
    wait_until_not_ready(&http, "cut off");
    fleet.restart(0);
    eventually("it is ready again", || http.get("/readyz").status == 200);
}

#[test]
fn a_server_whose_disk_is_full_is_not_ready() {
    let mut net = Net::serving(METRICS);
    let Some(disk) = SmallDisk::mount(&net.path("disk"), "16m") else { return };
    net.stop();
    crate::harness::copy(&net.data, disk.path.join("data"));
    net.data = disk.path.join("data");
    net.restart();
    let http = Http::monitoring(&net.doors[0]);
    http.get("/readyz").expect(200);
    disk.fill();
    wait_until_not_ready(&http, "the disk is full");
    disk.make_room();
    http.get("/readyz").expect(200);
}

#[test]
fn with_json_each_line_of_the_log_is_an_object() {
    let net = Net::start();
    let gateway = net.with("VINELOG_LOG", "debug").spawn(&["gateway", "--json", "--listen", "127.0.0.1:0"]);
    let link = gateway.line();
    let (address, token) = (link.split('/').nth(2).unwrap(), link.split_once("#token=").unwrap().1);
    Http::to(address).bearing(token).get("/v1/servers").expect(200);
    let log =
        gateway.terminate().expect(0).err + &net.run(&["gateway", "--json", "--listen", &net.address]).expect(1).err;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["route"] == "/v1/servers" && line["status"] == 200) && !log.contains(token));
    assert!(lines.last().unwrap()["level"] == "ERROR" && lines.iter().all(|line| line["timestamp"].is_string()));
    net.with("VINELOG_LOG", "loud").fails(&["gateway"], 2, "VINELOG_LOG is");
}

#[test]
fn bash_completes_commands_and_options() {
    if !has_programs(&["bash"]) {
        return;
    }
    let script = Net::unstarted().ok(&["completions", "bash"]);
    for (words, expected) in [("vinelog agg", "aggregate"), ("vinelog bridge mqtt --max", "--max-age")] {
        let mut bash = Command::new("bash");
        let ask = format!(
            "COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _vinelog vinelog ${{COMP_WORDS[-1]}} x"
        );
        bash.arg("-s");
        let bash = Running::start(bash);
        bash.write(&format!("{script}\n{ask}; echo $COMPREPLY\n"));
        assert_eq!(bash.wait().out.trim(), expected);
    }
}

#[test]
fn systemd_accepts_the_units() {
    if !has_programs(&["systemd-analyze"]) {
        return;
    }
    let net = Net::unstarted();
    let units = [
        ("vinelog.service", include_str!("../../../../systemd/vinelog.service")),
        ("vinelog-gateway.service", include_str!("../../../../systemd/vinelog-gateway.service")),
    ];
    let mut verify = Command::new("systemd-analyze");
    verify.arg("verify").args(
        units.map(|(name, text)| net.file(name, text.replace("/usr/local/bin/vinelog", env!("CARGO_BIN_EXE_vinelog")))),
    );
    let told = Running::start(verify).wait().expect(0).err;
    assert!(!told.contains("vinelog"), "{told}");
}

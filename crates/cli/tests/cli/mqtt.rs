//! The MQTT bridge, with Mosquitto and its clients.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::Value;

use crate::aggregating::{results, total};
use crate::harness::{Net, Running, User, eventually, has_programs, numbers, own_loopback};
use crate::http::Http;

struct Mosquitto {
    process: Option<Running>,
    host: String,
    port: String,
    config: String,
    /// What its own clients need to get in.
    flags: Vec<String>,
}

struct Bridge {
    process: Running,
    metrics: Http,
}

fn run(program: &str, args: &[&str]) -> Running {
    let mut command = Command::new(program);
    command.args(args);
    Running::start(command)
}

impl Mosquitto {
    fn start(net: &Net) -> Option<Self> {
        Self::with(net, &own_loopback(), "allow_anonymous true")
    }

    fn with(net: &Net, address: &str, settings: &str) -> Option<Self> {
        if !has_programs(&["mosquitto", "mosquitto_pub", "mosquitto_sub"]) {
            return None;
        }
        let address = TcpListener::bind(address).unwrap().local_addr().unwrap();
        let (host, port) = (address.ip().to_string(), address.port().to_string());
        let kept = format!("persistence true\npersistence_location {}\nmax_queued_messages 0", net.path(""));
        let config = net.file("mosquitto.conf", format!("user root\n{kept}\nlistener {port} {host}\n{settings}\n"));
        let mut broker = Self { process: None, host, port, config, flags: Vec::new() };
        broker.restart();
        Some(broker)
    }

    fn stop(&mut self) {
        self.process.take().map(Running::terminate);
    }

    fn restart(&mut self) {
        self.stop();
        self.process = Some(run("mosquitto", &["-c", &self.config]));
        eventually("the broker listens", || TcpStream::connect(format!("{}:{}", self.host, self.port)).is_ok());
    }

    fn url(&self) -> String {
        format!("mqtt://{}:{}", self.host, self.port)
    }

    fn client(&self, program: &str, args: &[&str]) -> Running {
        let flags: Vec<&str> = self.flags.iter().map(String::as_str).collect();
        run(program, &[&["-h", &self.host, "-p", &self.port, "-q", "1"], &flags[..], args].concat())
    }

    fn publish(&self, topic: &str, args: &[&str]) {
        self.client("mosquitto_pub", &[&["-t", topic], args].concat()).wait().expect(0);
    }

    fn publish_lines(&self, topic: &str, lines: &str) {
        let publisher = self.client("mosquitto_pub", &["-t", topic, "-l"]);
        publisher.write(lines);
        publisher.wait().expect(0);
    }

    /// Its session is made first, so that it gets all that is published from now on.
    fn subscriber(&self, topic: &str) -> Running {
        let args = ["-t", topic, "-c", "-i", "actuator"];
        self.client("mosquitto_sub", &[&args[..], &["-E"]].concat()).wait().expect(0);
        self.client("mosquitto_sub", &args)
    }
}

impl Bridge {
    fn start(user: &User, url: &str, flags: &[&str]) -> Self {
        let process = user.spawn(&[&["bridge", "mqtt", url, "--metrics", "127.0.0.1:0"], flags].concat());
        Self { metrics: Http::monitoring(&process.line()), process }
    }

    fn wait_for(&self, fate: &str, count: u32) {
        eventually(fate, || self.metrics.metric(&format!("bridge_messages_total{{fate=\"{fate}\"}}")) >= count.into());
    }
}

fn wait_for_log(user: &User, log: &str, expected: &str) {
    eventually(&format!("{log} has {expected:.100}"), || user.run(&["read", log]).out == expected);
}

#[test]
fn readings_reach_an_actuator_as_aggregates_although_the_bridge_is_killed() {
    let net = Net::start();
    let Some(broker) = Mosquitto::start(&net) else { return };
    let aggregate =
        net.spawn(&["aggregate", "totals", "--from", "sensors/*", "--field", "value", "--every", "1s", "--late", "3s"]);
    aggregate.line();
    let (actuator, flags) = (broker.subscriber("fan/set"), ["--in", "#", "--out", "totals=fan/set"]);
    let mut bridge = Bridge::start(&net, &broker.url(), &flags);
    for round in 0..3 {
        let publishers = ["sensors/a", "sensors/b"].map(|topic| broker.client("mosquitto_pub", &["-t", topic, "-l"]));
        publishers.iter().for_each(|publisher| publisher.write(&numbers(round * 1000 + 1..=(round + 1) * 1000)));
        bridge.wait_for("logged", 100);
        drop(bridge);
        publishers.into_iter().for_each(|publisher| drop(publisher.wait().expect(0)));
        bridge = Bridge::start(&net, &broker.url(), &flags);
    }
    for log in ["sensors/a", "sensors/b"] {
        broker.publish(log, &["-m", "3001"]);
        eventually("all is logged", || net.run(&["read", log, "--from", "-1"]).out == "3001\n");
        let (logged, mut seen) = (net.ok(&["read", log]), BTreeSet::new());
        assert_eq!(
            logged.lines().filter(|line| seen.insert(*line)).collect::<Vec<_>>(),
            numbers(1..=3001).lines().collect::<Vec<_>>()
        );
    }
    let (logged, mut received) = ((net.size("sensors/a") + net.size("sensors/b")) as f64, Vec::<Value>::new());
    while total(&received, "count") < logged {
        let result = serde_json::from_str(&actuator.line()).unwrap();
        received.extend(Some(result).filter(|result| !received.contains(result)));
    }
    assert_eq!((total(&received, "count"), &received), (logged, &results(&net, "totals")));
    assert_eq!(net.ok(&["list"]), "sensors/a@main\nsensors/b@main\ntotals@main\n");
}

#[test]
fn each_topic_gets_a_log_of_its_own() {
    let net = Net::start();
    let Some(broker) = Mosquitto::start(&net) else { return };
    net.ok(&["create", "made/before", "--public"]);
    net.member("alice").ok(&["create", "hers", "--public"]);
    let long = "x".repeat(5000);
    let topics = ["a/b", "A/B", "made/before", "hers", "admin", "me@home", "a*", " é ", "/", &"f".repeat(64), &long];
    for round in ["1", "2"] {
        // So few files that writers are closed and opened again.
        let bridge = Bridge::start(&net.with_open_files(64), &broker.url(), &["--in", "#"]);
        (0..2).for_each(|_| {
            topics.iter().for_each(|topic| broker.publish(topic, &["-m", &format!("{topic:.20}{round}")]))
        });
        bridge.wait_for("logged", 2 * topics.len() as u32);
        bridge.process.terminate().expect(0);
    }
    let logs = net.json(&["list"]);
    assert_eq!(logs.len(), topics.len());
    for topic in topics {
        let is_its = |log: &&Value| {
            log["meta"]["mqtt_topic"]
                .as_str()
                .map_or(topic == "made/before", |noted| format!("{noted:.99}") == format!("{topic:.99}"))
        };
        let name = logs.iter().find(is_its).unwrap()["name"].as_str().unwrap();
        assert_eq!(net.ok(&["read", name]), ["1", "1", "2", "2"].map(|round| format!("{topic:.20}{round}\n")).concat());
        assert_eq!(name == format!("{topic}@main"), ["a/b", "made/before", "/"].contains(&topic), "{name}");
    }
}

#[test]
fn the_session_outlasts_the_bridge_the_broker_and_the_server() {
    let mut net = Net::start();
    let Some(mut broker) = Mosquitto::start(&net) else { return };
    broker.publish("s/a", &["-m", "1", "-r"]);
    let flags = ["--in", "s/#", "--prefix", "mqtt/"];
    let bridge = Bridge::start(&net, &broker.url(), &[&flags[..], &["--in", "old/#"]].concat());
    net.fails(&["bridge", "mqtt", &broker.url(), "--in", "#"], 1, "--client-id");
    broker.publish_lines("s/a", &numbers(2..=2));
    bridge.wait_for("logged", 2);
    bridge.process.terminate().expect(0);

    broker.publish_lines("s/a", &numbers(3..=500));
    let bridge = Bridge::start(&net, &broker.url(), &flags);
    bridge.wait_for("retained_again", 1);
    broker.publish("old/x", &["-m", "unsubscribed"]);
    bridge.wait_for("logged", 498);
    bridge.process.terminate().expect(0);
    let bridge = Bridge::start(&net, &broker.url(), &flags);
    bridge.wait_for("retained_again", 1);
    broker.stop();
    eventually("it is not ready", || bridge.metrics.get("/readyz").status == 503);
    broker.restart();
    bridge.wait_for("retained_again", 2);

    net.kill();
    broker.restart();
    bridge.wait_for("retained_again", 3);
    broker.publish_lines("s/a", &numbers(501..=600));
    bridge.wait_for("logged", 100);
    broker.publish("s/new", &["-m", "1"]);
    bridge.process.wait_for_message("cannot use a topic's log");
    bridge.process.terminate().expect(0);
    net.restart();
    let bridge = Bridge::start(&net, &broker.url(), &flags);
    wait_for_log(&net, "mqtt/s/a", &numbers(1..=600));
    wait_for_log(&net, "mqtt/s/new", "1\n");

    broker.publish("s/new", &["-f", &net.file("long", vec![0; (1 << 20) + 1])]);
    bridge.wait_for("too_long", 1);
    net.ok(&["delete", "mqtt/s/new", "--yes"]);
    broker.publish("s/new", &["-n"]);
    wait_for_log(&net, "mqtt/s/new", "\n");
    assert_eq!(net.ok(&["list"]), "mqtt/s/a@main\nmqtt/s/new@main\n");
}

#[test]
fn a_retained_state_that_came_back_meanwhile_is_logged_and_results_are_left_alone() {
    let net = Net::start();
    let Some(broker) = Mosquitto::start(&net) else { return };
    net.spawn(&["aggregate", "totals", "--from", "door*", "--field", "value", "--every", "1h"]).line();
    let bridge = Bridge::start(&net, &broker.url(), &["--in", "#"]);
    ["open", "shut", "open", "shut"].iter().for_each(|state| broker.publish("door", &["-r", "-m", state]));
    broker.publish("totals", &["-m", "1"]);
    bridge.wait_for("logged", 5);
    bridge.process.terminate().expect(0);
    broker.publish("door", &["-r", "-q", "0", "-m", "open"]);
    for fate in ["logged", "retained_again"] {
        let bridge = Bridge::start(&net, &broker.url(), &["--in", "#"]);
        bridge.wait_for(fate, 1);
        bridge.process.terminate().expect(0);
    }
    assert_eq!((net.ok(&["read", "door"]), net.size("totals")), ("open\nshut\nopen\nshut\nopen\n".to_owned(), 0));
}

#[test]
fn commands_go_out_from_a_cursor_and_old_ones_are_skipped() {
    let net = Net::start();
    let Some(broker) = Mosquitto::start(&net) else { return };
    net.fails(&["bridge", "mqtt", &broker.url(), "--out", "fan=fan"], 4, "there is no log fan");
    net.ok(&["create", "fan"]);
    net.ok(&["append", "fan", "before the first start"]);
    let (actuator, listener) = (broker.subscriber("fan"), Bridge::start(&net, &broker.url(), &["--in", "#"]));
    let start = |flags: &[&str]| Bridge::start(&net, &broker.url(), &[&["--out", "fan=fan"], flags].concat());
    let bridge = start(&[]);
    net.fill("fan", 1..=50);
    actuator.expect_numbers(1..=50);
    listener.wait_for("echo", 50);
    bridge.process.terminate().expect(0);

    let old = |name, value| {
        net.ok(&["import", "fan", &net.file(name, format!("{{\"time\":\"2020-01-01T00:00:00Z\",\"v\":{value}}}\n"))])
    };
    old("a.jsonl", 1);
    net.fill("fan", 51..=52);
    let bridge = start(&[]);
    actuator.expect_numbers(51..=52);
    listener.wait_for("echo", 52);
    bridge
        .process
        .terminate()
        .expect(0)
        .saying("skipped commands that are older than --max-age log=\"fan@main\" topic=\"fan\" count=1 first=52");
    old("b.jsonl", 2);
    let _bridge = start(&["--max-age", "none"]);
    assert!(actuator.line().contains(r#""v":2"#));
    listener.wait_for("echo", 53);
    assert_eq!(net.size("fan"), 55);
}

#[test]
fn a_record_that_the_broker_refuses_holds_up_no_other_for_long() {
    let net = Net::start();
    let Some(broker) = Mosquitto::with(&net, &own_loopback(), "allow_anonymous true\nmax_packet_size 1000") else {
        return;
    };
    net.ok(&["create", "fan"]);
    let (actuator, bridge) = (broker.subscriber("fan"), Bridge::start(&net, &broker.url(), &["--out", "fan=fan"]));
    net.ok(&["append", "fan", "1", &"x".repeat(2000), "2"]);
    bridge.wait_for("refused", 1);
    let before: Vec<String> = std::iter::repeat_with(|| actuator.line()).take_while(|line| line != "2").collect();
    assert!(before == ["1"] || before == ["1", "1"], "{before:?}");
}

#[test]
fn tls_and_passwords_work_and_no_message_shows_a_password() {
    let net = Net::start();
    if !has_programs(&["openssl", "mosquitto_passwd"]) {
        return;
    }
    let [ca, ca_key, cert, key, passwords] =
        ["ca.pem", "ca.key", "cert.pem", "cert.key", "passwords"].map(|name| net.path(name));
    let new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"];
    run("openssl", &[&new[..], &["-subj", "/CN=ca", "-out", &ca, "-keyout", &ca_key]].concat()).wait().expect(0);
    let leaf = [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
        "-CA",
        &ca,
        "-CAkey",
        &ca_key,
    ];
    run("openssl", &[&new[..], &leaf, &["-subj", "/CN=broker", "-out", &cert, "-keyout", &key]].concat())
        .wait()
        .expect(0);
    run("mosquitto_passwd", &["-c", "-b", &passwords, "ann", "p@ss/word"]).wait().expect(0);
    let settings =
        format!("cafile {ca}\ncertfile {cert}\nkeyfile {key}\nrequire_certificate true\npassword_file {passwords}");
    let Some(mut broker) = Mosquitto::with(&net, "127.0.0.1:0", &settings) else { return };
    broker.flags =
        ["--cafile", &ca, "--cert", &cert, "--key", &key, "-u", "ann", "-P", "p@ss/word"].map(str::to_owned).into();

    let url = |user: &str| format!("mqtts://{user}@127.0.0.1:{}", broker.port);
    let flags = ["--in", "#", "--ca", &ca, "--cert", &cert, "--key", &key];
    let logins =
        [(net.with("VINELOG_MQTT_PASSWORD", "p@ss/word"), url("ann")), (net.admin.clone(), url("ann:p%40ss%2Fword"))];
    for (user, url) in logins {
        let bridge = Bridge::start(&user, &url, &flags);
        broker.publish("a", &["-m", "1"]);
        bridge.wait_for("logged", 1);
        assert!(!bridge.process.terminate().expect(0).err.contains("word"));
    }
    let refusals: [(&str, &[&str], i32, &str); 6] = [
        (&url("ann:hunter2"), &flags, 5, "refuses the login"),
        (&url("ann:hunter2"), &["--in", "#", "--ca", &cert], 6, "--ca FILE"),
        ("mqtt://ann:hunter2@broker.invalid", &["--in", "#"], 2, "in the clear"),
        ("http://ann:hunter2@127.0.0.1", &["--in", "#"], 2, "another scheme"),
        (&url("ann:hunter2"), &["--in", "a/#/b", "--ca", &ca], 2, "no topic filter"),
        (&url("ann:hunter2"), &["--out", "a=b/+", "--ca", &ca], 2, "no topic to publish to"),
    ];
    for (url, flags, code, words) in refusals {
        assert!(
            !net.run(&[&["bridge", "mqtt", url], flags].concat()).expect(code).saying(words).err.contains("hunter2")
        );
    }
}

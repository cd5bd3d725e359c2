//! Who may do what.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::{RECORDS, start};
use crate::harness::{Net, Running, eventually, files, find_text, has_programs, on_host};
use crate::http::Gateway;
use crate::network::{Fleet, Lan};

/// Each operation of the OpenAPI document, with the scopes that allow it.
const OPERATIONS: [(&str, &str); 28] = [
    ("GET /v1/logs", "read console"),
    ("GET /v1/logs/{log}", "read console"),
    ("PUT /v1/logs/{log}", "create"),
    ("GET /v1/logs/{log}/records", "read console"),
    ("POST /v1/logs/{log}/records", "append"),
    ("GET /v1/logs/{log}/records/{n}", "read console"),
    ("GET /v1/logs/{log}/records/{n}/receipt", "read console"),
    ("GET /v1/logs/{log}/audit", "read console"),
    ("GET /v1/logs/{log}/fields", "read console"),
    ("GET /v1/logs/{log}/series?field=v", "read console"),
    ("POST /v1/receipts/check", "any"),
    ("GET /v1/values/{key}", "get"),
    ("POST /v1/values/{key}?ttl=1h", "put"),
    ("DELETE /v1/values/{key}", "put"),
    ("GET /v1/mail", "inbox console"),
    ("POST /v1/mail?to=admin", "send"),
    ("DELETE /v1/mail/{id}", "inbox console"),
    ("GET /v1/names/{name}", "lookup console"),
    ("GET /v1/users", "lookup console"),
    ("GET /v1/users/{user}", "lookup console"),
    ("GET /v1/groups", "lookup console"),
    ("GET /v1/groups/{group}/members", "lookup console"),
    ("GET /v1/groups/{group}/members/{user}", "lookup console"),
    ("GET /v1/services/{group}", "lookup console"),
    ("GET /v1/servers", "lookup console"),
    ("GET /v1/usage", "lookup console"),
    ("GET /v1/token", "any"),
    ("GET /v1/alarms", "console"),
];

#[test]
fn each_operation_needs_a_token_with_its_scope() {
    let (_net, gateway, _) = start();
    let document = gateway.anonymous().get("/openapi.json").expect(200).json();
    let methods = |(path, item): (&String, &Value)| {
        item.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())).collect::<Vec<_>>()
    };
    let mut documented: Vec<String> = document["paths"].as_object().unwrap().iter().flat_map(methods).collect();
    let mut tested = OPERATIONS.map(|(operation, _)| operation.split('?').next().unwrap());
    documented.sort();
    tested.sort();
    assert_eq!(documented, tested);

    let patterns = ["read", "append", "create", "get", "put", "send"];
    let mut clients: Vec<_> =
        patterns.map(|scope| (scope, gateway.client(scope, &[&format!("--{scope}"), "*"]))).into();
    clients
        .extend(["inbox", "lookup", "console"].map(|scope| (scope, gateway.client(scope, &[&format!("--{scope}")]))));
    let elsewhere: Vec<String> = patterns[1..].iter().map(|scope| format!("--{scope}=other*")).collect();
    clients.push(("elsewhere", gateway.client("elsewhere", &elsewhere.iter().map(String::as_str).collect::<Vec<_>>())));
    for (operation, allowed) in OPERATIONS {
        let (method, path) = operation.split_once(' ').unwrap();
        let path = path
            .replace("{log}", "room%2Ftemp")
            .replace("{n}", "1")
            .replace("{id}", &"0".repeat(32))
            .replace(['{', '}'], "");
        gateway.anonymous().send(method, &path, "").refused(401, "has no token");
        gateway.anonymous().bearing("vlt_guess").send(method, &path, "").refused(401, "unknown or revoked");
        for (scope, http) in &clients {
            let (answer, is_allowed) =
                (http.send(method, &path, ""), allowed == "any" || allowed.split(' ').any(|one| one == *scope));
            assert!(
                (answer.status != 403) == is_allowed && answer.status < 500,
                "{operation} with {scope}: {}",
                answer.text()
            );
        }
    }
}

#[test]
fn a_pattern_matches_one_owners_logs_by_name_and_by_id() {
    let (net, gateway, _) = start();
    let (alice, secret) = (net.member("alice"), net.ok(&["create", "secret"]));
    alice.ok(&["create", "room/hers"]);
    alice.ok(&["share", "room/hers", "admin"]);
    let own = gateway.client("own", &["--read", "room/*", "--append", "room/*"]);
    assert_eq!(own.get("/v1/logs").json()["logs"].as_array().unwrap().len(), 1);
    own.get("/v1/logs/room%2Fhers/records").refused(403, "--owner");
    own.post("/v1/logs/room%2Fhers/records", "1").refused(403, "only one device may write");
    for log in ["secret", "missing", secret.trim(), &"0".repeat(64)] {
        own.get(&format!("/v1/logs/{log}/records")).refused(403, "may not read this log");
        own.post(&format!("/v1/logs/{log}/records"), "1").refused(403, "may not append");
    }
    let hers = gateway.client("hers", &["--read", "room/*", "--owner", "alice"]);
    assert_eq!(hers.get("/v1/logs").json()["logs"][0]["name"], "room/hers@main");
    hers.get(RECORDS).refused(403, "may not read");
    for http in [hers, gateway.client("named", &["--read", "room/hers"])] {
        http.get("/v1/logs/room%2Fhers/records").expect(200);
    }
}

#[test]
fn a_token_is_kept_hashed_and_ends_at_once() {
    let (net, gateway, http) = start();
    let secret = http.authorization().strip_prefix("Bearer ").unwrap();
    assert!(find_text(&net.home, secret).is_none() && !net.ok(&["token", "list", "--json"]).contains(secret));
    assert!(
        files(&net.home.join("tokens")).iter().all(|file| file.metadata().unwrap().permissions().mode() & 0o77 == 0)
    );
    assert_eq!(net.ok(&["token", "list"]), "test\tread *@main, append *@main\n");
    net.fails(&["token", "create", "TEST", "--lookup"], 1, "exists already");
    net.fails(&["token", "create", "idle"], 2, "would allow nothing");
    net.fails(&["token", "create", "keys", "--get", "a*b"], 2, "before its end");

    let mut events = http.events(&format!("{RECORDS}?follow=true"));
    net.ok(&["token", "revoke", "Test"]);
    http.get(RECORDS).refused(401, "revoked");
    net.ok(&["append", "room/temp", "after"]);
    assert_eq!(events.next().unwrap().2["status"], 401);
    net.fails(&["token", "revoke", "test"], 4, "there is no token");

    let brief = gateway.client("brief", &["--lookup", "--expires", "1s"]);
    eventually("it has expired", || brief.get("/v1/servers").text().contains("expired"));
    let linked = gateway.anonymous().bearing(gateway.link.split_once("#token=").unwrap().1);
    linked.get(RECORDS).expect(200);
    linked.post(RECORDS, "1").refused(403, "may not append");
    let _gateway = gateway.restart();
    linked.get(RECORDS).refused(401, "unknown");
}

#[test]
fn another_site_is_refused_even_with_a_token() {
    let (net, gateway, http) = start();
    for (header, value) in [("origin", "http://evil.test"), ("origin", "null"), ("sec-fetch-site", "same-site")] {
        http.with(header, value).post(RECORDS, "1").refused(403, "another web site");
    }
    let preflight = gateway.anonymous().with("origin", "http://evil.test").send("OPTIONS", RECORDS, "");
    assert!(preflight.headers.keys().all(|name| !name.as_str().starts_with("access-control")));
    http.with("origin", &format!("http://{}", gateway.address)).post(RECORDS, "1").expect(201);
    assert_eq!(net.size("room/temp"), 1);
}

#[test]
fn beyond_loopback_there_is_only_tls() {
    let Some(lan) = Lan::new(2).filter(|_| has_programs(&["curl"])) else { return };
    let (own, other) = (lan.host(0), lan.host(1));
    let fleet = Fleet::new(Some(lan), &[]).grown_to(1);
    let user = fleet.admin.on(own);
    let gateway = user.spawn(&["gateway", "--listen", "0.0.0.0:7480", "--no-link"]);
    assert_eq!(gateway.line(), "ready https://127.0.0.1:7480/");
    let header = format!("Authorization: Bearer {}", user.ok(&["token", "create", "t", "--lookup"]).trim());
    let curl = |scheme: &str| {
        let mut curl: Command = on_host(Some(other), "curl");
        curl.args(["-sS", "--noproxy", "*", "-H", &header, "--cacert"]).arg(user.home.join("gateway-certificate.pem"));
        curl.arg(format!("{scheme}://{}:7480/v1/token", Lan::ip(0)));
        Running::start(curl).wait().expect(0).out
    };
    assert!(curl("https").contains(r#""user":"admin@main""#));
    assert!(curl("http").starts_with("This port needs https://"));
}

#[test]
fn a_home_port_or_certificate_that_cannot_be_used_stops_the_start() {
    let net = Net::start();
    net.fails(&["gateway", "--listen", &Gateway::of(&net).address.replace(':', ":x")], 2, "a host and a port");
    net.newcomer("lost").fails(&["gateway", "--listen", "127.0.0.1:0"], 6, "knows no server");
    net.fails(&["gateway", "--listen", &net.address], 1, "another address with --listen");
    net.fails(&["gateway", "--listen", "127.0.0.1:0", "--cert", &net.file("bad.pem", "text")], 2, "in PEM");
}

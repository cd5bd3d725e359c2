//! Making logs, values, mail and look-ups.

use serde_json::json;

use crate::harness::Net;
use crate::http::Gateway;

#[test]
fn making_a_log_can_be_repeated() {
    let net = Net::start();
    let gateway = Gateway::of(&net);
    let http = gateway.client("maker", &["--create", "*"]);
    let made = http.send("PUT", "/v1/logs/%C3%A9%20%3Cb%3E?keep=30d", "").expect(201).json();
    assert_eq!(http.send("PUT", "/v1/logs/%C3%A9%20%3Cb%3E?keep=30d", "").expect(200).json(), made);
    assert_eq!(net.json(&["info", "é <b>"])[0]["keep"], json!({ "seconds": 30 * 86_400 }));
    http.send("PUT", "/v1/logs/%C3%A9%20%3Cb%3E", "").refused(409, "exists already");
    http.send("PUT", "/v1/logs/admin", "").refused(409, "exists already");
    http.send("PUT", "/v1/logs/a%0Ab", "").refused(400, "control");
    http.send("PUT", "/v1/logs/a?keep=5M", "").refused(400, "no duration");
    http.send("PUT", "/v1/logs/brief?keep=1500ms", "").expect(201);
    assert_eq!(net.json(&["info", "brief"])[0]["keep"], json!({ "seconds": 2 }));
}

#[test]
fn values_are_put_got_and_removed() {
    let net = Net::start();
    let gateway = Gateway::of(&net);
    let http = gateway.client("kv", &["--get", "config/*", "--put", "config/mode"]);
    let path = "/v1/values/config%2Fmode";
    http.get(path).refused(404, "no such value");
    http.post(&format!("{path}?ttl=1h"), b"\xff").expect(201);
    net.member("alice").ok(&["kv", "put", "config/mode", "eco", "--ttl", "1h"]);
    assert_eq!(http.get(path).lines(), net.json(&["kv", "get", "config/mode"]));
    assert_eq!(http.get(&format!("{path}?by=admin")).json()["value_base64"], "/w==");
    assert_eq!(http.get(&format!("{path}?by=nobody")).expect(404).json()["detail"], "the key has no such value");
    let console = gateway.client("console", &["--get", "config/*", "--console"]);
    console.get(&format!("{path}?by=nobody")).refused(404, "no user nobody");
    http.send("DELETE", path, "eco").refused(403, "only they can remove it");
    http.send("DELETE", path, b"\xff").expect(204);
    assert_eq!(net.ok(&["kv", "get", "config/mode"]), "eco\n");
    http.post(&format!("{path}?ttl=8d"), "x").refused(400, "7d");
    http.post(path, "x").refused(400, "ttl");
    http.post(&format!("{path}2?ttl=1h"), "x").refused(403, "--put");
}

#[test]
fn mail_is_sent_once_and_stays_until_it_is_deleted() {
    let net = Net::start();
    let (alice, gateway) = (net.member("alice"), Gateway::of(&net));
    let http = gateway.client("mail", &["--send", "a*", "--inbox"]);
    let keyed = http.with("idempotency-key", "k");
    let [first, again] = [(); 2].map(|()| keyed.post("/v1/mail?to=alice&to=admin", "hot").expect(201).json());
    assert_eq!((first, alice.awaited_mail()), (again, vec!["hot".to_owned()]));
    http.post("/v1/mail?to=alice&to=bob", "x").refused(403, "send to bob");
    http.post("/v1/mail?to=ann", "x").refused(404, "ann");
    http.post("/v1/mail", "x").refused(400, "recipients");

    let second = alice.send(&["admin"], "second");
    let page = http.get("/v1/mail?skip=1").expect(200).json();
    assert_eq!(
        (&page["total"], &page["messages"][0]["id"], page["messages"].get(1)),
        (&json!(2), &json!(second), None)
    );
    http.send("DELETE", &format!("/v1/mail/{second}"), "").expect(204);
    http.send("DELETE", &format!("/v1/mail/{second}"), "").refused(404, "no message");
    assert_eq!(net.mail(), ["hot"]);
}

#[test]
fn look_ups_answer_as_the_commands_do() {
    let net = Net::start();
    let (alice, gateway) = (net.member("alice"), Gateway::of(&net));
    for args in [&["create", "ops"][..], &["create", "staff"], &["add", "staff", "ops"], &["add", "ops", "alice"]] {
        net.ok(&[&["group"], args].concat());
    }
    let http = gateway.client("look", &["--lookup"]);
    let get = |path: &str| http.get(&format!("/v1/{path}")).expect(200).json();
    assert_eq!(get("users/alice"), net.json(&["user", "show", "alice"])[0]);
    assert_eq!(get("users?skip=1"), json!({ "total": 2, "entries": net.json(&["user", "list"])[1..] }));
    assert_eq!(get("groups?text=OP")["entries"], json!([get("names/ops")]));
    assert_eq!(get("groups/staff/members?all=true"), json!(net.json(&["group", "members", "staff", "--all"])));
    assert_eq!(
        [get("groups/staff/members/alice"), get("groups/staff/members/admin")].map(|has| has["member"] == true),
        [true, false]
    );
    assert_eq!(get("servers"), json!(net.json(&["server", "list"])));
    let provider = alice.spawn(&["service", "announce", "ops", "10.0.0.7:631"]);
    provider.line();
    assert_eq!(get("services/ops?key=job")["address"], "10.0.0.7:631");
    assert_eq!(
        get("usage").as_array().unwrap().iter().map(|row| &row["user"]).collect::<Vec<_>>(),
        ["admin@main", "alice@main"]
    );
}

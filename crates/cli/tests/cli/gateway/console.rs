//! The console, in Chromium. `console.js` beside this file drives the browser.

use std::path::Path;
use std::process::Command;

use crate::harness::{Net, Running, User, has_programs};
use crate::http::Gateway;
use crate::liar::Liar;
use crate::lying::editing;
use crate::network::Fleet;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/gateway");
const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// Runs one function of the script, which can run `vinelog` as `user`.
fn browse(function: &str, gateway: &Gateway, user: &User) {
    if !has_programs(&["node", "chromium"]) {
        return;
    }
    if !Path::new(FOLDER).ancestors().any(|folder| folder.join("node_modules/playwright-core").exists()) {
        return vinelog_testkit::skip("playwright-core is missing; scripts/test installs it");
    }
    let mut node = Command::new("node");
    node.args([&format!("{FOLDER}/console.js"), function, &gateway.link, env!("CARGO_BIN_EXE_vinelog")]);
    node.env("VINELOG_HOME", &user.home).env("VINELOG_MDNS", "off");
    let ended = Running::start(node).wait();
    assert_eq!(ended.code, Some(0), "{}{}", ended.out, ended.err);
}

#[test]
fn a_log_is_found_charted_zoomed_followed_and_exported() {
    let Some(file) = vinelog_testkit::data_file("sensors/datatest.txt") else { return };
    let net = Net::start();
    for name in ["office/room", "office/door", "yard"] {
        net.ok(&["create", name]);
    }
    net.ok(&["import", "office/room", file.to_str().unwrap(), "--tz", "UTC"]);
    browse("log", &Gateway::of(&net), &net);
}

#[test]
fn each_page_shows_text_as_text_and_fits_a_phone() {
    let mut fleet = Fleet::start(3);
    let (admin, alice, long) = (fleet.admin.clone(), fleet.member("alice"), "w".repeat(200));
    let (log, group) = (format!("{MARKUP} {long}"), format!("{MARKUP}s"));
    admin.ok(&["create", &log, "--meta", &format!("{MARKUP}={long}").replacen("src=x onerror=", "", 1)]);
    admin.ok(&["append", &log, &format!(r#"{{"{MARKUP}":1,"=A1":"=1+1"}}"#), MARKUP, &long.repeat(9)]);
    admin.ok(&["group", "create", &group]);
    admin.ok(&["group", "add", &group, "alice"]);
    alice.ok(&["user", "set", "alice", "--contact", "javascript:alert(1)"]);
    alice.ok(&["kv", "put", "k", "v", "--ttl", "1h"]);
    alice.send(&["admin"], MARKUP);
    fleet.wait_whole(&log, "abc");
    fleet.wait_holding("main", "ABC");
    fleet.kill(2);
    fleet.patiently(&["info", &log]);
    browse("pages", &Gateway::of(&admin), &admin);
}

#[test]
fn a_failed_verification_cannot_be_missed() {
    let net = Net::start();
    net.ok(&["create", "room/temp"]);
    net.fill("room/temp", 1..=100);
    let liar = Liar::before(&net);
    browse("lie", &Gateway::of(liar.lie(editing(50, |records, at| records[at].0 += 1))), &net);
}

#[test]
fn signing_in_takes_a_token_and_another_site_gets_nothing() {
    let net = Net::start();
    net.ok(&["create", "room/temp"]);
    net.ok(&["append", "room/temp", "secret"]);
    browse("strangers", &Gateway::of(&net), &net);
    assert_eq!(net.size("room/temp"), 1);
}

//! The REST gateway and its console.

mod bounds;
mod console;
mod manual;
mod others;
mod records;
mod repeats;
mod tokens;

use crate::harness::Net;
use crate::http::{Gateway, Http};

const RECORDS: &str = "/v1/logs/room%2Ftemp/records";

/// A server with the log `room/temp`, a gateway, and a client that may read and append.
fn start() -> (Net, Gateway, Http) {
    let net = Net::start();
    net.ok(&["create", "room/temp"]);
    let gateway = Gateway::of(&net);
    let http = gateway.client("test", &["--read", "*", "--append", "*"]);
    (net, gateway, http)
}

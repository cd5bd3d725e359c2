//! Requests that are too large, malformed or slow.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::{RECORDS, start};
use crate::harness::{PATIENCE, eventually, wide_numbers};
use crate::http::{Gateway, Http};

fn begin(gateway: &Gateway, http: &Http, line: &str, rest: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&gateway.address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "{line} HTTP/1.1\r\nHost: x\r\nAuthorization: {}\r\n{rest}", http.authorization()).unwrap();
    socket
}

fn status(socket: &TcpStream) -> String {
    BufReader::new(socket).lines().next().unwrap().unwrap()[9..12].to_owned()
}

#[test]
fn what_is_too_large_or_malformed_is_refused_before_it_is_read() {
    let (net, gateway, http) = start();
    let (post, chunked) = (format!("POST {RECORDS}"), "Transfer-Encoding: chunked\r\n\r\n");
    let cases = [
        ("Content-Length: 1048577\r\n\r\n".to_owned(), "413"),
        ("Content-Length: 999999999999999\r\nExpect: 100-continue\r\n\r\n".to_owned(), "413"),
        (format!("{chunked}100001\r\n{}", "x".repeat(0x100001)), "413"),
        (format!("{chunked}zz\r\n"), "400"),
        ("Content-Length: -1\r\n\r\n".to_owned(), "400"),
        (format!("X: {}\r\n\r\n", "x".repeat(70_000)), "431"),
    ];
    for (rest, expected) in cases {
        assert_eq!(status(&begin(&gateway, &http, &post, &rest)), expected, "{rest:.60}");
    }
    // A client that sends all before it listens is told too.
    http.post(RECORDS, vec![0; 8 << 20]).refused(413, "1048576 bytes");
    http.post("/v1/logs/%FF/records", "1").refused(400, "UTF-8");
    let cut_short = begin(&gateway, &http, &post, "Content-Length: 10\r\n\r\nhalf");
    cut_short.shutdown(std::net::Shutdown::Write).unwrap();
    let _ = (&cut_short).read_to_end(&mut Vec::new());
    assert_eq!(net.size("room/temp"), 0);
}

#[test]
fn slow_senders_are_bounded_and_then_cut_off() {
    let (_net, gateway, http) = start();
    let mut silent = begin(&gateway, &http, "GET /v1/token", "X: never ends");
    let slow = begin(&gateway, &http, &format!("POST {RECORDS}"), "Content-Length: 10\r\n\r\nhalf");
    let nearly_all = format!("Content-Length: 1048576\r\n\r\n{}", "x".repeat(1_048_575));
    let mut stalled = Vec::new();
    eventually("the token has had its memory", || {
        stalled.push(begin(&gateway, &http, &format!("POST {RECORDS}"), &nearly_all));
        stalled.len() > 56 && http.post(RECORDS, vec![0; 1 << 20]).status == 429
    });
    http.post(RECORDS, vec![0; 1 << 20]).refused(429, "64 MiB");
    gateway.client("other", &["--append", "*"]).post(RECORDS, vec![0; 1 << 20]).expect(201);
    drop(stalled);
    eventually("it is given back", || http.post(RECORDS, vec![0; 1 << 20]).status == 201);
    assert_eq!(status(&slow), "408");
    assert!(silent.read_to_end(&mut Vec::new()).is_ok());
}

#[test]
fn readers_that_take_nothing_hold_little() {
    let (net, gateway, http) = start();
    net.pipe(&["append", "room/temp"], wide_numbers(1..=3000, 10_000)).expect(0);
    let other = gateway.client("other", &["--read", "*"]);
    assert_eq!(other.get(RECORDS).expect(200).lines().len(), 3000);
    let before = gateway.process.resident_bytes();
    let paths = [RECORDS.to_owned(), format!("{RECORDS}?follow=true&from=1"), format!("{RECORDS}?follow=true")];
    let stalled: Vec<TcpStream> =
        (0..90).map(|at| begin(&gateway, &http, &format!("GET {}", paths[at % 3]), "\r\n")).collect();
    assert!(stalled.iter().all(|socket| matches!(&*status(socket), "200" | "429")));
    net.pipe(&["append", "room/temp"], wide_numbers(3001..=6000, 10_000)).expect(0);
    assert_eq!(other.get(RECORDS).expect(200).lines().len(), 6000);
    // Each is owed 30 MB or more.
    let grown = gateway.process.resident_bytes().saturating_sub(before);
    assert!(grown < 200_000_000, "{grown}");
}

//! `--keep`.

use crate::harness::{Net, eventually, files, numbers, wide_numbers};

fn first(net: &Net, log: &str) -> u64 {
    net.json(&["info", log])[0]["first"].as_u64().unwrap()
}

#[test]
fn trimming_by_size_frees_the_disk_and_tells_a_reader_what_it_missed() {
    let mut net = Net::start();
    let id = net.ok(&["create", "a", "--keep", "100kB"]);
    net.fill("a", 1..=2);
    assert_eq!(net.ok(&["read", "a", "--cursor", "slow"]), numbers(1..=2));
    net.pipe(&["append", "a"], wide_numbers(3..=2000, 10_000)).expect(0);
    eventually("the log is trimmed", || first(&net, "a") == 1991);
    let used = || files(&net.data).iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>();
    eventually("the disk is freed", || used() < 5_000_000);

    net.restart();
    let kept = wide_numbers(1991..=2000, 10_000);
    assert_eq!(net.ok(&["read", "a"]), kept);
    assert_eq!(net.run(&["read", "a", "--cursor", "slow"]).expect(4).saying("missed records 3 to 1990").out, kept);
    assert_eq!(net.ok(&["read", "a", "--cursor", "slow"]), "");
    net.fails(&["read", "a", "--from", "5", "--count", "2"], 4, "missed records 5 to 6");
    net.fails(&["prove", "a", "1990"], 4, "trimmed");
    assert_eq!(net.ok(&["verify", "a"]), "a@main: 10 records verified, after 1990 that were trimmed\n");
    net.pipe(&["check", "-", "--log", id.trim()], net.ok(&["prove", "a", "1991"])).expect(0);
}

#[test]
fn trimming_by_age_goes_by_arrival_and_the_log_goes_on() {
    let net = Net::start();
    net.ok(&["create", "short", "--keep", "1s", "--public"]);
    net.ok(&["create", "long", "--keep", "1h"]);
    net.ok(&["import", "long", &net.file("old.csv", "time,v\n2001-01-01T00:00:00Z,1\n")]);
    net.fill("short", 1..=3);
    let (reader, copy) = (net.stranger("reader"), net.copy_of_home("copy"));
    assert_eq!(reader.size("short"), 3);
    net.fill("short", 4..=700);
    eventually("the log is trimmed", || first(&net, "short") == 701);
    assert_eq!(first(&net, "long"), 1);

    assert_eq!(reader.run(&["read", "short"]).expect(0).saying("can no longer be proved").out, "");
    assert_eq!(copy.ok(&["append", "short", "x"]), "701\n");
    assert_eq!(reader.size("short"), 701);
}

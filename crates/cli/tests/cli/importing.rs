//! `import`. How files are read is tested in `vinelog-import`.

use serde_json::{Value, json};

use crate::harness::{Net, User, eventually, numbers};

/// A file of readings, one a minute, whose values are the minutes.
fn readings(minutes: impl IntoIterator<Item = u64>) -> String {
    let rows = minutes.into_iter().map(|minute| format!("2024-01-01 {:02}:{:02},{minute}\n", minute / 60, minute % 60));
    format!("time,v\n{}", rows.collect::<String>())
}

fn import(user: &User, file: String) -> (u64, u64) {
    let ended = user.pipe(&["import", "a", "-", "--tz", "UTC", "--json"], file).expect(0);
    let report: Value = serde_json::from_str(&ended.out).unwrap();
    (report["imported"].as_u64().unwrap(), report["skipped"].as_u64().unwrap())
}

fn values(user: &User) -> Vec<u64> {
    user.ok(&["read", "a"])
        .lines()
        .map(|row| serde_json::from_str::<Value>(row).unwrap()["v"].as_u64().unwrap())
        .collect()
}

#[test]
fn every_sensor_file_reads_back_right() {
    let cases = [
        ("datatest.txt", "date", ',', 2665, "2015-02-02T14:19:00Z", "Temperature", 2),
        ("machine_temperature_system_failure.csv", "timestamp", ',', 22_695, "2013-12-02T21:15:00Z", "value", 1),
        ("speed_6005.csv", "timestamp", ',', 2500, "2015-08-31T18:22:00Z", "value", 1),
        ("speed_7578.csv", "timestamp", ',', 1127, "2015-09-08T11:39:00Z", "value", 1),
        ("speed_t4013.csv", "timestamp", ',', 2495, "2015-09-01T11:25:00Z", "value", 1),
        ("mow_example.txt", "Date+Time", '\t', 199, "2015-04-01T00:00:00Z", "Cond [µS/cm]", 2),
    ];
    let net = Net::start();
    for (name, time, separator, count, first, field, column) in cases {
        let Some(path) = vinelog_testkit::data_file(&format!("sensors/{name}")) else { return };
        net.ok(&["create", name]);
        let args = ["import", name, path.to_str().unwrap(), "--time", time, "--tz", "UTC", "--date-order", "dmy"];
        assert_eq!(net.json(&args)[0]["imported"], count);
        assert_eq!(net.json(&args)[0]["imported"], 0);

        let (records, text) = (net.json(&["read", name]), std::fs::read_to_string(path).unwrap());
        assert_eq!((records.len(), &records[0]["time"]), (count, &json!(first)), "{name}");
        for (record, line) in records.iter().rev().zip(text.trim_end().lines().rev()) {
            let row: Value = serde_json::from_str(record["data"].as_str().unwrap()).unwrap();
            let cell = line.split(separator).nth(column).unwrap().replace(',', ".");
            assert_eq!(row[field].as_f64(), serde_json::from_str(&cell).ok(), "{name}: {line}");
        }
    }
    let hour = ["--since", "2014-01-07T02:00:00Z", "--until", "2014-01-07T03:00:00Z"];
    assert_eq!(net.json(&[&["read", cases[1].0], &hour[..]].concat()).len(), 24);
}

#[test]
fn a_bad_or_doubtful_file_appends_nothing() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let bad = net.file("bad.csv", readings(0..500) + "2024-01-01 25:00,1\n");
    net.fails(&["import", "a", &bad, "--tz", "UTC"], 2, "line 502");
    let good = net.file("good.csv", "Date;Time;v\n01/04/2015;12:00;1,5\n");
    net.fails(&["import", "a", &good, "--date-order", "dmy"], 2, "--tz");
    net.fails(&["import", "a", &good, "--tz", "UTC"], 2, "--date-order");
    net.fails(&["import", "a", &net.path("missing")], 2, "missing");
    let tried = net.ok(&["import", "a", &good, "--tz", "-05:00", "--date-order", "mdy", "--dry-run"]);
    assert!(tried.contains(r#"2015-01-04T17:00:00Z {"Date":"2015-01-04","Time":"12:00:00","v":1.5}"#), "{tried}");
    assert_eq!(net.size("a"), 0);
}

#[test]
fn importing_again_adds_only_the_new_rows() {
    type Step = (Vec<u64>, (u64, u64));
    let cases: [&[Step]; 8] = [
        // A file that grows, with rows that repeat, and then an older copy of it.
        &[(vec![1, 1], (2, 0)), (vec![1, 1], (0, 2)), (vec![1, 1, 1, 2, 1], (3, 2)), (vec![1, 1, 1], (0, 3))],
        // Two files that grow in turns.
        &[(vec![1, 2], (2, 0)), (vec![7, 8], (2, 0)), (vec![1, 2, 3], (1, 2)), (vec![7, 8, 9], (1, 2))],
        // One that grows at its top.
        &[(vec![2, 1], (2, 0)), (vec![4, 3, 2, 1], (2, 2)), (vec![5, 4, 3, 2, 1], (1, 4))],
        // A window that slides.
        &[(vec![1, 2, 3], (3, 0)), (vec![2, 3, 4], (1, 2)), (vec![4, 5], (1, 1))],
        // Another file that happens to have the first row of an earlier one.
        &[(vec![5, 6, 7], (3, 0)), (vec![4, 5, 9], (3, 0))],
        // Windows that overlap, and then all of them at once.
        &[
            (vec![1, 2, 3], (3, 0)),
            (vec![2, 3, 4, 5], (2, 2)),
            (vec![5, 6], (1, 1)),
            (vec![1, 2, 3, 4, 5, 6, 7], (1, 6)),
        ],
        // A window that slides, newest first.
        &[(vec![3, 2, 1], (3, 0)), (vec![5, 4, 3, 2, 1], (2, 3)), (vec![7, 6, 5, 4, 3], (2, 3))],
        // Two files joined.
        &[(vec![1, 2], (2, 0)), (vec![3, 4], (2, 0)), (vec![1, 2, 3, 4, 5], (1, 4))],
    ];
    let net = Net::start();
    for steps in cases {
        net.ok(&["create", "a"]);
        for (minutes, expected) in steps {
            assert_eq!(import(&net, readings(minutes.clone())), *expected, "{minutes:?}");
        }
        assert_eq!(net.size("a"), steps.iter().map(|(_, (added, _))| added).sum::<u64>());
        net.ok(&["delete", "a", "--yes"]);
    }
}

#[test]
fn a_file_that_was_edited_or_is_read_differently_is_refused() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    import(&net, readings([1, 2, 3]));
    net.fails(&["import", "a", &net.file("same.csv", readings([1, 2, 3])), "--tz", "+01:00"], 2, "line 2");
    let first_edited = readings([1, 2, 3, 4]).replace(",1\n", ",8\n");
    net.fails(&["import", "a", &net.file("first.csv", first_edited), "--tz", "UTC"], 2, "--skip 3");
    let renamed = readings([1, 2, 3, 4]).replace(",v", ",w");
    net.fails(&["import", "a", &net.file("renamed.csv", renamed), "--tz", "UTC"], 2, "--skip 3");
    net.fails(&["import", "a", &net.file("shorter.csv", readings([1, 3, 4, 5])), "--tz", "UTC"], 2, "--skip 2");
    let edited = net.file("edited.csv", readings([1, 9, 3, 4]));
    net.fails(&["import", "a", &edited, "--tz", "UTC"], 2, "--skip 3");
    net.ok(&["import", "a", &edited, "--tz", "UTC", "--skip", "3"]);
    assert_eq!(import(&net, readings([1, 9, 3, 4, 5])), (1, 4));
    assert_eq!(values(&net), [1, 2, 3, 4, 5]);
}

#[test]
fn importing_again_works_offline_and_after_trimming() {
    let mut net = Net::start();
    net.ok(&["create", "a", "--keep", "1kB"]);
    net.stop();
    for end in [100, 100, 200] {
        net.pipe(&["import", "a", "-", "--tz", "UTC"], readings(0..end)).expect(7).saying(&format!("{end} records"));
    }
    net.pipe(&["import", "a", "-", "--tz", "UTC"], readings(150..250)).expect(6);
    net.restart();
    let old = net.copy_of_home("old");
    assert_eq!(import(&net, readings(0..300)), (100, 200));
    eventually("the log is trimmed", || values(&net)[0] > 280);
    assert_eq!(import(&net, readings(0..305)), (5, 300));
    old.ok(&["sync", "--discard"]);
    eventually("the log is trimmed", || values(&net).len() <= 12);
    assert_eq!(import(&old, readings(0..310)), (5, 305));
}

#[test]
fn a_restored_home_finds_its_place_in_the_log() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let (timed, untimed) = (net.copy_of_home("timed"), net.copy_of_home("untimed"));
    import(&net, readings(0..5));
    assert_eq!(import(&timed, readings(0..8)), (3, 5));
    import(&net, format!("v\n{}", numbers(8..=9)));
    untimed.pipe(&["import", "a", "-"], format!("v\n{}", numbers(8..=11))).expect(2).saying("--skip 2");
    assert_eq!(values(&net), (0..10).collect::<Vec<_>>());
}

#[test]
fn a_line_that_is_still_being_written_is_left_for_later() {
    let net = Net::start();
    net.ok(&["create", "a"]);
    let mut logger = std::fs::File::create(net.path("live.csv")).unwrap();
    std::io::Write::write_all(&mut logger, b"v\n10\n2").unwrap();
    net.run(&["import", "a", &net.path("live.csv")]).expect(0).saying("still writing the last line");
    std::io::Write::write_all(&mut logger, b"0\n30").unwrap();
    drop(logger);
    net.ok(&["import", "a", &net.path("live.csv")]);
    assert_eq!(values(&net), [10, 20, 30]);
}

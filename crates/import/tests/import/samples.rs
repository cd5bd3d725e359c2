//! Public sensor files, which are kept outside the repository.

use crate::{assert_refused, import, json, ns};

/// The text of a sample, or `None` if the samples are absent and may be.
fn sample(name: &str) -> Option<String> {
    Some(std::fs::read_to_string(vinelog_testkit::data_file(&format!("sensors/{name}"))?).unwrap())
}

#[test]
fn every_sample_has_its_rows_and_times() {
    let cases = [
        ("datatest.txt", 2665, "2015-02-02T14:19Z", "2015-02-04T10:43Z"),
        ("machine_temperature_system_failure.csv", 22_695, "2013-12-02T21:15Z", "2014-02-19T15:25Z"),
        ("speed_6005.csv", 2500, "2015-08-31T18:22Z", "2015-09-17T16:24Z"),
        ("speed_7578.csv", 1127, "2015-09-08T11:39Z", "2015-09-17T14:05Z"),
        ("speed_t4013.csv", 2495, "2015-09-01T11:25Z", "2015-09-17T16:19Z"),
        ("mow_example.txt", 199, "2015-04-01T00:00Z", "2015-04-01T16:30Z"),
    ];
    for (name, count, first, last) in cases {
        let Some(file) = sample(name) else { return };
        let (_, rows) = import(&file, "tz=UTC;date-order=dmy");
        assert_eq!((rows.len(), rows[0].time_ns, rows[count - 1].time_ns), (count, ns(first), ns(last)), "{name}");
    }
}

#[test]
fn quirks_are_read_right() {
    let cases = [
        ("datatest.txt", 2, r#"{"column_1":140,"date":"2015-02-02 14:19:00","Temperature":23.7,"#),
        ("machine_temperature_system_failure.csv", 3, r#""value":74.93588199999998}"#),
        ("machine_temperature_system_failure.csv", 10_151, r#""timestamp":"2014-01-07 02:00:00""#),
        ("mow_example.txt", 19, r#""Time":"00:00:00","Cond [µS/cm]":631.996,"Quality flag":"G","Comments":null}"#),
    ];
    for (name, line, expected) in cases {
        let Some(file) = sample(name) else { return };
        let (_, mut rows) = import(&file, "tz=UTC;date-order=dmy");
        rows.retain(|row| row.line == line);
        assert!(json(&rows)[0].contains(expected), "{name}: {:?}", json(&rows));
    }
}

#[test]
fn one_day_of_readings_cannot_settle_the_date_order() {
    let Some(file) = sample("mow_example.txt") else { return };
    assert_refused(file, "tz=UTC", "\"01/04/2015\" (line 19, column \"Date\") could be day-first or month-first");
}

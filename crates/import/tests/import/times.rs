//! Time forms, the choice of time column, date order, zones and daylight saving.

use vinelog_import::parse_zone;

use crate::{assert_refused, import, json, ns};

#[test]
fn written_times_have_one_spelling() {
    let cases: &[(&str, &str, &[&str])] = &[
        (
            "2024-01-31 14:30:00",
            "2024-01-31T13:30:00Z",
            &[
                "2024-01-31T14:30",
                "2024/1/31 14:30:00.000",
                "31.01.2024, 14:30",
                "31-01-2024 14:30",
                "1/31/2024 2:30:00 PM",
                "1/31/24 2:30 p.m.",
                "31 Jan 2024 14:30",
                "31-JAN-2024 14:30",
                "January 31st, 2024 at 2:30pm",
                "Wed Jan 31 14:30:00 2024",
                "14:30 31/01/2024",
                "20240131T143000",
                "202401311430",
                "2024年1月31日 14:30",
            ],
        ),
        (
            "2024-01-31 00:00:00",
            "2024-01-30T23:00:00Z",
            &["2024-01-31", "20240131", "2024-01-30 24:00", "1/31/2024 12 AM"],
        ),
        ("2024-01-31 12:00:00.25", "2024-01-31T11:00:00.25Z", &["2024-01-31 12:00:00,250", "1/31/2024 12:00:00.25 PM"]),
        (
            "2024-01-31 14:30:00+00:00",
            "2024-01-31T14:30:00Z",
            &["2024-01-31T14:30:00Z", "2024-01-31 14:30 UTC", "Wed, 31 Jan 2024 14:30:00 GMT"],
        ),
        (
            "2024-01-31 14:30:00-03:30",
            "2024-01-31T18:00:00Z",
            &["2024-01-31 14:30:00 -0330", "2024-01-31T14:30-03:30[America/St_Johns]"],
        ),
    ];
    for (spelling, instant, cells) in cases {
        for cell in *cells {
            let (_, rows) = import(&format!("time;v\n{cell};1\n"), "tz=Europe/Brussels");
            assert_eq!(json(&rows), [format!(r#"{{"time":"{spelling}","v":1}}"#)], "{cell}");
            assert_eq!(rows[0].time_ns, ns(instant), "{cell}");
        }
    }
}

#[test]
fn epochs_stay_numbers_and_need_no_zone() {
    for cell in ["1706711400.5", "1706711400500", "1706711400500000", "1706711400500000000"] {
        let (_, rows) = import(&format!("ts,v\n{cell},1\n"), "");
        assert_eq!(json(&rows), [format!(r#"{{"ts":{cell},"v":1}}"#)]);
        assert_eq!(rows[0].time_ns, ns("2024-01-31T14:30:00.5Z"), "{cell}");
    }
}

#[test]
fn the_right_columns_give_the_time() {
    let noon = ns("2024-02-01T12:00:00Z");
    let cases = [
        ("x,y,z\n12:00,1,2024-02-01\n", "", noon),
        ("Date,Time\n2024-02-01 00:00:00,12:00\n", "", noon),
        ("x,lap\n2024-02-01 12:00,0:45\n", "", noon),
        ("a,b\n2020-01-01 01:00,2024-02-01 12:00\n", "time= B ", noon),
        ("d,t\n2024-02-01,12:00\n", "time=T + D", noon),
        ("a,b,a+b\n2020-01-01,01:00,2024-02-01 12:00\n", "time=a+b", noon),
        ("x,v\n1706788800,1\n", "time=x", noon),
        ("x,v\n01/02/2024 12:00,1\n", "date-order=dmy", noon),
        ("x,v\n02/01/24 12:00,1\n", "date-order=mdy", noon),
        ("x,v\n01/02/2024 12:00,1\n13/02/2024 12:00,1\n", "", noon),
        ("x,v\n2024-02-01 12:00,1\n", "no-time", None),
        ("bytes,response_time\n1706788800,45000\n", "", None),
        ("time,v\n0,1\n45000,1\n", "", None),
    ];
    for (file, flags, expected) in cases {
        let (plan, rows) = import(file, &format!("tz=UTC;{flags}"));
        assert_eq!(rows[0].time_ns, expected, "{file:?}");
        let warned = plan.warnings().iter().any(|warning| warning.starts_with("no column holds times"));
        assert_eq!(warned, expected.is_none() && flags != "no-time", "{file:?}");
    }
}

#[test]
fn bad_or_open_times_are_refused() {
    let cases = [
        ("time,v\n2024-01-31 10:00,1\n", "", "(line 2, column \"time\") has no time zone"),
        ("time,v\n01/02/2024,1\n", "", "--date-order mdy, and --tz"),
        ("time,v\n24/03/15,1\n", "tz=UTC", "could be day-first or month-first"),
        ("time,v\n13/02/2024,1\n02/13/2024,1\n", "tz=UTC", "(line 3, column \"time\") is month-first"),
        ("time,v\n13/02/2024,1\n", "tz=UTC;date-order=mdy", "contradicts --date-order mdy"),
        ("time,v\n2023-02-29,1\n", "tz=UTC", "not a date in the calendar"),
        ("time,v\n2024-01-31 25:00,1\n", "tz=UTC", "not a valid time of day"),
        ("time,v\n2024-01-31 10:00 EST,1\n", "tz=UTC", "not a date or time in a known form"),
        ("time,v\n10:00,1\n", "tz=UTC", "has no date"),
        ("date,hour\n2024-01-31,10\n", "tz=UTC", "\"10\" (line 2, column \"hour\") is not a time of day"),
        ("time,v\n45322.5,1\n", "tz=UTC", "serial date"),
        ("time,v\n2024013110,1\n", "tz=UTC", "Unix time or YYYYMMDDHH"),
        ("time,v\n1706711400,1\n0,1\n", "", "\"0\" (line 3, column \"time\") is neither"),
        ("time,v\n2262-04-12,1\n", "tz=UTC", "outside the times"),
        ("time,v\n9999-12-31 24:00,1\n", "tz=UTC", "outside the times"),
        ("time,v\n0000-01-01,1\n", "tz=Europe/Brussels", "outside the times"),
        ("a,b\n2024-01-31 10:00,2024-01-31 11:00\n", "tz=UTC", "could hold the time: \"a\", \"b\""),
        ("d,a,b\n2024-01-31,10:00,11:00\n", "tz=UTC", "could hold the time: \"d\", \"a\", \"b\""),
        ("d,v\n2024-01-31,1\n", "time=d+clock", "no column \"clock\"\nhint: give --time one of \"d\", \"v\""),
        ("ab,AB\n1,2\n", "time=Ab", "matches several columns"),
        ("time,v\n2024-03-31 02:30,1\n", "tz=Europe/Brussels", "does not exist in Europe/Brussels"),
    ];
    for (file, flags, expected) in cases {
        assert_refused(file, flags, expected);
    }
}

#[test]
fn a_repeated_hour_is_settled_only_by_row_order() {
    // Local times on the night when 03:00 became 02:00, and the UTC times if the order settles them.
    let cases = [
        ("01:30 02:00 02:30 02:00 02:30 03:00", Some("23:30 00:00 00:30 01:00 01:30 02:00")),
        ("03:00 02:30 02:00 02:30 02:00 01:30", Some("02:00 01:30 01:00 00:30 00:00 23:30")),
        ("01:00 02:00 02:00 03:00", Some("23:00 00:00 01:00 02:00")),
        ("01:30 02:30 02:30 02:00 02:00", Some("23:30 00:30 00:30 01:00 01:00")),
        ("01:30 02:00 02:30 03:00", None),
        ("01:30 02:00 02:00 02:30 03:00", None),
        ("01:30 02:30 02:00 02:30 02:00 03:00", None),
        ("01:30 02:30 02:00 01:00", None),
        ("02:30 02:00 02:30", None),
        ("02:30 02:00", None),
        ("02:30", None),
    ];
    for (local, utc) in cases {
        let file: String = local.split(' ').map(|time| format!("2024-10-27 {time},1\n")).collect();
        let file = format!("time,v\n{file}");
        let Some(utc) = utc else {
            assert_refused(file, "tz=Europe/Brussels", "occurs twice");
            continue;
        };
        let day = |time: &str| if time.starts_with("23") { 26 } else { 27 };
        let expected: Vec<_> = utc.split(' ').map(|time| ns(&format!("2024-10-{}T{time}Z", day(time)))).collect();
        let found: Vec<_> = import(&file, "tz=Europe/Brussels").1.iter().map(|row| row.time_ns).collect();
        assert_eq!(found, expected, "{local}");
    }
}

#[test]
fn zones_are_parsed() {
    let cases = [("UTC", 0), ("z", 0), ("+01:00", 60), ("-0330", -210), ("UTC+2", 120), (" asia/tokyo ", 540)];
    for (text, minutes) in cases {
        assert_eq!(parse_zone(text).unwrap().to_offset(jiff::Timestamp::UNIX_EPOCH).seconds(), minutes * 60, "{text}");
    }
    for text in ["", "Mars/Olympus", "+25:00", "+1:5", "Etc/Unknown"] {
        assert!(parse_zone(text).is_err(), "{text}");
    }
}

//! JSON Lines files.

use crate::{assert_refused, import, json, ns};

#[test]
fn objects_keep_their_values_and_digits() {
    let file = "\u{feff}// export\r\n{ \"v\": 1.50, \"at\": \"2024-01-31T10:00:00Z\", \"s\": \"a \\\" b\\\\\" }\r\n\r\n\
                {\"at\":\"2024-01-31 12:00+01:00\",\"big\":[1e2, 123456789012345678901234567890]}";
    let (plan, rows) = import(file, "");
    let expected = [
        r#"{"v":1.50,"at":"2024-01-31T10:00:00Z","s":"a \" b\\"}"#,
        r#"{"at":"2024-01-31 12:00+01:00","big":[1e2,123456789012345678901234567890]}"#,
    ];
    assert_eq!(json(&rows), expected);
    let placed: Vec<_> = rows.iter().map(|row| (row.line, row.time_ns)).collect();
    assert_eq!(placed, [(2, ns("2024-01-31T10:00:00Z")), (4, ns("2024-01-31T11:00:00Z"))]);
    assert_eq!(plan.warnings(), ["skipped line 1 (comment)"]);
}

#[test]
fn times_are_found_as_in_tables() {
    let noon = ns("2024-02-01T12:00:00Z");
    let cases = [
        (r#"{"ts":1706788800000}"#, "", noon),
        (r#"{"x":"1706788800"}"#, "time=X", noon),
        (r#"{"d":"01\/02\/2024","t":"12:00"}"#, "tz=UTC;date-order=dmy", noon),
        (r#"{"v":1706788800}"#, "", None),
    ];
    for (file, flags, expected) in cases {
        let (_, rows) = import(file, flags);
        assert_eq!((json(&rows)[0], rows[0].time_ns), (file, expected));
    }
}

#[test]
fn anything_but_one_object_a_line_is_refused() {
    let cases = [
        ("[{\"a\":1}]", "line 1 starts a JSON array"),
        ("\n[\n {\"a\":1}\n]", "line 2 starts a JSON array"),
        ("{\n \"a\": 1\n}", "line 1 is not a JSON object"),
        ("\":0}\n{\"a\":1}\n{\"a\":2}", "line 1 is not a JSON object"),
        ("{\"a\":1}\n5", "line 2 is not a JSON object"),
        ("{\"a\":1}\n{\"a\":NaN}", "near :NaN}"),
        ("{\"a\":1},", "trailing characters"),
        ("{\"a\":1,\"a\":2}", "line 1 has the key \"a\" twice"),
        ("{\"ts\":1706788800}\n{\"a\":1}", "line 2 has no time in column \"ts\""),
    ];
    for (file, expected) in cases {
        assert_refused(file, "", expected);
    }
}

//! Stated limits, damaged input, and files that change between passes.

use std::io::{Cursor, Read, Seek};

use vinelog_import::{ImportError, MAX_COLUMNS, MAX_LINE_BYTES, MAX_PREAMBLE_LINES, MAX_ROW_BYTES, Plan};

use crate::{assert_refused, import, json, try_import};

#[test]
fn limits_hold_exactly() {
    let row = |bytes: usize| format!("{{\"a\":\"{}\"}}", "x".repeat(bytes - 8));
    assert_eq!(import(&row(MAX_ROW_BYTES), "").1[0].json.len(), MAX_ROW_BYTES);
    assert_refused(row(MAX_ROW_BYTES + 1), "", "line 1 makes a row of more than 1048576 bytes");
    assert_refused(row(MAX_LINE_BYTES + 1), "", "line 1 is longer than");

    let wide = |columns: usize| format!("{}\n{}\n", vec!["col"; columns].join(","), vec!["1"; columns].join(","));
    assert!(json(&import(&wide(MAX_COLUMNS), "").1)[0].ends_with(r#""col_4096":1}"#));
    assert_refused(wide(MAX_COLUMNS + 1), "", "line 1 has more than 4096 columns");

    let preamble = |lines: usize| "some note\n".repeat(lines) + "a;b\n1;2\n";
    assert_eq!(json(&import(&preamble(MAX_PREAMBLE_LINES), "").1), [r#"{"a":1,"b":2}"#]);
    assert_refused(preamble(MAX_PREAMBLE_LINES + 1), "", "no header in the first 500 lines");
    assert_refused(preamble(2000), "", "line 2001");
}

#[test]
fn a_fault_far_down_is_found_by_the_check() {
    let file = "n,v\r\n".to_owned() + &"10,2\r\n".repeat(30_000) + "3\r\n";
    assert_refused(file, "", "line 30002 has 1 cell(s)");
}

#[test]
fn messages_are_short_and_safe_to_print() {
    let file = format!("time,v\n2024-01-31,1\n\u{1b}[2J{},1\n", "x".repeat(5000));
    let message = try_import(file.as_bytes(), "tz=UTC").unwrap_err().to_string();
    assert!(message.len() < 300 && !message.contains('\u{1b}'), "{message}");
}

#[test]
fn only_checked_rows_are_read() {
    let (plan, rows) = import("a,b\n1,2\n3,4", "");
    let reread = |file: &str| plan.rows(Cursor::new(file)).unwrap().collect::<Result<Vec<_>, _>>();
    assert_eq!(reread("a,b\n1,2\n3,4\n5,").unwrap(), rows);
    assert!(matches!(reread("a,b\n1,2\n"), Err(ImportError::Changed)));
    assert!(matches!(reread("a,b\n1,2\n\n\n\n"), Err(ImportError::Changed)));
}

#[test]
fn rows_can_move_to_another_thread() {
    fn count_elsewhere(plan: Plan, input: impl Read + Seek + Send + 'static) -> usize {
        let rows = plan.rows(input).unwrap();
        std::thread::spawn(|| rows.count()).join().unwrap()
    }
    assert_eq!(count_elsewhere(import("a,b\n1,2\n", "").0, Cursor::new("a,b\n1,2\n")), 1);
}

#[test]
fn damage_anywhere_gives_rows_or_a_message() {
    let files = ["Site:;é\nDate;Time;\"v\"\n31.01.2024;2:30 PM;-1.234,5\n", "{\"ts\":1706788800,\"é\":[1.5e3]}\n"];
    for file in files {
        for (at, _) in file.char_indices() {
            for damage in ["", "\"", ";", "\n", "\u{feff}", "９", "e9999", "#"] {
                for rest in [&file[at..], ""] {
                    match try_import([&file[..at], damage, rest].concat().as_bytes(), "tz=UTC") {
                        Ok((_, rows)) => rows.iter().for_each(|row| {
                            serde_json::from_slice::<serde::de::IgnoredAny>(&row.json).unwrap();
                        }),
                        Err(error) => assert!(error.to_string().contains("\nhint: "), "{error}"),
                    }
                }
            }
        }
    }
}

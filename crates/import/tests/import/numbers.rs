//! The spelling of numbers, and decimal and thousands marks.

use crate::{assert_refused, import, json};

#[test]
fn each_number_has_one_spelling() {
    let numbers = [
        ("73", ["73", "73.0", "7.3e1", "+73", "730E-1", "７３", "73."].as_slice()),
        ("-0.5", &["-.5", "−0.50", "-0,5", "-00.5"]),
        ("0", &["0", "-0.0", "0e5"]),
        ("1234.5", &["1,234.5", "1.234,5", "1 234,5", "1\u{a0}234.5", "1'234.5"]),
        ("1234567", &["1,234,567", "1.234.567"]),
        ("0.00012", &["1.2e-4", "1,2E-04"]),
        ("1.5e300", &["15e299"]),
        ("1e-40", &["0.1e-39"]),
        ("74.93588199999998", &["74.93588199999998"]),
        ("123456789012345678901234567890123", &["123456789012345678901234567890123"]),
    ];
    for (expected, cells) in numbers {
        for cell in cells {
            assert_eq!(json(&import(&format!("n;v\n1;{cell}\n"), "").1), [format!(r#"{{"n":1,"v":{expected}}}"#)]);
        }
    }
    for text in ["007", "NaN", "n/a", "-", ".", "1e", "12e999", "0x1F", "1.2.3", "192.168.100.200", "12 34", "5%"] {
        assert_eq!(json(&import(&format!("n;v\n1;{text}\n"), "").1), [format!(r#"{{"n":1,"v":"{text}"}}"#)]);
    }
}

#[test]
fn marks_are_settled_by_evidence_or_option() {
    let cases = [
        ("n,v\n1,1.234\n", "", r#"{"n":1,"v":1.234}"#),
        ("n\tv\n1\t1.234\n", "", r#"{"n":1,"v":1.234}"#),
        ("n;v\n1;1,234\n2;1,5\n", "", r#"{"n":1,"v":1.234}"#),
        ("n;v\n1;1,234\n2;1.5\n", "", r#"{"n":1,"v":1234}"#),
        ("n;v\n0,5;1.234\n", "", r#"{"n":0.5,"v":1234}"#),
        ("n,v\n0.5,\"1,234\"\n", "", r#"{"n":0.5,"v":1234}"#),
        ("n;v\n0.5;1,5\n", "", r#"{"n":0.5,"v":1.5}"#),
        ("n;v\n1;1,234\n", "decimal=comma", r#"{"n":1,"v":1.234}"#),
        ("n;v\n1;1,234\n", "decimal=point", r#"{"n":1,"v":1234}"#),
    ];
    for (file, flags, expected) in cases {
        assert_eq!(json(&import(file, flags).1)[0], expected, "{file:?}");
    }
}

#[test]
fn open_or_contradictory_marks_are_refused() {
    let cases = [
        ("n,v\n1,\"1,234\"\n", "", "\"1,234\" (line 2, column \"v\") could have"),
        ("n;v\n1;998\n2;1.024\n", "", "\"1.024\" (line 3, column \"v\") could have"),
        ("n,v\n\"1,2\",1.234\n", "", "pass --decimal"),
        ("a;b;c\n0.5;0,5;1.234\n", "", "pass --decimal"),
        ("n;v\n1;1.5\n2;2,5\n", "", "\"2,5\" (line 3, column \"v\") needs a decimal comma"),
        ("n;v\n1;1.5\n", "decimal=comma", "contradicts --decimal comma"),
    ];
    for (file, flags, expected) in cases {
        assert_refused(file, flags, expected);
    }
}

#[test]
fn text_among_numbers_warns_and_leaves_earlier_rows_alone() {
    let (_, before) = import("n,v\n1,5\n", "no-time");
    let (plan, after) = import("n,v\n1,5\n2,n/a\n", "no-time");
    assert_eq!(before[0], after[0]);
    assert_eq!(
        plan.warnings(),
        [r#"1 cell(s) in a column of numbers are kept as text, first "n/a" (line 3, column "v")"#]
    );
}

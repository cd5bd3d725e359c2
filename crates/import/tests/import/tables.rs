//! Separators, quoting, headers and the lines around a table.

use crate::{assert_refused, import, json, ns};

const A: &str = "2024-01-31 10:00:00";
const B: &str = "2024-01-31 10:05:00";

/// Fills in `@a` and `@b` with two times.
fn timed(text: &str) -> String {
    text.replace("@a", A).replace("@b", B)
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    // The file, the lines of its rows, and the warning if there is one.
    let cases = [
        ("time,v\n@a,1.5\n@b,2\n", [2, 3], ""),
        ("\u{feff}time,v\r\n@a,1.5\r\n@b,2", [2, 3], ""),
        ("time,v\r@a,1.5\r\r@b,2\r", [2, 4], ""),
        ("time;v\n@a;1,5\n@b;2\n;\n;\n", [2, 3], ""),
        ("time\tv\n@a\t1,5\n \n@b\t2\n", [2, 4], ""),
        ("time , v \n @a , \"1.5\" \n\"@b\", 2\n", [2, 3], ""),
        ("time,v\n@a,\"1,5\"\n@b,2\n", [2, 3], ""),
        ("time,v,\n@a,1.5,\n@b,2,\n", [2, 3], ""),
        ("time,v\n@a,1.5,\n@b,2,\n", [2, 3], ""),
        ("time,v,\n@a,1.5\n@b,2\n", [2, 3], ""),
        ("time    v\n\"@a\"  1.5\n\"@b\"    2 \n", [2, 3], ""),
        ("sep=;\ntime;v\n@a;1.5\n@b;2\n", [3, 4], ""),
        ("```csv\ntime,v\n@a,1.5\n@b,2\n```\n", [3, 4], ""),
        ("# time,v\n@a,1.5\n@b,2\n", [2, 3], ""),
        ("| time | v |\n|---|---|\n| @a | 1.5 |\n| @b | 2 |\n", [3, 4], "skipped line 2 (units)"),
        ("time,v\nUTC,°C\n@a,1.5\n@b,2\n", [3, 4], "skipped line 2 (units)"),
        ("Report,\n,\ntime,v\n@a,1.5\n@b,2\n", [4, 5], "skipped line 1 (above the header)"),
        ("\"Pipe 5\n2024-02-01\ntime,v\n@a,1.5\n@b,2\n", [4, 5], "skipped lines 1 to 2 (above the header)"),
        ("Serial,123\nExported,@b\ntime,v\n@a,1.5\n@b,2\n", [4, 5], "skipped lines 1 to 2 (above the header)"),
        ("Ghent, Belgium\ntime;v\n@a;1,5\n@b;2\n", [3, 4], "skipped line 1 (above the header)"),
        ("Details,Values\ntime,v\n@a,1.5\n@b,2\n", [3, 4], "skipped line 1 (above the header)"),
        ("time,v\n@a,1.5\n@b,2\nTotal,3.5\nMean,1.75\n", [2, 3], "skipped lines 4 to 5 (totals)"),
        ("time,v\n@a,1.5\n\u{feff}time,v\n@b,2\n", [2, 4], "skipped line 3 (the header again)"),
        ("time,v\n@a,1.5\n# reboot, again\n@b,2\n", [2, 4], "skipped line 3 (comment)"),
    ];
    for (file, lines, warning) in cases {
        let (plan, rows) = import(&timed(file), "tz=UTC");
        assert_eq!(json(&rows), [timed(r#"{"time":"@a","v":1.5}"#), timed(r#"{"time":"@b","v":2}"#)], "{file:?}");
        assert_eq!([rows[0].line, rows[1].line], lines, "{file:?}");
        assert_eq!(rows[1].time_ns, ns("2024-01-31T10:05:00Z"), "{file:?}");
        assert_eq!(plan.warnings().join("\n"), warning, "{file:?}");
    }
}

#[test]
fn names_and_cells_are_kept() {
    let cases: &[(&str, &[&str])] = &[
        ("a,a,,a_2\n1,2,3,4\n", &[r#"{"a":1,"a_3":2,"column_3":3,"a_2":4}"#]),
        ("a,,b\n1,,\n2,x,3\n", &[r#"{"a":1,"b":null}"#, r#"{"a":2,"column_2":"x","b":3}"#]),
        ("time,10,20\n@a,1,2\n", &[r#"{"time":"@a","10":1,"20":2}"#]),
        ("#,time\n1,@a\n", &[r##"{"#":1,"time":"@a"}"##]),
        ("time,v\n7,@a,1\n", &[r#"{"column_1":7,"time":"@a","v":1}"#]),
        ("\"a\",\"b\"\n\"1\",5,6\n", &[r#"{"column_1":1,"a":5,"b":6}"#]),
        ("time;Temp, C\n@a;1,5\n", &[r#"{"time":"@a","Temp, C":1.5}"#]),
        ("time,list\n@a,1;2;3;4\n", &[r#"{"time":"@a","list":"1;2;3;4"}"#]),
        ("n,note\n1,\"a \"\"b\"\",\r\n\r\nc\"\n", &[r#"{"n":1,"note":"a \"b\",\n\nc"}"#]),
        ("n,size\n1,5\" pipe\n", &[r#"{"n":1,"size":"5\" pipe"}"#]),
        ("k,v\na,c\nmax,2\n", &[r#"{"k":"a","v":"c"}"#, r#"{"k":"max","v":2}"#]),
        ("k,time\nTotal,@a\n", &[r#"{"k":"Total","time":"@a"}"#]),
        ("k,v\n#1,5\n#2,6\n", &[r##"{"k":"#1","v":5}"##, r##"{"k":"#2","v":6}"##]),
        ("a,b\nn/a,n/a\n1,2\n", &[r#"{"a":"n/a","b":"n/a"}"#, r#"{"a":1,"b":2}"#]),
        ("who,state\nann,in\n", &[r#"{"who":"ann","state":"in"}"#]),
        ("level\n1,5\n2\n", &[r#"{"level":1.5}"#, r#"{"level":2}"#]),
        ("last message\ndoor open\n", &[r#"{"last message":"door open"}"#]),
        ("# x y\n1 2\n", &[r#"{"x":1,"y":2}"#]),
        ("[s],[m]\n1,2\n", &[r#"{"[s]":1,"[m]":2}"#]),
        ("TOA5,Site\ntime,n,u,w\nTS,RN,Volts,Deg C\n,,Smp,Avg\n@a,0,1,2\n", &[r#"{"time":"@a","n":0,"u":1,"w":2}"#]),
        ("time,v\n", &[]),
        ("Station:\t12\nDate\tTime\tv\n", &[]),
    ];
    for (file, expected) in cases {
        let expected: Vec<_> = expected.iter().map(|row| timed(row)).collect();
        assert_eq!(json(&import(&timed(file), "tz=UTC").1), expected, "{file:?}");
    }
}

#[test]
fn bad_tables_are_refused_by_line() {
    let cases = [
        ("", "the file is empty"),
        ("\u{feff}\n \n", "the file is empty"),
        ("# nothing yet\n", "only notes"),
        ("@a,1\n@b,2\n", "line 1 looks like data"),
        ("@a;1,5\n@b;2,5\n", "line 1 looks like data"),
        ("@a 1\n@b 2\n", "line 1 looks like data"),
        ("north,@a,1\nsouth,@b,2\n", "line 1 looks like data"),
        ("My logger,\n@a,1\n", "line 2 looks like data"),
        ("1\n2\n", "line 1 looks like data"),
        ("@a,1\ntime,v\n@b,2\n", "line 1 looks like data"),
        ("a,b\nERR,ERR\n1,2\n", "line 1 and line 2 could each be the header"),
        ("time,v\nbroken,ERR\n@b,2\n", "\"broken\" (line 2, column \"time\")"),
        ("time,v\n,1\n@b,2\n", "line 2 has no time"),
        ("time,v\n@a\n@b,2\n", "line 2 has 1 cell(s), but the header on line 1 calls for 2"),
        ("time,v\n@a,1,5\n@b,2,5\n", "line 2 has 3 cell(s)"),
        ("time,v\n1706695200,1,5\n", "line 2 has 3 cell(s)"),
        ("id,time,v\n1,@a,1,5\n", "line 2 has 4 cell(s)"),
        ("time,v,w\n@a,1,5,\n@b,2,\n", "line 2 has 4 cell(s)"),
        ("time,v\r@a,\"x\ry\"\r@b\r", "line 4 has 1 cell(s)"),
        ("time,v\n@a,1\nEnd of report\n", "line 3 has 1 cell(s)"),
        ("time,v\n@a,1\nTotal,1\n@b,2\n", "line 3 looks like a row of totals"),
        ("time,v\n@a,\"x\n@b,2\n", "line 2 opens a quote"),
        ("time,v\n@a,\"x\n@b,\"y\n", "line 2 has a quoted cell"),
        ("time,v\n@a,\"x\n@b,\"y\"\n", "line 2 has a quoted cell"),
        ("time,\"v\n@a,1\n", "line 1 opens a quote"),
        ("a,\"b\nx,y\nz,w\n", "line 1 opens a quote"),
        ("k,time\nA,@a\nB,@b\nk,time,v\nA,@a,1\n", "line 1 and line 4 could each be the header"),
        ("time,v,note\n@a,1,ok\n,2,max\n", "line 3 has no time"),
        ("\"time,v\"\n\"@a,1\"\n", "line 2 is a whole row inside one pair of quotes"),
        ("<?xml version=\"1.0\"?>\n<a/>\n", "XML"),
    ];
    for (file, expected) in cases {
        assert_refused(timed(file), "tz=UTC", expected);
    }
    assert_refused(b"a,b\n1,2\n3,\xb5S\n", "", "line 3 is not UTF-8");
    assert_refused(b"a\0,\0b\0\n\0", "", "line 1 is not UTF-8");
}

#[test]
fn a_plan_describes_the_file() {
    let (plan, _) = import("Logger 7\nDate;Time;v;\n31.01.2024;10:00;1,5;\n", "tz=+01:00");
    let expected = [
        "format: table separated by semicolons",
        "header: line 2",
        r#"columns: "Date", "Time", "v""#,
        r#"time: "Date" + "Time""#,
        "zone: +01:00",
        "date order: dmy",
        "skipped: line 1 (above the header)",
        "decimal mark: comma",
    ];
    assert_eq!(plan.describe(), expected);
}

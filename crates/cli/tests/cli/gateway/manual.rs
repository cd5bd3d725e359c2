//! The manual's examples, and the OpenAPI document.

use std::path::Path;
use std::process::Command;

use crate::harness::{Net, Running, has_programs};
use crate::http::Gateway;

/// The comment after a `curl` is a part of what it prints. One without a comment prints nothing.
#[test]
fn the_curl_examples_work_as_they_are_printed() {
    if !has_programs(&["curl", "bash"]) {
        return;
    }
    let net = Net::start();
    let gateway = Gateway::of(&net);
    let blocks =
        include_str!("../../../../../docs/gateway.md").split("```").filter_map(|block| block.strip_prefix("sh\n"));
    let lines: Vec<&str> = blocks.filter(|block| block.contains("curl")).flat_map(str::lines).collect();
    let script: String = lines.iter().map(|line| format!("{line}\necho '<end>'\n")).collect();
    let (mut bash, binaries) = (Command::new("bash"), Path::new(env!("CARGO_BIN_EXE_vinelog")).parent().unwrap());
    bash.args(["-ec", &script.replace("127.0.0.1:7480", &gateway.address)]).env_clear().env("VINELOG_HOME", &net.home);
    bash.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    let printed = Running::start(bash).wait().expect(0).out;
    assert!(lines.len() > 15 && printed.matches("<end>").count() == lines.len());
    for (line, output) in lines.iter().zip(printed.split("<end>\n")) {
        let is_right = line.split_once("  # ").map_or(output.is_empty(), |(_, expected)| output.contains(expected));
        assert!(is_right, "{line}\n{output}");
    }
}

#[test]
fn schemathesis_finds_no_failure_and_no_answer_that_the_document_lacks() {
    if !has_programs(&["schemathesis"]) {
        return;
    }
    let net = Net::start();
    net.ok(&["create", "room/temp"]);
    net.ok(&["append", "room/temp", "21.5", r#"{"value":1}"#]);
    net.ok(&["group", "create", "ops"]);
    let gateway = Gateway::of(&net);
    let http = gateway.client("all", &["--console", "--append=*", "--create=*", "--get=*", "--put=*", "--send=*"]);
    let mut schemathesis = Command::new("schemathesis");
    schemathesis.current_dir(net.path("")).args(["run", &format!("http://{}/openapi.json", gateway.address)]);
    schemathesis.args(["--header", &format!("Authorization: {}", http.authorization()), "--seed", "1", "--no-color"]);
    schemathesis.args([
        "--checks",
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
    ]);
    schemathesis.args([
        "--max-examples",
        &std::env::var("VINELOG_TEST_SEEDS").map_or(15, |times| 15 * times.parse::<u32>().unwrap()).to_string(),
    ]);
    schemathesis.args(["--phases", "examples,coverage,fuzzing", "--generation-database", "none"]);
    schemathesis.env("SCHEMATHESIS_HOOKS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/gateway/endless.py"));
    let ended = schemathesis.env("PYTHONDONTWRITEBYTECODE", "1").env("no_proxy", "*").output().unwrap();
    assert!(
        ended.status.success(),
        "{}{}",
        String::from_utf8_lossy(&ended.stdout),
        String::from_utf8_lossy(&ended.stderr)
    );
    let metrics = gateway.metrics.get("/metrics").text();
    assert!(metrics.contains(r#"status="201""#) && !metrics.contains(r#"status="5"#), "{metrics}");
    gateway.process.terminate().expect(0);
}

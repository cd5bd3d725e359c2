//! The clients for Python, C and Java: each other's records, their own tests in `bindings`, and the examples of the docs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::process::Signal;
use vinelog_client::Query;

use crate::harness::{Ended, Net, Running, User, copy, has_programs, wide_numbers};
use crate::liar::Liar;
use crate::lying::editing;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const LANGUAGES: [&str; 3] = ["python", "c", "java"];

/// The three clients as users get them, made from the libraries that cargo has built.
struct Kit(PathBuf);

impl Kit {
    fn get() -> Option<&'static Self> {
        static KIT: OnceLock<Kit> = OnceLock::new();
        let built = Path::new(env!("CARGO_BIN_EXE_vinelog")).parent().unwrap();
        if !built.join("libvinelog.so").exists() {
            vinelog_testkit::skip("the libraries are not built; scripts/test builds them");
            return None;
        }
        has_programs(&["cc", "javac", "pytest"]).then(|| {
            KIT.get_or_init(|| {
                let kit = Self(built.join("kit"));
                succeed(Command::new(format!("{ROOT}/bindings/pack")).args([built, &kit.0]));
                copy(format!("{ROOT}/bindings/python/package"), kit.0.join("python"));
                copy(built.join("libvinelog_python.so"), kit.0.join("python/vinelog/_native.abi3.so"));
                kit
            })
        })
    }

    /// The command that runs a source file. C and Java are compiled with warnings as errors.
    fn program(&self, user: &User, source: &str) -> Command {
        let (kit, scratch) = (self.0.display(), tempfile::tempdir_in(&self.0).unwrap().keep());
        let mut command = match source.rsplit_once('.').unwrap().1 {
            "c" => {
                let flags = format!(
                    "-std=c11 -g -fsanitize=address -Wall -Wextra -Wpedantic -Werror -I{kit}/include -L{kit}/lib"
                );
                let mut compiler = Command::new("cc");
                succeed(compiler.args(flags.split(' ')).args([source, "-lvinelog", "-o"]).arg(scratch.join("a.out")));
                let mut program = Command::new(scratch.join("a.out"));
                program.env("LD_LIBRARY_PATH", format!("{kit}/lib"));
                program
            }
            "java" => {
                let jar = format!("{kit}/lib/vinelog/vinelog-{}.jar", env!("CARGO_PKG_VERSION"));
                let mut compiler = Command::new("javac");
                compiler.args(["-encoding", "UTF-8", "-Xlint:all", "-Werror", "-cp", &jar, source, "-d"]);
                succeed(compiler.arg(&scratch));
                let mut java = interruptible("java");
                java.args(["-Xcheck:jni", "-cp", &format!("{jar}:{}", scratch.display())]);
                java.arg(Path::new(source).file_stem().unwrap());
                java
            }
            _ => self.python(&[source]),
        };
        command.envs(user.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    fn python(&self, args: &[&str]) -> Command {
        let mut python = interruptible("python3");
        python.arg("-B").args(args).env("PYTHONPATH", self.0.join("python")).current_dir(&self.0);
        python
    }

    fn peer(&self, language: &str, user: &User, args: [&str; 2], input: &str) -> Ended {
        let file = match language {
            "python" => "peer.py",
            "c" => "peer.c",
            _ => "Peer.java",
        };
        let mut command = self.program(user, &format!("{ROOT}/bindings/{language}/tests/{file}"));
        command.args(args);
        let running = Running::start(command);
        running.write(input);
        running.wait()
    }

    /// The examples on a language's page. The first is the sensor, and the second the actuator.
    fn examples(&self, net: &Net, language: &str) -> Vec<Command> {
        let page = std::fs::read_to_string(format!("{ROOT}/docs/{language}.md")).unwrap();
        let (fence, extension) = (format!("```{language}\n"), language.replace("python", "py"));
        let names = ["Sensor", "Actuator"].into_iter().chain(std::iter::repeat("Example"));
        let file = |(n, (name, rest)): (usize, (&str, &str))| {
            std::fs::create_dir(net.path(&n.to_string())).unwrap();
            net.file(&format!("{n}/{name}.{extension}"), rest.split_once("```").unwrap().0)
        };
        names.zip(page.split(&fence).skip(1)).enumerate().map(file).map(|file| self.program(net, &file)).collect()
    }
}

/// A test run in the background has SIGINT ignored, and Python and Java would leave it so.
fn interruptible(program: &str) -> Command {
    let mut command = Command::new("env");
    command.args(["--default-signal=INT", program]);
    command
}

#[track_caller]
fn succeed(command: &mut Command) {
    let ended = command.output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()));
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Records as a peer takes them, and as it prints them.
fn lines(records: &[(i64, Vec<u8>)]) -> (String, String) {
    let lines: Vec<String> = records.iter().map(|(time_ns, data)| format!("{time_ns} {}\n", hex(data))).collect();
    (lines.concat(), (1..).zip(&lines).map(|(n, line)| format!("{n} {line}")).collect())
}

#[tokio::test]
async fn each_language_reads_what_every_other_wrote() {
    let Some(kit) = Kit::get() else { return };
    let (net, mut random) = (Net::start(), fastrand::Rng::with_seed(8));
    let large = (0..1 << 20).map(|_| random.u8(..)).collect();
    let payloads = [vec![], (0..=255).collect(), vec![0], "é😀\r\n".into(), vec![0xc0, 0x80], large];
    let records: Vec<(i64, Vec<u8>)> = [-1, 0, 1, 1_706_711_400_123_456_789, 5, 6].into_iter().zip(payloads).collect();
    net.ok(&["create", "all"]);
    let (log, reader) = (net.client().log("all").await.unwrap(), net.member("reader"));
    net.ok(&["share", "all", "reader"]);

    let writer = log.writer().await.unwrap();
    for (time_ns, data) in &records {
        drop(writer.send_with(data, Some(*time_ns), None).await.unwrap());
    }
    writer.close().await.unwrap();
    for language in LANGUAGES {
        kit.peer(language, &net, ["write", "all"], &lines(&records).0).expect(0);
    }

    let (all, mut got, mut read) = ([&records[..]; 4].concat(), Vec::new(), log.read(Query::new()).await.unwrap());
    while let Some(record) = read.next().await.unwrap() {
        got.push((record.time_ns, record.data.to_vec()));
    }
    assert!(got == all);
    for language in LANGUAGES {
        assert!(kit.peer(language, &reader, ["read", "all"], "").expect(0).out == lines(&all).1, "{language}");
    }
}

#[test]
fn a_lie_is_an_error_and_never_the_end() {
    let Some(kit) = Kit::get() else { return };
    let net = Net::start();
    let liar = Liar::before(&net);
    net.ok(&["create", "log"]);
    net.pipe(&["append", "log"], wide_numbers(1..=1500, 400)).expect(0);
    let user = liar.lie(editing(1400, |records, at| records[at].0 += 1));
    for language in LANGUAGES {
        let printed = kit.peer(language, user, ["read", "log"], "").expect(3).saying("log@main").out;
        assert!((1..=1400).contains(&printed.lines().count()), "{language}");
    }
}

#[test]
fn closing_a_writer_reports_what_is_still_in_the_journal() {
    let Some(kit) = Kit::get() else { return };
    let mut net = Net::start();
    net.ok(&["create", "log"]);
    net.stop();
    for (language, waiting) in LANGUAGES.into_iter().zip(["2 wait", "4 wait", "6 wait"]) {
        kit.peer(language, &net, ["write", "log"], "1 61\n2 62\n").expect(7).saying(waiting);
    }
    net.restart();
    net.ok(&["sync"]);
    assert_eq!(net.ok(&["read", "log"]), "a\nb\n".repeat(3));
}

fn check_examples(language: &str, exit_at_ctrl_c: i32) {
    let Some(kit) = Kit::get() else { return };
    let mut net = Net::start();
    let mut examples = kit.examples(&net, language).into_iter().map(Running::start);
    examples.next().unwrap().wait().expect(0);
    let readings = net.ok(&["read", "room/temp"]);
    assert_eq!(readings.lines().filter(|line| line.starts_with("{\"value\":")).count(), 5);

    net.ok(&["create", "room/heater"]);
    net.stop();
    let actuator = examples.next().unwrap();
    // Long enough for it to find no server. If it is slower, only that goes untested.
    std::thread::sleep(Duration::from_secs(3));
    net.restart();
    for command in ["on", "low"] {
        net.ok(&["append", "room/heater", command]);
        assert_eq!(actuator.line(), format!("heater {command}"));
    }
    actuator.signal(Signal::INT);
    assert_eq!(actuator.wait().expect(exit_at_ctrl_c).out, "heater off\n");
    examples.for_each(|example| assert_ne!(example.wait().expect(0).out, ""));
}

#[test]
fn the_python_examples_run() {
    check_examples("python", 0);
}

#[test]
fn the_c_examples_run_clean_under_address_sanitizer() {
    check_examples("c", 0);
}

#[test]
fn the_java_examples_run() {
    check_examples("java", 130);
}

fn run_checks(source: &str) {
    let Some(kit) = Kit::get() else { return };
    let net = Net::start();
    let mut command = kit.program(&net, &format!("{ROOT}/bindings/{source}"));
    command.args([&net.path("guest"), net.ok(&["user", "add", "guest"]).trim()]);
    assert_eq!(Running::start(command).wait().expect(0).out, "");
    assert_eq!(net.ok(&["read", "speeds", "--from", "-1"]), "last\n");
}

#[test]
fn the_c_checks_pass_under_address_sanitizer() {
    run_checks("c/tests/checks.c");
}

#[test]
fn the_java_checks_pass() {
    run_checks("java/tests/Checks.java");
}

#[test]
fn the_python_tests_pass_and_its_stubs_are_true() {
    let Some(kit) = Kit::get() else { return };
    let (net, tests) = (Net::start(), format!("{ROOT}/bindings/python/tests"));
    let mut pytest = kit.python(&["-m", "pytest", "-p", "no:cacheprovider", "--timeout=90", "-Werror", &tests]);
    succeed(pytest.env("VINELOG_HOME", &net.home).env("VINELOG_SERVER", &net.address));
    succeed(&mut kit.python(&["-m", "mypy.stubtest", "vinelog._native"]));
}

//! Runs the binary as a user would.

use std::io::{BufRead, BufReader, Read, Write};
use std::ops::{Deref, RangeInclusive};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use vinelog_client::{Client, Home, Options};

/// Only a test that hangs waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A server, and the home that founded it. It derefs to that home.
pub struct Net {
    server: Option<Running>,
    pub admin: User,
    pub data: PathBuf,
    pub address: String,
    /// Its addresses for mail programs, each like `smtp=HOST:PORT`.
    pub doors: Vec<String>,
    pub flags: &'static [&'static str],
    folder: TempDir,
}

#[derive(Clone)]
pub struct User {
    pub home: PathBuf,
    env: Vec<(&'static str, String)>,
    /// The process in whose network namespace its commands run.
    host: Option<u32>,
    /// An option of `prlimit`.
    limit: Option<String>,
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

/// Killed when dropped.
pub struct Running {
    pub child: Child,
    lines: mpsc::Receiver<Vec<u8>>,
    errors: mpsc::Receiver<Vec<u8>>,
}

impl Net {
    pub fn start() -> Self {
        Self::serving(&[])
    }

    pub fn serving(flags: &'static [&'static str]) -> Self {
        let mut net = Self { flags, ..Self::unstarted() };
        net.restart();
        net
    }

    /// Each has a loopback address of its own, so that no other test takes its port while it is down.
    pub fn unstarted() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = own_loopback();
        let admin = User::at(folder.path().join("home"));
        Self { server: None, admin, data: folder.path().join("data"), address, doors: Vec::new(), flags: &[], folder }
    }

    pub fn restart(&mut self) {
        self.kill();
        let server = self.admin.spawn(
            &[&["serve", "--data", self.data.to_str().unwrap(), "--listen", &self.address], self.flags].concat(),
        );
        self.doors = server.line().strip_prefix("ready ").unwrap().split(' ').map(str::to_owned).collect();
        self.address = self.doors.remove(0);
        self.server = Some(server);
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn stop(&mut self) {
        self.server.take().unwrap().terminate().expect(0);
    }

    pub fn server(&self) -> &Running {
        self.server.as_ref().unwrap()
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// A new home that is given this server's address.
    pub fn stranger(&self, name: &str) -> User {
        User::at(self.path(name)).through(&self.address)
    }

    /// A new home that knows no server.
    pub fn newcomer(&self, name: &str) -> User {
        User::at(self.path(&format!("home of {name}")))
    }

    /// The home of a new user.
    pub fn member(&self, name: &str) -> User {
        let user = self.newcomer(name);
        user.ok(&["join", &self.ok(&["user", "add", name])]);
        user
    }

    /// A copy of the founder's home as it is now.
    pub fn copy_of_home(&self, name: &str) -> User {
        copy(&self.admin.home, self.path(name));
        User::at(self.path(name))
    }

    pub fn back_up_data(&mut self, name: &str) {
        self.stop();
        copy(&self.data, self.path(name));
        self.restart();
    }

    pub fn restore_data(&mut self, name: &str) {
        self.stop();
        std::fs::remove_dir_all(&self.data).unwrap();
        copy(self.path(name), &self.data);
        self.restart();
    }
}

impl Deref for Net {
    type Target = User;

    fn deref(&self) -> &User {
        &self.admin
    }
}

impl User {
    pub fn at(home: impl Into<PathBuf>) -> Self {
        Self { home: home.into(), env: Vec::new(), host: None, limit: None }
    }

    pub fn through(&self, address: &str) -> Self {
        self.with("VINELOG_SERVER", address)
    }

    pub fn on(&self, host: u32) -> Self {
        Self { host: Some(host), ..self.clone() }
    }

    pub fn with_open_files(&self, count: u32) -> Self {
        Self { limit: Some(format!("--nofile={count}")), ..self.clone() }
    }

    pub fn with_memory(&self, bytes: usize) -> Self {
        Self { limit: Some(format!("--data={bytes}")), ..self.clone() }
    }

    pub fn with(&self, variable: &'static str, value: &str) -> Self {
        let mut user = self.clone();
        user.env.push((variable, value.to_owned()));
        user
    }

    /// Its commands see a wall clock that is this far ahead. That needs Debian's `faketime`.
    pub fn with_clock_off(&self, seconds: i64) -> Self {
        self.with_faketime().with("FAKETIME", &format!("{seconds:+}"))
    }

    pub fn with_faketime(&self) -> Self {
        self.with("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").with("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    }

    pub fn client(&self) -> Client {
        Client::with(self.options()).unwrap()
    }

    pub fn options(&self) -> Options {
        let server = self.env.iter().rfind(|(name, _)| *name == "VINELOG_SERVER").map_or("", |(_, value)| value);
        Options::new(Home::at(&self.home)).servers(server)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let binary = &std::env::var("VINELOG_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_vinelog").to_owned());
        let mut command = on_host(self.host, if self.limit.is_some() { "prlimit" } else { binary });
        command.args(self.limit.iter().flat_map(|limit| [limit, binary]));
        command
            .args(args)
            .env_clear()
            .env("VINELOG_MDNS", "off")
            .env("VINELOG_HOME", &self.home)
            .envs(self.env.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }

    pub fn pipe(&self, args: &[&str], input: impl Into<Vec<u8>>) -> Ended {
        let mut running = self.spawn(args);
        let (mut stdin, input) = (running.child.stdin.take().unwrap(), input.into());
        std::thread::spawn(move || stdin.write_all(&input));
        running.wait()
    }

    pub fn run(&self, args: &[&str]) -> Ended {
        self.spawn(args).wait()
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).expect(0).out
    }

    /// Runs a command that is harmless to repeat, until the network takes it.
    pub fn patiently(&self, args: &[&str]) -> String {
        let mut out = String::new();
        eventually(&args.join(" "), || {
            let ended = self.run(args);
            assert!(matches!(ended.code, Some(0 | 6 | 8)), "{args:?}: {}", ended.err);
            out = ended.out;
            ended.code == Some(0)
        });
        out
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Vec<Value> {
        self.ok(&[args, &["--json"]].concat()).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that a command prints nothing, and fails in this way.
    #[track_caller]
    pub fn fails(&self, args: &[&str], code: i32, message: &str) {
        assert_eq!(self.run(args).expect(code).saying(message).out, "");
    }

    /// Appends records that hold these numbers.
    #[track_caller]
    pub fn fill(&self, log: &str, range: RangeInclusive<u64>) {
        self.pipe(&["append", log], numbers(range)).expect(0);
    }

    /// Sends mail, and returns its id.
    #[track_caller]
    pub fn send(&self, to: &[&str], body: impl Into<Vec<u8>>) -> String {
        self.pipe(&[&["mail", "send"], to].concat(), body).expect(0).out.trim().to_owned()
    }

    /// Fetches mail, and returns the bodies.
    #[track_caller]
    pub fn mail(&self) -> Vec<String> {
        self.json(&["mail", "fetch"]).iter().map(|message| message["body"].as_str().unwrap().to_owned()).collect()
    }

    /// The same, once there is any.
    #[track_caller]
    pub fn awaited_mail(&self) -> Vec<String> {
        eventually("there is mail", || self.run(&["mail", "poll"]).code == Some(0));
        self.mail()
    }

    #[track_caller]
    pub fn size(&self, log: &str) -> u64 {
        self.json(&["info", log])[0]["size"].as_u64().unwrap()
    }
}

impl Ended {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{:.500}", self.err, self.out);
        self
    }

    #[track_caller]
    pub fn saying(self, message: &str) -> Self {
        assert!(self.err.contains(message), "{message:?} is not in {:?}", self.err);
        self
    }
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { lines: lines_of(child.stdout.take().unwrap()), errors: lines_of(child.stderr.take().unwrap()), child }
    }

    #[track_caller]
    pub fn line(&self) -> String {
        let line = self.lines.recv_timeout(PATIENCE).unwrap_or_else(|error| panic!("{error}: {}", self.messages()));
        String::from_utf8(line).unwrap().trim_end().to_owned()
    }

    #[track_caller]
    pub fn expect_numbers(&self, range: RangeInclusive<u64>) {
        range.for_each(|n| assert_eq!(self.line(), n.to_string()));
    }

    /// What it has printed to standard error since the last look.
    pub fn messages(&self) -> String {
        String::from_utf8(self.errors.try_iter().flatten().collect()).unwrap()
    }

    pub fn wait_for_message(&self, message: &str) {
        while !String::from_utf8(self.errors.recv_timeout(PATIENCE).unwrap()).unwrap().contains(message) {}
    }

    pub fn write(&self, text: &str) {
        self.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn terminate(mut self) -> Ended {
        let _open = self.child.stdin.take();
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Closes standard input, and returns the output that was not taken yet.
    pub fn wait(mut self) -> Ended {
        self.child.stdin = None;
        let all = |lines: &mpsc::Receiver<Vec<u8>>| {
            let next = || match lines.recv_timeout(PATIENCE) {
                Err(mpsc::RecvTimeoutError::Timeout) => panic!("the command hangs"),
                line => line.ok(),
            };
            std::iter::from_fn(next).flatten().collect::<Vec<u8>>()
        };
        let (bytes, err) = (all(&self.lines), String::from_utf8(all(&self.errors)).unwrap());
        assert!(!err.contains("panicked"), "{err}");
        Ended { code: self.child.wait().unwrap().code(), out: String::from_utf8_lossy(&bytes).into_owned(), bytes, err }
    }

    pub fn resident_bytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        // libfaketime leaves these behind when its process is killed.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = std::fs::remove_file(format!("/dev/shm/{name}_{}", self.child.id()));
        }
    }
}

pub fn on_host(host: Option<u32>, program: &str) -> Command {
    let mut command = Command::new(if host.is_some() { "nsenter" } else { program });
    command.args(host.iter().flat_map(|host| [format!("--net=/proc/{host}/ns/net"), program.to_owned()]));
    command
}

/// Whether all of these programs are on the path. If not, the test has been marked as skipped.
pub fn has_programs(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let missing =
        programs.iter().find(|program| !std::env::split_paths(&path).any(|folder| folder.join(program).exists()));
    missing
        .inspect(|program| vinelog_testkit::skip(&format!("{program} is missing; scripts/test installs it")))
        .is_none()
}

/// A loopback address that no other test has.
pub fn own_loopback() -> String {
    format!("127.{}.{}.{}:0", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

fn lines_of(pipe: impl Read + Send + 'static) -> mpsc::Receiver<Vec<u8>> {
    let ((sender, lines), mut pipe) = (mpsc::channel(), BufReader::new(pipe));
    std::thread::spawn(move || {
        let mut line = Vec::new();
        while pipe.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            let _ = sender.send(std::mem::take(&mut line));
        }
    });
    lines
}

/// One number a line.
pub fn numbers(range: RangeInclusive<u64>) -> String {
    range.map(|n| format!("{n}\n")).collect()
}

/// The same, with each padded to `width`.
pub fn wide_numbers(range: RangeInclusive<u64>, width: usize) -> String {
    range.map(|n| format!("{n:0width$}\n")).collect()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

pub fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    assert!(Command::new("cp").arg("-a").args([from.as_ref(), to.as_ref()]).status().unwrap().success());
}

/// The files at or below `path`.
pub fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The first file below `path` that holds `text`, and where.
pub fn find_text(path: &Path, text: &str) -> Option<(PathBuf, usize)> {
    files(path).into_iter().find_map(|file| {
        let at = std::fs::read(&file).ok()?.windows(text.len()).position(|window| window == text.as_bytes())?;
        Some((file, at))
    })
}

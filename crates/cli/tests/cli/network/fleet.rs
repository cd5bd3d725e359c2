//! A network of servers called a, b, c and so on, each a process.

use std::ops::Deref;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::clock::Clock;
use super::disk::Disk;
use super::lan::Lan;
use crate::harness::{Running, User, eventually, files, own_loopback};

/// It derefs to the home that founded it.
pub struct Fleet {
    pub servers: Vec<Member>,
    pub admin: User,
    pub lan: Option<Lan>,
    /// The first servers have these, and any others those of the test.
    pub disks: Vec<Disk>,
    pub clocks: Vec<Clock>,
    /// Given to every server.
    pub flags: Vec<&'static str>,
    pub env: Vec<(&'static str, &'static str)>,
    folder: TempDir,
}

pub struct Member {
    pub name: String,
    pub data: PathBuf,
    pub address: String,
    pub process: Option<Running>,
}

impl Fleet {
    pub fn start(count: usize) -> Self {
        Self::new(None, &[]).grown_to(count)
    }

    /// With a `lan`, each server is on a host of its own.
    pub fn new(lan: Option<Lan>, flags: &[&'static str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            servers: Vec::new(),
            admin: User::at(folder.path().join("home")),
            lan,
            disks: Vec::new(),
            clocks: Vec::new(),
            flags: flags.to_vec(),
            env: Vec::new(),
            folder,
        }
    }

    pub fn grown_to(mut self, count: usize) -> Self {
        (self.servers.len()..count).for_each(|_| self.add(&[]));
        self
    }

    /// `flags` are those of its invite.
    pub fn add(&mut self, flags: &[&str]) {
        let (at, name) = (self.servers.len(), char::from(b'a' + self.servers.len() as u8).to_string());
        let address = if self.lan.is_some() { format!("{}:7470", Lan::ip(at)) } else { own_loopback() };
        let data = self.disks.get(at).map_or_else(|| self.path(&format!("data of {name}")), |disk| disk.path("data"));
        self.servers.push(Member { data, name, address, process: None });
        if at == 0 { self.restart(0) } else { self.rejoin(at, flags) }
    }

    pub fn rejoin(&mut self, at: usize, flags: &[&str]) {
        let invite = self.patiently(&[&["server", "invite"], flags].concat());
        self.launch(at, &["--join", &invite]);
    }

    pub fn restart(&mut self, at: usize) {
        self.launch(at, &[]);
    }

    pub fn kill(&mut self, at: usize) {
        self.take(at);
    }

    pub fn wipe(&mut self, at: usize) {
        self.kill(at);
        std::fs::remove_dir_all(&self.servers[at].data).unwrap();
    }

    /// The server's process, which must not have panicked.
    pub fn take(&mut self, at: usize) -> Option<Running> {
        self.servers[at].process.take().inspect(|process| report(at, &process.messages()))
    }

    pub fn signal(&self, at: usize, signal: Signal) {
        self.servers[at].process.as_ref().unwrap().signal(signal);
    }

    /// Runs `serve` without waiting for it.
    pub fn serve(&self, at: usize, flags: &[&str]) -> Running {
        let Member { name, data, address, .. } = &self.servers[at];
        let is_founding = self.servers.len() == 1;
        let user =
            if is_founding { self.admin.clone() } else { User::at(self.path(&format!("home of server {name}"))) };
        let user = self.env.iter().fold(user, |user, (variable, value)| user.with(variable, value));
        let user = self.lan.iter().fold(user, |user, lan| user.on(lan.host(at)));
        let user = self.clocks.get(at).iter().fold(user, |user, clock| clock.given_to(&user));
        user.spawn(
            &[&["serve", "--data", data.to_str().unwrap(), "--listen", address, "--name", name], flags, &self.flags]
                .concat(),
        )
    }

    /// The founding home, using one server alone.
    pub fn at(&self, at: usize) -> User {
        self.admin.through(&self.servers[at].address)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn member(&self, name: &str) -> User {
        let user = User::at(self.path(&format!("home of {name}")));
        user.ok(&["join", &self.ok(&["user", "add", name])]);
        user
    }

    /// The names of a log's replicas, if it has no other copies and all have as many records as the log.
    pub fn whole_on(&self, log: &str) -> Option<String> {
        let info: Value = serde_json::from_str(&self.run(&["info", log, "--json"]).out).ok()?;
        let replicas = info["replicas"].as_array()?;
        let is_whole =
            info["copies"] == serde_json::json!([]) && replicas.iter().all(|replica| replica["size"] == info["size"]);
        is_whole
            .then(|| replicas.iter().map(|replica| replica["server"].as_str().unwrap().replace("@gv", "")).collect())
    }

    #[track_caller]
    pub fn wait_whole(&self, log: &str, servers: &str) {
        eventually(&format!("{log} is whole on {servers}"), || self.whole_on(log).as_deref() == Some(servers));
    }

    /// The names of the servers that have a registry, in upper case if they vote in it.
    pub fn holding(&self, registry: &str) -> String {
        let servers = self.run(&["server", "list", "--json"]).out;
        let letter = |line: &str| {
            let server: Value = serde_json::from_str(line).unwrap();
            let copy = server["registries"].as_array()?.iter().find(|copy| copy["name"] == registry)?;
            let name = server["name"].as_str()?.replace("@gv", "");
            Some(if copy["votes"] == true { name.to_uppercase() } else { name })
        };
        servers.lines().filter_map(letter).collect()
    }

    #[track_caller]
    pub fn wait_holding(&self, registry: &str, servers: &str) {
        eventually(&format!("{registry} is on {servers}"), || self.holding(registry) == servers);
    }

    /// The names of the servers that hold mail, of those that answer.
    pub fn mail_on(&self) -> Option<String> {
        let listed = self.run(&["server", "list", "--json"]);
        let servers = listed.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let holding = servers.filter(|server| server["messages"].as_u64() > Some(0));
        (listed.code == Some(0))
            .then(|| holding.map(|server| server["name"].as_str().unwrap().replace("@gv", "")).collect())
    }

    #[track_caller]
    pub fn wait_mail_on(&self, servers: &str) {
        eventually(&format!("mail is on {servers:?}"), || self.mail_on().as_deref() == Some(servers));
    }

    /// A server's segments, the oldest first.
    pub fn segments(&self, at: usize) -> Vec<PathBuf> {
        let mut found = files(&self.servers[at].data);
        found.retain(|file| file.file_name().unwrap().to_str().unwrap().starts_with("segment"));
        found.sort();
        found
    }

    fn launch(&mut self, at: usize, flags: &[&str]) {
        self.kill(at);
        let process = self.serve(at, flags);
        self.servers[at].address = process.line().strip_prefix("ready ").unwrap().to_owned();
        self.servers[at].process = Some(process);
    }
}

impl Deref for Fleet {
    type Target = User;

    fn deref(&self) -> &User {
        &self.admin
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        (0..self.servers.len()).for_each(|at| self.kill(at));
    }
}

/// The test harness shows this only for a test that fails.
fn report(at: usize, messages: &str) {
    messages.lines().for_each(|line| eprintln!("server {at}: {line}"));
    assert!(std::thread::panicking() || !messages.contains("panicked"));
}

//! Machines on one network, each a namespace that ends with the test, and nftables to part them.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use rustix::thread::move_into_link_name_space;

use crate::harness::on_host;

/// While it exists, the thread that made it is on this network, with all that it starts, and on no other.
pub struct Lan {
    /// Each ends when its standard input closes. The first has the bridge.
    holders: Vec<Child>,
    outside: File,
}

impl Lan {
    pub fn new(hosts: usize) -> Option<Self> {
        let works =
            |program, argument| Command::new(program).arg(argument).output().is_ok_and(|ended| ended.status.success());
        let holders: Option<Vec<Child>> = (0..=hosts).map(|_| namespace()).collect();
        let Some(holders) = holders.filter(|_| works("nft", "--version") && works("ip", "-V")) else {
            vinelog_testkit::skip("network namespaces need root, iproute2 and nftables; `sudo scripts/test` has them");
            return None;
        };
        let lan = Self { holders, outside: File::open("/proc/thread-self/ns/net").unwrap() };
        let hub = lan.holders[0].id();
        feed(
            hub,
            "ip",
            "-batch",
            "link set lo up\nlink add lan type bridge\naddr add 10.77.0.100/24 dev lan\nlink set lan up\n",
        );
        for host in 0..hosts {
            let (pid, ip) = (lan.host(host), Self::ip(host));
            feed(
                hub,
                "ip",
                "-batch",
                &format!("link add v{host} type veth peer name eth0 netns {pid}\nlink set v{host} master lan up\n"),
            );
            feed(
                pid,
                "ip",
                "-batch",
                &format!("link set lo up\naddr add {ip}/24 dev eth0\nlink set eth0 up\nroute add default dev eth0\n"),
            );
        }
        move_into_link_name_space(File::open(format!("/proc/{hub}/ns/net")).unwrap().as_fd(), None).unwrap();
        Some(lan)
    }

    pub fn ip(host: usize) -> String {
        format!("10.77.0.{}", host + 1)
    }

    pub fn host(&self, host: usize) -> u32 {
        self.holders[host + 1].id()
    }

    /// Loses all packets between hosts on different sides. The test itself still reaches every host.
    pub fn part(&self, side_of: impl Fn(usize) -> usize) {
        let hosts = 0..self.holders.len() - 1;
        for host in hosts.clone() {
            let others = hosts.clone().filter(|other| side_of(*other) != side_of(host));
            let rules: String = others.map(|other| format!("ip saddr {} drop\n", Self::ip(other))).collect();
            let table = format!(
                "flush ruleset\ntable ip cut {{\nchain incoming {{\ntype filter hook input priority 0\n{rules}}}\n}}\n"
            );
            feed(self.host(host), "nft", "-f", &table);
        }
    }

    pub fn heal(&self) {
        self.part(|_| 0);
    }

    pub fn renumber(&self, host: usize, ip: &str) {
        feed(
            self.host(host),
            "ip",
            "-batch",
            &format!("addr flush dev eth0\naddr add {ip}/24 dev eth0\nroute replace default dev eth0\n"),
        );
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        move_into_link_name_space(self.outside.as_fd(), None).unwrap();
    }
}

fn namespace() -> Option<Child> {
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", "echo made && read -r _"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = command.stderr(Stdio::null()).spawn().ok()?;
    BufReader::new(holder.stdout.take()?).lines().next()?.ok().map(|_| holder)
}

fn feed(host: u32, program: &str, flag: &str, script: &str) {
    let mut child = on_host(Some(host), program).args([flag, "-"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "{program}: {script}");
}

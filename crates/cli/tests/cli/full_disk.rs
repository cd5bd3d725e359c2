//! A real file system that fills up: a small tmpfs, in a mount namespace that ends with the test.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::harness::{Net, copy, eventually, numbers, wide_numbers};

pub struct SmallDisk {
    /// Ends when its standard input closes.
    _holder: Child,
    pub path: PathBuf,
}

impl SmallDisk {
    pub fn mount(at: &str, size: &str) -> Option<Self> {
        std::fs::create_dir(at).unwrap();
        let script = r#"mount -t tmpfs -o "size=$1" tmpfs "$2" && echo mounted && read -r _"#;
        let flags = if rustix::process::geteuid().is_root() { "-m" } else { "-Urm" };
        let mut command = Command::new("unshare");
        command.args([flags, "sh", "-c", script, "sh", size, at]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mounted = command.spawn().ok().and_then(|mut holder| {
            BufReader::new(holder.stdout.take()?).lines().next()?.ok()?;
            Some(Self { path: format!("/proc/{}/root{at}", holder.id()).into(), _holder: holder })
        });
        if mounted.is_none() {
            vinelog_testkit::skip("this user cannot mount a tmpfs with `unshare`");
        }
        mounted
    }

    pub fn fill(&self) {
        let mut ballast = std::fs::File::create(self.path.join("ballast")).unwrap();
        while ballast.write_all(&[1; 4096]).is_ok() {}
    }

    pub fn make_room(&self) {
        std::fs::remove_file(self.path.join("ballast")).unwrap();
    }
}

fn server_on_small_disk() -> Option<(Net, SmallDisk)> {
    let mut net = Net::unstarted();
    let disk = SmallDisk::mount(&net.path("disk"), "16m")?;
    net.data = disk.path.join("data");
    net.restart();
    Some((net, disk))
}

#[test]
fn a_full_server_refuses_writes_serves_reads_and_recovers() {
    let Some((mut net, disk)) = server_on_small_disk() else { return };
    net.ok(&["create", "a"]);
    net.pipe(&["append", "a"], wide_numbers(1..=100, 5000)).expect(0);
    disk.fill();
    net.pipe(&["append", "a"], wide_numbers(101..=200, 5000)).expect(7).saying("the server's disk is full");
    net.fails(&["create", "b"], 6, "the server's disk is full");
    for _ in 0..2 {
        assert_eq!(net.ok(&["read", "a", "--count", "100"]), wide_numbers(1..=100, 5000));
        net.restart();
    }
    disk.make_room();
    net.ok(&["sync"]);
    assert_eq!(net.ok(&["read", "a"]), wide_numbers(1..=200, 5000));
    net.stop();
    net.ok(&["fsck", "--data", net.data.to_str().unwrap()]);
}

#[test]
fn a_full_server_takes_no_mail_and_loses_and_doubles_none() {
    let Some((mut net, disk)) = server_on_small_disk() else { return };
    net.send(&["admin"], "before");
    disk.fill();
    net.pipe(&["mail", "send", "admin"], vec![0; 500_000]).expect(6);
    net.restart();
    let fetched = net.run(&["mail", "fetch"]);
    assert!(matches!(fetched.code, Some(0 | 6)), "{}", fetched.err);
    disk.make_room();
    net.send(&["admin"], "after");
    assert_eq!(fetched.out + &net.ok(&["mail", "fetch"]), "before\nafter\n");
}

#[test]
fn deleting_a_log_that_filled_the_server_makes_room() {
    let Some((net, _disk)) = server_on_small_disk() else { return };
    net.ok(&["create", "hog"]);
    net.ok(&["create", "a"]);
    net.pipe(&["append", "hog"], wide_numbers(1..=400, 50_000)).expect(7).saying("over their share");
    net.pipe(&["append", "a"], wide_numbers(1..=100, 50_000)).expect(7);
    net.ok(&["delete", "hog", "--yes"]);
    eventually("there is room", || net.run(&["sync"]).code == Some(0));
    assert_eq!(net.ok(&["read", "a"]), wide_numbers(1..=100, 50_000));
}

#[test]
fn a_home_on_a_full_disk_refuses_records_and_still_drains_and_reads() {
    let mut net = Net::start();
    let Some(disk) = SmallDisk::mount(&net.path("disk"), "2m") else { return };
    net.ok(&["create", "a"]);
    net.stop();
    let mut user = net.admin.clone();
    user.home = disk.path.join("home");
    copy(&net.home, &user.home);
    user.pipe(&["append", "a"], numbers(1..=20_000)).expect(7);
    disk.fill();
    user.fails(&["append", "a", "--file", &net.file("large", vec![0; 900_000])], 6, "has no room");

    net.restart();
    user.ok(&["sync"]);
    assert_eq!(user.ok(&["read", "a"]), numbers(1..=20_000));
    user.fill("a", 20_001..=21_000);
}

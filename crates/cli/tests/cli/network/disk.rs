//! A disk that can fill up and lose power: ext4 on a loop device.
//!
//! It is mounted in a namespace of its own. However the test ends, that ends too, and takes the mount and the device with it.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::fs::{FallocateFlags, fallocate};
use tempfile::TempDir;

use crate::harness::{eventually, has_programs};

/// The image is sparse. With this much free a server does not look before each write, so it also meets writes that fail.
const BYTES: u64 = 4 << 30;
const MAKE: &str = "mkfs.ext4 -q -b 4096 -m 0 -N 4096 -J size=16 -E lazy_itable_init,lazy_journal_init image";
const MOUNT: &str = "mount -o loop,noinit_itable image mount";

pub struct Disk {
    /// Ends when its standard input closes.
    holder: Child,
    folder: TempDir,
}

impl Disk {
    pub fn new() -> Option<Self> {
        has_programs(&["mkfs.ext4", "xfs_io"]).then_some(())?;
        let folder = tempfile::tempdir().unwrap();
        File::create(folder.path().join("image")).unwrap().set_len(BYTES).unwrap();
        let script = format!("mkdir mount && {MAKE} >&2 && {MOUNT} && echo mounted && read -r _");
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", &script]).current_dir(&folder);
        let mounted = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok().and_then(|mut holder| {
            BufReader::new(holder.stdout.take()?).lines().next()?.ok()?;
            Some(Self { holder, folder })
        });
        if mounted.is_none() {
            vinelog_testkit::skip("a disk that loses power needs root and loop devices");
        }
        mounted
    }

    /// Where any process finds a file on it.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/mount/{name}", self.holder.id(), self.folder.path().display()).into()
    }

    pub fn fill(&self) {
        let mut ballast = File::options().append(true).create(true).open(self.path("ballast")).unwrap();
        // This fails, and keeps what it got. Writing takes the last blocks.
        let _ = fallocate(&ballast, FallocateFlags::empty(), 0, BYTES);
        let refusal = std::iter::repeat_with(|| ballast.write_all(&[1; 4096])).find_map(Result::err).unwrap();
        assert_eq!(refusal.kind(), ErrorKind::StorageFull);
    }

    pub fn make_room(&self) {
        std::fs::remove_file(self.path("ballast")).unwrap();
    }

    /// Nothing more reaches the device, neither data nor the file system's own journal.
    pub fn cut_power(&self) {
        assert!(self.run("xfs_io -x -c shutdown mount"));
    }

    /// Mounts what had reached the device. All who had files open must have ended.
    pub fn restore_power(&self) {
        eventually("the disk is unmounted", || self.run("umount mount"));
        assert!(self.run(MOUNT));
    }

    fn run(&self, script: &str) -> bool {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.holder.id().to_string(), "--mount", "sh", "-c"]);
        command.arg(format!(r#"cd "$0" && {script}"#)).arg(self.folder.path()).status().unwrap().success()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}

#[test]
fn a_power_cut_loses_what_was_not_synced_and_a_full_disk_takes_nothing() {
    let Some(disk) = Disk::new() else { return };
    std::fs::write(disk.path("file"), "synced").unwrap();
    File::open(disk.path("file")).unwrap().sync_all().unwrap();
    File::options().append(true).open(disk.path("file")).unwrap().write_all(b", and not").unwrap();
    disk.cut_power();
    disk.restore_power();
    assert_eq!(std::fs::read_to_string(disk.path("file")).unwrap(), "synced");

    disk.fill();
    assert_eq!(std::fs::write(disk.path("more"), [0; 8192]).unwrap_err().kind(), ErrorKind::StorageFull);
    disk.make_room();
    std::fs::write(disk.path("more"), [0; 8192]).unwrap();
}

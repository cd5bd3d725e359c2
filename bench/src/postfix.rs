//! Debian's Postfix, with a configuration of its own, delivering to mailbox files.

use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// The services that take mail by SMTP and deliver it here. None sends any on.
const SERVICES: &str = "\
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
proxymap unix - - n - - proxymap
error unix - - n - - error
retry unix - - n - - error
anvil unix - - n - 1 anvil
virtual unix - n n - - virtual
";
const SETTINGS: &str = "\
compatibility_level = 3.6
myhostname = bench.invalid
mydestination =
inet_interfaces = loopback-only
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
default_transport = error
alias_maps =
smtpd_peername_lookup = no
in_flow_delay = 0
virtual_mailbox_domains = main
virtual_mailbox_limit = 0
virtual_uid_maps = static:65534
virtual_gid_maps = static:65534
";

/// Stopped when dropped.
pub(crate) struct Postfix {
    folder: PathBuf,
    pub(crate) address: String,
}

impl Postfix {
    /// Only root can start it. It has a mailbox for each of `users`, in the domain `main`.
    pub(crate) fn start(folder: &Path, users: &[String]) -> Result<Self> {
        let address = crate::process::free_address()?.to_string();
        for (name, mode) in [("", 0o755), ("config", 0o755), ("queue", 0o755), ("boxes", 0o777)] {
            std::fs::create_dir_all(folder.join(name))?;
            std::fs::set_permissions(folder.join(name), PermissionsExt::from_mode(mode))?;
        }
        let (place, boxes) =
            (folder.display(), users.iter().map(|user| format!("{user}@main={user}")).collect::<Vec<_>>().join(", "));
        let own = format!(
            "queue_directory = {place}/queue\ndata_directory = {place}/data\n\
             virtual_mailbox_base = {place}/boxes\nvirtual_mailbox_maps = inline:{{ {boxes} }}\n"
        );
        std::fs::write(folder.join("config/main.cf"), own + SETTINGS)?;
        std::fs::write(folder.join("config/master.cf"), format!("{address} inet n - n - - smtpd\n{SERVICES}"))?;
        let postfix = Self { folder: folder.to_owned(), address };
        ensure!(postfix.control("start")?, "Postfix did not start; it needs root");
        TcpStream::connect(&postfix.address)?;
        Ok(postfix)
    }

    /// Waits until its queue is empty.
    pub(crate) async fn drained(&self) -> Result<()> {
        for queue in ["incoming", "active", "incoming", "active"] {
            while self.folder.join("queue").join(queue).read_dir()?.next().is_some() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        Ok(())
    }

    pub(crate) fn delivered(&self) -> Result<usize> {
        let count = |file: std::io::Result<std::fs::DirEntry>| {
            Ok(std::fs::read_to_string(file?.path())?.lines().filter(|line| line.starts_with("From ")).count())
        };
        self.folder.join("boxes").read_dir()?.map(count).sum()
    }

    fn control(&self, command: &str) -> Result<bool> {
        let mut postfix = Command::new("postfix");
        postfix.arg("-c").arg(self.folder.join("config")).arg(command).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(postfix.status().context("cannot run postfix")?.success())
    }
}

impl Drop for Postfix {
    fn drop(&mut self) {
        let _ = self.control("stop");
        rustix::fs::sync();
    }
}

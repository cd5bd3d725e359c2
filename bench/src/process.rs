//! A server in a process of its own.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Killed when dropped.
pub(crate) struct Process {
    child: Child,
    pub(crate) address: String,
}

impl Process {
    /// Runs the command that `for_port` makes for a free port, and waits until that takes connections.
    pub(crate) fn start(mut command: Command, for_port: impl FnOnce(&mut Command, &str)) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        for_port(&mut command, &address.port().to_string());
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let (mut process, started) = (Self { child, address: address.to_string() }, Instant::now());
        while TcpStream::connect(address).is_err() {
            ensure!(
                process.child.try_wait()?.is_none() && started.elapsed() < START_TIMEOUT,
                "{command:?} did not start"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(process)
    }

    /// The most memory that the process has had resident.
    pub(crate) fn peak_bytes(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    pub(crate) fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        ensure!(self.child.wait()?.success(), "the server did not stop cleanly");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        // What one system left unsynced must not be written during the next one's turn.
        rustix::fs::sync();
    }
}

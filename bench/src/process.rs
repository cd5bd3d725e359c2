//! A server in a process of its own.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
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
        let address = free_address()?;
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

    /// Runs `vinelog serve` with a home of its own, and waits until it is ready.
    pub(crate) fn serve(binary: &Path, home: &Path, flags: &[&str]) -> Result<Self> {
        Self::until_ready(binary, home, &[&["serve", "--listen", "127.0.0.1:0"], flags].concat())
    }

    /// The same, with a limit on its open files that it cannot raise.
    pub(crate) fn serve_with_files(binary: &Path, home: &Path, open_files: u32) -> Result<Self> {
        let (limit, binary) = (format!("--nofile={open_files}"), binary.to_str().context("the path is not text")?);
        Self::until_ready(Path::new("prlimit"), home, &[&limit, binary, "serve", "--listen", "127.0.0.1:0"])
    }

    pub(crate) fn of(child: Child) -> Self {
        Self { child, address: String::new() }
    }

    /// Runs a command that ends, and returns what it printed and the most memory that it was seen to have.
    pub(crate) fn measure(binary: &Path, home: &Path, args: &[&str]) -> Result<(String, u64)> {
        Self::measure_command(&mut vinelog(binary, home, args))
    }

    /// The same for any program.
    pub(crate) fn measure_command(command: &mut Command) -> Result<(String, u64)> {
        let (mut child, mut peak_bytes) = (command.stdout(Stdio::piped()).spawn()?, 0);
        while child.try_wait()?.is_none() {
            peak_bytes = memory_bytes(&child.id().to_string(), "VmHWM:").unwrap_or(peak_bytes);
            std::thread::sleep(Duration::from_millis(5));
        }
        let ended = child.wait_with_output()?;
        ensure!(ended.status.success(), "{command:?} failed");
        Ok((String::from_utf8(ended.stdout)?, peak_bytes))
    }

    /// Runs a command that serves, and waits until it is ready.
    pub(crate) fn until_ready(binary: &Path, home: &Path, args: &[&str]) -> Result<Self> {
        let mut process = Self::of(vinelog(binary, home, args).spawn().context("cannot run vinelog")?);
        let line = BufReader::new(process.child.stdout.take().context("no output")?)
            .lines()
            .next()
            .context("vinelog did not start")??;
        process.address = line.trim_start_matches("ready ").to_owned();
        Ok(process)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// The most memory that the process has had resident.
    pub(crate) fn peak_bytes(&self) -> Result<u64> {
        memory_bytes(&self.child.id().to_string(), "VmHWM:")
    }

    /// The time that all of its threads have run, to a hundredth of a second.
    pub(crate) fn processor_time(&self) -> Result<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let fields = stat.rsplit_once(") ").context("the kernel does not tell")?.1.split(' ');
        let ticks: u64 = fields.skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        Ok(Duration::from_millis(10 * ticks))
    }

    pub(crate) fn kill(self) {}

    pub(crate) fn stop(mut self) -> Result<()> {
        self.signal(Signal::TERM)?;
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

fn vinelog(binary: &Path, home: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.env("VINELOG_HOME", home).args(args).stdout(Stdio::piped()).stderr(Stdio::null());
    command
}

/// Its port is below those that connections are given, so none takes it before a server does.
pub(crate) fn free_address() -> Result<SocketAddr> {
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let bind = |_| TcpListener::bind(("127.0.0.1", NEXT_PORT.fetch_add(1, Ordering::Relaxed))).ok();
    Ok((0..1000).find_map(bind).context("no port is free")?.local_addr()?)
}

/// The memory that this process has resident.
pub(crate) fn resident_bytes() -> Result<u64> {
    memory_bytes("self", "VmRSS:")
}

fn memory_bytes(process: &str, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the kernel does not tell")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}

//! What the commands that serve have in common: their log, their ports and their `ready` line.

use std::fmt::Display;
use std::io;

use tokio::net::TcpListener;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::console::{self, Console};
use crate::failure::{Failure, Outcome};

/// The ports that a command has opened besides its main one, as its `ready` line shows them.
#[derive(Default)]
pub(crate) struct Doors(String);

impl Doors {
    /// Listens on `address`, if the option `--name` gave one.
    pub(crate) async fn open(&mut self, name: &str, address: Option<&str>) -> Outcome<Option<TcpListener>> {
        let Some(address) = address else { return Ok(None) };
        let listener = TcpListener::bind(address).await.map_err(cannot_listen(name, address))?;
        self.0 += &format!(" {name}={}", listener.local_addr().map_err(cannot_listen(name, address))?);
        Ok(Some(listener))
    }

    pub(crate) fn ready(&self, what: impl Display) {
        let _ = console::print(format!("ready {what}{}\n", self.0).as_bytes());
    }
}

pub(crate) fn cannot_listen(option: &str, address: &str) -> impl Fn(io::Error) -> Failure {
    move |error| {
        Failure::other(format!("cannot listen on {address}: {error}\nhint: give another address with --{option}"))
    }
}

/// Sets the process up to run for long.
pub(crate) fn start(console: Console) -> Outcome {
    tune_allocator();
    let level = match std::env::var("VINELOG_LOG").ok().filter(|level| !level.is_empty()) {
        Some(level) => level.parse().map_err(|_| Failure::bad_input("VINELOG_LOG is error, warn, info or debug"))?,
        None => LevelFilter::INFO,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = if console.json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    // openraft tells of each step, and of each error once more than the server does.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("vinelog", level)).init();
    Ok(())
}

/// glibc gives threads up to eight arenas a core, and comes to keep freed blocks of up to 32 MiB in them. With caches that many
/// threads fill, password checks and long messages, the process would take several times the memory that it uses.
#[allow(unsafe_code)]
fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointer, and sets these limits under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 4);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

//! What there is once in a process: the threads that do the work, and the notices that wait to be logged.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, Once};

use tokio::runtime::{Builder, Runtime};
use vinelog_client::Error;

use crate::{Fault, Outcome};

/// More would idle, since a log's work is done in order.
const MAX_THREADS: usize = 4;

/// How many forks lie between this process and the one that loaded the library. Asking the kernel for the process's id
/// would cost a system call for each record.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy)]
pub struct Origin(u32);

impl Origin {
    /// This process.
    #[expect(unsafe_code, reason = "only the C library tells of forks")]
    pub fn here() -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, which the child of a fork may do.
        WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Fails in any other.
    pub fn check(self) -> Outcome<()> {
        if self.0 == FORKS.load(Ordering::Relaxed) { Ok(()) } else { Err(Fault::Forked) }
    }
}

/// Threads of one's own. Each calls `on_start` first.
pub fn new_runtime(on_start: fn()) -> Outcome<Runtime> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("vinelog")
        .on_thread_start(on_start)
        .enable_all()
        .build();
    Ok(runtime.map_err(|error| Error::Failed(format!("cannot start threads: {error}")))?)
}

/// Threads that last as long as the process. The child of a fork gets new ones.
pub fn runtime() -> Outcome<&'static Runtime> {
    static CURRENT: Mutex<Option<(Origin, &'static Runtime)>> = Mutex::new(None);
    let mut current = CURRENT.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    match *current {
        Some((origin, runtime)) if origin.check().is_ok() => Ok(runtime),
        _ => Ok(current.insert((Origin::here(), Box::leak(Box::new(new_runtime(|| ())?)))).1),
    }
}

/// Notices wait here for a thread of the language to log them, so that no thread of ours has to enter it.
pub mod notices {
    use parking_lot::Mutex;

    const MAX_WAITING: usize = 1000;
    static WAITING: Mutex<Vec<String>> = Mutex::new(Vec::new());

    /// Keeps one, unless many wait.
    pub fn push(notice: String) {
        let mut waiting = WAITING.lock();
        if waiting.len() < MAX_WAITING {
            waiting.push(notice);
        }
    }

    /// All that wait, the oldest first.
    pub fn take() -> Vec<String> {
        std::mem::take(&mut WAITING.lock())
    }
}

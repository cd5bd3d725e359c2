//! What every function does at the boundary: checking pointers, catching panics, and keeping the error's message.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ::vinelog_client::Timestamp;
use tokio::runtime::Runtime;
use vinelog_handles::{Fault, Origin, Outcome, Status};

/// What a call came to. Those from 1 to 8 are the exit statuses of the `vinelog` command.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum vinelog_status {
    /// Done.
    VINELOG_OK = 0,
    /// Any other failure.
    VINELOG_FAILED = 1,
    /// An argument is null, malformed or past a limit.
    VINELOG_BAD_INPUT = 2,
    /// A server sent what the writer did not sign: the log is altered, rolled back or forked.
    VINELOG_VERIFICATION = 3,
    /// There is no such thing.
    VINELOG_NOT_FOUND = 4,
    /// This home lacks the right.
    VINELOG_NOT_ALLOWED = 5,
    /// Nothing was done; try later.
    VINELOG_TRY_LATER = 6,
    /// Records are safe in the journal, and not yet acknowledged. Do not append them again.
    VINELOG_JOURNALED = 7,
    /// It was sent, and the outcome is unknown.
    VINELOG_UNKNOWN = 8,
    /// Records were trimmed before they were read. The reader can go on.
    VINELOG_TRIMMED = 9,
    /// Another user, group or log has the name.
    VINELOG_NAME_TAKEN = 10,
    /// Nothing came in time. Ask again.
    VINELOG_TIMED_OUT = 11,
    /// The handle's client is closed, or it was made before a fork.
    VINELOG_CLOSED = 12,
    /// There is nothing more, and all before it was verified. This is no error.
    VINELOG_END = 13,
}

/// Bytes that are borrowed. `data` is never null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct vinelog_bytes {
    /// The first of them.
    pub data: *const u8,
    /// How many there are.
    pub length: usize,
}

/// The threads of one client. They end when the last of its handles is freed.
pub(crate) struct Threads {
    runtime: Option<Runtime>,
    origin: Origin,
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// The cause of this thread's last failure and often what to do, in UTF-8. It is borrowed until the next failure there.
#[unsafe(no_mangle)]
pub extern "C" fn vinelog_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's release, like "0.1.0". It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn vinelog_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

pub(crate) fn guard(work: impl FnOnce() -> Outcome<()>) -> vinelog_status {
    guard_next(|| work().map(|()| true))
}

/// For work that says whether there was anything more.
pub(crate) fn guard_next(work: impl FnOnce() -> Outcome<bool>) -> vinelog_status {
    use vinelog_status::*;
    let fault = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(has_more)) => return if has_more { VINELOG_OK } else { VINELOG_END },
        Ok(Err(fault)) => fault,
        Err(panic) => Fault::panic(&*panic),
    };
    let _ = MESSAGE.try_with(|message| message.replace(c_text(&fault.to_string())));
    match fault.status() {
        Status::Failed => VINELOG_FAILED,
        Status::BadInput => VINELOG_BAD_INPUT,
        Status::Verification => VINELOG_VERIFICATION,
        Status::NotFound => VINELOG_NOT_FOUND,
        Status::NotAllowed => VINELOG_NOT_ALLOWED,
        Status::TryLater => VINELOG_TRY_LATER,
        Status::Journaled => VINELOG_JOURNALED,
        Status::Unknown => VINELOG_UNKNOWN,
        Status::Trimmed => VINELOG_TRIMMED,
        Status::NameTaken => VINELOG_NAME_TAKEN,
        Status::TimedOut => VINELOG_TIMED_OUT,
        Status::Closed => VINELOG_CLOSED,
    }
}

pub(crate) fn given<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    pointer.ok_or_else(|| Fault::bad_input(format!("`{name}` is null")))
}

/// Makes a handle for the caller to own. Until then its place holds null, so that freeing it after a failure is safe.
pub(crate) fn hand_over<T>(
    place: Option<&mut MaybeUninit<*mut T>>,
    name: &str,
    make: impl FnOnce() -> Outcome<T>,
) -> vinelog_status {
    guard(|| {
        let place = given(place, name)?.write(std::ptr::null_mut());
        *place = Box::into_raw(Box::new(make()?));
        Ok(())
    })
}

/// # Safety
/// `pointer` is null, or a string that stays as it is during the call.
pub(crate) unsafe fn optional_text(pointer: *const c_char, name: &str) -> Outcome<Option<String>> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    Ok(text.transpose().map_err(|_| Fault::bad_input(format!("`{name}` is not UTF-8")))?.map(str::to_owned))
}

/// # Safety
/// As above.
pub(crate) unsafe fn text(pointer: *const c_char, name: &str) -> Outcome<String> {
    // SAFETY: the caller's word is passed on.
    given(unsafe { optional_text(pointer, name) }?, name)
}

/// # Safety
/// `pointer` is null, or the first of `count` items that stay as they are during the call.
pub(crate) unsafe fn items<'a, T>(pointer: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    given(Some(pointer).filter(|pointer| !pointer.is_null()), name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Fault::bad_input(format!("`{name}` cannot have {count} items; was its length negative?")));
    }
    // SAFETY: it is not null and not too long, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// A copy of an argument that may be no longer than `limit`. Checking first keeps a wild length from being read.
///
/// # Safety
/// As above.
pub(crate) unsafe fn copied(
    pointer: *const std::ffi::c_void,
    length: usize,
    name: &str,
    limit: usize,
) -> Outcome<Vec<u8>> {
    if length > limit {
        return Err(Fault::bad_input(format!("`{name}` has {length} bytes, and the limit is {limit}")));
    }
    // SAFETY: the caller's word is passed on.
    Ok(unsafe { items(pointer.cast::<u8>(), length, name) }?.to_vec())
}

/// C would end it at a zero.
pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

pub(crate) fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

pub(crate) fn limit(timeout_ms: i64) -> Option<Duration> {
    u64::try_from(timeout_ms).ok().map(Duration::from_millis)
}

impl From<&[u8]> for vinelog_bytes {
    fn from(bytes: &[u8]) -> Self {
        Self { data: if bytes.is_empty() { c"".as_ptr().cast() } else { bytes.as_ptr() }, length: bytes.len() }
    }
}

impl Threads {
    pub(crate) fn start() -> Outcome<Arc<Self>> {
        Ok(Arc::new(Self { runtime: Some(vinelog_handles::new_runtime(block_signals)?), origin: Origin::here() }))
    }

    /// Runs `work` on them, and waits. So the caller's thread needs little stack, and never writes to a socket, which
    /// could raise SIGPIPE in a program that does not expect it.
    pub(crate) fn run<T: Send + 'static>(&self, work: impl Future<Output = Outcome<T>> + Send + 'static) -> Outcome<T> {
        let runtime = self.runtime.as_ref().filter(|_| self.origin.check().is_ok()).ok_or(Fault::Forked)?;
        runtime.block_on(runtime.spawn(Box::pin(work))).map_err(|panic| Fault::panic(&panic.to_string()))?
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // The child of a fork would wait for ever for threads that it does not have.
        if self.origin.check().is_err() {
            std::mem::forget(self.runtime.take());
        }
    }
}

/// The program's own threads get its signals.
fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` sets up the set, which `pthread_sigmask` only reads. Faults stay open, for crash handlers.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
    }
}

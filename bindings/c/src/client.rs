//! Opening and closing a client.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use ::vinelog_client::Joining;
use vinelog_handles::{Outcome, Session};

use crate::boundary::{Threads, c_text, given, guard, hand_over, optional_text, text, vinelog_status};

/// One home's way to its network. Any number of threads may use it at once.
#[derive(Clone)]
pub struct vinelog_client {
    pub(crate) session: Arc<Session>,
    pub(crate) threads: Arc<Threads>,
}

/// A client's settings. A field that is null keeps its default.
#[repr(C)]
pub struct vinelog_options {
    /// The home's folder. The default is that of the `vinelog` command.
    pub home: *const c_char,
    /// "HOST:PORT[,...]". The default is VINELOG_SERVER, or else the servers that the home remembers.
    pub servers: *const c_char,
    /// Is told of events that are no failures, such as a lost connection. It runs on the library's threads, until the
    /// client and all of its handles are freed, and must not call the library. By default they go to standard error.
    pub on_notice: Option<unsafe extern "C" fn(context: *mut c_void, notice: *const c_char)>,
    /// Is passed to `on_notice`.
    pub context: *mut c_void,
}

impl vinelog_client {
    /// Runs `work` with the session, and waits.
    pub(crate) fn run<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<Session>) -> F) -> Outcome<T>
    where
        F: Future<Output = Outcome<T>> + Send + 'static,
    {
        self.session.client()?;
        self.threads.run(work(self.session.clone()))
    }
}

/// Opens a client, which connects when it first needs to. Close it with `vinelog_close`.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_open(
    options: Option<&vinelog_options>,
    client: Option<&mut MaybeUninit<*mut vinelog_client>>,
) -> vinelog_status {
    hand_over(client, "client", || {
        let vinelog_options { home, servers, on_notice, context } = *given(options, "options")?;
        // SAFETY: the header's rules on strings.
        let (home, servers) =
            unsafe { ((!home.is_null()).then(|| CStr::from_ptr(home)), optional_text(servers, "servers")?) };
        let context = context.expose_provenance();
        let on_notice = move |notice: String| match on_notice {
            // SAFETY: the caller gave this function and its context, to be called on any thread.
            Some(call) => unsafe { call(std::ptr::with_exposed_provenance_mut(context), c_text(&notice).as_ptr()) },
            None => drop(writeln!(std::io::stderr(), "vinelog: {notice}")),
        };
        let session =
            Session::open(home.map(|home| OsStr::from_bytes(home.to_bytes()).into()), servers.as_deref(), on_notice)?;
        Ok(vinelog_client { session: Arc::new(session), threads: Threads::start()? })
    })
}

/// Flushes and ends a client's writers, and frees it whatever it returns. VINELOG_JOURNALED says that records still wait.
/// Its other handles are freed by their own functions, before or after.
#[unsafe(no_mangle)]
pub extern "C" fn vinelog_close(client: Option<Box<vinelog_client>>) -> vinelog_status {
    guard(|| given(client, "client")?.run(async |session| session.close().await))
}

/// Makes the client's home a user's device, by an invite.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_join(client: Option<&vinelog_client>, invite: *const c_char) -> vinelog_status {
    guard(|| {
        // SAFETY: the header's rules on strings.
        let invite = unsafe { text(invite, "invite") }?;
        given(client, "client")?
            .run(async move |session| Ok(session.client()?.join(&invite, Joining::default()).await.map(drop)?))
    })
}

/// Sends what waits in the home's journals, and gives new readers their keys.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_sync(client: Option<&vinelog_client>) -> vinelog_status {
    guard(|| given(client, "client")?.run(async |session| session.sync().await))
}

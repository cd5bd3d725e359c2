//! What the clients for Python, C and Java share: the client's objects as handles that any thread can use or close.
//!
//! It knows nothing of those languages, and they know nothing of the protocol.

mod announcement;
mod fault;
mod mailbox;
mod process;
mod reader;
mod session;
mod shared;
mod source;
mod writer;

pub use announcement::Announcing;
pub use fault::{Fault, Status};
pub use mailbox::MailboxHandle;
pub use process::{Origin, new_runtime, notices, runtime};
pub use reader::{Range, ReaderHandle};
pub use session::{Making, Session};
pub use source::{Source, Supply};
pub use writer::WriterHandle;

/// The result of an operation.
pub type Outcome<T> = Result<T, Fault>;

/// Does work that holds a lock in a task of its own. The caller's thread may stop polling, to run a signal handler or a
/// finalizer that needs the same lock. Dropping this cancels the work.
async fn detached<T: Send + 'static>(work: impl Future<Output = Outcome<T>> + Send + 'static) -> Outcome<T> {
    let (task, outcome) = futures::FutureExt::remote_handle(work);
    tokio::spawn(task);
    outcome.await
}

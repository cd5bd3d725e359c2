//! Stopping cleanly on SIGINT and SIGTERM.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::failure::{Failure, Outcome};

/// Completes on the first signal. A second one ends the process at once, and so does the end of `patience`, since the
/// command may be stuck in a write that nobody reads.
pub(crate) fn stop(patience: Duration) -> Outcome<impl Future<Output = ()> + Unpin> {
    let listen = |kind| signal(kind).map_err(Failure::other);
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (sender, stopped) = oneshot::channel();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        let _ = sender.send(());
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = tokio::time::sleep(patience) => {}
        }
        std::process::exit(1);
    });
    Ok(futures::FutureExt::map(stopped, drop))
}

//! An announcement that renews itself.

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use vinelog_client::{Announcement, Result};

use crate::shared::Shared;
use crate::{Fault, Outcome, notices};

/// It stands until it is withdrawn or dropped.
pub struct Announcing(Shared<(oneshot::Sender<()>, JoinHandle<Result<()>>)>);

impl Announcing {
    /// Call this on the runtime.
    pub fn start(mut announcement: Announcement) -> Self {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let outcome = tokio::select! {
                _ = stopped => Ok(()),
                error = announcement.keep_up() => Err(error),
            };
            outcome
                .as_ref()
                .err()
                .into_iter()
                .for_each(|error| notices::push(format!("an announcement has ended: {error}")));
            outcome.and(announcement.withdraw().await)
        });
        Self(Shared::new("announcement", (stop, task)))
    }

    /// Takes it back. This fails if it had ended for another reason.
    pub async fn withdraw(&self) -> Outcome<()> {
        let Some((stop, task)) = self.0.take().await else { return Ok(()) };
        drop(stop);
        Ok(task.await.map_err(|panic| Fault::panic(&panic.to_string()))??)
    }
}

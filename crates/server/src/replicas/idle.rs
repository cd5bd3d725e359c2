//! Letting go of logs that nobody uses. Each is then as it would be after a restart.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Replica;
use crate::node::Node;

/// This many are kept however idle they are.
const KEPT: usize = 4096;
const IDLE_FOR: Duration = Duration::from_secs(20);

impl Node {
    pub(super) async fn release_idle_logs(self: Arc<Self>) {
        // A release build does not have this switch.
        let keeps_none = cfg!(debug_assertions) && std::env::var_os("VINELOG_TEST_KEEP_NO_IDLE_LOG").is_some();
        let (kept, pause) = if keeps_none { (0, IDLE_FOR / 100) } else { (KEPT, IDLE_FOR) };
        loop {
            tokio::time::sleep(pause).await;
            let mut held = self.replicas.held.write();
            let surplus = held.len().saturating_sub(kept);
            let count = held.extract_if(|_, replica| self.is_idle(replica)).take(surplus).count();
            if count > 0 {
                tracing::debug!("let go of {count} idle logs");
            }
        }
    }

    /// One that is behind, damaged or moved away is not, since only its [`Replica`] knows that.
    fn is_idle(&self, replica: &Arc<Replica>) -> bool {
        !replica.was_used.swap(false, Ordering::Relaxed)
            && Arc::strong_count(replica) == 1
            && replica.placement().has(&self.key)
            && replica.is_sound()
            && replica.lacking() == 0
    }
}

//! The mail that this home has been handed, until the servers have its receipts.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use vinelog_registry::mail::MessageId;

use super::if_present;
use super::lock::Lock;
use crate::{Home, Result};

const RECEIPTS_FILE: &str = "mail/receipts.json";
const TURN_POLL: Duration = Duration::from_millis(20);
/// A message that no server knows of is remembered for this long, since the one that does may be away.
const KEPT_FOR_SECONDS: i64 = 30 * 86_400;

/// Keeps the home's other readers of mail waiting until it is dropped, so that no two are handed one message.
pub(crate) struct MailTurn {
    _lock: Lock,
}

#[derive(Serialize, Deserialize)]
struct Receipts {
    /// Each with when it was shown, in seconds since 1970.
    ids: HashMap<MessageId, i64>,
}

impl Home {
    pub(crate) async fn mail_turn(&self) -> Result<MailTurn> {
        loop {
            match Lock::try_take(&self.0.join("mail/lock"))? {
                Some(lock) => return Ok(MailTurn { _lock: lock }),
                None => tokio::time::sleep(TURN_POLL).await,
            }
        }
    }

    pub(crate) fn receipts(&self) -> Result<HashMap<MessageId, i64>> {
        Ok(self.read(RECEIPTS_FILE)?.map(|Receipts { ids }| ids).unwrap_or_default())
    }

    pub(crate) fn change_receipts(&self, _: &MailTurn, shown: &[MessageId], stored: &[MessageId]) -> Result<()> {
        let (old, now, path) = (self.receipts()?, jiff::Timestamp::now().as_second(), self.0.join(RECEIPTS_FILE));
        let mut ids = old.clone();
        ids.extend(shown.iter().map(|id| (*id, now)));
        stored.iter().for_each(|id| _ = ids.remove(id));
        ids.retain(|_, at| now.saturating_sub(*at) < KEPT_FOR_SECONDS);
        match (ids == old, ids.is_empty()) {
            (true, _) => Ok(()),
            (_, true) => if_present(std::fs::remove_file(&path), &path).map(drop),
            _ => self.write(RECEIPTS_FILE, &Receipts { ids }),
        }
    }
}

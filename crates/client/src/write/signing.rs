//! What a writer signs and encrypts with, and keeping that in step with the log's readers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use vinelog_core::SigningKey;
use vinelog_core::epoch::Purpose;

use crate::journal::Signer;
use crate::registry::Keys;
use crate::{Log, Result};

/// Before it signs, a writer looks at its readers again if it has not for this long. The promise is 5 s.
const READERS_STAND_FOR: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Signing {
    log: Log,
    key: Arc<SigningKey>,
    /// A private log's keys, and when they were last found to be right.
    secrets: Option<(Arc<Keys>, Instant)>,
}

impl Signing {
    pub(super) fn of(log: &Log) -> Result<Self> {
        let identity = &log.client().0.identity;
        let key = match &log.entry().writer_key {
            Some(wrapped) => wrapped.open(identity, Purpose::Writer(log.id())).map(|seed| seed.signing_key()),
            None => Some(identity.writer_key(&log.metadata().nonce)),
        };
        let key = key.filter(|key| key.public() == log.metadata().writer);
        let key = key.ok_or_else(|| log.altered("its owner gave this device another key than the log's"))?;
        Ok(Self { log: log.clone(), key: Arc::new(key), secrets: None })
    }

    /// Makes sure that those who have the newest key are exactly the log's readers.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        let is_fresh = self.secrets.as_ref().is_some_and(|(_, at)| at.elapsed() < READERS_STAND_FOR);
        if !is_fresh && !self.log.metadata().public {
            let (mut asked_at, mut keys) = (Instant::now(), self.log.current_keys().await?);
            // Handing out many keys takes long, and someone may have been removed meanwhile.
            if asked_at.elapsed() >= READERS_STAND_FOR {
                (asked_at, keys) = (Instant::now(), self.log.current_keys().await?);
            }
            self.secrets = Some((keys, asked_at));
        }
        Ok(())
    }

    pub(super) fn signer(&self) -> Signer<'_> {
        let secrets = self.secrets.as_ref().map(|(keys, _)| &keys.ring);
        assert_eq!(secrets.is_none(), self.log.metadata().public, "a private log has its keys before it is signed");
        Signer { log: self.log.id(), key: &self.key, secrets }
    }
}

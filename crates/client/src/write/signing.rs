//! What a writer signs and encrypts with, and keeping that in step with the log's readers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use vinelog_core::SigningKey;
use vinelog_core::epoch::Purpose;

use crate::journal::Signer;
use crate::registry::Keys;
use crate::{Error, Log, Result};

/// A writer that signs looks at its readers again if it has not for this long.
const LOOK_AFTER: Duration = Duration::from_secs(2);
/// It signs on during a look that takes longer than this, as one does when a server has just failed.
const QUICK_LOOK: Duration = Duration::from_millis(250);
/// After this long it waits for the look. The promise is 5 s.
const READERS_STAND_FOR: Duration = Duration::from_millis(4500);
/// Cut off from the registry, it goes on with the readers that it knew for this long.
const CUT_OFF_LIMIT: Duration = Duration::from_secs(3600);
/// A writer that has been idle for longer than this tries the registry again before it signs.
const CUT_OFF_STANDS_FOR: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct Signing {
    log: Log,
    key: Arc<SigningKey>,
    /// A private log's keys.
    secrets: Option<Secrets>,
    look: Option<Shared<BoxFuture<'static, Result<Secrets>>>>,
    /// When a look last failed for want of the registry, unless one has worked since.
    cut_off_at: Option<Instant>,
}

#[derive(Clone)]
struct Secrets {
    keys: Arc<Keys>,
    /// When they were asked for, and for how long the copy that answered may have been behind by then.
    asked_at: Instant,
    stale: Duration,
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
        Ok(Self { log: log.clone(), key: Arc::new(key), secrets: None, look: None, cut_off_at: None })
    }

    /// Makes sure that those who have the newest key are exactly the log's readers.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        if self.log.metadata().public {
            return Ok(());
        }
        // Handing out many keys takes long, and someone may have been removed meanwhile, so there may be another look.
        for looks_left in [3, 2, 1, 0] {
            match self.look.take_if(|look| look.peek().is_some()).and_then(FutureExt::now_or_never) {
                Some(Ok(secrets)) => (self.secrets, self.cut_off_at) = (Some(secrets), None),
                Some(Err(Error::TryLater(_) | Error::Unreachable(_))) if self.may_go_on() => {
                    self.cut_off_at = Some(Instant::now())
                }
                Some(Err(error)) => {
                    self.secrets = None;
                    return Err(error);
                }
                None => {}
            }
            let age = self.secrets.as_ref().map_or(Duration::MAX, |secrets| secrets.asked_at.elapsed());
            if self.look.is_none() && looks_left > 0 && self.cut_off_at.map_or(age, |at| at.elapsed()) >= LOOK_AFTER {
                let look = self.look.insert(look_at_readers(self.log.clone())).clone();
                if self.cut_off_at.is_none() && tokio::time::timeout(QUICK_LOOK, look).await.is_ok() {
                    continue;
                }
            }
            let is_cut_off = self.cut_off_at.is_some_and(|at| at.elapsed() < CUT_OFF_STANDS_FOR) && self.may_go_on();
            if age < READERS_STAND_FOR || is_cut_off || looks_left == 0 {
                break;
            }
            drop(self.look.get_or_insert_with(|| look_at_readers(self.log.clone())).clone().await);
        }
        Ok(())
    }

    /// The same on a new connection, before which the registry may have come back.
    pub(super) async fn renew(&mut self) -> Result<()> {
        self.cut_off_at = None;
        self.look.take_if(|look| look.peek().is_some_and(Result::is_err));
        self.refresh().await
    }

    fn may_go_on(&self) -> bool {
        let is_recent = |secrets: &Secrets| secrets.stale.saturating_add(secrets.asked_at.elapsed()) < CUT_OFF_LIMIT;
        self.log.client().0.link.has_several() && self.secrets.as_ref().is_some_and(is_recent)
    }

    pub(super) fn signer(&self) -> Signer<'_> {
        let secrets = self.secrets.as_ref().map(|secrets| &secrets.keys.ring);
        assert_eq!(secrets.is_none(), self.log.metadata().public, "a private log has its keys before it is signed");
        Signer { log: self.log.id(), key: &self.key, secrets }
    }
}

/// It goes on whether or not anyone waits.
fn look_at_readers(log: Log) -> Shared<BoxFuture<'static, Result<Secrets>>> {
    let look = async move {
        let asked_at = Instant::now();
        log.current_keys().await.map(|(keys, stale)| Secrets { keys, asked_at, stale })
    };
    let look = look.boxed().shared();
    tokio::spawn(look.clone());
    look
}

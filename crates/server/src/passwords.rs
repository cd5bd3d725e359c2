//! Checking passwords. Each check takes 19 MiB, so there are two at a time, whatever is asked.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tonic::Status;
use vinelog_core::password::Verifier;
use vinelog_core::{encode, sha256};
use vinelog_proto::v1::Reason;
use vinelog_registry::limits::MAX_PASSWORD_BYTES;
use vinelog_registry::{Id, Kind, Ref, Refusal, rows};

use crate::access::Peer;
use crate::memo::Memo;
use crate::node::{Node, blocking};
use crate::refusal::invalid;
use crate::throttle::Throttle;

const MAX_WAITING: usize = 64;
const MAX_WAITING_OF_ONE: usize = 16;
/// So an address has two checks in the lane.
const ADDRESS_PLACES: u32 = 8;

#[derive(Default)]
pub(crate) struct Passwords {
    /// By the user whose password is tried, and by who tries it.
    throttle: Mutex<Throttle<(Id, Option<Id>)>>,
    /// Strangers can be any number, so they have a lane of their own and cannot crowd out the others.
    lanes: [Lane; 2],
    /// The places in a lane of each user or address that waits for a check.
    waiting: Mutex<HashMap<Id, Weak<Semaphore>>>,
    /// For each user, the salted hash of a password that was found right. Mail programs log in again for each message.
    right: Memo<Id, [u8; 32]>,
}

struct Lane {
    places: Semaphore,
    turn: Arc<Semaphore>,
}

impl Default for Lane {
    fn default() -> Self {
        Self { places: Semaphore::new(MAX_WAITING), turn: Arc::new(Semaphore::new(1)) }
    }
}

impl Passwords {
    /// This blocks.
    fn check(&self, user: Id, verifier: &Verifier, password: &str) -> bool {
        let quick = sha256(&encode(&(verifier, password)));
        let is_right = self.right.get(&user) == Some(quick) || verifier.accepts(password);
        if is_right {
            self.right.insert(user, quick);
        }
        is_right
    }

    fn places_of(&self, asker: Id) -> Arc<Semaphore> {
        let mut waiting = self.waiting.lock();
        waiting.retain(|_, places| places.strong_count() > 0);
        let places =
            waiting.get(&asker).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(MAX_WAITING_OF_ONE).into());
        waiting.insert(asker, Arc::downgrade(&places));
        places
    }
}

impl Node {
    /// A stranger's wrong passwords count with all strangers', or else with those from one `address`.
    pub(crate) async fn authenticate(
        self: &Arc<Self>,
        peer: &Peer,
        address: Option<Id>,
        user: Ref,
        password: String,
    ) -> Result<Verifier, Status> {
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(invalid(format!("a password has up to {MAX_PASSWORD_BYTES} bytes")));
        }
        let found = self.as_caller(peer, move |view, caller| {
            view.entry(&user)?
                .filter(|_| user.kind == Kind::User)
                .ok_or(Refusal::NotFound("there is no such user".to_owned()))?;
            // Whoever can register at will counts as a stranger, except towards themselves.
            let is_open =
                caller.map(|caller| view.peek(rows::open(caller.user.registry))).transpose()?.flatten().is_some();
            let asker = caller.map(|caller| caller.user.id).filter(|asker| !is_open || *asker == user.id);
            Ok((view.peek(rows::password(&user))?, asker, asker.filter(|_| !is_open)))
        });
        let wrong = || Reason::NotAllowed.status("wrong password, or none is set");
        let (verifier, asker, known) = found.await?;
        let (verifier, key) = (verifier.ok_or_else(wrong)?, (user.id, asker.or(address)));
        let throttled = |wait: std::time::Duration| {
            Reason::TryLater.status(format!("too many wrong passwords\nhint: try again in {} s", wait.as_secs() + 1))
        };
        self.passwords.throttle.lock().check(&key, Instant::now()).map_err(throttled)?;

        let busy = || Reason::TryLater.status("the server is busy checking passwords");
        let _own_place = match (known, address) {
            (Some(asker), _) => Some(self.passwords.places_of(asker).try_acquire_owned().map_err(|_| busy())?),
            // A connection waits for one check at most, so these can wait outside the lane.
            (None, Some(address)) => self.passwords.places_of(address).acquire_many_owned(ADDRESS_PLACES).await.ok(),
            (None, None) => None,
        };
        let lane = &self.passwords.lanes[usize::from(known.is_some())];
        let _place = lane.places.try_acquire().map_err(|_| busy())?;
        let turn = lane.turn.clone().acquire_owned().await;
        // It counts as wrong until it is shown right, so that a caller gains nothing by hanging up.
        self.passwords.throttle.lock().attempt(key, Instant::now()).map_err(throttled)?;
        let node = self.clone();
        let check = move || {
            let is_right = node.passwords.check(user.id, &verifier, &password);
            is_right.then(|| node.passwords.throttle.lock().forgive(&key));
            (is_right, turn).0
        };
        if blocking(check).await { Ok(verifier) } else { Err(wrong()) }
    }
}

//! The server's data folder: its lock, its key, the stores and the registries.

mod stopped;

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use vinelog_core::epoch::ReaderKey;
use vinelog_core::{Identity, PublicKey, versioned};
use vinelog_disk::{Disk, Folder};
use vinelog_kv::{Limits, Now, Shelf};
use vinelog_mail::Mailroom;
use vinelog_registrar::{OnChange, Place, Registrar, wall_ms};
use vinelog_registry::{Id, Roster, SignedChange};
use vinelog_store::{ClockMark, Finding, RetentionClock, Sizes, Store};

pub use stopped::{Audit, Recovered};

use crate::peers::Peers;
use crate::values::Values;
use crate::{ServerError, Settings};

const CHARTER_FILE: &str = "server.json";
const ROSTER_FILE: &str = "roster.json";
/// Holds the new key while a server joins, so that trying again finishes the same join.
const JOINING_FILE: &str = "joining.json";
const REGISTRY_FOLDER: &str = "registry";
const MAX_KEPT_RUNS: usize = 100;
const VALUES_FOLDER: &str = "values";
const MAIL_FOLDER: &str = "mail";
const DEFAULT_VALUES_BYTES: u64 = 1_000_000_000;

/// A data folder that this process has to itself.
pub struct DataDir {
    path: PathBuf,
    _lock: fs::File,
}

/// Who a server is.
#[derive(Serialize, Deserialize)]
pub struct Charter {
    pub(crate) identity: Identity,
    /// The network's id.
    pub network: Id,
    /// The change whose invite it joined by.
    pub(crate) invite: Option<Id>,
    /// Whether it joined servers on other machines.
    pub is_remote: bool,
    /// Its latest starts, and the one that the network last heard of.
    pub(crate) runs: Vec<u64>,
    /// The servers that a recovery found lost.
    pub(crate) lost: Vec<PublicKey>,
}

#[derive(Serialize, Deserialize)]
struct JoiningFile {
    identity: Identity,
}

impl DataDir {
    /// Whether a server has ever started in `path`.
    pub fn is_founded(path: &Path) -> bool {
        path.join(CHARTER_FILE).exists()
    }

    /// Takes the folder, making it if need be.
    pub fn lock(path: &Path) -> Result<Self, ServerError> {
        vinelog_disk::create_private_folder(path).map_err(at(path))?;
        let lock = vinelog_disk::open_private(&path.join("lock")).map_err(at(path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(ServerError::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(at(path)(error)),
        }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Who the server is, unless this is its first start.
    pub fn charter(&self) -> Result<Option<Charter>, ServerError> {
        self.read(CHARTER_FILE)
    }

    /// Founds a network. `sign` makes the founding change, given this server's keys.
    pub async fn found<E: From<ServerError>>(
        &self,
        sign: impl FnOnce(PublicKey, ReaderKey) -> Result<SignedChange, E>,
    ) -> Result<(), E> {
        let identity = Identity::generate();
        let change = sign(identity.signing_key().public(), identity.reader_key())?;
        let charter = Charter::new(identity, change.id(), None, false);
        let (place, _) = self.place(&charter, &Settings::default(), Arc::new(|_| {}))?;
        Registrar::found(place, change).await.map_err(self.failed())?;
        Ok(self.save(&charter)?)
    }

    pub(crate) fn save(&self, charter: &Charter) -> Result<(), ServerError> {
        self.write(CHARTER_FILE, charter)
    }

    pub(crate) fn save_roster(&self, roster: &Roster) -> Result<(), ServerError> {
        if self.read(ROSTER_FILE).ok().flatten().as_ref() == Some(roster) {
            Ok(())
        } else {
            self.write(ROSTER_FILE, roster)
        }
    }

    /// The identity with which to join.
    pub(crate) fn next_identity(&self) -> Result<Identity, ServerError> {
        let own = self.charter()?.map(|charter| charter.server_key());
        let begun =
            self.read::<JoiningFile>(JOINING_FILE)?.filter(|file| Some(file.identity.signing_key().public()) != own);
        let file = begun.unwrap_or_else(|| JoiningFile { identity: Identity::generate() });
        self.write(JOINING_FILE, &file).map(|()| file.identity)
    }

    /// Becomes the member that has joined.
    pub(crate) fn enter(&self, charter: Charter, roster: &Roster) -> Result<(), ServerError> {
        let registries = self.path.join(REGISTRY_FOLDER);
        Folder::create(&registries)
            .and_then(|folder| vinelog_registrar::set_aside(&folder))
            .map_err(at(&registries))?;
        self.save_roster(roster)?;
        self.save(&charter)?;
        fs::remove_file(self.path.join(JOINING_FILE)).map_err(self.failed())
    }

    pub(crate) fn open_registrar(
        &self,
        charter: &Charter,
        settings: &Settings,
        on_change: OnChange,
    ) -> Result<(Registrar, Arc<Peers>), ServerError> {
        let (place, peers) = self.place(charter, settings, on_change)?;
        Ok((Registrar::open(place).map_err(at(&self.path.join(REGISTRY_FOLDER)))?, peers))
    }

    pub(crate) fn failed(&self) -> impl Fn(io::Error) -> ServerError {
        at(&self.path)
    }

    fn place(
        &self,
        charter: &Charter,
        settings: &Settings,
        on_change: OnChange,
    ) -> Result<(Place, Arc<Peers>), ServerError> {
        let (path, key) = (self.path.join(REGISTRY_FOLDER), Arc::new(charter.identity.signing_key()));
        let disk = Arc::new(Folder::create(&path).map_err(at(&path))?);
        // The copy of gv has the roster too.
        let roster = watch::Sender::new(Arc::new(self.read(ROSTER_FILE).ok().flatten().unwrap_or_default()));
        let (peers, stale_limit) =
            (Arc::new(Peers::new(&key, roster.subscribe(), settings.gone_after)), settings.stale_limit);
        Ok((Place { disk, network: charter.network, key, peers: peers.clone(), roster, on_change, stale_limit }, peers))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ServerError> {
        let path = self.path.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => {
                bytes.and_then(|bytes| versioned::decode(&bytes).map_err(io::Error::other)).map(Some).map_err(at(&path))
            }
        }
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<(), ServerError> {
        let path = self.path.join(name);
        vinelog_disk::write_replacing(&path, &versioned::encode(value)).map_err(at(&path))
    }

    pub(crate) fn open_store(&self) -> Result<(Store, Vec<Finding>), ServerError> {
        let (disk, sizes) = self.disk()?;
        Ok(Store::open(disk, sizes)?)
    }

    /// Returns them with the damage that it came across.
    pub(crate) fn open_values(&self, store: &Store, settings: &Settings) -> Result<(Values, Vec<String>), ServerError> {
        let path = self.path.join(VALUES_FOLDER);
        let open = || {
            let folder = Folder::create(&path)?;
            let all = settings.capacity_bytes.unwrap_or(folder.space()?.total_bytes);
            let capacity_bytes = settings.values_capacity_bytes.unwrap_or((all / 10).min(DEFAULT_VALUES_BYTES));
            let limits = Limits { capacity_bytes, longest_ttl_ms: settings.longest_ttl.as_millis() as u64 };
            Values::open(&path, clock_mark(store), |now| Shelf::open(Arc::new(folder), limits, now))
        };
        open().map_err(at(&path))
    }

    /// The same for mail.
    pub(crate) fn open_mail(&self, settings: &Settings, now: Now) -> Result<(Mailroom, Vec<String>), ServerError> {
        let (path, limits) = (self.path.join(MAIL_FOLDER), vinelog_mail::Limits { inbox_bytes: settings.inbox_bytes });
        Folder::create(&path)
            .and_then(|folder| Mailroom::open(Arc::new(folder), limits, now.ceiling_ms))
            .map_err(at(&path))
    }

    pub(crate) fn empty(&self) -> ServerError {
        ServerError::Empty(self.path.clone())
    }

    fn disk(&self) -> Result<(Arc<dyn Disk>, Sizes), ServerError> {
        let path = self.path.join("logs");
        let folder = Folder::create(&path).map_err(at(&path))?;
        let sizes = Sizes::for_disk(folder.space().map_err(at(&path))?.total_bytes);
        Ok((Arc::new(folder), sizes))
    }
}

impl Charter {
    pub(crate) fn new(identity: Identity, network: Id, invite: Option<Id>, is_remote: bool) -> Self {
        Self { identity, network, invite, is_remote, runs: Vec::new(), lost: Vec::new() }
    }

    /// The server's key.
    pub fn server_key(&self) -> PublicKey {
        self.identity.signing_key().public()
    }

    /// Fails if the network has removed this server, or has known a later state of its folder.
    pub(crate) fn check(&self, roster: &Roster) -> Result<(), ServerError> {
        let run = roster.server(&self.server_key()).ok_or(ServerError::Removed)?.reach.run;
        if run == 0 || self.runs.contains(&run) || roster.servers.len() == 1 {
            Ok(())
        } else {
            Err(ServerError::Restored)
        }
    }

    /// Draws the number of this start.
    pub(crate) fn begin_run(&mut self, roster: &Roster) -> u64 {
        let heard = roster.server(&self.server_key()).map(|me| me.reach.run);
        self.runs.drain(..self.runs.len().saturating_sub(MAX_KEPT_RUNS));
        self.runs.extend(heard.filter(|run| !self.runs.contains(run)));
        *self.runs.push_mut(u64::from(u32::from_le_bytes(vinelog_core::random())) + 1)
    }
}

/// The clocks of a server that is starting.
pub(crate) fn clock_mark(store: &Store) -> ClockMark {
    let wall_ms = wall_ms();
    ClockMark { age_ms: RetentionClock::resume(store.clock_mark(), wall_ms).now_ms(Duration::ZERO), wall_ms }
}

fn at(path: &Path) -> impl Fn(io::Error) -> ServerError {
    |error| ServerError::File { path: path.to_owned(), error }
}

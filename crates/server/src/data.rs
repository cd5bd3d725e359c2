//! The server's data folder: its lock, its key, the store and the registries.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vinelog_core::epoch::ReaderKey;
use vinelog_core::{Identity, PublicKey, versioned};
use vinelog_disk::{Disk, Folder};
use vinelog_registrar::{OnChange, Place, Registrar};
use vinelog_registry::{Id, SignedChange};
use vinelog_store::{Finding, Sizes, Store};

use crate::ServerError;

const FOUNDING_FILE: &str = "server.json";
const REGISTRY_FOLDER: &str = "registry";

/// A data folder that this process has to itself.
pub struct DataDir {
    path: PathBuf,
    _lock: fs::File,
}

/// What is fixed at a server's first start.
#[derive(Serialize, Deserialize)]
pub struct Founding {
    pub(crate) identity: Identity,
    /// The network's id.
    pub network: Id,
}

/// What a check of a data folder found.
pub struct Audit {
    /// How many logs there are.
    pub logs: u64,
    /// How many records were verified.
    pub records: u64,
    /// What is wrong.
    pub faults: Vec<String>,
}

impl DataDir {
    /// Whether a server has ever started in `path`.
    pub fn is_founded(path: &Path) -> bool {
        path.join(FOUNDING_FILE).exists()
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

    /// What the first start fixed, unless this is the first.
    pub fn founding(&self) -> Result<Option<Founding>, ServerError> {
        let path = self.path.join(FOUNDING_FILE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => bytes.and_then(|bytes| versioned::decode(&bytes).map_err(io::Error::other)).map_err(at(&path)),
        }
    }

    /// Founds a network. `sign` makes the founding change, given this server's keys.
    pub async fn found<E: From<ServerError>>(
        &self,
        sign: impl FnOnce(PublicKey, ReaderKey) -> Result<SignedChange, E>,
    ) -> Result<Founding, E> {
        let identity = Identity::generate();
        let change = sign(identity.signing_key().public(), identity.reader_key())?;
        let (founding, path) = (Founding { identity, network: change.id() }, self.path.join(FOUNDING_FILE));
        let place = self.place(&founding, Arc::new(|_| {}))?;
        Registrar::found(&place, change, crate::node::wall_ms()).await.map_err(at(&self.path))?;
        vinelog_disk::write_new(&path, &versioned::encode(&founding)).map_err(at(&path))?;
        Ok(founding)
    }

    /// Checks all that is stored in the folder at `path`. Where only the index is at fault, it is rebuilt.
    pub fn check(path: &Path) -> Result<Audit, ServerError> {
        if !Self::is_founded(path) {
            return Err(ServerError::Empty(path.to_owned()));
        }
        let data = Self::lock(path)?;
        let founding = data.founding()?.ok_or_else(|| data.empty())?;
        let mut faults = data
            .open_registrar(&founding, Arc::new(|_| {}))
            .map_or_else(|error| vec![error.to_string()], |all| all.faults());
        let (mut store, at_start) = data.open_store()?;
        let mut audit = store.audit()?;
        if audit.blames_index() {
            tracing::warn!("rebuilding the index, which does not match the segments");
            drop(store);
            let (disk, sizes) = data.disk()?;
            store = Store::rebuild(disk, sizes)?.0;
            audit = store.audit()?;
        }
        let unseen: Vec<Finding> = at_start.into_iter().filter(|finding| !audit.findings.contains(finding)).collect();
        faults.extend(audit.findings.iter().chain(&unseen).map(ToString::to_string));
        Ok(Audit { logs: audit.logs, records: audit.records, faults })
    }

    pub(crate) fn open_registrar(&self, founding: &Founding, on_change: OnChange) -> Result<Registrar, ServerError> {
        Registrar::open(self.place(founding, on_change)?).map_err(at(&self.path.join(REGISTRY_FOLDER)))
    }

    fn place(&self, founding: &Founding, on_change: OnChange) -> Result<Place, ServerError> {
        let path = self.path.join(REGISTRY_FOLDER);
        let disk = Arc::new(Folder::create(&path).map_err(at(&path))?);
        // A wiped server has a new key, and so a new id in Raft.
        let node = u64::from_be_bytes(std::array::from_fn(|at| founding.server_key().0[at]));
        Ok(Place { disk, network: founding.network, node, on_change })
    }

    pub(crate) fn open_store(&self) -> Result<(Store, Vec<Finding>), ServerError> {
        let (disk, sizes) = self.disk()?;
        Ok(Store::open(disk, sizes)?)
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

impl Founding {
    /// The key that clients pin.
    pub fn server_key(&self) -> PublicKey {
        self.identity.signing_key().public()
    }
}

fn at(path: &Path) -> impl Fn(io::Error) -> ServerError {
    |error| ServerError::File { path: path.to_owned(), error }
}

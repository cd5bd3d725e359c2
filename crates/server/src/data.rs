//! The server's data folder: its lock, its key, and the store.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vinelog_core::{Identity, PublicKey, versioned};
use vinelog_disk::{Disk, Folder};
use vinelog_store::{Audit, Finding, Sizes, Store};

use crate::ServerError;

const FOUNDING_FILE: &str = "server.json";

/// A data folder that this process has to itself.
pub struct DataDir {
    path: PathBuf,
    _lock: fs::File,
}

/// What is fixed at a server's first start.
#[derive(Serialize, Deserialize)]
pub struct Founding {
    pub(crate) identity: Identity,
    /// The key of the network's administrator.
    pub founder: PublicKey,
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

    /// Founds a network that `founder` administers.
    pub fn found(&self, founder: PublicKey) -> Result<Founding, ServerError> {
        let (founding, path) = (Founding { identity: Identity::generate(), founder }, self.path.join(FOUNDING_FILE));
        vinelog_disk::write_new(&path, &versioned::encode(&founding)).map_err(at(&path))?;
        Ok(founding)
    }

    /// Checks all that is stored in the folder at `path`. Where only the index is at fault, it is rebuilt.
    pub fn check(path: &Path) -> Result<Audit, ServerError> {
        if !Self::is_founded(path) {
            return Err(ServerError::Empty(path.to_owned()));
        }
        let data = Self::lock(path)?;
        data.founding()?;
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
        audit.findings.extend(unseen);
        Ok(audit)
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

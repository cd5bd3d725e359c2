//! The home: one identity, its network, and what it knows of each log.

mod backup;
mod cell;
mod cursor;
mod pins;

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vinelog_core::epoch::ReaderKey;
use vinelog_core::{Identity, PublicKey, versioned};
use vinelog_registry::{Id, Ref, SignedChange};

pub(crate) use cell::Cell;
pub(crate) use cursor::Cursor;

use crate::{Error, Result};

const IDENTITY_FILE: &str = "identity.json";
const NETWORK_FILE: &str = "network.json";

/// A folder that holds one identity, its journals and cursors, and the checkpoints that it has seen. Its methods block.
#[derive(Debug, Clone)]
pub struct Home(PathBuf);

#[derive(Serialize, Deserialize)]
struct IdentityFile {
    secret: Identity,
}

/// The network that a home has pinned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) id: Id,
    pub(crate) servers: Vec<KnownServer>,
    pub(crate) me: Option<Me>,
}

/// The user whose device a home is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Me {
    pub(crate) name: String,
    pub(crate) at: Ref,
    /// Their first device.
    pub(crate) first: PublicKey,
    /// The user who added them, or else they themselves.
    pub(crate) added_by: Id,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownServer {
    pub(crate) address: String,
    pub(crate) key: PublicKey,
}

impl Home {
    /// The home at `path`. Nothing is made there until it is needed.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The home at `VINELOG_HOME`, or else in the platform's data folder.
    pub fn from_env() -> Result<Self> {
        let given = std::env::var_os("VINELOG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = given.or_else(|| Some(dirs::data_local_dir()?.join("vinelog")));
        path.map(Self).ok_or_else(|| Error::bad_input("this user has no data folder\nhint: set VINELOG_HOME"))
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The public key of the home's identity, which is made if need be.
    pub fn public_key(&self) -> Result<PublicKey> {
        Ok(self.identity()?.signing_key().public())
    }

    /// Signs the change that founds a network on a server with these keys, and makes this home its administrator.
    pub fn sign_founding(&self, server_name: &str, server: PublicKey, reader: ReaderKey) -> Result<SignedChange> {
        Ok(SignedChange::found(&self.identity()?, server_name, server, reader))
    }

    /// Fails if the home has a network, and the server with `key` is not of it. A server not yet founded has no key.
    pub fn check_server(&self, key: Option<PublicKey>) -> Result<()> {
        match self.network()? {
            Some(network) if key.is_none_or(|key| !network.has(key)) => Err(Error::BadInput(format!(
                "{} already belongs to another network, whose server is at {}\n\
                 hint: set VINELOG_HOME to another folder; to run that server, give its folder with --data",
                self.0.display(),
                network.addresses().join(", ")
            ))),
            _ => Ok(()),
        }
    }

    /// Pins a server and its network, or records the server's new address.
    pub fn record_server(&self, id: Id, address: &str, key: PublicKey) -> Result<()> {
        let servers = vec![KnownServer { address: address.to_owned(), key }];
        self.write_new(NETWORK_FILE, &Network { id, servers: servers.clone(), me: None })?;
        self.check_server(Some(key))?;
        if self.network()?.is_some_and(|network| network.id != id) {
            return self.check_server(None);
        }
        self.change_network(|network| network.servers = servers)
    }

    pub(crate) fn record_me(&self, me: &Me) -> Result<()> {
        self.change_network(|network| network.me = Some(me.clone()))
    }

    fn change_network(&self, change: impl FnOnce(&mut Network)) -> Result<()> {
        let Some(old) = self.network()? else { return Ok(()) };
        let mut new = old.clone();
        change(&mut new);
        if new == old { Ok(()) } else { self.write(NETWORK_FILE, &new) }
    }

    pub(crate) fn identity(&self) -> Result<Identity> {
        loop {
            if let Some(IdentityFile { secret }) = self.read(IDENTITY_FILE)? {
                return Ok(secret);
            }
            self.write_new(IDENTITY_FILE, &IdentityFile { secret: Identity::generate() })?;
        }
    }

    pub(crate) fn network(&self) -> Result<Option<Network>> {
        self.read(NETWORK_FILE)
    }

    fn read<T: DeserializeOwned>(&self, name: impl AsRef<Path>) -> Result<Option<T>> {
        let path = self.0.join(name);
        let bytes = read_if_present(&path)?;
        bytes.map(|bytes| versioned::decode(&bytes).map_err(io::Error::other).map_err(Error::at(&path))).transpose()
    }

    fn write(&self, name: impl AsRef<Path>, value: &impl Serialize) -> Result<()> {
        let path = self.0.join(name);
        make_parent(&path)?;
        vinelog_disk::write_replacing(&path, &versioned::encode(value)).map_err(Error::at(&path))
    }

    /// Returns whether the file was written, which it is not if it exists.
    fn write_new(&self, name: &str, value: &impl Serialize) -> Result<bool> {
        let path = self.0.join(name);
        if path.exists() {
            return Ok(false);
        }
        make_parent(&path)?;
        match vinelog_disk::write_new(&path, &versioned::encode(value)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            written => written.map(|()| true).map_err(Error::at(&path)),
        }
    }

    /// The names in one of the home's folders, without the drafts that are being written there.
    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.0.join(folder);
        let names = fs::read_dir(&path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<io::Result<Vec<_>>>()
        });
        let names = if_present(names, &path)?.unwrap_or_default();
        Ok(names.into_iter().filter(|name| !name.starts_with('.')).collect())
    }
}

impl Network {
    pub(crate) fn has(&self, key: PublicKey) -> bool {
        self.servers.iter().any(|server| server.key == key)
    }

    pub(crate) fn addresses(&self) -> Vec<String> {
        self.servers.iter().map(|server| server.address.clone()).collect()
    }
}

/// A file name for any text.
fn file_name(text: &str) -> String {
    hex::encode(&vinelog_core::sha256(text.as_bytes())[..16])
}

fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| vinelog_disk::create_private_folder(parent).map_err(Error::at(parent)))
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path), path)
}

fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(Error::at(path)),
    }
}

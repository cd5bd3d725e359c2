//! The home: one identity, its network, and what it knows of each log.

mod backup;
mod cell;
mod cursor;
mod lock;
mod pins;
mod receipts;
mod redo;
mod shown;

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use vinelog_core::epoch::ReaderKey;
use vinelog_core::{Identity, PublicKey, versioned};
use vinelog_registry::{Contact, Id, Ref, SignedChange};

pub(crate) use cell::Cell;
pub(crate) use cursor::Cursor;
pub(crate) use receipts::MailTurn;
pub(crate) use redo::HeldRedo;

use crate::{Error, Result};

const IDENTITY_FILE: &str = "identity.json";
const NETWORK_FILE: &str = "network.json";
const MAX_CONTACTS: usize = 32;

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
    /// The first is the one by which the home came to the network. The rest are as the network last gave them.
    pub(crate) servers: Vec<Contact>,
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

    /// Fails if the home has a network other than this. One that is not yet founded has no id.
    pub fn check_network(&self, id: Option<Id>) -> Result<()> {
        match self.network()?.filter(|network| Some(network.id) != id) {
            Some(network) => Err(Error::BadInput(format!(
                "{} already belongs to another network, whose server is at {}\n\
                 hint: set VINELOG_HOME to another folder; to run that server, give its folder with --data; to add one, --join",
                self.0.display(),
                network.servers.first().map_or("an unknown address", |contact| &contact.address)
            ))),
            None => Ok(()),
        }
    }

    /// Pins a network, and makes the server with `key` the first that the home tries.
    pub fn record_server(&self, id: Id, address: &str, key: PublicKey) -> Result<()> {
        self.record_servers(id, vec![Contact { address: address.to_owned(), key }])
    }

    pub(crate) fn record_servers(&self, id: Id, mut servers: Vec<Contact>) -> Result<()> {
        self.write_new(NETWORK_FILE, &Network { id, servers: servers.clone(), me: None })?;
        self.check_network(Some(id))?;
        self.change_network(|network| {
            network.servers.retain(|old| servers.iter().all(|new| new.key != old.key && new.address != old.address));
            servers.append(&mut network.servers);
            network.servers = servers;
        })
    }

    /// Remembers where the network says that its servers are.
    pub(crate) fn learn_servers(&self, contacts: Vec<Contact>) -> Result<()> {
        self.change_network(|network| {
            network.servers.truncate(1);
            for contact in contacts.into_iter().take(MAX_CONTACTS) {
                match network.servers.first_mut().filter(|first| first.address == contact.address) {
                    Some(first) => *first = contact,
                    None => network.servers.push(contact),
                }
            }
        })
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

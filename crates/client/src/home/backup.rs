//! Backing up a home's identity, from which the keys of all its logs follow, under a passphrase.

use serde::{Deserialize, Serialize};
use vinelog_core::passphrase::{self, UnlockError};
use vinelog_core::{Identity, versioned};

use super::{IDENTITY_FILE, IdentityFile, NETWORK_FILE, Network};
use crate::{Error, Home, Result};

#[derive(Serialize, Deserialize)]
struct Backup {
    secret: Identity,
    network: Option<Network>,
}

impl Home {
    /// The text of a backup. It also opens the logs that are made later.
    pub fn backup(&self, passphrase: &str) -> Result<String> {
        if passphrase.is_empty() {
            return Err(Error::bad_input("the passphrase is empty"));
        }
        let IdentityFile { secret } = self
            .read(IDENTITY_FILE)?
            .ok_or_else(|| Error::NotFound(format!("{} has no key yet\nhint: check VINELOG_HOME", self.0.display())))?;
        Ok(passphrase::lock(&versioned::encode(&Backup { secret, network: self.network()? }), passphrase))
    }

    /// Makes this home the one that was backed up. It refuses to replace the key of a home that has a network.
    pub fn restore(&self, backup: &str, passphrase: &str) -> Result<()> {
        let content = passphrase::unlock(backup, passphrase).map_err(|error| match error {
            UnlockError::WrongPassphrase => Error::NotAllowed(error.to_string()),
            UnlockError::Invalid(_) => Error::bad_input(error),
        })?;
        let Backup { secret, network } = versioned::decode(&content).map_err(Error::bad_input)?;
        let is_same = self.public_key()? == secret.signing_key().public();
        // A home that has a network may be a user's only device, even if it has yet to learn so.
        if !is_same && self.network()?.is_some() {
            return Err(Error::BadInput(format!(
                "{} is in use, and keeps its key\nhint: set VINELOG_HOME to a new folder",
                self.0.display()
            )));
        }
        self.write(IDENTITY_FILE, &IdentityFile { secret })?;
        network.map_or(Ok(()), |network| self.write_new(NETWORK_FILE, &network).map(drop))
    }
}

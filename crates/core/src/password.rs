//! What a registry keeps to check a password: its salted Argon2id hash.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::passphrase::stretch;

/// OWASP's settings for Argon2id: 19 MiB, two passes, one lane.
const COST: [u32; 3] = [19 << 10, 2, 1];

/// Checks one password. It is as secret as a stolen hash should be.
#[derive(Clone, Copy, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Verifier {
    salt: [u8; 16],
    hash: [u8; 32],
}

impl Verifier {
    /// Hashes a password under a new salt.
    pub fn of(password: &str) -> Self {
        let salt = crate::random();
        Self { hash: *stretch(password, &salt, COST), salt }
    }

    /// Whether this is the password. It takes 19 MiB while it works.
    #[must_use]
    pub fn accepts(&self, password: &str) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(&*stretch(password, &self.salt, COST), &self.hash).is_ok()
    }

    /// Stands for the verifier in public. Without the salt, it allows no guessing.
    pub fn digest(&self) -> [u8; 32] {
        crate::sha256(&crate::encode(self))
    }
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifier")
    }
}

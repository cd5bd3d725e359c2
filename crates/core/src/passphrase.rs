//! Encryption under a passphrase, for key backups: Argon2id, then AES-256-GCM.

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::aead::Aad;
use base64::prelude::{BASE64_STANDARD, Engine};
use unicode_normalization::UnicodeNormalization;
use zeroize::Zeroizing;

use crate::keys::{cipher, zero_nonce};
use crate::{FORMAT_VERSION, Invalid};

const HEADER: &str = "vinelog-key-backup v";
/// The second of RFC 9106's recommended settings: 64 MiB, three passes, four lanes.
const COST: [u32; 3] = [64 << 10, 3, 4];
type Salt = [u8; 16];

/// Why a backup did not open.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnlockError {
    /// It is not a backup that this release reads.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The passphrase is wrong, or the file was changed.
    #[error("wrong passphrase, or the backup is damaged")]
    WrongPassphrase,
}

/// Encrypts `secret` into two lines of text.
pub fn lock(secret: &[u8], passphrase: &str) -> String {
    let salt: Salt = crate::random();
    let mut sealed = secret.to_vec();
    let tag = cipher(&stretch(passphrase, &salt, COST))
        .seal_in_place_separate_tag(zero_nonce(), Aad::from(HEADER), &mut sealed)
        .expect("a backup is far below AES-GCM's limit");
    format!("{HEADER}{FORMAT_VERSION}\n{}\n", BASE64_STANDARD.encode([&salt, &sealed[..], tag.as_ref()].concat()))
}

/// Decrypts what [`lock`] made, even if an editor or a mail program has wrapped its lines.
pub fn unlock(text: &str, passphrase: &str) -> Result<Zeroizing<Vec<u8>>, UnlockError> {
    let malformed = Invalid::Content("this is not a whole Vinelog key backup");
    let mut words = text.split_once(HEADER).ok_or(malformed.clone())?.1.split_whitespace();
    let version = words.next().and_then(|word| word.parse().ok()).ok_or(malformed.clone())?;
    crate::check_version("the backup", version)?;
    let bytes = BASE64_STANDARD.decode(words.collect::<String>()).map_err(|_| malformed.clone())?;
    let (salt, sealed) = bytes.split_first_chunk().ok_or(malformed)?;
    let mut secret = Zeroizing::new(sealed.to_vec());
    let opened = cipher(&stretch(passphrase, salt, COST)).open_in_place(zero_nonce(), Aad::from(HEADER), &mut secret);
    let length = opened.map_err(|_| UnlockError::WrongPassphrase)?.len();
    secret.truncate(length);
    Ok(secret)
}

/// Argon2id, at a cost in KiB of memory, passes and lanes.
pub(crate) fn stretch(passphrase: &str, salt: &Salt, [memory_kib, passes, lanes]: [u32; 3]) -> Zeroizing<[u8; 32]> {
    // Keyboards differ in how they compose accents.
    let passphrase = Zeroizing::new(passphrase.nfc().collect::<String>());
    let params = Params::new(memory_kib, passes, lanes, Some(32)).expect("these are valid settings");
    let mut key = Zeroizing::new([0; 32]);
    Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into(passphrase.as_bytes(), salt, &mut *key)
        .expect("the salt and the key have valid lengths");
    key
}

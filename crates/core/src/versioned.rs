//! JSON objects that carry a format version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{FORMAT_VERSION, Invalid};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

/// The content of a file that holds `value`, which must be a struct.
pub fn encode(value: &impl Serialize) -> Zeroizing<Vec<u8>> {
    let versioned = Versioned { version: FORMAT_VERSION.into(), content: value };
    let mut bytes = serde_json::to_vec_pretty(&versioned).expect("a struct has only text keys");
    bytes.push(b'\n');
    Zeroizing::new(bytes)
}

/// Reads what [`encode`] made.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Invalid> {
    decode_named("the file", bytes)
}

pub(crate) fn decode_named<T: DeserializeOwned>(what: &'static str, bytes: &[u8]) -> Result<T, Invalid> {
    let malformed = |_| Invalid::Content("its JSON is malformed or incomplete");
    crate::check_version(what, serde_json::from_slice::<Versioned<()>>(bytes).map_err(malformed)?.version)?;
    serde_json::from_slice(bytes).map_err(malformed)
}

//! Receipts: c2sp.org/tlog-proof files that prove one record to someone who knows only the log's id.

use base64::prelude::{BASE64_STANDARD, Engine};
use borsh::{BorshDeserialize, BorshSerialize};
use zeroize::Zeroizing;

use crate::checkpoint::parse_hash;
use crate::limits::MAX_RECEIPT_BYTES;
use crate::seal::RecordKey;
use crate::tree::{self, Hash};
use crate::{FORMAT_VERSION, Invalid, Leaf, LogId, Metadata, VerifiedCheckpoint, VerifiedLog};

const HEADER: &str = "c2sp.org/tlog-proof@v";

/// What a receipt proves.
#[derive(Debug, Clone, PartialEq)]
pub struct Proven {
    /// The log's metadata.
    pub metadata: Metadata,
    /// The record's number, from 1.
    pub n: u64,
    /// The writer's time, in nanoseconds since 1970.
    pub time_ns: i64,
    /// The record's payload.
    pub data: Vec<u8>,
    /// The checkpoint that holds the record.
    pub checkpoint: VerifiedCheckpoint,
}

/// Why a receipt proves nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReceiptError {
    /// The file is something else altogether.
    #[error("this is not a receipt: {0}")]
    NotAReceipt(&'static str),
    /// The file is a receipt, and is false or too new.
    #[error(transparent)]
    Invalid(#[from] Invalid),
}

/// The content of the `extra` line, after its version byte.
#[derive(BorshSerialize, BorshDeserialize)]
struct Extra {
    metadata: Vec<u8>,
    leaf: Vec<u8>,
    key: Option<[u8; 32]>,
}

/// Writes the receipt of `leaf`, which `proof` places at `index` in `checkpoint`. A private record needs its `key`.
pub fn write(
    log: &VerifiedLog,
    checkpoint: &VerifiedCheckpoint,
    index: u64,
    leaf: Leaf<'_>,
    key: Option<&RecordKey>,
    proof: &[Hash],
) -> String {
    let metadata = log.descriptor().metadata.clone();
    let extra = Extra { metadata, leaf: leaf.bytes().to_vec(), key: key.map(|key| *key.0) };
    let extra = BASE64_STANDARD.encode(crate::encode(&(FORMAT_VERSION, extra)));
    let proof: String = proof.iter().map(|hash| BASE64_STANDARD.encode(hash) + "\n").collect();
    let note = checkpoint.signed().to_note(&log.id().origin(), &log.metadata().writer);
    format!("{HEADER}1\nextra {extra}\nindex {index}\n{proof}\n{note}")
}

/// Checks a receipt against a log's id. A byte-order mark, Windows line ends and blank lines around it do no harm.
pub fn check(file: &[u8], log: &LogId) -> Result<Proven, ReceiptError> {
    if file.len() > MAX_RECEIPT_BYTES {
        return Err(ReceiptError::NotAReceipt("it is longer than 2 MiB"));
    }
    let text = String::from_utf8_lossy(file);
    let mut lines = text.trim_start_matches('\u{feff}').trim().lines();
    let version = lines.next().and_then(|line| line.strip_prefix(HEADER)?.parse().ok());
    let version = version.ok_or(ReceiptError::NotAReceipt("it does not start with c2sp.org/tlog-proof@v1"))?;
    crate::check_version("the receipt", version)?;

    let malformed = Invalid::Content("the receipt is malformed");
    let extra = lines.next().and_then(|line| BASE64_STANDARD.decode(line.strip_prefix("extra ")?).ok());
    let (version, extra) = extra.as_ref().and_then(|extra| extra.split_first()).ok_or(malformed.clone())?;
    crate::check_version("the receipt", (*version).into())?;
    let extra = Extra::try_from_slice(extra).map_err(|_| malformed.clone())?;
    let index = lines.next().and_then(parse_index).ok_or(malformed.clone())?;
    let proof: Option<Vec<Hash>> = lines.by_ref().take_while(|line| !line.is_empty()).map(parse_hash).collect();
    let note: String = lines.flat_map(|line| [line, "\n"]).collect();
    Ok(prove(log, extra, index, &proof.ok_or(malformed)?, &note)?)
}

fn parse_index(line: &str) -> Option<u64> {
    let digits = line.strip_prefix("index ")?;
    digits.parse().ok().filter(|index: &u64| index.to_string() == digits)
}

fn prove(log: &LogId, extra: Extra, index: u64, proof: &[Hash], note: &str) -> Result<Proven, Invalid> {
    if LogId::of(&extra.metadata) != *log {
        return Err(Invalid::Content("the receipt is for another log"));
    }
    let metadata = Metadata::decode(&extra.metadata)?;
    let checkpoint = VerifiedCheckpoint::from_note(note, &log.origin(), &metadata.writer)?;
    let leaf = Leaf::parse(&extra.leaf)?;
    tree::check_inclusion(proof, index, &tree::leaf_hash(leaf.bytes()), checkpoint.size, &checkpoint.root)?;
    let mut data = Vec::new();
    match (metadata.public, extra.key) {
        (true, None) => data.extend_from_slice(leaf.stored()),
        (false, Some(key)) => RecordKey(Zeroizing::new(key)).open(leaf, &mut data)?,
        _ => return Err(Invalid::Content("a private record's receipt has a key, and a public one's has none")),
    }
    Ok(Proven { metadata, n: index + 1, time_ns: leaf.time_ns(), data, checkpoint })
}

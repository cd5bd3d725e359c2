//! The stated limits. Clients refuse anything past them before they sign, and servers refuse it again.

/// The longest payload of a record.
pub const MAX_RECORD_BYTES: usize = 1 << 20;
/// The longest encoded batch: room for the longest record, encrypted.
pub const MAX_BATCH_BYTES: usize = MAX_RECORD_BYTES + 1024;
/// The most records under one signature.
pub const MAX_BATCH_RECORDS: u64 = 4096;
/// The most records in a log. It keeps the arithmetic of trees far from overflow.
pub const MAX_LOG_RECORDS: u64 = 1 << 60;
/// The longest part of a name, before or after the `@`.
pub const MAX_NAME_BYTES: usize = 255;
/// The longest encoded metadata of a log, user's fields included.
pub const MAX_METADATA_BYTES: usize = 16 << 10;
/// The longest receipt.
pub const MAX_RECEIPT_BYTES: usize = 2 << 20;
/// The longest value of the put/get store.
pub const MAX_VALUE_BYTES: usize = 64 << 10;
/// The longest name of a key there.
pub const MAX_KEY_BYTES: usize = 1024;
/// The longest TTL that a server can be set to allow.
pub const MAX_TTL_MS: u64 = 365 * 86_400 * 1000;
/// The longest body of a mail message.
pub const MAX_BODY_BYTES: usize = 25 << 20;

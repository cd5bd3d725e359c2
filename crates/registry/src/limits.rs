//! The stated limits of the registry.

/// The longest encoded change.
pub const MAX_CHANGE_BYTES: usize = 160 << 10;
/// The most names in one change to a group, a forwarding list or a list of servers.
pub const MAX_NAMES_AT_ONCE: usize = 1000;
/// The most entries that one question seeks.
pub const MAX_SOUGHT: usize = 100;
/// The most keys that one change wraps.
pub const MAX_WRAPS_AT_ONCE: usize = 256;
/// The most devices of one user.
pub const MAX_DEVICES: usize = 64;
/// The longest contact address, or label of a device.
pub const MAX_TEXT_BYTES: usize = 1024;
/// The longest password.
pub const MAX_PASSWORD_BYTES: usize = 1024;
/// The most users and groups that one log is shared with, and the most patterns that one owner shares in a registry.
pub const MAX_SHARES: usize = 1024;
/// The most registries in a network.
pub const MAX_REGISTRIES: usize = 256;
/// The longest that an invite is valid.
pub const MAX_INVITE_SECONDS: u64 = 365 * 86_400;
/// The most rows that a search through groups looks at, from either end.
pub const MAX_SEARCHED_ROWS: usize = 1 << 20;
/// The most changes that the right to make another may rest on, at any remove. A client has to check them all.
pub const MAX_PROOF_CHANGES: usize = 4096;
/// The same in bytes.
pub const MAX_PROOF_BYTES: usize = 8 << 20;
/// The most servers in a network.
pub const MAX_SERVERS: usize = 1000;
/// The most addresses that a server announces.
pub const MAX_ADDRESSES: usize = 8;
/// The most replicas of a log that count, and the most servers that vote in a registry.
pub const MAX_VOTERS: usize = 5;
/// How many replicas a log has by default, and how many servers `main` spreads to.
pub const USUAL_VOTERS: usize = 3;
/// The most logs that one change places.
pub const MAX_PLACED_AT_ONCE: usize = 128;
/// The greatest weight of a user or a registry.
pub const MAX_WEIGHT: u32 = 1000;

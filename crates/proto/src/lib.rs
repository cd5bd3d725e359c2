//! The wire: gRPC definitions, their conversions to `vinelog-core`'s types, and the connections that carry them.

mod codec;
mod convert;
pub mod dial;
pub mod tls;

/// The generated messages and services. `vinelog.proto` documents them.
#[allow(missing_docs)]
pub mod v1 {
    tonic::include_proto!("vinelog.v1");
}

pub use codec::framed;
pub use convert::{array, join_hashes, log_id, split_hashes};

/// The longest message that holds records.
pub const MAX_RECORDS_MESSAGE_BYTES: usize = 2 << 20;
/// The longest message from one server to another.
pub const MAX_PEER_MESSAGE_BYTES: usize = 4 << 20;
/// The longest request to read a log.
pub const MAX_REQUEST_BYTES: usize = 8 << 10;
/// The longest request that puts a value.
pub const MAX_PUT_REQUEST_BYTES: usize = 66 << 10;
/// The longest message that holds mail.
pub const MAX_MAIL_MESSAGE_BYTES: usize = 32 << 20;
/// The longest request to a registry.
pub const MAX_REGISTRY_REQUEST_BYTES: usize = 192 << 10;
/// The longest reply of a registry.
pub const MAX_REGISTRY_REPLY_BYTES: usize = 32 << 20;
/// How much one stream may have unread. A connection's window is far larger, so one unread stream blocks no other.
pub const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// The longest HTTP/2 frame. The default of 16 KiB makes large reads slow.
pub const MAX_FRAME_BYTES: u32 = 256 << 10;
/// The header of a request about an inbox, which a server must refuse while it is cut off from the caller's registry.
pub const UNLESS_CUT_OFF: &str = "vinelog-unless-cut-off";

/// How long to wait for the answer to a request that carries this much mail, either way. It allows for 50 kB a second.
pub fn carry_timeout(bytes: usize) -> std::time::Duration {
    std::time::Duration::from_secs(10 + bytes as u64 / 50_000)
}

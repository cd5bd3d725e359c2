//! The JSON and CSV in which the command and the gateway show things. The comments on fields also describe the API.

mod format;
mod logs;
mod network;
mod people;
mod table;

use base64::prelude::{BASE64_STANDARD, Engine};

pub use format::{Format, Line, RecordJson};
pub use logs::{AuditJson, LogJson, LogSummaryJson};
pub use network::{ServerJson, UsageJson};
pub use people::{EntryJson, MemberJson, MessageJson, ProviderJson, UserJson, ValueJson};

/// Bytes as text if they are UTF-8, and otherwise as base64.
fn text_or_base64(bytes: &[u8]) -> (Option<&str>, Option<String>) {
    let text = str::from_utf8(bytes).ok();
    (text, text.is_none().then(|| BASE64_STANDARD.encode(bytes)))
}

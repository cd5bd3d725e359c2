//! Users and groups, and their values and mail, as JSON.

use serde::Serialize;
use utoipa::ToSchema;
use vinelog_client::{Device, Entry, Kind, Member, Message, Provider, User, Value};

use crate::text_or_base64;

/// A user, a group or a log.
#[derive(Serialize, ToSchema)]
#[schema(as = Entry)]
pub struct EntryJson {
    name: String,
    id: String,
    /// `user`, `group` or `log`.
    #[schema(value_type = String)]
    kind: Kind,
}

/// A user or group on a group's list.
#[derive(Serialize, ToSchema)]
#[schema(as = Member)]
pub struct MemberJson {
    #[serde(flatten)]
    entry: EntryJson,
    contact: Option<String>,
}

/// A person, a device or a server.
#[derive(Serialize, ToSchema)]
#[schema(as = User)]
pub struct UserJson {
    name: String,
    id: String,
    devices: Vec<DeviceJson>,
    contact: Option<String>,
    /// The servers that hold their mail.
    inboxes: Vec<String>,
    /// Those who get it in their place.
    forward: Vec<String>,
    /// Whether they have one.
    password: bool,
    #[schema(format = DateTime)]
    invite_expires: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Device)]
struct DeviceJson {
    key: String,
    label: String,
}

/// The member of a group who is responsible for a key.
#[derive(Serialize, ToSchema)]
#[schema(as = Provider)]
pub struct ProviderJson {
    address: String,
    name: String,
    id: String,
}

/// A value that its author signed.
#[derive(Serialize, ToSchema)]
#[schema(as = StoredValue)]
pub struct ValueJson<'a> {
    key: &'a str,
    by: &'a str,
    by_id: String,
    #[schema(format = DateTime)]
    expires: String,
    /// Its bytes, if they are UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a str>,
    /// Its bytes, if they are not.
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

/// A message.
#[derive(Serialize, ToSchema)]
#[schema(as = Message)]
pub struct MessageJson<'a> {
    id: String,
    from: &'a str,
    to: Vec<String>,
    #[schema(format = DateTime)]
    time: String,
    /// The id of the message that it brings back.
    #[serde(skip_serializing_if = "Option::is_none")]
    returns: Option<String>,
    /// Its body, if that is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    /// Its body, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

impl From<&Entry> for EntryJson {
    fn from(entry: &Entry) -> Self {
        Self { name: entry.name.clone(), id: entry.id.to_string(), kind: entry.kind }
    }
}

impl From<&Member> for MemberJson {
    fn from(member: &Member) -> Self {
        Self { entry: (&member.entry).into(), contact: member.contact.clone() }
    }
}

impl From<&User> for UserJson {
    fn from(user: &User) -> Self {
        let device = |device: &Device| DeviceJson { key: device.key.to_string(), label: device.label.clone() };
        Self {
            name: user.name.clone(),
            id: user.id.to_string(),
            devices: user.devices.iter().map(device).collect(),
            contact: user.contact.clone(),
            inboxes: user.inboxes.clone(),
            forward: user.forward.clone(),
            password: user.has_password,
            invite_expires: user.invite_expires.map(|expires| expires.to_string()),
        }
    }
}

impl From<&Provider> for ProviderJson {
    fn from(found: &Provider) -> Self {
        Self { address: found.address.clone(), name: found.name.clone(), id: found.id.to_string() }
    }
}

impl<'a> ValueJson<'a> {
    /// Of a value under `key`.
    pub fn new(key: &'a str, found: &'a Value) -> Self {
        let ((value, value_base64), by_id) = (text_or_base64(&found.data), found.author_id.to_string());
        Self { key, by: &found.author, by_id, expires: found.expires.to_string(), value, value_base64 }
    }
}

impl<'a> From<&'a Message> for MessageJson<'a> {
    fn from(Message { id, from, to, time, returns, body, .. }: &'a Message) -> Self {
        let ((body, body_base64), returns) = (text_or_base64(body), returns.map(|id| id.to_string()));
        Self { id: id.to_string(), from, to: to.clone(), time: time.to_string(), returns, body, body_base64 }
    }
}

//! Making, opening and describing logs.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use ::vinelog_client::{Log, Retention};
use vinelog_handles::Making;

use crate::boundary::{c_text, given, guard, hand_over, items, text, vinelog_status};
use crate::client::vinelog_client;

/// A log whose name and metadata are verified. Any number of threads may use it at once.
pub struct vinelog_log {
    pub(crate) log: Log,
    pub(crate) name: CString,
    id: CString,
    fields: Vec<vinelog_field>,
    /// What `fields` points to.
    _texts: Vec<[CString; 2]>,
    pub(crate) client: vinelog_client,
}

/// One field of a log's metadata.
#[repr(C)]
pub struct vinelog_field {
    /// Its name.
    pub key: *const c_char,
    /// Its text.
    pub value: *const c_char,
}

/// What is fixed when a log is made. All zeros make a private log that keeps everything.
#[repr(C)]
pub struct vinelog_new_log {
    /// Store the records unencrypted, for anyone to read.
    pub is_public: bool,
    /// Open the log if it exists, offline too, unless it is another's or differs in `is_public`.
    pub may_exist: bool,
    /// 1, 3 or 5 servers. 0 is the default: 3, or 1 until there are three.
    pub replicas: u8,
    /// Trim records that arrived longer ago, unless 0.
    pub keep_seconds: u64,
    /// Trim records beyond this size, unless 0.
    pub keep_bytes: u64,
    /// The metadata, which servers can read. It may be null if there is none.
    pub fields: *const vinelog_field,
    /// How many fields there are.
    pub field_count: usize,
}

/// What never changes about a log. Its pointers are borrowed from the log, until that is freed.
#[repr(C)]
pub struct vinelog_metadata {
    /// Its full name.
    pub name: *const c_char,
    /// 64 hex digits.
    pub id: *const c_char,
    /// Whether its records are unencrypted.
    pub is_public: bool,
    /// For how long it keeps records, or 0.
    pub keep_seconds: u64,
    /// How much of them it keeps, or 0.
    pub keep_bytes: u64,
    /// Its fields, by key.
    pub fields: *const vinelog_field,
    /// How many there are.
    pub field_count: usize,
}

/// How far a log has come, verified.
#[repr(C)]
pub struct vinelog_info {
    /// The number of the newest record.
    pub size: u64,
    /// The number of the oldest that is kept.
    pub first: u64,
}

impl vinelog_log {
    fn new(client: &vinelog_client, log: Log) -> Self {
        let texts: Vec<[CString; 2]> =
            log.metadata().meta.iter().map(|(key, value)| [c_text(key), c_text(value)]).collect();
        let fields =
            texts.iter().map(|[key, value]| vinelog_field { key: key.as_ptr(), value: value.as_ptr() }).collect();
        let (name, id) = (c_text(log.name().as_str()), c_text(&log.id().to_string()));
        Self { log, name, id, fields, _texts: texts, client: client.clone() }
    }
}

/// Makes a log that this home writes. Free it with `vinelog_log_free`.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_log_create(
    client: Option<&vinelog_client>,
    name: *const c_char,
    settings: Option<&vinelog_new_log>,
    log: Option<&mut MaybeUninit<*mut vinelog_log>>,
) -> vinelog_status {
    hand_over(log, "log", || {
        let (client, new) = (given(client, "client")?, given(settings, "settings")?);
        let mut making = Making {
            is_public: new.is_public,
            may_exist: new.may_exist,
            replicas: Some(new.replicas).filter(|count| *count > 0),
            keep_seconds: Some(new.keep_seconds).filter(|seconds| *seconds > 0),
            keep_bytes: Some(new.keep_bytes).filter(|bytes| *bytes > 0),
            ..Making::default()
        };
        // SAFETY: the header's rules on strings and arrays.
        let name = unsafe {
            for field in if new.field_count == 0 { &[] } else { items(new.fields, new.field_count, "fields")? } {
                making.meta.push((text(field.key, "key")?, text(field.value, "value")?));
            }
            text(name, "name")?
        };
        Ok(vinelog_log::new(client, client.run(async move |session| session.create(&name, making).await)?))
    })
}

/// Opens a log by its name or id, offline too if this home has used it. Free it with `vinelog_log_free`.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_log_open(
    client: Option<&vinelog_client>,
    name: *const c_char,
    log: Option<&mut MaybeUninit<*mut vinelog_log>>,
) -> vinelog_status {
    hand_over(log, "log", || {
        // SAFETY: the header's rules on strings.
        let (client, name) = (given(client, "client")?, unsafe { text(name, "name") }?);
        Ok(vinelog_log::new(client, client.run(async move |session| Ok(session.client()?.log(&name).await?))?))
    })
}

/// Frees the handle. The log stays on its servers.
#[unsafe(no_mangle)]
pub extern "C" fn vinelog_log_free(log: Option<Box<vinelog_log>>) -> vinelog_status {
    guard(|| given(log, "log").map(drop))
}

/// Describes a log. This asks no server.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_log_metadata(
    log: Option<&vinelog_log>,
    metadata: Option<&mut MaybeUninit<vinelog_metadata>>,
) -> vinelog_status {
    guard(|| {
        let vinelog_log { log, name, id, fields, .. } = given(log, "log")?;
        let keep = log.metadata().keep;
        given(metadata, "metadata")?.write(vinelog_metadata {
            name: name.as_ptr(),
            id: id.as_ptr(),
            is_public: log.metadata().public,
            keep_seconds: if let Retention::Seconds(seconds) = keep { seconds } else { 0 },
            keep_bytes: if let Retention::Bytes(bytes) = keep { bytes } else { 0 },
            fields: fields.as_ptr(),
            field_count: fields.len(),
        });
        Ok(())
    })
}

/// Asks how far a log has come.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_log_info(
    log: Option<&vinelog_log>,
    info: Option<&mut MaybeUninit<vinelog_info>>,
) -> vinelog_status {
    guard(|| {
        let (handle, place) = (given(log, "log")?, given(info, "info")?);
        let log = handle.log.clone();
        let info = handle.client.run(async move |session| session.info(&log).await)?;
        place.write(vinelog_info { size: info.size, first: info.first });
        Ok(())
    })
}

/// Says how many of its records wait in this home's journal. This asks no server.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_log_backlog(
    log: Option<&vinelog_log>,
    waiting: Option<&mut MaybeUninit<u64>>,
) -> vinelog_status {
    guard(|| {
        given(waiting, "waiting")?.write(given(log, "log")?.log.backlog()?.waiting);
        Ok(())
    })
}

//! Mail.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use ::vinelog_client::limits::MAX_BODY_BYTES;
use futures::FutureExt;
use vinelog_handles::{Fault, MailboxHandle, Outcome};

use crate::boundary::{
    Threads, c_text, copied, given, guard, guard_next, hand_over, items, limit, nanoseconds, text, vinelog_bytes,
    vinelog_status,
};
use crate::client::vinelog_client;

/// This user's mail, the oldest first. One thread may use it at a time.
pub struct vinelog_mailbox {
    mailbox: Arc<MailboxHandle>,
    /// The body, then the id, the sender and each recipient, and pointers to those last.
    lent: (Vec<u8>, Vec<CString>, Vec<*const c_char>),
    threads: Arc<Threads>,
}

/// A message. Its pointers are borrowed from its mailbox, until that mailbox's next message or its closing.
#[repr(C)]
pub struct vinelog_message {
    /// 32 hex digits.
    pub id: *const c_char,
    /// Its sender, by the servers' word.
    pub from: *const c_char,
    /// The names that it was sent to.
    pub to: *const *const c_char,
    /// How many those are.
    pub to_count: usize,
    /// When a server accepted it, in nanoseconds since 1970.
    pub time_ns: i64,
    /// Whether it brings back a message that could not be delivered.
    pub is_return: bool,
    /// Its body.
    pub body: vinelog_bytes,
}

/// Sends a message to users and groups. It reaches each inbox once, or comes back. For a week, sending the same again with
/// the same `token` adds nothing, which makes a retry after VINELOG_UNKNOWN safe; "" is a new token each time.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_mail_send(
    client: Option<&vinelog_client>,
    to: *const *const c_char,
    to_count: usize,
    body: *const c_void,
    length: usize,
    token: *const c_char,
) -> vinelog_status {
    guard(|| {
        // SAFETY: the header's rules on strings and arrays.
        let (to, body, token) = unsafe {
            let to = items(to, to_count, "to")?.iter().map(|name| text(*name, "to")).collect::<Outcome<Vec<_>>>()?;
            (to, copied(body, length, "body", MAX_BODY_BYTES)?, text(token, "token")?)
        };
        given(client, "client")?.run(async move |session| {
            session.send_mail(&to, body, Some(&*token).filter(|token| !token.is_empty())).await.map(drop)
        })
    })
}

/// Opens this user's mail. With `follows` it waits for more. Close it with `vinelog_mailbox_close`.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_mailbox_open(
    client: Option<&vinelog_client>,
    follows: bool,
    mailbox: Option<&mut MaybeUninit<*mut vinelog_mailbox>>,
) -> vinelog_status {
    hand_over(mailbox, "mailbox", || {
        let client = given(client, "client")?;
        Ok(vinelog_mailbox {
            mailbox: Arc::new(client.session.mailbox(follows)?),
            lent: Default::default(),
            threads: client.threads.clone(),
        })
    })
}

/// Waits up to `timeout_ms` for the next message, or VINELOG_END. It stays on the servers until it is acknowledged.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_mailbox_next(
    mailbox: Option<&mut vinelog_mailbox>,
    timeout_ms: i64,
    message: Option<&mut MaybeUninit<vinelog_message>>,
) -> vinelog_status {
    guard_next(|| {
        let (handle, place) = (given(mailbox, "mailbox")?, given(message, "message")?);
        let mailbox = handle.mailbox.clone();
        let Some(next) = handle.threads.run(async move { Fault::within(limit(timeout_ms), mailbox.next()).await })?
        else {
            return Ok(false);
        };
        let texts: Vec<CString> =
            [&next.id.to_string(), &next.from].into_iter().chain(&next.to).map(|text| c_text(text)).collect();
        let to = texts[2..].iter().map(|name| name.as_ptr()).collect();
        handle.lent = (next.body, texts, to);
        let (body, texts, to) = &handle.lent;
        place.write(vinelog_message {
            id: texts[0].as_ptr(),
            from: texts[1].as_ptr(),
            to: to.as_ptr(),
            to_count: to.len(),
            time_ns: nanoseconds(next.time),
            is_return: next.returns.is_some(),
            body: body[..].into(),
        });
        Ok(true)
    })
}

/// Has the servers delete a message that this mailbox has given, by its id.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_mailbox_acknowledge(
    mailbox: Option<&mut vinelog_mailbox>,
    id: *const c_char,
) -> vinelog_status {
    guard(|| {
        // SAFETY: the header's rules on strings.
        let (id, handle) = (unsafe { text(id, "id") }?, given(mailbox, "mailbox")?);
        let mailbox = handle.mailbox.clone();
        handle.threads.run(async move { mailbox.acknowledge(&id).await })
    })
}

/// Frees a mailbox. What was not acknowledged is shown again by the next.
#[unsafe(no_mangle)]
pub extern "C" fn vinelog_mailbox_close(mailbox: Option<Box<vinelog_mailbox>>) -> vinelog_status {
    guard(|| {
        let vinelog_mailbox { mailbox, threads, .. } = *given(mailbox, "mailbox")?;
        threads.run(async move { mailbox.close().map(Ok).await })
    })
}

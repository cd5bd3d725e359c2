//! The put/get store.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use ::vinelog_client::Value;
use ::vinelog_client::limits::MAX_VALUE_BYTES;

use crate::boundary::{
    c_text, copied, given, guard, guard_next, hand_over, nanoseconds, text, vinelog_bytes, vinelog_status,
};
use crate::client::vinelog_client;

/// The values under one key. One thread may use it at a time.
pub struct vinelog_values {
    left: std::vec::IntoIter<Value>,
    lent: Option<(Value, CString)>,
}

/// A value that its author signed. Its pointers are borrowed from its list, until that list's next value or its freeing.
#[repr(C)]
pub struct vinelog_value {
    /// Its author's full name.
    pub author: *const c_char,
    /// When it expires, in nanoseconds since 1970.
    pub expires_ns: i64,
    /// Its bytes.
    pub payload: vinelog_bytes,
}

/// Puts a value under a key, beside any others there. Putting it again renews it.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_kv_put(
    client: Option<&vinelog_client>,
    key: *const c_char,
    data: *const c_void,
    length: usize,
    ttl_seconds: u64,
) -> vinelog_status {
    guard(|| {
        // SAFETY: the header's rules on strings and arrays.
        let (key, data) = unsafe { (text(key, "key")?, copied(data, length, "data", MAX_VALUE_BYTES)?) };
        let ttl = Duration::from_secs(ttl_seconds);
        given(client, "client")?.run(async move |session| Ok(session.client()?.put(key, data, ttl).await.map(drop)?))
    })
}

/// Removes a value that this user put.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_kv_remove(
    client: Option<&vinelog_client>,
    key: *const c_char,
    data: *const c_void,
    length: usize,
) -> vinelog_status {
    guard(|| {
        // SAFETY: the header's rules on strings and arrays.
        let (key, data) = unsafe { (text(key, "key")?, copied(data, length, "data", MAX_VALUE_BYTES)?) };
        given(client, "client")?.run(async move |session| Ok(session.client()?.remove(key, data).await?))
    })
}

/// Gets the values that the user `by` put under a key, or with "" anyone's. Free them with `vinelog_values_free`.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_kv_get(
    client: Option<&vinelog_client>,
    key: *const c_char,
    by: *const c_char,
    values: Option<&mut MaybeUninit<*mut vinelog_values>>,
) -> vinelog_status {
    hand_over(values, "values", || {
        // SAFETY: the header's rules on strings.
        let (key, by) = unsafe { (text(key, "key")?, Some(text(by, "by")?).filter(|by| !by.is_empty())) };
        let all = given(client, "client")?
            .run(async move |session| Ok(session.client()?.get(key, by.as_deref()).await?.collect().await?))?;
        Ok(vinelog_values { left: all.into_iter(), lent: None })
    })
}

/// The next value, or VINELOG_END.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_values_next(
    values: Option<&mut vinelog_values>,
    value: Option<&mut MaybeUninit<vinelog_value>>,
) -> vinelog_status {
    guard_next(|| {
        let (values, place) = (given(values, "values")?, given(value, "value")?);
        let Some(next) = values.left.next() else { return Ok(false) };
        let author = c_text(&next.author);
        let (Value { data, expires, .. }, author) = values.lent.insert((next, author));
        place.write(vinelog_value {
            author: author.as_ptr(),
            expires_ns: nanoseconds(*expires),
            payload: data[..].into(),
        });
        Ok(true)
    })
}

/// Frees a list of values.
#[unsafe(no_mangle)]
pub extern "C" fn vinelog_values_free(values: Option<Box<vinelog_values>>) -> vinelog_status {
    guard(|| given(values, "values").map(drop))
}

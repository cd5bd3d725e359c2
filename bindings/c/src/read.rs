//! Reading and following.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::Arc;

use ::vinelog_client::{LogId, Record};
use futures::FutureExt;
use vinelog_handles::{Fault, Outcome, Range, ReaderHandle, Status};

use crate::boundary::{
    Threads, c_text, given, guard, guard_next, hand_over, limit, optional_text, text, vinelog_bytes, vinelog_status,
};
use crate::client::vinelog_client;
use crate::log::vinelog_log;

/// As a timeout: wait for as long as it takes.
#[expect(dead_code, reason = "it is for the header")]
pub const VINELOG_FOREVER: i64 = -1;

/// Which records to read. All zeros ask for all that are kept.
#[repr(C)]
pub struct vinelog_query {
    /// The first record, from 1; -1 is the newest. 0 is the oldest kept, or for a subscriber the next new one.
    pub from: i64,
    /// The most records, unless 0.
    pub count: u64,
    /// Whether `since_ns` counts.
    pub has_since: bool,
    /// Only records of this time or later.
    pub since_ns: i64,
    /// Whether `until_ns` counts.
    pub has_until: bool,
    /// Only records before this time.
    pub until_ns: i64,
    /// Go on from where the cursor of this name was last committed, unless null.
    pub cursor: *const c_char,
    /// Match a pattern against this user's logs, unless null.
    pub owner: *const c_char,
}

/// A verified record. Its pointers are borrowed from its reader, until that reader's next record or its closing.
#[repr(C)]
pub struct vinelog_record {
    /// Its log's full name.
    pub log: *const c_char,
    /// Its number, from 1.
    pub n: u64,
    /// The writer's time, in nanoseconds since 1970.
    pub time_ns: i64,
    /// Its payload, which has no zero at its end.
    pub payload: vinelog_bytes,
}

/// Records in their log's order. One thread may use it at a time.
pub struct vinelog_reader {
    reader: Arc<ReaderHandle>,
    lent: Option<Record>,
    name: Option<(LogId, CString)>,
    follows: bool,
    /// Why its last call failed. A subscriber has no end, so its timeouts do not count.
    fault: Option<Fault>,
    threads: Arc<Threads>,
}

/// Reads a log, given its name or id, or all that match a name with `*` in it. Close it with `vinelog_reader_close`.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_read(
    client: Option<&vinelog_client>,
    logs: *const c_char,
    query: Option<&vinelog_query>,
    reader: Option<&mut MaybeUninit<*mut vinelog_reader>>,
) -> vinelog_status {
    // SAFETY: the header's rules on strings.
    hand_over(reader, "reader", || unsafe { open(client, logs, query, false) })
}

/// The same, and then waits for new records, across lost connections and with no gap.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_subscribe(
    client: Option<&vinelog_client>,
    logs: *const c_char,
    query: Option<&vinelog_query>,
    reader: Option<&mut MaybeUninit<*mut vinelog_reader>>,
) -> vinelog_status {
    // SAFETY: the header's rules on strings.
    hand_over(reader, "reader", || unsafe { open(client, logs, query, true) })
}

/// Copies the payload of record `n` into `buffer`; -1 is the newest. If `capacity` is too small, this copies nothing and
/// returns VINELOG_BAD_INPUT. Either way `record` is filled in, and borrows `buffer` and the log.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_get(
    log: Option<&vinelog_log>,
    n: i64,
    buffer: *mut std::ffi::c_void,
    capacity: usize,
    record: Option<&mut MaybeUninit<vinelog_record>>,
) -> vinelog_status {
    guard(|| {
        let (handle, place) = (given(log, "log")?, given(record, "record")?);
        let (log, buffer) =
            (handle.log.clone(), given(std::ptr::NonNull::new(buffer.cast::<u8>()), "buffer")?.as_ptr());
        let Record { n, time_ns, data, .. } = handle.client.run(async move |_| Ok(log.get(n).await?))?;
        let payload = vinelog_bytes { data: buffer.cast_const(), length: data.len() };
        place.write(vinelog_record { log: handle.name.as_ptr(), n, time_ns, payload });
        if data.len() > capacity {
            return Err(Fault::bad_input(format!("the record has {} bytes, and the buffer {capacity}", data.len())));
        }
        // SAFETY: the caller says that the buffer has room for `capacity` bytes, and it cannot overlap ours.
        unsafe { std::ptr::copy_nonoverlapping(data.as_ptr(), buffer, data.len()) };
        Ok(())
    })
}

/// Waits up to `timeout_ms` for the next record. Only VINELOG_END is the end. The reader can go on after VINELOG_TIMED_OUT
/// and VINELOG_TRIMMED; any other failure is final.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_reader_next(
    reader: Option<&mut vinelog_reader>,
    timeout_ms: i64,
    record: Option<&mut MaybeUninit<vinelog_record>>,
) -> vinelog_status {
    guard_next(|| {
        let (handle, place) = (given(reader, "reader")?, given(record, "record")?);
        let next = match handle.reader.next_ready() {
            None => {
                let reader = handle.reader.clone();
                let next = handle.threads.run(async move { Fault::within(limit(timeout_ms), reader.next()).await });
                handle.fault =
                    next.as_ref().err().filter(|fault| !handle.follows || fault.status() != Status::TimedOut).cloned();
                next?
            }
            ready => {
                handle.fault = None;
                ready
            }
        };
        let Some(next) = next else { return Ok(false) };
        handle.name.take_if(|(id, _)| *id != next.log.id());
        let (_, name) = handle.name.get_or_insert_with(|| (next.log.id(), c_text(next.log.name().as_str())));
        let Record { n, time_ns, data, .. } = handle.lent.insert(next);
        place.write(vinelog_record { log: name.as_ptr(), n: *n, time_ns: *time_ns, payload: data[..].into() });
        Ok(true)
    })
}

/// Saves, durably, that the query's cursor has dealt with every record so far.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_reader_commit(reader: Option<&mut vinelog_reader>) -> vinelog_status {
    guard(|| {
        let handle = given(reader, "reader")?;
        let reader = handle.reader.clone();
        handle.threads.run(async move { reader.commit().await })
    })
}

/// Frees a reader. If its last `vinelog_reader_next` failed, this returns that failure again, so that a loop which stops
/// at anything but VINELOG_OK cannot take it for the end. A subscriber's timeout is no failure.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_reader_close(reader: Option<Box<vinelog_reader>>) -> vinelog_status {
    guard(|| {
        let vinelog_reader { reader, fault, threads, .. } = *given(reader, "reader")?;
        threads.run(async move { reader.close().map(Ok).await })?;
        fault.map_or(Ok(()), Err)
    })
}

/// # Safety
/// The strings are null, or stay as they are during the call.
unsafe fn open(
    client: Option<&vinelog_client>,
    logs: *const c_char,
    query: Option<&vinelog_query>,
    follows: bool,
) -> Outcome<vinelog_reader> {
    let (client, query) = (given(client, "client")?, given(query, "query")?);
    // SAFETY: the caller's word is passed on.
    let (logs, cursor, owner) =
        unsafe { (text(logs, "logs")?, optional_text(query.cursor, "cursor")?, optional_text(query.owner, "owner")?) };
    let range = Range {
        from: Some(query.from).filter(|from| *from != 0),
        count: Some(query.count).filter(|count| *count != 0),
        since_ns: query.has_since.then_some(query.since_ns),
        until_ns: query.has_until.then_some(query.until_ns),
        follows,
        cursor,
        owner,
    };
    let reader = client.run(async move |session| Ok(session.client()?.read(&logs, range.into()).await?))?;
    Ok(vinelog_reader {
        reader: Arc::new(reader.into()),
        lent: None,
        name: None,
        follows,
        fault: None,
        threads: client.threads.clone(),
    })
}

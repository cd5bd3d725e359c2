//! Appending.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use ::vinelog_client::Ack;
use ::vinelog_client::limits::MAX_RECORD_BYTES;
use futures::FutureExt;
use vinelog_handles::{Outcome, WriterHandle};

use crate::boundary::{Threads, copied, given, guard, hand_over, items, vinelog_status};
use crate::log::vinelog_log;

/// As a record's time: that of this machine's clock. Any other is in nanoseconds since 1970.
pub const VINELOG_NOW: i64 = -9_223_372_036_854_775_807;

/// Appends to one log without waiting for each record. Any number of threads may use it at once.
pub struct vinelog_writer {
    writer: Arc<WriterHandle>,
    threads: Arc<Threads>,
}

/// The outcome of one record that was sent.
pub struct vinelog_ack {
    ack: Ack,
    threads: Arc<Threads>,
}

fn own_time(time_ns: i64) -> Option<i64> {
    Some(time_ns).filter(|time_ns| *time_ns != VINELOG_NOW)
}

/// Appends a record, and sets `n` to its number once a majority of the replicas has synced it.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_append(
    log: Option<&vinelog_log>,
    data: *const c_void,
    length: usize,
    time_ns: i64,
    n: Option<&mut MaybeUninit<u64>>,
) -> vinelog_status {
    guard(|| {
        let (handle, n) = (given(log, "log")?, given(n, "n")?.write(0));
        // SAFETY: the header's rules on arrays.
        let (log, data) = (handle.log.clone(), unsafe { copied(data, length, "data", MAX_RECORD_BYTES) }?);
        *n = handle.client.run(async move |session| session.append(&log, &data, own_time(time_ns)).await)?;
        Ok(())
    })
}

/// Opens a writer, offline too. Close it or its client before the program ends, or records may be lost.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_writer_open(
    log: Option<&vinelog_log>,
    writer: Option<&mut MaybeUninit<*mut vinelog_writer>>,
) -> vinelog_status {
    hand_over(writer, "writer", || {
        let handle = given(log, "log")?;
        let log = handle.log.clone();
        let writer = handle.client.run(async move |session| session.writer(log).await)?;
        Ok(vinelog_writer { writer, threads: handle.client.threads.clone() })
    })
}

/// Copies a record into the writer's queue, and waits only while that is full. Records are stored in order, each once.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_writer_send(
    writer: Option<&vinelog_writer>,
    data: *const c_void,
    length: usize,
    time_ns: i64,
) -> vinelog_status {
    // SAFETY: the header's rules on arrays.
    guard(|| given(writer, "writer")?.send(unsafe { items(data.cast(), length, "data") }?, time_ns).map(drop))
}

/// The same, with an acknowledgement to give to `vinelog_ack_wait`.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn vinelog_writer_send_tracked(
    writer: Option<&vinelog_writer>,
    data: *const c_void,
    length: usize,
    time_ns: i64,
    ack: Option<&mut MaybeUninit<*mut vinelog_ack>>,
) -> vinelog_status {
    hand_over(ack, "ack", || {
        // SAFETY: the header's rules on arrays.
        let (writer, data) = (given(writer, "writer")?, unsafe { items(data.cast(), length, "data") }?);
        Ok(vinelog_ack { ack: writer.send(data, time_ns)?, threads: writer.threads.clone() })
    })
}

/// Waits for a record as `vinelog_append` does. It frees the acknowledgement, whatever it returns.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_ack_wait(ack: Option<Box<vinelog_ack>>, n: Option<&mut MaybeUninit<u64>>) -> vinelog_status {
    guard(|| {
        let (vinelog_ack { mut ack, threads }, n) = (*given(ack, "ack")?, given(n, "n")?.write(0));
        *n = match (&mut ack).now_or_never() {
            Some(outcome) => outcome?,
            None => threads.run(async { Ok(ack.await?) })?,
        };
        Ok(())
    })
}

/// Waits until all that was sent is acknowledged. VINELOG_JOURNALED says that it is safe in the journal instead.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_writer_flush(writer: Option<&vinelog_writer>) -> vinelog_status {
    guard(|| {
        let vinelog_writer { writer, threads } = given(writer, "writer")?;
        let writer = writer.clone();
        threads.run(async move { writer.flush().await })
    })
}

/// Flushes a writer, and frees it whatever it returns.
#[unsafe(no_mangle)]
#[must_use]
pub extern "C" fn vinelog_writer_close(writer: Option<Box<vinelog_writer>>) -> vinelog_status {
    guard(|| {
        let vinelog_writer { writer, threads } = *given(writer, "writer")?;
        threads.run(async move { writer.close().await })
    })
}

impl vinelog_writer {
    fn send(&self, data: &[u8], time_ns: i64) -> Outcome<Ack> {
        if let Some(ack) = self.writer.try_send(data, own_time(time_ns))? {
            return Ok(ack);
        }
        let (writer, data) = (self.writer.clone(), data.to_vec());
        self.threads.run(async move { writer.send(&data, own_time(time_ns)).await })
    }
}

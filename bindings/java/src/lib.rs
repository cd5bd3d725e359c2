//! The native part of the Java client.
//!
//! Java holds numbers from a table here, and no pointer, so a handle that is closed or made up can do no harm. Arguments
//! and results cross in Borsh, which also keeps strings out of the JVM's own dialect of UTF-8.

mod objects;
mod operations;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures::future::BoxFuture;
use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JByteArray, JClass};
use jni::sys::{jboolean, jlong};
use jni::{Env, EnvUnowned, JValue, jni_mangle, jni_sig, jni_str};
use tokio::sync::oneshot;
use vinelog_handles::{Fault, Outcome, notices, runtime};

/// How often a thread that waits looks whether it was interrupted.
const TICK: Duration = Duration::from_millis(50);
/// The first byte of a reply is one of these, or a fault's status.
const DONE: u8 = 0;
const INTERRUPTED: u8 = 255;

/// Does an operation, whose name and arguments are in `request`, on the object with this handle.
#[jni_mangle("vinelog.Native")]
pub fn call<'local>(
    mut env: EnvUnowned<'local>,
    class: JClass<'local>,
    handle: jlong,
    request: JByteArray<'local>,
) -> JByteArray<'local> {
    let reply = env.with_env(|env| {
        let request = env.convert_byte_array(&request)?;
        let outcome = wait(env, &class, Box::pin(operations::perform(handle, request)))?;
        log_notices(env, &class)?;
        env.byte_array_from_slice(&reply(outcome))
    });
    reply.resolve::<ThrowRuntimeExAndDefault>()
}

/// Queues a record, and says whether it did. Where that would wait or fails, `call` does it or says why.
#[jni_mangle("vinelog.Native")]
pub fn try_send<'local>(
    mut env: EnvUnowned<'local>,
    _: JClass<'local>,
    handle: jlong,
    data: JByteArray<'local>,
    has_time: jboolean,
    time_ns: jlong,
) -> jboolean {
    let is_sent = env.with_env(|env| {
        env.convert_byte_array(&data).map(|data| operations::try_send(handle, &data, has_time.then_some(time_ns)))
    });
    is_sent.resolve::<ThrowRuntimeExAndDefault>()
}

/// Forgets a handle.
#[jni_mangle("vinelog.Native")]
pub fn free<'local>(_: EnvUnowned<'local>, _: JClass<'local>, handle: jlong) {
    drop(catch_unwind(AssertUnwindSafe(|| objects::free(handle))));
}

/// Runs `work` on our threads, since Java's have little stack. It is `None` if an interrupt has cancelled it.
fn wait(
    env: &mut Env<'_>,
    class: &JClass<'_>,
    work: BoxFuture<'static, Outcome<Vec<u8>>>,
) -> jni::errors::Result<Option<Outcome<Vec<u8>>>> {
    let runtime = match runtime() {
        Ok(runtime) => runtime,
        Err(fault) => return Ok(Some(Err(fault))),
    };
    let (goes_on, cancelled) = oneshot::channel::<()>();
    let mut goes_on = Some(goes_on);
    let mut task = runtime.spawn(async {
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            _ = cancelled => None,
        }
    });
    loop {
        // After an interrupt the task is still waited for, so that a result that came first is not lost.
        match runtime.block_on(async { tokio::time::timeout(TICK, &mut task).await }) {
            Ok(ended) => return Ok(ended.unwrap_or_else(|panic| Some(Err(Fault::panic(&panic.to_string()))))),
            Err(_) => {
                log_notices(env, class)?;
                let is_interrupted =
                    env.call_static_method(class, jni_str!("isInterrupted"), jni_sig!("()Z"), &[])?.z()?;
                goes_on.take_if(|_| is_interrupted);
            }
        }
    }
}

fn log_notices(env: &mut Env<'_>, class: &JClass<'_>) -> jni::errors::Result<()> {
    for notice in notices::take() {
        let text = env.byte_array_from_slice(notice.as_bytes())?;
        env.call_static_method(class, jni_str!("notice"), jni_sig!("([B)V"), &[JValue::Object(&text)])?;
        env.delete_local_ref(text);
    }
    Ok(())
}

fn reply(outcome: Option<Outcome<Vec<u8>>>) -> Vec<u8> {
    match outcome {
        Some(Ok(reply)) => reply,
        Some(Err(fault)) => operations::encode(&(fault.status() as u8, fault.to_string(), fault.numbers())),
        None => operations::encode(&(INTERRUPTED, "the thread was interrupted", (0_u64, 0_u64))),
    }
}
